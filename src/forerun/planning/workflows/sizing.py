"""The cores, memory and time of one process or rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import correlation, fmean, linear_regression

from forerun.domain.history import Entry
from forerun.estimators.recall.needs import (
    exceeded_bytes,
    next_peak,
    saw_only_launcher,
    slack_bytes,
    task_limit_bytes,
    whole_runs,
)

LEAST_SIZED_RUNS = 4
LEAST_SIZE_RATIO = 1.3
LEAST_CORRELATION = 0.8
LEAST_GROWTH = 0.1  # of the largest figure, over the sizes seen
PAST_A_KILL = 2
TIME_ROOM = 3  # Tasks share nodes and storage, and a limit that is too long costs little.
TIME_SLACK_S = 600


@dataclass(frozen=True)
class Line:
    """`base + slope * input_bytes`, up to `most`."""

    base: float
    slope: float = 0.0
    most: float = math.inf

    def at(self, input_bytes: float) -> float:
        return min(self.base + self.slope * input_bytes, self.most)


@dataclass(frozen=True, kw_only=True)
class StepSize:
    """For the first attempt. None leaves the workflow's own setting."""

    name: str
    runs: int
    cpus: int | None
    memory_bytes: Line | None
    time_s: Line | None
    peak_bytes: int | None
    longest_s: float
    note: str | None = None


def step_size(name: str, runs: Sequence[Entry], *, by_input: bool) -> StepSize:
    """`runs` has the newest first. `by_input` says that a config can know a task's input."""
    whole = whole_runs(runs)
    seen = [run for run in whole if not saw_only_launcher(run)]
    done = [run for run in seen if run.status == "finished"]
    killed = [run for run in seen if run.status == "out_of_memory"]
    note = None
    if len(seen) < len(whole) and not done:
        note = "Only a launcher such as docker was measured, so memory and cores are not set."
    elif killed or any(run.status == "timeout" for run in whole):
        note = "A task died at a limit and never finished, so twice that limit is a guess."
    elif not done:
        note = "No task finished, so nothing is set."
    cores = max((run.cpu_cores or 0 for run in done), default=0)
    most_cpus = max((run.requested_cpus or 0 for run in whole), default=0) or math.inf
    return StepSize(
        name=name,
        runs=len(runs),
        cpus=max(int(min(math.ceil(1.1 * cores - 0.15), most_cpus)), 1) if cores else None,
        memory_bytes=_memory(seen, by_input),
        time_s=_time(whole, by_input),
        peak_bytes=max((run.ram_bytes or 0 for run in seen), default=0) or None,
        longest_s=max(run.wall_s or 0 for run in whole),
        note=note,
    )


def _memory(runs: Sequence[Entry], by_input: bool) -> Line | None:
    done = [run for run in runs if run.status == "finished" and run.ram_bytes]
    floors: list[tuple[Entry, float]] = [
        (
            run,
            PAST_A_KILL * exceeded_bytes(run)
            if run.status == "out_of_memory"
            else run.ram_bytes or 0,
        )
        for run in runs
        if run.status != "finished"
    ]
    if not done:
        killed = any(run.status == "out_of_memory" and size for run, size in floors)
        return Line(max(size for _, size in floors)) if killed else None
    points = _points([(run, run.ram_bytes or 0) for run in done])
    if by_input and (trend := _trend(points)):
        factor = next_peak([figure / trend.at(size) for size, figure in points], None)
        line = Line(trend.base * factor + slack_bytes(done), trend.slope * factor)
        floors += [(run, 1.05 * (run.ram_bytes or 0)) for run in done]
        # Growth often levels off, so a roomy request of the user's own bounds the line.
        asked_bytes = max(run.requested_bytes or 0 for run in done)
        roomy = asked_bytes >= 2 * max(floor for _, floor in floors)
        return replace(_above(line, floors), most=asked_bytes if roomy else math.inf)
    return _above(Line(task_limit_bytes(done)), floors)


def _time(runs: Sequence[Entry], by_input: bool) -> Line | None:
    done = [(run, run.wall_s or 0) for run in runs if run.status == "finished"]
    timed_out = [(run, PAST_A_KILL * (run.wall_s or 0)) for run in runs if run.status == "timeout"]
    if not done:
        return _above(Line(0), timed_out) if timed_out else None
    floors = [*timed_out, *((run, 1.25 * (run.wall_s or 0)) for run in runs)]
    if by_input and (trend := _trend(_points(done))):
        return _above(Line(TIME_ROOM * trend.base + TIME_SLACK_S, TIME_ROOM * trend.slope), floors)
    room = TIME_ROOM * (1 + 2 / len(done))  # The first tasks to finish are the short ones.
    limit_s = room * max(wall_s for _, wall_s in done) + TIME_SLACK_S
    # A longer limit than the user's own may be more than the queue allows.
    asked_s = max(run.requested_s or 0 for run in runs)
    if not asked_s:
        return _above(Line(limit_s), floors)
    kept = [(run, min(floor_s, asked_s)) for run, floor_s in floors]
    return _above(Line(min(limit_s, asked_s)), [*kept, *timed_out])


def _points(figures: Sequence[tuple[Entry, float]]) -> list[tuple[float, float]]:
    return [(run.input_bytes, figure) for run, figure in figures if run.input_bytes]


def _trend(points: Sequence[tuple[float, float]]) -> Line | None:
    """A straight line, if the figures clearly grow with the input."""
    if len(points) < LEAST_SIZED_RUNS:
        return None
    sizes, figures = zip(*points, strict=True)
    if max(sizes) < LEAST_SIZE_RATIO * min(sizes) or min(figures) >= (1 - LEAST_GROWTH) * max(
        figures
    ):
        return None
    if correlation(sizes, figures) < LEAST_CORRELATION:
        return None
    slope, base = linear_regression(sizes, figures)
    return Line(base, slope) if base > 0 else Line(min(figures), fmean(figures) / fmean(sizes))


def _above(line: Line, floors: Sequence[tuple[Entry, float]]) -> Line:
    """Raised until it gives each run its floor. A run of unknown input is taken for the largest."""
    largest = max((run.input_bytes or 0 for run, _ in floors), default=0)
    short = max((floor - line.at(run.input_bytes or largest) for run, floor in floors), default=0)
    return Line(line.base + max(short, 0), line.slope)
