"""Put a forecast together from part of a run at full size, and whole runs on samples. Pure."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from forerun.domain.estimates import RAM_MARGIN, RAM_MARGIN_COMPLETE, drifting, mean, safe
from forerun.domain.forecast import Estimate, Forecast, SmallerRun
from forerun.domain.notices import Code, Trait
from forerun.domain.units import MIB
from forerun.estimators.frames.scaling import (
    DRAWS,
    Array,
    Driver,
    extended,
    linear,
    scaled,
    steeper,
)
from forerun.estimators.frames.steps import Step, TableRun, Visit
from forerun.estimators.leap import forecast as leap
from forerun.estimators.leap.breakdown import arranged, peak_setter, spot_of, statement_phase
from forerun.estimators.leap.trace import SourceLine
from forerun.estimators.leap.warnings import doubts_of
from forerun.estimators.probing.confidence import (
    Doubt,
    allocation_doubts,
    confidence,
    doubt,
    is_bounded,
)
from forerun.estimators.probing.context import ProbeSummary

NOISE, NOISE_S = 0.05, 0.003
RAM_NOISE, RAM_NOISE_BYTES = 0.01, MIB
# A row costs more once a table outgrows the caches: the mean and spread of the exponent's excess.
BEND, BEND_SPREAD = 0.02, 0.04
RAM_BEND_SPREAD = 0.03
# Growth this small may be buffers that fill and threads that start, and so level off.
SMALL_S, SMALL_BYTES, LEVELLING = 0.05, 16 * MIB, 0.35
USELESS_RATIO = 6.0
UNSURE_RATIO = 2.5
BUSY_CORES = 0.7  # a statement that uses fewer is waiting, which threads don't shorten


class _Scaler:
    def __init__(self, full: TableRun, runs: Sequence[TableRun]) -> None:
        self.full, self.runs = full, runs
        self.shares = np.array([run.share for run in runs])
        self.is_threaded = any(table.library != "pandas" for table in runs[-1].tables)
        chance, self.reach = np.random.default_rng(1), 1 / self.shares[-1]
        self.bend = self.reach ** chance.normal(BEND, BEND_SPREAD, DRAWS)
        self.ram_bend = self.reach ** chance.normal(0, RAM_BEND_SPREAD, DRAWS)
        self.mix, self.levelling = chance.random(DRAWS), LEVELLING * chance.random(DRAWS) ** 2
        self.steepest: list[Driver] = []  # a join's result, which later statements may still hold
        self.exact = self._exact_steps()
        self.known = self._known_sizes()

    def _exact_steps(self) -> dict[Visit, Step]:
        """Those that ended at full size, before any leap whose results fell short."""
        trace = self.full.attempt.trace
        short = {place for code, place in trace.notes if code in _SHORT}
        until_s = min((x.from_s for x in trace.leapt() if x.place in short), default=math.inf)
        steps = self.full.steps.items()
        return {v: s for v, s in steps if v != self.full.unfinished and s.from_s <= until_s}

    def _known_sizes(self) -> dict[tuple[int, ...], int]:
        """A frame that the run at full size made is known again by its rows in the samples."""
        found = {}
        begun = self.full.unfinished if len(self.exact) + 1 == len(self.full.steps) else None
        for visit, step in self.full.steps.items():
            for size in ("rows_read", "rows_made") if visit in self.exact or visit == begun else ():
                seen = tuple(getattr(run.steps.get(visit, Step()), size) for run in self.runs)
                if getattr(step, size):
                    found[seen] = getattr(step, size)
        return found

    def _extended(self, counts: Array) -> Driver | None:
        driver, full = extended(self.shares, counts), self.known.get(tuple(map(int, counts)))
        return driver._replace(full=np.full(DRAWS, float(full))) if driver and full else driver

    def costs(self, visit: Visit, seed: int) -> tuple[Array, Array, Array]:
        """Draws of its time, CPU time and memory."""

        def series(read: Callable[[Step], float]) -> Array:
            return np.array([read(run.steps.get(visit, Step())) for run in self.runs], dtype=float)

        walls_s, cpus_s = series(lambda step: step.wall_s), series(lambda step: step.cpu_s)
        drivers = self._drivers(walls_s, series)
        if step := self.exact.get(visit):
            return tuple(np.full(DRAWS, float(cost)) for cost in step[:3])  # type: ignore[return-value]
        begun = self.full.steps.get(visit, Step()) if visit == self.full.unfinished else Step()
        cores = cpus_s[-1] / max(walls_s[-1], 1e-9)
        by_cpu = self.is_threaded and cores > BUSY_CORES
        times_s = cpus_s if by_cpu else walls_s
        steep = steeper(self.shares, times_s, drivers, least=0.2)
        whole_s = scaled(
            times_s, [*drivers, *filter(None, [steep])], noise=NOISE, floor=NOISE_S, seed=seed
        )
        grown_s = np.maximum(whole_s - times_s[-1], 0) * self._kept(times_s, SMALL_S * cores)
        wall_s = whole_s = times_s[-1] + grown_s * self.bend ** min(cores, 1)
        if by_cpu:
            wall_s = whole_s / self._cores(cores, begun)
        levels = series(lambda step: step.ram_bytes)
        held = [linear(self.shares), *drivers[1:], *self.steepest]
        ram = scaled(levels, held[:4], noise=RAM_NOISE, floor=RAM_NOISE_BYTES, seed=seed)
        ram = levels[-1] + np.maximum(ram - levels[-1], 0) * self.ram_bend * self._kept(
            levels, SMALL_BYTES
        )
        cpu_s = whole_s if by_cpu else whole_s * cores
        return (
            np.maximum(wall_s, begun.wall_s),
            np.maximum(cpu_s, begun.cpu_s),
            np.maximum(ram, begun.ram_bytes),
        )

    def _kept(self, values: Array, small: float) -> Array:
        """The share of a straight line's growth that is left if it levels off."""
        weight = small / (small + max(values[-1] - values[-2], 0) + 1e-9)
        return np.asarray(self.reach ** (-weight * self.levelling))

    def _drivers(
        self, walls_s: Array, series: Callable[[Callable[[Step], float]], Array]
    ) -> list[Driver]:
        """Its rows; then whichever of its results and groups grow in another way."""
        read, made, groups = (
            self._extended(series(size))
            for size in (lambda s: s.rows_read, lambda s: s.rows_made, lambda s: s.groups)
        )
        found = [linear(self.shares)]
        # A lazy frame or a query reads rows that none of its variables show.
        if read and not self.is_threaded:
            explained = walls_s[-1] < 1.3 * walls_s[-2] * read.seen[-1] / read.seen[-2] + 0.05
            found = [read] if explained else [*found, read]
        for driver in filter(None, (read, groups, made)):
            if all(abs(math.log(driver.reach / other.reach)) > 0.15 for other in found):
                found.append(driver)
        for driver in found:
            if driver.reach > 1.2 * max([self.reach, *(d.reach for d in self.steepest)]):
                self.steepest = [driver]
        return found

    def _cores(self, sampled: float, begun: Step) -> Array | float:
        """Polars and DuckDB give a small table fewer threads than a large one."""
        if begun.wall_s > 1:
            return max(begun.cpu_s / begun.wall_s, BUSY_CORES)
        long = [s.cpu_s / s.wall_s for s in self.full.steps.values() if s.wall_s > 0.5]
        return sampled + self.mix * (max([sampled, *long]) - sampled)


