"""Put a forecast together from runs at smaller sizes. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from forerun.domain.estimates import (
    RAM_MARGIN,
    RAM_MARGIN_COMPLETE,
    WIDE_RATIO,
    at_least,
    drifting,
    mean,
    safe,
)
from forerun.domain.forecast import Estimate, Evidence, Forecast, Phase
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Code
from forerun.domain.units import MIB, format_duration
from forerun.estimators.ladder.laws import Laws
from forerun.estimators.ladder.runs import SAMPLES, Run, Runner, Size, named
from forerun.estimators.ladder.sizes import NOISE, NOISE_S, unvaried
from forerun.estimators.leap.injection import probe_variables
from forerun.estimators.probing import failures
from forerun.estimators.probing.confidence import (
    Doubt,
    allocation_doubts,
    ceiling_doubts,
    confidence,
    doubt,
    is_bounded,
    measured_doubts,
)
from forerun.estimators.probing.context import ProbeSummary

LEAST_RUNS = 4
# Caches and allocators bend a law beyond what was seen: this much for each factor of e.
BEND = 0.05
FAR = 200  # times the longest run
POOR_FIT = 4.0  # times the usual noise
SURPRISE = 1.5
USELESS_RATIO = 6.0  # a range wider than this is given as a lower bound


def time_laws(runner: Runner, runs: Sequence[Run]) -> Laws:
    return runner.laws(runs, lambda run: run.wall_s, noise=NOISE, floor=NOISE_S)


def forecast(runner: Runner, context: ProbeSummary, *, lenient: bool = False) -> Forecast:
    """A run at the full size, if there is one, speaks alone.

    With `lenient`, a knob that never varied widens the range, and does not end the forecast.
    """
    last, full = runner.runs[-1], runner.full
    if last.ended == "failed":
        raise _failure(runner)
    whole = last.size == full and last.ended == "finished"
    runs = [last] if whole else runner.finished or [last]
    largest = max(runs, key=lambda run: run.wall_s)
    laws = time_laws(runner, runs)
    doubts = [] if whole else _shortfalls(runner, laws, context, lenient)
    if not whole and not doubts and not lenient:
        doubts = _too_wide(runner, _wall(runner, laws, largest), largest)
    fitted = not whole and not is_bounded(doubts)
    seen = _most([run.outcome.measurement for run in runner.runs])

    def memory(read: Callable[[Measurement], int | None]) -> Estimate | None:
        if (seen_bytes := read(seen)) is None:
            return None
        if fitted:
            return _memory(runner, read, seen_bytes)
        return safe(seen_bytes, 0, RAM_MARGIN_COMPLETE) if whole else _bound(0.95 * seen_bytes)

    def total(read: Callable[[Measurement], float], floor: float) -> float:
        if not fitted:
            return read(largest.outcome.measurement)
        found = runner.laws(runs, lambda r: read(r.outcome.measurement), noise=NOISE, floor=floor)
        return found.range_at(full)[1]

    wall = drifting(largest.wall_s, under_s=0, over_s=0)
    if fitted:
        wall = _wall(runner, laws, largest)
        doubts += _fit_doubts(runner, laws, wall)
    elif not whole:
        wall = _bound(max([wall.low, *(r.wall_s for r in runner.runs if r.ended == "timeout")]))
    ram = memory(lambda m: m.ram_bytes)
    assert ram is not None
    if fitted and ram.value and (late := _hidden_memory(runner)) and (late.high or 0) > ram.value:
        ram = Estimate(
            value=max(ram.value, late.value or 0),
            low=ram.low,
            high=max(ram.high or 0, late.high or 0),
        )
    if last.ended == "memory":
        ram = _bound(max(seen.ram_bytes, last.outcome.memory_limit_bytes or 0))
    doubts += measured_doubts(largest.outcome) + allocation_doubts(seen, ram, context)
    wall_s = wall.value or largest.wall_s
    cores = min(total(lambda m: m.cpu_cores * m.wall_s, NOISE_S) / wall_s, seen.peak_cpu_cores)
    busy = None
    if seen.gpu_fraction is not None:
        busy = mean(min(total(lambda m: (m.gpu_fraction or 0) * m.wall_s, 0.1) / wall_s, 1), 1)
    written_bytes = None
    if seen.disk_written_bytes is not None:
        written_bytes = round(total(lambda m: m.disk_written_bytes or 0, MIB / 4))
    parts = laws.parts_at(full) if fitted else {}
    return Forecast(
        id=context.id,
        machine=context.machine,
        method="complete" if whole else "ladder",
        confidence=confidence(doubts),
        wall_s=wall,
        cpu_cores=mean(cores, seen.peak_cpu_cores),
        ram_bytes=ram,
        gpu_fraction=busy,
        vram_bytes=memory(lambda m: m.vram_bytes),
        unified_bytes=memory(lambda m: m.unified_bytes),
        peak_cpu_cores=seen.peak_cpu_cores,
        shared_memory_bytes=max(
            round(total(lambda m: m.shared_memory_bytes, MIB)), seen.shared_memory_bytes
        ),
        disk_written_bytes=written_bytes,
        gpus=seen.gpus,
        vram_detail=None,
        cost_s=context.cost_s,
        limits=context.limits,
        evidence=Evidence(
            sandbox=context.sandbox,
            probes=context.probes,
            observed_s=largest.wall_s,
            iterations_run=0,
            iterations_skipped=0,
            environment=probe_variables(context.workload.env),
            basis=" + ".join(name or "start-up" for name in parts) or None,
            steps=tuple(run.step for run in runner.runs),
        ),
        phases=tuple(
            Phase(
                where=name or "start-up", iterations=None, wall_s=s * wall_s / sum(parts.values())
            )
            for name, s in sorted(parts.items(), key=lambda part: -part[1])
        ),
        warnings=tuple(found.notice for found in doubts),
    )


def _failure(runner: Runner) -> Exception:
    last = runner.runs[-1]
    seen = last.outcome.measurement
    error = failures.job_failed(
        seen.exit_code, seen.wall_s, last.outcome.output, runner.probe.policy
    )
    lead = f"With {named(last.size)}"
    if runner.finished:
        lead += f", though not with {named(runner.finished[-1].size)}"
    return type(error)(error.code, f"{lead}: {error.message}")


def _most(seen: list[Measurement]) -> Measurement:
    """The longest run, with the highest peaks of all."""
    peaks = {
        name: max((getattr(m, name) for m in seen if getattr(m, name) is not None), default=None)
        for name in ("ram_bytes", "vram_bytes", "unified_bytes", "shared_memory_bytes")
    }
    longest = max(seen, key=lambda m: m.wall_s)
    return replace(
        longest,
        peak_cpu_cores=max(longest.peak_cpu_cores, longest.cpu_cores),
        out_of_memory=any(m.out_of_memory for m in seen),
        **peaks,  # type: ignore[arg-type]
    )


def _bound(low: float) -> Estimate:
    return at_least(Estimate(value=low, low=low, high=low))


def _wall(runner: Runner, laws: Laws, longest: Run) -> Estimate:
    longest_s, full = longest.wall_s, runner.full
    low_s, wall_s, high_s = (max(s, longest_s) for s in laws.range_at(full))
    if runner.groups:  # Work for each row may hide in the noise of the work for each group.
        high_s = max(high_s, wall_s + NOISE * longest_s * full[SAMPLES] / longest.size[SAMPLES])
    bend_s = BEND * math.log(wall_s / longest_s) * wall_s
    under_s = wall_s * (wall_s / low_s - 1)
    return drifting(wall_s, under_s=under_s, over_s=math.hypot(high_s - wall_s, bend_s))


def _memory(runner: Runner, read: Callable[[Measurement], int | None], seen_bytes: int) -> Estimate:
    laws = runner.laws(
        runner.finished, lambda r: read(r.outcome.measurement) or 0, noise=0.01, floor=MIB / 2
    )
    found = _extended(laws, runner.full, seen_bytes)
    useless = (found.high or 0) > USELESS_RATIO * max(found.value or 0, 100 * MIB)
    return _bound(0.95 * seen_bytes) if useless else found


def _hidden_memory(runner: Runner) -> Estimate | None:
    """What grows after start-up, in runs so small that start-up still sets their peak."""
    start_s = 1.2 * min(run.wall_s for run in runner.finished)

    def late_bytes(run: Run) -> int:
        return max((size for at_s, size in run.late_peaks if at_s > start_s), default=0)

    runs = [r for r in runner.finished if r.wall_s > SURPRISE * start_s and late_bytes(r)]
    hidden = all(late_bytes(run) < 0.9 * run.outcome.measurement.ram_bytes for run in runs)
    if not hidden or len({runner.share(run.size) for run in runs}) < 2:
        return None
    laws = runner.laws(runs, late_bytes, noise=0.01, floor=MIB / 2)
    # So few runs can't tell one curve from another, so the likeliest alone is taken.
    size_bytes = sum(laws.parts_at(runner.full).values())
    return safe(size_bytes, size_bytes, RAM_MARGIN)


def _extended(laws: Laws, full: Size, seen_bytes: int) -> Estimate:
    low_bytes, size_bytes, high_bytes = (max(b, seen_bytes) for b in laws.range_at(full))
    plain = safe(size_bytes, size_bytes - seen_bytes, RAM_MARGIN)
    high_bytes = max(plain.high or 0, safe(high_bytes, 0, RAM_MARGIN_COMPLETE).high or 0)
    return Estimate(value=plain.value, low=min(plain.low, int(low_bytes)), high=high_bytes)


def _shortfalls(runner: Runner, laws: Laws, context: ProbeSummary, lenient: bool) -> list[Doubt]:
    """Why no law can be given."""
    last, done = runner.runs[-1], runner.finished
    if found := ceiling_doubts(last.outcome, f"Even with {named(last.size)} the job"):
        return found
    budget = format_duration(context.budget_s)
    for run in runner.runs:
        if run.ended == "timeout" and (
            not done or run.wall_s > SURPRISE * laws.range_at(run.size)[1]
        ):
            message = (
                f"The run with {named(run.size)} was unfinished at {format_duration(run.wall_s)}"
                + (", far later than the smaller runs suggest. " if done else ". ")
                + f"Check that these set the job's size, or raise --budget from {budget}."
            )
            return [doubt(Code.BUDGET_SPENT, message)]
    wanting = [] if lenient else unvaried([run.size for run in done], runner.full)
    if len(done) < LEAST_RUNS or wanting:
        message = (
            f"The budget of {budget} allowed too few runs to show how the job grows with "
            f"{' and '.join(wanting or runner.full)}. Raise --budget."
        )
        return [doubt(Code.TOO_FEW_STEPS, message)]
    if len(laws.parts_at(runner.full)) == 1 and not lenient:
        message = (
            f"Up to {named(max(done, key=lambda run: runner.share(run.size)).size)} the job's time "
            "did not grow, so its growth can't be told. Check that these set the job's size, or "
            "raise --budget."
        )
        return [doubt(Code.NO_GROWTH_SEEN, message)]
    return []


def _too_wide(runner: Runner, wall: Estimate, largest: Run) -> list[Doubt]:
    if wall.high is None or wall.high <= USELESS_RATIO * wall.low:
        return []
    message = (
        f"The runs up to {named(largest.size)} fit any time from {format_duration(wall.low)} to "
        f"{format_duration(wall.high)}"
        + (
            ", since work for each row can't yet be told from work for each group"
            * bool(runner.groups)
        )
        + ". Raise --budget, so that larger ones can be tried."
    )
    return [doubt(Code.TOO_FEW_STEPS, message)]


def _fit_doubts(runner: Runner, laws: Laws, wall: Estimate) -> list[Doubt]:
    assert wall.value is not None and wall.high is not None
    runs = runner.finished
    largest = max(runs, key=lambda run: run.wall_s)
    others = [run for run in runs if run.size != largest.size]
    low_s, _, high_s = time_laws(runner, others).range_at(largest.size)
    shortest_s = min(run.wall_s for run in runs)
    # Below that, the smaller runs show only start-up, and can't foresee anything.
    telling = max(run.wall_s for run in others) > SURPRISE * shortest_s
    surprising = telling and not low_s / SURPRISE <= largest.wall_s <= SURPRISE * high_s
    found = []
    if surprising or laws.misfit > POOR_FIT:
        message = (
            "No simple law fits the smaller runs, so the job may grow in another way beyond them. "
            "--explain lists the runs; a larger --budget allows larger ones."
        )
        found.append(doubt(Code.POOR_FIT, message))
    elif (spread := wall.high / wall.low) > WIDE_RATIO:
        message = (
            "The smaller runs fit several laws of growth, so the range is wide. "
            "A larger --budget may narrow it."
        )
        found.append(
            doubt(Code.UNCERTAIN_LAW, message, "low" if spread > 2 * WIDE_RATIO else "medium")
        )
    if (reach := wall.value / largest.wall_s) > FAR:
        message = (
            f"The job is {reach:,.0f} times longer than the longest run that was tried, and may "
            "outgrow a cache on the way. A larger --budget allows longer runs."
        )
        found.append(doubt(Code.FAR_REACH, message))
    return found
