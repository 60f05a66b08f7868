"""How forecasts follow real runs, before and after the machine becomes slower."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

from benchmarks.agent.workspace import Workspace

JOB = ("--", "python", "factory.py", "--days", "200")
QUIET_RUNS = 6
SLOW_RUNS = 3


def measure(workspace: Workspace, _seed: int) -> Iterator[dict]:
    def turn() -> tuple[float, float]:
        forecast = workspace.predict("learning", *JOB, folder="operations")["forecast"]
        log = workspace.call("learning", "run", *JOB, folder="operations")
        return forecast["wall_s"]["value"], log.wall_s

    with _one_core():
        quiet = [turn() for _ in range(QUIET_RUNS)]
        with _rival():
            slow = [turn() for _ in range(SLOW_RUNS)]
    times_s = [true_s for _, true_s in quiet]
    noise = fmean(abs(time_s / fmean(times_s) - 1) for time_s in times_s)
    slowdown = fmean(true_s for _, true_s in slow) / fmean(times_s)
    yield {"figure": "noise: mean deviation of the quiet runs", "shown": f"{noise:.1%}"}
    yield {"figure": "time error before any run", "shown": _errors(quiet[:1])}
    yield {"figure": "… after three, four and five", "shown": _errors(quiet[3:])}
    yield {"figure": f"… of the runs after a {slowdown:.1f}-fold slowdown", "shown": _errors(slow)}


def _errors(turns: list[tuple[float, float]]) -> str:
    return ", ".join(f"{said_s / true_s - 1:+.1%}" for said_s, true_s in turns)


@contextmanager
def _one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@contextmanager
def _rival() -> Iterator[None]:
    """A busy loop on the job's core. It has its own session, as the job has, for an equal share."""
    with subprocess.Popen(
        [sys.executable, "-c", "while True: pass"], start_new_session=True
    ) as busy:
        try:
            yield
        finally:
            busy.kill()
