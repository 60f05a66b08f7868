"""Put a forecast together from a run and the pace that it showed. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from forerun.domain.estimates import RAM_MARGIN, WIDE_RATIO, Z_90, at_least, drifting, mean, safe
from forerun.domain.forecast import Estimate, Evidence, Forecast, Phase
from forerun.domain.measurement import Sample
from forerun.domain.notices import Code
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.estimators.probing.confidence import (
    Doubt,
    allocation_doubts,
    confidence,
    doubt,
    is_bounded,
    measured_doubts,
)
from forerun.estimators.probing.context import ProbeSummary
from forerun.estimators.probing.cpu_curve import Stretch, cpu_curve
from forerun.estimators.progress.pace import Pace
from forerun.sandbox.session import Outcome

TELLING_SHARE = 0.25  # of the input
UNLIKE_REST = 0.5  # of the time for an input of which next to nothing was seen
OTHER_WAYS = "Name the job's size with --knob or --dataset, or raise --budget."


@dataclass(frozen=True, kw_only=True)
class Watched:
    outcome: Outcome
    started_s: float
    pace: Pace
    streams: bool  # it is known to end when its gauge does
    reserved_bytes: int | None = None  # all that it has asked for, where it asks only once
    environment: dict[str, str]


def forecast(watched: Watched, context: ProbeSummary) -> Forecast:
    seen, pace = watched.outcome.measurement, watched.pace
    wall_s = max(pace.to_s - watched.started_s + pace.left_s, seen.wall_s)
    unseen_s = wall_s - seen.wall_s
    wall = drifting(wall_s, under_s=reach_s(pace), over_s=reach_s(pace))
    steady = [sample for sample in watched.outcome.samples if pace.from_s <= sample.at_s]
    grown_bytes = _growth(steady, lambda sample: sample.ram_bytes) * unseen_s
    if watched.reserved_bytes is not None:
        grown_bytes = min(grown_bytes, max(watched.reserved_bytes - seen.ram_bytes, 0))
    ram = safe(seen.ram_bytes + grown_bytes, grown_bytes, RAM_MARGIN)
    doubts = _doubts(watched, wall, grown_bytes) + measured_doubts(watched.outcome)
    if is_bounded(doubts):  # Growth may end with the phase that was seen.
        ram, grown_bytes = safe(seen.ram_bytes, 0, RAM_MARGIN), 0
    doubts += allocation_doubts(seen, ram, context)
    vram_growth_bytes = _growth(steady, lambda sample: sample.vram_bytes or 0) * unseen_s

    def shown(estimate: Estimate) -> Estimate:
        return at_least(estimate) if is_bounded(doubts) else estimate

    def memory(seen_bytes: int | None, more_bytes: float) -> Estimate | None:
        return shown(safe(seen_bytes + more_bytes, more_bytes, RAM_MARGIN)) if seen_bytes else None

    def total(seen_total: float, read: Callable[[Sample], float]) -> float:
        return seen_total + _rate(steady, read) * unseen_s

    cores = total(seen.cpu_cores * seen.wall_s, lambda sample: sample.cpu_s) / wall_s
    busy_s = total((seen.gpu_fraction or 0) * seen.wall_s, lambda sample: sample.gpu_busy_s or 0)
    written_bytes = seen.disk_written_bytes
    if written_bytes is not None:
        written_bytes = round(total(written_bytes, lambda sample: sample.written_bytes))
    rest = Stretch(pace.from_s, pace.to_s, 1 + unseen_s / max(pace.to_s - pace.from_s, 1e-3))
    start_up_s = min(max(pace.from_s - watched.started_s, 0.0), wall_s)
    return Forecast(
        id=context.id,
        machine=context.machine,
        method="progress",
        confidence=confidence(doubts),
        wall_s=shown(wall),
        cpu_cores=mean(cores, max(seen.peak_cpu_cores, cores)),
        ram_bytes=shown(ram),
        gpu_fraction=None if seen.gpu_fraction is None else mean(min(busy_s / wall_s, 1), 1),
        vram_bytes=memory(seen.vram_bytes, vram_growth_bytes),
        unified_bytes=memory(seen.unified_bytes, grown_bytes),
        peak_cpu_cores=max(seen.peak_cpu_cores, cores),
        shared_memory_bytes=seen.shared_memory_bytes,
        disk_written_bytes=written_bytes,
        gpus=seen.gpus,
        vram_detail=None,
        cost_s=context.cost_s,
        limits=context.limits,
        evidence=Evidence(
            cpu_curve=cpu_curve(watched.outcome.samples, [rest]),
            sandbox=context.sandbox,
            probes=context.probes,
            observed_s=seen.wall_s,
            iterations_run=0,
            iterations_skipped=0,
            environment=watched.environment,
            basis=pace.gauge.name,
        ),
        phases=(
            Phase(
                where="work", iterations=None, wall_s=wall_s - start_up_s, source=pace.gauge.name
            ),
            Phase(where="start-up", iterations=None, wall_s=start_up_s),
        ),
        warnings=tuple(found.notice for found in doubts),
    )


def reach_s(pace: Pace) -> float:
    """How far the 90% range reaches below and above the time still to come.

    The less of an input was seen, the more the rest may differ from it.
    """
    gauge, unlike_s = pace.gauge, 0.0
    if gauge.readings and gauge.follows_data:
        unlike_s = UNLIKE_REST * max(1 - gauge.readings[-1].share / TELLING_SHARE, 0) * pace.left_s
    return math.hypot(Z_90 * pace.error_s, unlike_s)


def _doubts(watched: Watched, wall: Estimate, grown_bytes: float) -> list[Doubt]:
    pace = watched.pace
    lead = f"The job's pace was read from {pace.gauge.name}"
    if pace.gauge.partial:
        message = f"{lead}, but {pace.gauge.partial}. {OTHER_WAYS}"
        return [doubt(Code.PARTIAL_PROGRESS, message)]
    if pace.slowing:
        message = f"{lead}, and it kept slowing down. {OTHER_WAYS}"
        return [doubt(Code.SLOWING, message)]
    found = []
    if not watched.streams:
        message = (
            f"{lead}. Any time or memory that it needs after that ends is missing. "
            "With --knob or --dataset, smaller runs are followed to their end."
        )
        found.append(doubt(Code.END_NOT_SEEN, message))
    elif pace.gauge.readings and (share := pace.gauge.readings[-1].share) < TELLING_SHARE:
        message = (
            f"{lead}, over the first {share:.1%} of its input. If the rest is of another kind, "
            "the time differs."
        )
        found.append(doubt(Code.START_ONLY, message))
    own = drifting(wall.value or 0, under_s=Z_90 * pace.error_s, over_s=Z_90 * pace.error_s)
    if (spread := (own.high or 0) / own.low) > WIDE_RATIO:
        message = (
            f"The job's pace varied over the {format_duration(pace.to_s - pace.from_s)} that it "
            "was watched, so the range is wide. Measure a whole run with `forerun run` for better."
        )
        found.append(doubt(Code.UNEVEN, message, "low" if spread > 2 * WIDE_RATIO else "medium"))
    if grown_bytes > max(0.1 * watched.outcome.measurement.ram_bytes, 16 * MIB):
        message = (
            f"Memory was still growing: {format_bytes(grown_bytes)} of the peak is extrapolated, "
            "and is too much if the growth ends."
        )
        found.append(
            doubt(Code.MEMORY_GROWTH, message, "high" if watched.reserved_bytes else "medium")
        )
    return found


def _rate(samples: Sequence[Sample], read: Callable[[Sample], float]) -> float:
    if len(samples) < 2:
        return 0.0
    return max(read(samples[-1]) - read(samples[0]), 0) / (samples[-1].at_s - samples[0].at_s)


def _growth(samples: Sequence[Sample], read: Callable[[Sample], float]) -> float:
    """Bytes a second, where the peak rose in each of the last three quarters; else none."""
    if len(samples) < 8:
        return 0.0
    ends = [len(samples) * quarter // 4 for quarter in (1, 2, 3, 4)]
    peaks = [max(map(read, samples[:end])) for end in ends]
    rises = [peaks[i + 1] - peaks[i] for i in range(3)]
    if min(rises) < max(MIB / 4, max(rises) / 10):
        return 0.0
    return (peaks[3] - peaks[1]) / (samples[-1].at_s - samples[ends[1] - 1].at_s)
