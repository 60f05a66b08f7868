"""Hold a probe against its own assumptions, and say how far the range must reach for each."""

from pathlib import Path
from typing import NamedTuple

from forerun.domain.notices import Code, Level
from forerun.domain.units import MIB, format_duration
from forerun.estimators.leap.phases import where
from forerun.estimators.leap.timeline import Tally
from forerun.estimators.leap.trace import LoopRun, ProcessRun, SourceLine, Trace
from forerun.estimators.probing.confidence import Doubt, doubt
from forerun.sandbox.job import Outcome

MATTERS = 0.15  # of the forecast
COLD_BYTES = 16 * MIB
SLOWEST_DISK_BYTES_PER_S = 5 * MIB
LEAST_LATER_S = 0.02
# An agent's episodes may get this much longer, or shorter, as it learns.
EPISODES_GROW, EPISODES_SHRINK = 10.0, 4.0
COLD_FILES_SLOW = 3.0


class Finding(NamedTuple):
    doubt: Doubt | None
    under_s: float = 0.0
    over_s: float = 0.0


def findings(
    trace: Trace, outcome: Outcome, total: Tally, wall_s: float, cwd: Path
) -> list[Finding]:
    found = [_trend(trace, total, wall_s, cwd), _slow_start(trace, outcome, wall_s)]
    for place, (names, over_s) in later_costs_s(trace, total).items():
        message = (
            f"The loop at {where(place, cwd)} fills {_listed(names)}, which the job uses "
            "afterwards, and the probe filled only a part. If the later work follows its size, the "
            f"job may take {format_duration(wall_s + over_s)}. Raise --budget enough for that loop "
            "to finish."
        )
        found.append(Finding(_doubt(Code.STATE_NOT_CARRIED, message, over_s, wall_s), 0, over_s))
    for process in trace.processes():
        for loop in (x for x in process.loops if x.audit.later_error and x.finished):
            error_s = loop.audit.later_error * _later_s(process, loop, total)
            message = (
                f"The loop at {where(loop.place, cwd)} gathers results at an uneven pace, so the "
                "work that follows it is uncertain. Measure a whole run with `forerun run` to tell."
            )
            found.append(Finding(_doubt(Code.UNEVEN, message, error_s, wall_s), error_s, error_s))
    for code, place in set(trace.notes):
        loop_s = sum(x for route, x in total.wall_s.items() if route[-1] == place)
        if code == Code.LEARNING_AGENT:
            found.append(
                Finding(None, loop_s * (1 - 1 / EPISODES_SHRINK), loop_s * (EPISODES_GROW - 1))
            )
        elif code == Code.BEYOND_FILE_CACHE:
            found.append(Finding(None, 0, loop_s * (COLD_FILES_SLOW - 1)))
    return found


def later_costs_s(trace: Trace, total: Tally) -> dict[SourceLine, tuple[list[str], float]]:
    """What the rest of the job would add, if it were in proportion to a store left short."""
    found = {}
    for process in trace.processes():
        for loop in (loop for loop in process.loops if loop.audit.read_later and loop.finished):
            later_s = _later_s(process, loop, total)
            share = sum(stride.size for stride in loop.strides) / loop.iterations
            if later_s > LEAST_LATER_S:
                found[loop.place] = loop.audit.read_later, later_s * (1 / share - 1)
    return found


def _later_s(process: ProcessRun, loop: LoopRun, total: Tally) -> float:
    later = {x.place for x in process.loops if x.from_s >= loop.to_s and x.jumps}
    later_s = process.to_s - loop.to_s + sum(total.wall_s.get((x,), 0) for x in later)
    return later_s + sum(added.wall_s for at_s, added in process.added if at_s > loop.to_s)


def start_up_waits_s(trace: Trace, outcome: Outcome) -> tuple[float, float]:
    """How long the job waited for a core, and for the disk, before its first long loop."""
    long = (x.from_s for x in trace.loops() if x.jumps or x.to_s - x.from_s > 1)
    until_s = min(long, default=float("inf"))
    before = [sample for sample in outcome.samples if sample.at_s <= until_s]
    if not before:
        return 0.0, 0.0
    last, read_bytes = before[-1], outcome.measurement.disk_read_bytes or 0
    spent_s = last.at_s - before[0].at_s
    core_s = spent_s * last.cpu_wait_s / max(last.cpu_s + last.cpu_wait_s, spent_s, 1e-9)
    idle_s = max(spent_s - last.cpu_s - core_s, 0.0)
    return core_s, min(idle_s, read_bytes / SLOWEST_DISK_BYTES_PER_S) * (read_bytes > COLD_BYTES)


def _slow_start(trace: Trace, outcome: Outcome, wall_s: float) -> Finding:
    core_s, disk_s = start_up_waits_s(trace, outcome)
    message = (
        f"The job's start waited {format_duration(core_s + disk_s)} for "
        f"{'the disk' if disk_s > core_s else 'a core'}, which another run may not. "
        "Probe it again with --fresh when the machine is quiet."
    )
    lost_s = core_s + disk_s
    return Finding(_doubt(Code.SLOW_START, message, lost_s * (lost_s > 0.5), wall_s), lost_s)


def _trend(trace: Trace, total: Tally, wall_s: float, cwd: Path) -> Finding:
    if not total.trends:
        return Finding(None)
    extra, place = total.extra, max(total.trends, key=lambda place: total.trends[place])
    names = [name for x in trace.loops() if x.place == place for name in x.audit.changed]
    at, what = where(place, cwd), _listed(names) if names else "state"
    if abs(extra.trend_s) > MATTERS * wall_s / 3:
        message = (
            f"The cost of the loop at {at} changes with the work done, through {what} that "
            "skipping can't reproduce. That trend was extended to the loop's end. "
            "A larger --budget sees more of it."
        )
        unsure = max(extra.trend_over_s, 2 * extra.trend_under_s) > wall_s / 2
        found: Doubt | None = doubt(Code.TREND_EXTENDED, message, "low" if unsure else "high")
    else:
        message = (
            f"The cost of the loop at {at} may change with {what} that skipping can't reproduce. "
            "The probe saw too little of that to extend it, so the range is wide. "
            "Measure a whole run with `forerun run` to tell."
        )
        found = _doubt(
            Code.STATE_NOT_CARRIED, message, max(extra.trend_over_s, extra.trend_under_s), wall_s
        )
    return Finding(found, extra.trend_under_s, extra.trend_over_s)


def _doubt(code: Code, message: str, at_stake_s: float, wall_s: float) -> Doubt | None:
    level: Level = "low" if at_stake_s > wall_s else "high"
    return doubt(code, message, level) if at_stake_s > MATTERS * wall_s else None


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name.lstrip('.')[:40]}`" for name in sorted(set(names))[:3])
