"""The order of measurements in each part of the benchmark."""

import shlex
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.catalogue import Job
from benchmarks.runner import Runner

HELP_RUNS = 10


@dataclass(frozen=True, kw_only=True)
class Counts:
    probes: int
    repeats: int
    pairs: int


def accuracy(runner: Runner, jobs: list[Job], counts: Counts) -> Iterator[dict]:
    for job in jobs:
        # The baseline goes first, so that its run leaves the job's libraries in the file cache.
        if counts.repeats and "tenth" in job.sizes:
            yield runner.truth(job, "tenth")
        yield from _interleave(runner, job, "full", counts.probes, counts.repeats)


def scaling(runner: Runner, jobs: list[Job], counts: Counts) -> Iterator[dict]:
    for job in jobs:
        if "longer" in job.sizes and counts.probes:
            yield runner.probe(job, "full")
            yield runner.probe(job, "longer")


def long(runner: Runner, jobs: list[Job], counts: Counts) -> Iterator[dict]:
    for job in jobs:
        if "long" in job.sizes:
            yield from _interleave(runner, job, "long", counts.probes, min(1, counts.repeats))


def methods(runner: Runner, jobs: list[Job], counts: Counts) -> Iterator[dict]:
    """The other methods on a job of the `long` part, which has its truth."""
    for job in jobs:
        for name, flags in job.methods.items():
            record = runner.probe(job, "long", shlex.split(f"{flags} {job.smaller}"))
            yield record | {"kind": "method", "name": name}


def overhead(runner: Runner, jobs: list[Job], counts: Counts) -> Iterator[dict]:
    for _ in range(HELP_RUNS):
        yield runner.help()
    for job in jobs:
        if "overhead" in job.sizes:
            trials = [runner.plain, runner.supervised]
            for _ in range(counts.pairs):
                yield from (trial(job, "overhead") for trial in trials)
                trials.reverse()  # A drift in the machine's speed then favours neither.


def _interleave(runner: Runner, job: Job, size: str, probes: int, repeats: int) -> Iterator[dict]:
    """With one turn, the full run lies between the two programs' probes."""
    programs = list(runner.programs)
    if zlib.crc32(job.name.encode()) % 2:  # Neither always meets a cold file cache.
        programs.reverse()
    for turn in range(max(probes, repeats)):
        if turn < probes:
            yield runner.probe(job, size, program=programs[0])
        if turn < repeats:
            yield runner.truth(job, size)
        if turn < probes:
            yield from (runner.probe(job, size, program=other) for other in programs[1:])


PARTS = {part.__name__: part for part in (accuracy, scaling, long, methods, overhead)}
