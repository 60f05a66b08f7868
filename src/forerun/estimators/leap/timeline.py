"""From a trace to the whole job's time: what the skipped iterations add, and where it goes."""

import math
import mmap
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

from forerun.domain.estimates import Z_90
from forerun.domain.forecast import Iteration
from forerun.domain.measurement import Sample
from forerun.estimators.leap.trace import LoopRun, ProcessRun, SourceLine, Trace
from forerun.estimators.leap.work_trend import (
    WorkTrend,
    find_trend,
    find_trend_over_runs,
)
from forerun.guest.costs import Gap, Span, project
from forerun.guest.evenness import Point, points_of
from forerun.guest.events import PoolRun, Stride
from forerun.guest.size_law import levelled

Route = tuple[SourceLine, ...]  # a loop, after the loops around it
DEAREST_FAULT_S = 5e-6  # Kernel time beyond this for each page fault went to something else.
MOST_TREND = 0.1  # between a loop's mean iteration and its last
MOST_RUNS = 50  # of one loop that are each searched for a trend
SIZE_ERROR = 0.05  # of what the items' sizes add to or take from the samples' own pace


@dataclass(frozen=True)
class Cost:
    """What the real job spends beyond what the probe did."""

    wall_s: float = 0.0
    cpu_s: float = 0.0
    gpu_busy_s: float = 0.0
    written_bytes: float = 0.0
    under_s: float = 0.0  # how far the samples allow wall_s to be too high
    over_s: float = 0.0  # and too low
    optional_s: float = 0.0  # the part that an early exit may spare
    miss_s: float = 0.0  # and the part that a full cache may
    churn_s: float = 0.0  # and the part that goes to getting freed pages back from the kernel
    trend_s: float = 0.0  # and the part that a trend was extended for
    trend_under_s: float = 0.0  # how far such a trend allows wall_s to be too high
    trend_over_s: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass
class Tally:
    extra: Cost = field(default_factory=Cost)
    wall_s: dict[Route, float] = field(default_factory=lambda: defaultdict(float))
    iterations: dict[Route, float] = field(default_factory=lambda: defaultdict(float))
    trends: dict[SourceLine, float] = field(default_factory=dict)  # how much is at stake at each

    def add(self, other: "Tally") -> None:
        self.trends |= other.trends
        self.extra += other.extra
        for route, wall_s in other.wall_s.items():
            self.wall_s[route] += wall_s
            self.iterations[route] += other.iterations[route]


def tally(
    trace: Trace,
    samples: Sequence[Sample],
    ended_s: float,
    *,
    with_pending: bool = True,
    to_bounds: bool = False,
) -> Tally:
    """`with_pending` adds the rest of each loop that was still running, where its end is known.

    `to_bounds` adds the rest of each outermost loop that stopped early.
    """
    return _Timeline(samples, ended_s, with_pending, to_bounds).together(trace.roots)


def steady_iterations(
    trace: Trace, samples: Sequence[Sample], ended_s: float
) -> dict[SourceLine, Iteration]:
    """For each outermost loop that ran once and at a level pace, what another turn would cost."""
    timeline = _Timeline(samples, ended_s, with_pending=False)
    runs = Counter(loop.place for loop in trace.loops())
    found = {
        loop.place: timeline.steady(process, loop)
        for process in trace.processes()
        for loop in process.loops
        if runs[loop.place] == 1
    }
    return {place: each for place, each in found.items() if each}


def overlapping(processes: Iterable[ProcessRun]) -> list[list[ProcessRun]]:
    """Processes grouped so that those which ran at the same time stand together."""
    groups: list[list[ProcessRun]] = []
    until_s = -math.inf
    for process in sorted(processes, key=lambda process: process.from_s):
        if process.from_s >= until_s:
            groups.append([])
        groups[-1].append(process)
        until_s = max(until_s, process.to_s)
    return groups


class _Found(NamedTuple):
    trend: WorkTrend
    done: int  # iterations that ran before this run of the loop
    spans_runs: bool