_SHORT = {code for code in Code if Trait.SHORT_OUTPUT in code.traits}


def forecast(full: TableRun, runs: Sequence[TableRun], context: ProbeSummary) -> Forecast | None:
    """None where the samples leave too much open. `runs` go from the smallest to the largest."""
    scaler, largest, cwd = _Scaler(full, runs), runs[-1], context.workload.cwd
    walls_s = defaultdict[SourceLine, Array](lambda: np.zeros(DRAWS))
    levels = defaultdict[SourceLine, Array](lambda: np.zeros(DRAWS))
    cpu_s = 0.0
    for seed, visit in enumerate({**scaler.exact, **largest.steps}):
        step_s, step_cpu_s, level = scaler.costs(visit, seed)
        walls_s[visit[0]] += step_s
        levels[visit[0]] = np.maximum(levels[visit[0]], level)
        cpu_s += float(np.median(step_cpu_s))
    base = leap.forecast(largest.attempt, context)
    if base.wall_s.value is None:
        return None
    inside_s = sum(step.wall_s for step in largest.steps.values())
    outside_s = max(base.wall_s.value - inside_s, largest.start_s)
    total_s = np.maximum(outside_s + sum(walls_s.values()), full.wall_s)
    low_s, wall_s, high_s = map(float, np.quantile(total_s, (0.05, 0.5, 0.95)))
    wall = drifting(wall_s, under_s=wall_s * (wall_s / low_s - 1), over_s=high_s - wall_s)
    ram = _ram(np.max(list(levels.values()), axis=0), full)
    doubts = doubts_of(largest.attempt, cwd, context.budget_s)
    if high_s > USELESS_RATIO * low_s or is_bounded(doubts):
        return None
    seen = replace(full.attempt.outcome.measurement, out_of_memory=False)
    doubts += [_sampled(runs, high_s / low_s), *allocation_doubts(seen, ram, context)]
    medians = {spot_of(place): int(np.median(draws)) for place, draws in levels.items()}
    setter = peak_setter(medians)
    times_s = {spot_of(place): float(np.mean(draws)) for place, draws in walls_s.items()}
    scale = max(wall_s - outside_s, 0) / (sum(times_s.values()) or 1)
    found = {
        spot: replace(
            statement_phase(spot.place, time_s * scale, cwd),
            ram_bytes=int(ram.value or 0) if spot == setter else medians[spot],
            sets_peak=spot == setter,
        )
        for spot, time_s in times_s.items()
    }
    most_cores = max(seen.peak_cpu_cores, base.peak_cpu_cores or 0)
    written = [run.attempt.outcome.measurement.disk_written_bytes or 0 for run in runs]
    return replace(
        base,
        method="frames",
        confidence=confidence(doubts),
        wall_s=wall,
        cpu_cores=mean(min((cpu_s + outside_s) / wall_s, most_cores), most_cores),
        ram_bytes=ram,
        unified_bytes=None,
        peak_cpu_cores=most_cores,
        disk_written_bytes=base.disk_written_bytes and _written_bytes(scaler.shares, written),
        evidence=replace(
            base.evidence,
            observed_s=full.wall_s,
            basis="each statement's rows and groups, in samples of " + _names(largest),
            steps=tuple(map(_smaller_run, runs)),
            cpu_curve=(),
            course=(),
        ),
        phases=arranged(found, [], largest.start_s, wall_s),
        warnings=tuple(each.notice for each in doubts),
    )


