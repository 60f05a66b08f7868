"""Put a forecast together from one attempt. Pure: it reads no clock and runs nothing."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from forerun.domain.estimates import (
    RAM_MARGIN,
    RAM_MARGIN_COMPLETE,
    Z_90,
    at_least,
    drifting,
    mean,
    safe,
)
from forerun.domain.forecast import (
    EarlyStop,
    Estimate,
    Evidence,
    Forecast,
    Iteration,
    Phase,
    VramDetail,
)
from forerun.domain.notices import Code, Confidence
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.estimators.leap import memory
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.breakdown import broken_down
from forerun.estimators.leap.injection import probe_variables
from forerun.estimators.leap.phases import phases, where
from forerun.estimators.leap.self_check import Finding, findings
from forerun.estimators.leap.timeline import Cost, overlapping, steady_iterations, tally
from forerun.estimators.leap.usage_profile import course
from forerun.estimators.leap.warnings import doubts_of
from forerun.estimators.probing.confidence import (
    Doubt,
    allocation_doubts,
    confidence,
    doubt,
    is_bounded,
    lost_share,
)
from forerun.estimators.probing.context import ProbeSummary
from forerun.estimators.probing.cpu_curve import Stretch, cpu_curve

# Whether glibc hands freed pages back hangs on the heap's layout, which differs between runs.
MUCH_CHURN = 0.25
UNEVEN_SPREAD = 0.18  # of the time; with more, the answer may well be a quarter out
CHURN_COST = 1.8  # over the kernel's time for it
SLIGHT_GROWTH = 0.03  # of the peak
MUCH_OPAQUE = 0.4  # of the peak; if that growth ends, the forecast is off by nearly a factor of two


def forecast(attempt: Attempt, context: ProbeSummary) -> Forecast:
    trace, outcome, cwd = attempt.trace, attempt.outcome, context.workload.cwd
    seen = outcome.measurement
    total = tally(trace, outcome.samples, attempt.started_s + seen.wall_s)
    least_s = 0 if attempt.orders.card else seen.wall_s / 2  # A card may outrun its stand-in.
    wall_s = max(seen.wall_s + total.extra.wall_s, least_s, 1e-3)
    leapt, added = trace.leapt(), any(process.added for process in trace.processes())
    doubts = doubts_of(attempt, cwd, context.budget_s)
    bounded = is_bounded(doubts)
    found = findings(trace, outcome, total, wall_s, cwd)
    wall = _widened(_wall(attempt, wall_s, total.extra, doubts), found)
    early_stop = None if bounded else _early_stop(attempt, wall, total.extra, cwd)
    peak = memory.ram_peak(trace, outcome.samples)
    ram = _ram(attempt, peak)
    if not bounded:
        doubts += [finding.doubt for finding in found if finding.doubt]
        doubts += _early_stop_doubts(early_stop, wall) + _time_doubts(attempt, wall, total.extra)
    doubts += _growth_doubts(peak, context) + allocation_doubts(seen, ram, context)
    vram, vram_detail = _vram(attempt)
    cores = max(seen.cpu_cores * seen.wall_s + total.extra.cpu_s, 0) / wall_s
    busy_s = (seen.gpu_fraction or 0) * seen.wall_s + total.extra.gpu_busy_s
    unified = None
    if seen.unified_bytes is not None:
        unified = safe(
            seen.unified_bytes + peak.unseen_bytes, peak.unseen_bytes, RAM_MARGIN, peak.opaque_bytes
        )
    written_bytes = seen.disk_written_bytes
    if written_bytes is not None:
        written_bytes += int(total.extra.written_bytes)
    each = {} if bounded else _repeatable(attempt, peak, context)
    named = phases(trace, total, total_s=wall_s, started_s=attempt.started_s, cwd=cwd)
    return Forecast(
        id=context.id,
        machine=context.machine,
        method="leap" if leapt or added or not attempt.finished else "complete",
        confidence=confidence(doubts),
        wall_s=at_least(wall) if bounded else wall,
        cpu_cores=mean(cores, max(seen.peak_cpu_cores, cores)),
        ram_bytes=at_least(ram) if bounded else ram,
        gpu_fraction=None if seen.gpu_fraction is None else mean(min(busy_s / wall_s, 1), 1),
        vram_bytes=at_least(vram) if bounded and vram else vram,
        unified_bytes=at_least(unified) if bounded and unified else unified,
        peak_cpu_cores=max(seen.peak_cpu_cores, cores),
        shared_memory_bytes=seen.shared_memory_bytes,
        disk_written_bytes=written_bytes,
        gpus=seen.gpus,
        vram_detail=vram_detail,
        early_stop=early_stop,
        cost_s=context.cost_s,
        limits=context.limits,
        evidence=Evidence(
            sandbox=context.sandbox,
            probes=context.probes,
            observed_s=seen.wall_s,
            iterations_run=sum(s.size for x in trace.loops() if x.counted for s in x.strides),
            iterations_skipped=sum(j.gap.size for x in leapt if x.counted for j in x.jumps),
            environment=probe_variables(context.workload.env),
            cpu_curve=cpu_curve(outcome.samples, _stretches(attempt, named, context)),
            course=course(trace, outcome.samples, named, peak, cwd),
        ),
        phases=broken_down(
            [replace(phase, each=each.get(phase.where)) for phase in named], attempt, peak, cwd
        ),
        warnings=tuple(each_doubt.notice for each_doubt in doubts),
    )


def _stretches(attempt: Attempt, named: tuple[Phase, ...], context: ProbeSummary) -> list[Stretch]:
    totals_s = {phase.where: phase.wall_s for phase in named}
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for loop in (x for p in attempt.trace.processes() for x in p.loops if x.strides):
        spans[where(loop.place, context.workload.cwd)].append((loop.from_s, loop.strides[-1].to_s))
    seen_s = {at: sum(b - a for a, b in pairs) + 1e-9 for at, pairs in spans.items()}
    return [
        Stretch(*span, max(totals_s.get(at, 0) / seen_s[at], 1))
        for at, pairs in spans.items()
        for span in pairs
    ]


def _repeatable(attempt: Attempt, peak: memory.Peak, context: ProbeSummary) -> dict[str, Iteration]:
    """The loops that more iterations would make longer, and nothing else."""
    trace, outcome = attempt.trace, attempt.outcome
    slight_bytes = max(SLIGHT_GROWTH * peak.size_bytes, MIB)
    if peak.unseen_bytes > slight_bytes or memory.tensor_growth_bytes(trace).size_bytes:
        return {}
    ended_s = attempt.started_s + outcome.measurement.wall_s
    steady = steady_iterations(trace, outcome.samples, ended_s)
    for loop in trace.loops():  # A loop that ran whole has no unseen growth, but may have grown.
        sizes = [stride.ram_bytes for stride in loop.strides]
        rises = (
            len(sizes) > 2 and min(b - a for a, b in pairwise(sizes)) * len(sizes) > slight_bytes
        )
        rose = len(sizes) > 6 and min(sizes[-2:]) - max(sizes[: len(sizes) // 2]) > slight_bytes
        if rises or rose:
            steady.pop(loop.place, None)
    return {where(place, context.workload.cwd): each for place, each in steady.items()}


def _wall(attempt: Attempt, wall_s: float, extra: Cost, doubts: list[Doubt]) -> Estimate:
    seen = attempt.outcome.measurement
    codes = {found.notice.code for found in doubts}
    plain = drifting(wall_s, under_s=Z_90 * extra.under_s, over_s=Z_90 * extra.over_s)
    low_s = plain.low
    low_s *= (1 - min(extra.optional_s / wall_s, 1)) * (1 - min(extra.miss_s / wall_s, 1))
    if extra.churn_s > MUCH_CHURN * wall_s:
        # Fresh pages also miss the caches, and in a virtual machine the host's page tables.
        low_s *= max(1 - CHURN_COST * extra.churn_s / wall_s, 0.1)
    if Code.MACHINE_BUSY in codes:
        low_s *= 1 - lost_share(attempt.outcome)
    low_s *= 1 - attempt.outcome.guarded_share
    if Code.PARALLEL_WORK in codes:
        low_s = min(low_s, seen.wall_s)
    if Code.COUNTER_NOT_MOVED in codes or (not attempt.finished and not attempt.trace.leapt()):
        known_s = seen.wall_s if attempt.outcome.stopped == "timeout" else 0.0
        low_s = min(seen.wall_s, wall_s) if Code.COUNTER_NOT_MOVED in codes else max(low_s, known_s)
    return Estimate(value=wall_s, low=min(low_s, wall_s), high=plain.high)


def _widened(wall: Estimate, found: list[Finding]) -> Estimate:
    assert wall.value is not None and wall.high is not None
    share = 1 - sum(finding.under_s for finding in found) / wall.value
    over_s = sum(finding.over_s for finding in found)
    return replace(wall, low=wall.low * max(share, 0.02), high=wall.high + over_s)


def _early_stop(attempt: Attempt, wall: Estimate, extra: Cost, cwd: Path) -> EarlyStop | None:
    trace, outcome = attempt.trace, attempt.outcome
    assert wall.value is not None
    if extra.optional_s > 0.05 * wall.value:
        place = next(x.place for x in trace.leapt() if any(jump.optional for jump in x.jumps))
        return EarlyStop(where=where(place, cwd), likely_s=None, cap_s=wall)
    # A brief search that ends at its first hit is no phase of the job.
    stopped = [x for p in trace.processes() for x in p.loops if x.left_bound and x.strides]
    loop = max(stopped, key=lambda x: x.to_s - x.from_s, default=None)
    if loop is None or (loop.to_s - loop.from_s < 0.1 * wall.value and not loop.jumps):
        return None
    ended_s = attempt.started_s + outcome.measurement.wall_s
    more = tally(trace, outcome.samples, ended_s, to_bounds=True).extra
    cap_s = wall.value + max(more.wall_s - extra.wall_s, 0)
    cap = drifting(cap_s, under_s=Z_90 * more.under_s, over_s=Z_90 * more.over_s)
    return EarlyStop(where=where(loop.place, cwd), likely_s=wall.value, cap_s=cap)


def _early_stop_doubts(stop: EarlyStop | None, wall: Estimate) -> list[Doubt]:
    if stop is None or (cap_s := stop.cap_s.value) is None:
        return []
    if stop.likely_s is not None:
        message = (
            f"The loop at {stop.where} stopped early, and the forecast is for that end. If other "
            f"data keep it going to its last iteration, the job takes {format_duration(cap_s)}."
        )
        return [doubt(Code.STOPPED_EARLY, message)]
    message = (
        f"The loop at {stop.where} can stop early, depending on its data. The forecast "
        f"is for all its iterations; the job may end after {format_duration(wall.low)}. "
        "A larger --budget may see it stop."
    )
    return [doubt(Code.EARLY_EXIT, message, "low" if wall.low < cap_s / 2 else "medium")]


def _time_doubts(attempt: Attempt, wall: Estimate, extra: Cost) -> list[Doubt]:
    found, leapt = [], attempt.trace.leapt()
    assert wall.value is not None and wall.high is not None
    if_shorter: Confidence = "low" if wall.low < wall.value / 2 else "medium"
    if extra.miss_s > 0.2 * wall.value:
        message = (
            "Much of the time went to filling a cache, and the forecast assumes that its misses go "
            f"on. If they end, the job may take only {format_duration(wall.low)}. "
            "A larger --budget may see the cache fill."
        )
        found.append(doubt(Code.CACHE_MISSES, message, if_shorter))
    if extra.churn_s > MUCH_CHURN * wall.value:
        message = (
            f"About {extra.churn_s / wall.value:.0%} of the time went to giving memory back to the "
            "system and taking it again. Another run may escape that, and take only "
            f"{format_duration(wall.low)}. Setting MALLOC_TRIM_THRESHOLD_=1000000000 and "
            "MALLOC_MMAP_THRESHOLD_=33554432 for the job may make it fast every time."
        )
        found.append(doubt(Code.MEMORY_CHURN, message, if_shorter))
    spread = Z_90 * max(extra.over_s, extra.under_s) / wall.value
    if spread > UNEVEN_SPREAD:
        message = (
            "The iterations that were timed differ widely in cost, so the range is wide. "
            "Measure a whole run with `forerun run` if you need better."
        )
        found.append(doubt(Code.UNEVEN, message, "low" if spread > 4 * UNEVEN_SPREAD else "medium"))
    groups = [attempt.trace.roots, *(process.children for process in attempt.trace.processes())]
    side_by_side = (group for processes in groups for group in overlapping(processes))
    pooled = any(loop.batch for loop in leapt)
    if not pooled and any(
        sum(any(x.jumps and not x.in_task for x in p.all_loops()) for p in g if not p.follows) > 1
        for g in side_by_side
    ):
        message = (
            "Several processes skipped ahead side by side, and the slowest sets the forecast. "
            "If they wait for each other, or some end much sooner, the real time differs."
        )
        found.append(doubt(Code.PARALLEL_LEAPS, message))
    return found


def _ram(attempt: Attempt, peak: memory.Peak) -> Estimate:
    seen = attempt.outcome.measurement
    sampled_bytes = max((sample.ram_bytes for sample in attempt.outcome.samples), default=0)
    size_bytes = (
        peak.size_bytes if seen.ram_bytes <= sampled_bytes else max(peak.size_bytes, seen.ram_bytes)
    )
    if attempt.outcome.stopped == "memory":
        size_bytes = math.ceil(max(size_bytes, attempt.outcome.memory_limit_bytes or 0))
        return Estimate(value=size_bytes, low=size_bytes, high=size_bytes)
    margin = RAM_MARGIN if attempt.trace.leapt() else RAM_MARGIN_COMPLETE
    ram = safe(size_bytes, peak.unseen_bytes, margin, peak.opaque_bytes)
    return replace(ram, high=max(ram.high or 0, safe(peak.possible_bytes, 0, margin / 2).high or 0))


def _growth_doubts(peak: memory.Peak, context: ProbeSummary) -> list[Doubt]:
    if not peak.grows_at or peak.unseen_bytes <= max(0.1 * peak.size_bytes, 16 * MIB):
        return []
    message = (
        f"Memory grows with the loop at {where(peak.grows_at, context.workload.cwd)}: "
        f"{format_bytes(peak.unseen_bytes)} of the peak is extrapolated from that growth."
    )
    if peak.opaque_bytes <= MUCH_OPAQUE * peak.size_bytes:
        return [doubt(Code.MEMORY_GROWTH, message)]
    message += (
        " What holds the memory could not be seen, so the growth may level off. "
        "Measure a longer run with `forerun run` to tell."
    )
    return [doubt(Code.MEMORY_GROWTH, message, "medium")]


def _vram(attempt: Attempt) -> tuple[Estimate | None, VramDetail | None]:
    seen_bytes = attempt.outcome.measurement.vram_bytes
    if seen_bytes is None:
        return None, None
    trace = attempt.trace
    grown_bytes = memory.tensor_growth_bytes(trace).size_bytes
    groups = overlapping(trace.processes())
    allocated_bytes = max((sum(p.peak_tensor_bytes for p in g) for g in groups), default=0)
    reserved_bytes = max((sum(p.peak_reserved_bytes for p in g) for g in groups), default=0)
    warm_s = min((x.strides[0].to_s for x in trace.loops() if len(x.strides) > 2), default=math.inf)
    later = [
        s.vram_bytes for s in attempt.outcome.samples if s.at_s > warm_s + 0.2 and s.vram_bytes
    ]
    steady_bytes = max(later, default=seen_bytes)
    passing = seen_bytes > 1.1 * steady_bytes  # such as cuDNN trying its algorithms
    vram = safe((steady_bytes if passing else seen_bytes) + grown_bytes, grown_bytes, 0.05)
    if not reserved_bytes:
        if passing:  # Without the framework's figures we can't tell that the job could do without.
            vram = replace(vram, high=max(vram.high or 0, seen_bytes))
        return vram, None
    context_bytes = seen_bytes - reserved_bytes
    floor_bytes = allocated_bytes + context_bytes + int(grown_bytes) if context_bytes > 0 else None
    if floor_bytes and passing:  # Tensors of the first step are needed; a search's workspace isn't.
        vram = replace(vram, high=max(vram.high or 0, floor_bytes))
    return vram, VramDetail(
        allocated_bytes=allocated_bytes + int(grown_bytes),
        reserved_bytes=reserved_bytes + int(grown_bytes),
        floor_bytes=floor_bytes,
        startup_peak_bytes=seen_bytes if passing else None,
    )
