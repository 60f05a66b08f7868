"""What recorded runs show that a job needs, including those that did not finish."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, median

from forerun.domain.history import Entry, node_need_bytes, node_request_bytes
from forerun.domain.units import GIB, MIB

IDLE_CORES = 0.001
LEAST_IDLE_S = 30
LEAST_IO_BYTES = 4 * MIB
_OWN_PROCESS_TREE = ("snakemake", "time", "hyperfine")  # These see nothing that a daemon runs.
_HAS_ATTEMPTS = ("sacct", "pbs", "bjobs", "lsf", "nextflow")  # `command` is one job's or task's.
_SAMPLERS = ("sacct", "pbs", "bjobs", "lsf")
SAMPLED_AFTER_S = 60  # By default Slurm looks every 30 s.
START_BYTES = 64 * MIB
WORKFLOWS = ("nextflow", "snakemake")
# The limit for a workflow's tasks. benchmarks/task_limits.py scores these on public traces.
LEAST_MARGIN = 0.04
REQUEST_WEIGHT = 2  # The user's request counts as this many tasks.
UNKNOWN_REQUEST = 2  # times the largest peak
SLACK_BYTE_S = 3 * GIB * 60
LEAST_SLACK_BYTES = 64 * MIB
RETRY_WITHIN_S = 30 * 86400  # Ids come round again.


def is_launcher(cores: float | None, wall_s: float | None, io_bytes: int | None) -> bool:
    """A long run with no work in it, as of `docker run` or `ssh`, whose job ran elsewhere."""
    idle = cores is not None and cores < IDLE_CORES and (wall_s or 0) >= LEAST_IDLE_S
    return idle and (io_bytes or 0) < LEAST_IO_BYTES


def saw_only_launcher(run: Entry) -> bool:
    return run.source in _OWN_PROCESS_TREE and is_launcher(run.cpu_cores, run.wall_s, run.io_bytes)


def missed_memory(run: Entry) -> bool:
    """A scheduler may have looked at a short job only as it started, and seen just its shell."""
    short = run.source in _SAMPLERS and (run.wall_s or 0) < SAMPLED_AFTER_S
    return short and run.status == "finished" and 0 < (run.ram_bytes or 0) < START_BYTES


def exceeded_bytes(run: Entry) -> int:
    """A run that ran out of memory needs more than this on one node."""
    return max(node_need_bytes(run) or 0, node_request_bytes(run) or 0)


def task_limit_bytes(done: Sequence[Entry]) -> float:
    """Memory for the next task of a workflow's step, whose input may be larger than any so far."""
    peaks = [run.ram_bytes or 0 for run in done]
    asked_bytes = max(run.requested_bytes or 0 for run in done) or None
    limit_bytes = next_peak(peaks, asked_bytes) + slack_bytes(done)
    return min(limit_bytes, max(asked_bytes or math.inf, 1.05 * max(peaks)))


def next_peak(peaks: Sequence[float], asked: float | None) -> float:
    """A bound on the next peak. It nears the largest as tasks grow many and alike."""
    most, count = max(peaks), len(peaks)
    margin = LEAST_MARGIN + math.log(most / median(peaks)) / math.sqrt(count)
    room = max(asked / most, 1) if asked else UNKNOWN_REQUEST
    return float(most * (1 + margin) * room ** (REQUEST_WEIGHT / (count + REQUEST_WEIGHT)))


def slack_bytes(done: Sequence[Entry]) -> float:
    """Short tasks get more: their peaks are sampled badly, and room for them costs little."""
    usual_s = max(fmean(run.wall_s or 0 for run in done), 60)
    most_bytes = max(run.ram_bytes or 0 for run in done) + 256 * MIB
    return max(min(SLACK_BYTE_S / usual_s, most_bytes), LEAST_SLACK_BYTES)


def whole_runs(runs: Sequence[Entry]) -> list[Entry]:
    """The attempts of a job that finished in the end count as one run. The newest first."""
    earlier: dict[str | None, list[Entry]] = defaultdict(list)
    whole: list[Entry] = []
    for run in reversed(runs):
        if run.source not in _HAS_ATTEMPTS:
            whole.append(run)
        elif run.status != "finished":
            earlier[run.command].append(run)
        else:
            attempts = earlier.pop(run.command, [])
            own = [a for a in attempts if _is_attempt_of(a, run)]
            whole += [*(a for a in attempts if not _is_attempt_of(a, run)), _joined(own, run)]
    whole += [attempt for attempts in earlier.values() for attempt in attempts]
    places = {run.id: at for at, run in enumerate(runs)}
    return sorted(whole, key=lambda run: places[run.id])


def _is_attempt_of(attempt: Entry, run: Entry) -> bool:
    if run.command == run.name and run.source == "nextflow":  # With no tag, tasks look alike.
        return False
    if attempt.status == "out_of_memory" and exceeded_bytes(attempt) >= (
        node_request_bytes(run) or math.inf
    ):
        return False  # Nothing shows that it was given more.
    return (run.at_s or 0) - (attempt.at_s or 0) < RETRY_WITHIN_S


def _joined(attempts: Sequence[Entry], last: Entry) -> Entry:
    if not attempts:
        return last
    times_s = [attempt.wall_s or 0 for attempt in attempts]
    wall_s = last.wall_s or 0
    if max(times_s) > wall_s:  # It went on from a checkpoint, so no attempt did the whole job.
        wall_s += sum(times_s)
    sizes = [
        exceeded_bytes(run) if run.status == "out_of_memory" else node_need_bytes(run) or 0
        for run in (*attempts, last)
    ]
    if last.node_bytes:
        return replace(last, wall_s=wall_s, node_bytes=max(sizes))
    return replace(last, wall_s=wall_s, ram_bytes=max(sizes) or None)