def _ram(peaks: Array, full: TableRun) -> Estimate:
    seen_bytes = full.attempt.outcome.measurement.ram_bytes
    low, value, high = np.quantile(np.maximum(peaks, seen_bytes), (0.05, 0.5, 0.99))
    plain = safe(float(value), float(value) - seen_bytes, RAM_MARGIN)
    high = max(plain.high or 0, safe(float(high), 0, RAM_MARGIN_COMPLETE).high or 0)
    return Estimate(value=plain.value, low=min(plain.low, int(low)), high=high)


def _written_bytes(shares: Array, written: list[int]) -> int:
    draws = scaled(np.array(written, dtype=float), [linear(shares)], noise=0.02, floor=MIB, seed=0)
    return round(float(np.median(draws)))


def _sampled(runs: Sequence[TableRun], spread: float) -> Doubt:
    largest = runs[-1]
    message = (
        f"The later statements ran on samples of {_names(largest)}, of up to {largest.share:.2%}, "
        "and were scaled by their rows and groups."
    )
    sampled = [table for table in largest.tables if table.share < 1]
    joins = len(sampled) > 1 and any(table.library != "pandas" for table in sampled)
    if joins:
        message += " A query that joins two samples finds fewer matches, and may be too short."
    unsure = joins or spread > UNSURE_RATIO or len(runs) < 3
    message += " A larger --budget allows larger samples."
    return doubt(Code.SAMPLED_TABLES, message, "low" if unsure else "medium")


def _names(run: TableRun) -> str:
    names = list({Path(table.path).name: None for table in run.tables if table.share < 1})
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _smaller_run(run: TableRun) -> SmallerRun:
    ram_bytes, knobs = run.attempt.outcome.measurement.ram_bytes, {"share": round(run.share, 6)}
    return SmallerRun(knobs=knobs, wall_s=run.wall_s, ram_bytes=ram_bytes, ended="finished")