class _Timeline:
    def __init__(
        self, samples: Sequence[Sample], ended_s: float, with_pending: bool, to_bounds: bool = False
    ) -> None:
        self.to_bounds = to_bounds
        self.costs, self.trends = cache(self._costs), cache(self._trends)
        self.samples, self.ended_s, self.with_pending = samples, ended_s, with_pending
        self.times_s = [sample.at_s for sample in samples]
        self.process = cache(self._process)
        self.loop = cache(self._loop)
        self.starts_s = cache(self._starts_s)
        self.started_by_tasks = cache(self._started_by_tasks)
        self.claimed: set[ProcessRun] = set()

    @cached_property
    def trendless(self) -> "_Timeline":
        """The same run as the guest's clock counts it."""
        plain = _Timeline(self.samples, self.ended_s, self.with_pending, self.to_bounds)
        plain.trends = cache(lambda *_: {})
        return plain

    def together(self, processes: Iterable[ProcessRun]) -> Tally:
        """Processes in turn add up. Of those side by side, the last to finish counts."""
        total = Tally()
        for group in overlapping(p for p in processes if p not in self.claimed):
            last = max(group, key=lambda p: p.to_s + self.process(p).extra.wall_s)
            total.add(self.process(last))
            total.extra += Cost(wall_s=last.to_s - max(process.to_s for process in group))
        return total

    def _process(self, process: ProcessRun) -> Tally:
        for loop in process.all_loops():
            if loop.batch and not loop.in_task:
                self.claimed.update(self.started_by_tasks(process, loop))
        total = self._window(process, process.loops, -math.inf, math.inf)
        for place in {route[-1] for route in total.wall_s}:
            self._extend_over_runs(process, place, total)
        total.extra += Cost(wall_s=-process.own_s, cpu_s=-process.own_s)
        return total

    def _started_by_tasks(self, process: ProcessRun, loop: LoopRun) -> list[ProcessRun]:
        """Pythons that leapt for a pool's tasks, which saw only their real time."""
        found = []
        for child in process.children:
            leapt = not child.runs_tasks and any(x.jumps for x in child.all_loops())
            within = leapt and loop.from_s <= child.from_s < loop.to_s
            found += [child] if within else self.started_by_tasks(child, loop)
        return found

    def _starts_s(self, process: ProcessRun) -> dict[ProcessRun, float]:
        """Children that leapt side by side count once, so they all go where the first began."""
        starts_s = {child: child.from_s for child in process.children}
        leapt = [child for child in process.children if self.process(child).extra.wall_s > 0]
        for group in overlapping(leapt):
            starts_s.update(dict.fromkeys(group, group[0].from_s))
        return starts_s

    def _window(
        self, process: ProcessRun, loops: list[LoopRun], from_s: float, to_s: float
    ) -> Tally:
        loops = [loop for loop in loops if from_s <= loop.from_s < to_s and not loop.in_task]
        total = self.together(
            child
            for child, start_s in self.starts_s(process).items()
            if from_s <= start_s < to_s
            and not any(loop.from_s <= start_s < loop.to_s for loop in loops)
        )
        for loop in loops:
            total.add(self.loop(process, loop))
        for at_s, added in process.added:
            if from_s <= at_s < to_s and not any(x.from_s <= at_s < x.to_s for x in loops):
                total.extra += Cost(wall_s=added.wall_s, cpu_s=added.cpu_s)
        return total

    def _loop(self, process: ProcessRun, loop: LoopRun) -> Tally:
        inside = self._window(process, loop.inner, loop.from_s, loop.to_s)
        gaps = [jump.gap for jump in loop.jumps]
        iterations = loop.iterations
        pending = self.with_pending and not loop.finished and len(loop.strides) > 2
        if pending and loop.bound and loop.bound > iterations:
            gaps.append(Gap(iterations, loop.bound - iterations))
            iterations = loop.bound
        if self.to_bounds and loop.left_bound and loop in process.loops:
            gaps.append(Gap(iterations, loop.left_bound - iterations))
        if loop.batch:
            inside.extra += self._pooled(process, loop, loop.batch)
            inside.add(self._trends_in_tasks(process, loop, loop.batch))
        elif gaps and loop.strides:
            inside.add(self._skipped(process, loop, gaps))
        if found := self.trends(process, loop.place).get(loop):
            # Every iteration has been costed at the latest pace, and the law is added to that.
            ran_s = sum(self._evened_s(process, loop).values())
            inside.extra += Cost(wall_s=ran_s)
            if not found.spans_runs:
                inside.add(self._extension(process, loop, found.trend, iterations))
        real_s = min(loop.to_s, self.ended_s) - loop.from_s - loop.own_s
        total = Tally(inside.extra, trends=inside.trends)
        total.wall_s[(loop.place,)] = real_s + inside.extra.wall_s
        total.iterations[(loop.place,)] = iterations * loop.counted
        for route, wall_s in inside.wall_s.items():
            total.wall_s[loop.place, *route] = wall_s
            total.iterations[loop.place, *route] = inside.iterations[route]
        return total

    def steady(self, process: ProcessRun, loop: LoopRun) -> Iteration | None:
        count, shape = loop.iterations, loop.shape
        if len(loop.strides) < 2 or not loop.finished or loop.pooled or loop.sliced:
            return None
        if self.trends(process, loop.place) or loop.sizes:
            return None
        if shape.flips or loop.fillings or loop.clock_s is not None:
            return None
        if any(periodic.period > count / 2 for periodic in shape.periodics):
            return None
        more = self._skipped(process, loop, [Gap(count, count)]).extra
        again = self._skipped(process, loop, [Gap(1, count)]).extra
        if more.optional_s or abs(more.wall_s - again.wall_s) > MOST_TREND * again.wall_s:
            return None
        return Iteration(
            wall_s=more.wall_s / count,
            cpu_s=more.cpu_s / count,
            gpu_busy_s=more.gpu_busy_s / count,
            written_bytes=more.written_bytes / count,
        )

    def _pooled(self, process: ProcessRun, loop: LoopRun, batch: PoolRun) -> Cost:
        children = self.started_by_tasks(process, loop)
        theirs = sum((self.process(child).extra for child in children), Cost())
        longer = theirs.wall_s / max(batch.ran_s, 1e-9)
        wall_s = batch.extra_s + longer * batch.work_s
        waves = sum(map(self._measured, loop.strides), Cost())
        more = max(batch.total_s * (1 + longer) / max(batch.busy_s, 1e-9) - 1, 0.0)
        # The workers' start is paid once. It is in the first wave, ahead of the work.
        setup_s = max(batch.extra_s + waves.wall_s - batch.work_s, 0)
        first = loop.strides[0]
        setup_cpu_s = self._measured(
            first._replace(to_s=first.from_s + setup_s, net_s=setup_s)
        ).cpu_s
        optional = any(jump.optional for jump in loop.jumps) or theirs.optional_s > 0
        error_s = batch.error_s * (1 + longer)
        return Cost(
            wall_s=wall_s,
            cpu_s=max(waves.cpu_s - setup_cpu_s, 0) * more,
            gpu_busy_s=waves.gpu_busy_s * max(wall_s, 0) / max(waves.wall_s, 1e-9),
            written_bytes=waves.written_bytes * more,
            under_s=error_s,
            over_s=error_s,
            optional_s=max(wall_s, 0) * optional,
        )

    def _trends_in_tasks(self, process: ProcessRun, pool: LoopRun, batch: PoolRun) -> Tally:
        """A task is timed by the guest's clock, which extends no trend."""
        found, timed_s = Tally(), 0.0
        for worker in Trace([process]).processes():
            inner = {x for loop in worker.all_loops() if loop.in_task for x in loop.inner}
            for loop in worker.all_loops():
                if (
                    loop.in_task
                    and loop not in inner
                    and pool.from_s < loop.from_s < pool.to_s
                    and not pool.in_task
                ):
                    found.add(self.loop(worker, loop))
                    timed_s += self.trendless.loop(worker, loop).extra.wall_s
        scale, their = batch.work_s / max(batch.ran_s, 1e-9), found.extra
        extra = Cost(
            wall_s=(their.wall_s - timed_s) * scale,
            trend_s=their.trend_s * scale,
            trend_under_s=their.trend_under_s * scale,
            trend_over_s=their.trend_over_s * scale,
        )
        return Tally(extra, trends=found.trends)

    def _costs(self, process: ProcessRun, loop: LoopRun) -> list[tuple[Stride, Tally, Cost]]:
        """Each stride that is a sample, with the loops inside it and its whole cost."""
        strides = [stride for stride in loop.strides if stride.start >= loop.warm_from]
        strides = strides or loop.strides[-1:]
        tallies = [self._window(process, loop.inner, s.from_s, s.to_s) for s in strides]
        return [(s, t, self._measured(s) + t.extra) for s, t in zip(strides, tallies, strict=True)]

    def _trends(self, process: ProcessRun, place: SourceLine) -> dict[LoopRun, _Found]:
        """State may pile up over all the runs of a loop, or start afresh with each."""
        runs = [x for x in process.all_loops() if x.place == place and x.strides and not x.pooled]
        runs = sorted(
            (x for x in runs if x.clock_s is None and not x.has_own_trend),
            key=lambda loop: loop.from_s,
        )
        # A loop that a recursion enters again is no sequence of runs.
        if not any(x.jumps for x in runs) or any(b.from_s < a.to_s for a, b in pairwise(runs)):
            return {}
        before = [0, *accumulate(sum(stride.size for stride in x.strides) for x in runs)]
        changed, read_back = (any(x.audit[n] for x in runs) for n in (0, 1))
        if len(runs) > 1:
            points = [
                point._replace(at=point.done, run=n)
                for n, loop in enumerate(runs)
                for point in self._points(process, loop, before[n])
            ]
            if trend := find_trend_over_runs(points, has_cause=changed, reads_back=read_back):
                return {x: _Found(trend, done, True) for x, done in zip(runs, before, strict=False)}
        # Each run is few samples and there may be many, so the evidence has to be in the first too.
        found = {}
        for loop in (x for x in runs[:MOST_RUNS] if x.jumps):
            points = self._points(process, loop, 0)
            if trend := find_trend(points, has_cause=changed, reads_back=read_back):
                found[loop] = _Found(trend, 0, False)
            elif not found:
                break
        return found

    def _points(self, process: ProcessRun, loop: LoopRun, done: int) -> list[Point]:
        """Time lost to other programs is left out. A cache that fills is accounted for already."""
        costs = self.costs(process, loop)
        spans = [Span(s.start, s.size, c.wall_s - s.wait_s - c.miss_s) for s, _, c in costs]
        return points_of(levelled(spans, loop.sizes), loop.shape, done + spans[0].start)

    def _evened_s(self, process: ProcessRun, loop: LoopRun) -> dict[int, float]:
        """What each stride would have cost more at the latest pace of the loop's trend."""
        if not (found := self.trends(process, loop.place).get(loop)):
            return {}
        done = accumulate((stride.size for stride in loop.strides), initial=found.done)
        return {
            s.start: -s.size * found.trend.rise(before + s.size / 2)
            for s, before in zip(loop.strides, done, strict=False)
        }

    def _extension(
        self, process: ProcessRun, loop: LoopRun, trend: WorkTrend, count: float
    ) -> Tally:
        added, seen = (
            trend.extension(count),
            sum((c for *_, c in self.costs(process, loop)), Cost()),
        )
        extra = Cost(
            wall_s=added.cost,
            cpu_s=added.cost * seen.cpu_s / max(seen.wall_s, 1e-9),
            trend_s=added.cost,
            trend_under_s=added.cost - added.low,
            trend_over_s=added.high - added.cost,
        )
        return Tally(extra, trends={loop.place: max(abs(added.low), abs(added.high))})

    def _extend_over_runs(self, process: ProcessRun, place: SourceLine, total: Tally) -> None:
        loop, found = next(iter(self.trends(process, place).items()), (None, None))
        if loop and found and found.spans_runs:
            counts = {route: n for route, n in total.iterations.items() if route[-1] == place}
            extension = self._extension(process, loop, found.trend, sum(counts.values()))
            total.add(extension)
            route = max(counts, key=lambda route: counts[route])
            for depth in range(len(route)):
                total.wall_s[route[: depth + 1]] += extension.extra.wall_s

    def _skipped(self, process: ProcessRun, loop: LoopRun, gaps: list[Gap]) -> Tally:
        strides, tallies, costs = zip(*self.costs(process, loop), strict=True)
        evened_s = self._evened_s(process, loop)

        def spans(values: Iterable[float]) -> list[Span]:
            return [Span(s.start, s.size, v) for s, v in zip(strides, values, strict=True)]

        seen = [
            s._replace(cost=s.cost + evened_s.get(s.start, 0))
            for s in spans(c.wall_s for c in costs)
        ]
        wall = project(levelled(seen, loop.sizes), gaps, loop.shape)
        by_size_s = (
            SIZE_ERROR * abs(wall.cost - project(seen, gaps, loop.shape).cost) if loop.sizes else 0
        )
        wall_s = wall.cost if loop.clock_s is None else loop.clock_s
        wall_s *= loop.spread.factor if loop.spread else 1
        steady = sum(costs[1:] or costs, Cost())
        scale = wall_s / max(steady.wall_s, 1e-9)
        optional = any(jump.optional for jump in loop.jumps)
        skipped = Tally(
            Cost(
                wall_s=wall_s,
                cpu_s=steady.cpu_s * scale,
                gpu_busy_s=steady.gpu_busy_s * scale,
                written_bytes=project(
                    levelled(spans(c.written_bytes for c in costs), loop.sizes), gaps, loop.shape
                ).cost,
                # Inner errors partly cancel over the samples, and the rest shows in their spread.
                under_s=max(
                    wall.under,
                    min(by_size_s, SIZE_ERROR * wall_s),
                    steady.under_s * scale / math.sqrt(len(costs)),
                ),
                over_s=max(
                    wall.over,
                    min(by_size_s, SIZE_ERROR * wall_s),
                    steady.over_s * scale / math.sqrt(len(costs)),
                ),
                optional_s=wall_s if optional else steady.optional_s * scale,
                miss_s=steady.miss_s * scale,
                churn_s=steady.churn_s * scale,
                trend_s=steady.trend_s * scale,
                trend_under_s=steady.trend_under_s * scale,
                trend_over_s=steady.trend_over_s * scale,
            )
        )
        if loop.spread:
            under, over, _ = loop.spread
            skipped.extra += Cost(under_s=under * wall_s / Z_90, over_s=over * wall_s / Z_90)
        if loop.clock_s is not None:
            skipped.extra = replace(skipped.extra, under_s=0.0, over_s=0.0)
        for route in {route for inner in tallies for route in inner.wall_s}:
            for name in ("wall_s", "iterations"):
                values = spans(getattr(inner, name).get(route, 0.0) for inner in tallies)
                getattr(skipped, name)[route] = project(
                    levelled(values, loop.sizes), gaps, loop.shape
                ).cost
        return skipped

    def _measured(self, stride: Stride) -> Cost:
        def used(total: Callable[[Sample], float]) -> float:
            return self._at(stride.to_s, total) - self._at(stride.from_s, total)

        own_s = stride.to_s - stride.from_s - stride.net_s
        cpu_s = used(lambda sample: sample.cpu_s)
        new_pages = max(used(lambda sample: sample.ram_bytes), 0) / mmap.PAGESIZE
        refaults = max(used(lambda sample: sample.page_faults) - new_pages, 0)
        churn_cpu_s = min(used(lambda sample: sample.kernel_s), refaults * DEAREST_FAULT_S)
        return Cost(
            wall_s=stride.net_s,
            churn_s=stride.net_s * churn_cpu_s / max(cpu_s, stride.net_s, 1e-9),
            miss_s=stride.miss_s,
            cpu_s=max(cpu_s - own_s, 0.0),
            gpu_busy_s=used(lambda sample: sample.gpu_busy_s or 0.0),
            written_bytes=used(lambda sample: sample.written_bytes),
        )

    def _at(self, at_s: float, total: Callable[[Sample], float]) -> float:
        after = bisect_left(self.times_s, at_s)
        if after in (0, len(self.samples)):
            return total(self.samples[max(after - 1, 0)]) if self.samples else 0.0
        a, b = self.samples[after - 1], self.samples[after]
        return total(a) + (total(b) - total(a)) * (at_s - a.at_s) / (b.at_s - a.at_s)
