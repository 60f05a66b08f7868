"""Run a sample of one call's tasks through the real pool, in waves, and account for the rest."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

from .. import files, loop_budget
from ..costs import Span
from ..events import Candidates, LoopEnd, LoopStart, PoolRun, Stride
from ..runtime import Runtime
from ..sites import LoopSite
from ..sources import FEW_ITEMS
from ..usage import memory_bytes
from .makespan import TaskCosts, spread_order
from .results import Repeated, ResultSlots, each_bytes
from .task import Done, Timed
from .task_sizes import size_table, task_costs

WAVES = 8  # in one allowance
MOST_VISITS = 12  # rounds of tasks that share an allowance, where each leaps inside
TINY_S = 5e-4  # timing such a task by itself would change its cost, so blocks are timed
TINY_AFTER = 20  # tasks for each worker
SURE = 0.04  # a standard error that needs no more samples
UNLIKE = 0.25
LEAST_SAMPLES = 6
MOST_STREAMED_BYTES = 2**24
WARM_UP = 2.0  # times the later tasks, for a worker's first: it has paid for imports or compiling
MOST_NAMED = 12


class PoolWork(NamedTuple):
    """`execute(function, items)` is the pool's own map."""

    execute: Callable[[Callable[[Any], Any], list[Any]], list[Any]]
    call: Callable[[Any], Any]
    items: Sequence[Any]
    workers: int
    chunk: int = 1  # tasks that a worker takes at once
    alike: int = 1  # neighbours that cost the same, as the folds of one candidate do
    streams: bool = False  # its results are handed over one by one, and may be dropped
    name_of: Callable[[Any], str] | None = None  # for a search: a task's candidate


class Batch:
    def __init__(self, runtime: Runtime, site: LoopSite, work: PoolWork, made_s: float) -> None:
        self.runtime, self.site, self.work = runtime, site, work
        self.count = len(work.items)
        self.workers = min(work.workers, math.ceil(self.count / work.chunk))
        self.results = ResultSlots(self.count)
        self.stand_ins: list[Any] = []
        self.samples: dict[int, Span] = {}  # by the first task of those that each stands for
        self.alone: dict[int, float] = {}  # the costs of tasks that stand for no others
        self.first_places: list[int] = []
        self.unit = work.alike if self.count >= 2 * self.workers * work.alike else 1
        if work.alike == self.count > 1:  # One round tells all, so its tasks get all the time.
            self.unit = math.ceil(self.count / self.workers)
        self.dispatches_s: list[float] = []
        self.inner_leaps = self.dropped = 0
        self.optional = False
        self.pids: set[int] = set()
        self.levels: list[tuple[int, int]] = []  # the workers' memory after each wave
        self.busy_s = self.usual_s = self.ran_s = 0.0
        self.setup_s = self.task_s = self.result_bytes = 0.0
        self.output = files.Output(files.count_written())
        with runtime.clock.overhead:
            self.sizes = size_table(work.items if work.alike == 1 else ())
            loop = runtime.innermost()
            parent = runtime.engage(loop)
            self.started_s, self.began_s = monotonic(), runtime.clock.now_s()
            self.own_s = runtime.clock.overhead.now_s()
            while loop and loop.started_s > made_s:  # It walks the results, and won't repeat this.
                loop = loop.parent
            self.cap_s = runtime.cap_s(loop, self.started_s)
            self.nested = bool(loop or runtime.task)
            traits = {"foreign": True, "in_task": bool(runtime.task), "pooled": True}
            self.id = runtime.trace.announce(
                LoopStart(site.file, site.line, parent, self.started_s, self.own_s, traits)
            )

    def run(self) -> list[Any]:
        try:
            self._sample()
            with self.runtime.clock.overhead:
                self._account()
                values, stand_ins = self.results.take(self.work.items, self.alone.keys())
                self.stand_ins += stand_ins
                return values
        finally:
            self.runtime.trace.emit(LoopEnd(self.count), self.id)

    def hold(self, unwrap: Callable[[Any], Any] = lambda value: value) -> None:
        """Called once the job has had the results, since it may not have kept them."""
        with self.runtime.clock.overhead:
            distinct = list({id(value): value for value in self.stand_ins}.values())
            distinct, self.stand_ins = [self.results.shared(v, unwrap) for v in distinct], []
            size_bytes = each_bytes(distinct) if len(distinct) > 1 else self.result_bytes
            size_bytes *= self.count - self.results.count + self.dropped
            if size_bytes and distinct:
                item = max(distinct, key=sys.getrefcount)
                del distinct
                if sys.getrefcount(item) > 3:  # Ours, the call's, and a loop variable's.
                    self.runtime.paddings.keep(self.id, [Repeated(item, int(size_bytes))])

    def _sample(self) -> None:
        order, size = spread_order(math.ceil(self.count / self.unit)), self.workers
        fresh = (unit * self.unit for unit in order if not self.results.known[unit * self.unit])
        self._start(fresh)
        while self.results.count < self.count:
            size = self._wave_size(size)
            tiny = self.task_s < TINY_S
            if tiny and self.results.count > TINY_AFTER * self.workers:
                self._sample_blocks()
                return
            if not tiny and self._is_cheap():
                self._wave(self.results.missing())
                return
            if not tiny and self._is_enough():
                return
            if not (places := list(islice(fresh, size))):
                self._wave(self.results.missing())
                return
            self._wave(places)

    def _start(self, fresh: Iterator[int]) -> None:
        """The first wave, and the largest task by each size, which would else be missed."""
        largest = list(self.sizes.largest[: self.count - 1])
        self.alone = dict.fromkeys(largest, 0.0)
        others = (place for place in fresh if place not in self.alone)
        self.first_places = list(islice(others, max(self.workers - len(largest), 1)))
        self._wave([*largest, *self.first_places])
        if self.work.alike == 1 and self.results.count < self.count and not largest:
            if len(self.first_places) < 2 and self.task_s < self.cap_s / WAVES:
                self._wave([next(fresh)])
            with self.runtime.clock.overhead:  # The tasks have shown which files their names mean.
                self.sizes = size_table(self.work.items, list(self.samples))
            if largest := [at for at in self.sizes.largest if not self.results.known[at]]:
                self.alone = dict.fromkeys(largest, 0.0)
                self._wave(largest)

    def _wave_size(self, last: int) -> int:
        rounds = self._allowance_s() / WAVES / self._slot_s()
        if self.work.streams and self.result_bytes:
            rounds = min(rounds, MOST_STREAMED_BYTES / self.result_bytes / self.workers)
        return min(4 * last, self.workers * max(int(rounds), 1))

    def _sample_blocks(self) -> None:
        while self.results.count < self.count:
            block_s = self._allowance_s() / WAVES / 2
            self.unit = math.ceil(self.workers * block_s / self._slot_s())
            self.samples, self.dispatches_s = {}, []
            for block in spread_order(math.ceil(self.count / self.unit)):
                self._block(block * self.unit)
                if not self._is_cheap() and self.samples and self._is_enough():
                    return
                # A short block is mostly the wait for its slowest part.
                short = self.task_s * self.unit / self.workers < block_s / 3
                if short and len(self.samples) == 1 and self.unit < self.count:
                    break

    def _allowance_s(self) -> float:
        if self.nested:
            return self.cap_s
        projected_s = self._slot_s() * self.count / self.workers
        if self.inner_leaps:
            projected_s = self._profile().total_s / self.workers
        return min(self.cap_s, max(loop_budget.LEAST_S, loop_budget.SHARE_OF_COST * projected_s))

    def _is_cheap(self) -> bool:
        rest_s = (self.count - self.results.count) * self._slot_s() / self.workers
        hoards = self.work.streams and self.result_bytes * self.count > MOST_STREAMED_BYTES
        # One sample of tasks that may differ widely is no ground for running them all.
        known = len(self.samples) >= LEAST_SAMPLES or self.count <= FEW_ITEMS
        return known and not hoards and rest_s + self._spent_s() < 1.3 * self._allowance_s()

    def _is_enough(self) -> bool:
        spent_s = self._spent_s()
        if (len(self.samples) + len(self.alone)) * self.unit >= self.count:
            return True
        most_s = min(
            loop_budget.PATIENCE * self.cap_s, 0.6 * (self.runtime.clock.budget_left_s + spent_s)
        )
        if spent_s + self.task_s > most_s:
            return True
        sure = len(self.samples) >= LEAST_SAMPLES and self._profile().error < SURE
        return sure and spent_s + self.task_s / 2 > 0.7 * self._allowance_s()

    def _wave(self, places: list[int]) -> None:
        visits = min(math.ceil(self.count / self.unit / self.workers), MOST_VISITS)
        first, from_s = not self.samples, monotonic()
        timed = Timed(self.work.call, self.cap_s / visits, len(self.samples) < 2)
        done: list[Done] = self._execute(timed, places)
        with self.runtime.clock.overhead:
            busy_s = sum(task.to_s - task.from_s for task in done)
            self.busy_s += busy_s
            if first:
                self.setup_s = min(task.from_s for task in done) - from_s
            else:
                self.dispatches_s.append(max(self._slots_s(done, from_s) - busy_s, 0) / len(done))
            usual = [task for place, task in zip(places, done) if place not in self.alone]
            self.usual_s += sum(task.to_s - task.from_s for task in usual)
            if not self.result_bytes:
                self.result_bytes = each_bytes([task.value for task in usual])
            for place, task in zip(places, done):
                self._keep(place, task)
            self.task_s = max(self.usual_s / (self.results.count - len(self.alone)), 1e-7)
            self._report(len(places), from_s)

    def _block(self, start: int) -> None:
        with self.runtime.clock.overhead:
            places = self.results.missing(start, start + self.unit)
        if not places:
            return
        from_s, began_s = monotonic(), self.runtime.clock.now_s()
        values = self._execute(self.work.call, places)
        busy_s = (self.runtime.clock.now_s() - began_s) * self.workers
        with self.runtime.clock.overhead:
            for place, value in zip(places, values):
                self.results.put(place, value)
            self.busy_s, self.ran_s = self.busy_s + busy_s, self.ran_s + busy_s
            self.task_s, size = busy_s / len(places), min(self.unit, self.count - start)
            self.samples[start] = Span(start, size, self.task_s * size)
            self._report(len(places), from_s)

    def _execute(self, function: Callable[[Any], Any], places: list[int]) -> list[Any]:
        with self.runtime.clock.overhead:
            items = [self.work.items[place] for place in places]
        return self.work.execute(function, items)

    def _report(self, size: int, from_s: float) -> None:
        touched, asked = map(sum, zip(*map(memory_bytes, self.pids)))
        self.levels.append((touched, asked))
        if self.runtime.pid in self.pids:  # Results are counted by themselves.
            touched -= int(self.result_bytes * (self.results.count - self.dropped))
        start, to_s = self.results.count - size, monotonic()
        stride = Stride(start, size, from_s, to_s, to_s - from_s, touched, bound=self.count)
        self.runtime.trace.emit(stride, self.id)

    def _keep(self, place: int, task: Done) -> None:
        value = task.value
        if self.work.streams and self.result_bytes * self.results.count > MOST_STREAMED_BYTES:
            # The real stream may never hold so many at once.
            value, self.dropped = self.results.values[self.results.known.find(1)], self.dropped + 1
            self.stand_ins = [value]
        self.results.put(place, value)
        size = min(self.unit, self.count - place)
        if place % self.unit:  # The first of its unit no longer stands for the others.
            head, size = self.samples[place - place % self.unit], 1
            self.samples[head.start] = Span(head.start, 1, head.cost / head.size)
        if place in self.alone:
            self.alone[place] = task.cost_s
        else:
            self.samples[place] = Span(place, size, task.cost_s * size)
        self.ran_s += task.cost_s
        self.pids.add(task.worker[0])
        self.inner_leaps += task.leaps
        self.optional |= task.optional
        files.add_written(task.written)
        files.add_opened(task.opened)

    def _slots_s(self, done: list[Done], from_s: float) -> float:
        """The workers' time in a wave, less their wait for its last task, which is our doing."""
        ends_s = {task.worker: task.to_s for task in sorted(done, key=lambda task: task.to_s)}
        end_s, longest_s = max(ends_s.values()), max(task.to_s - task.from_s for task in done)
        waits_s = [end_s - last_s for last_s in ends_s.values()]
        waits_s += [end_s - from_s] * (self.workers - len(waits_s))
        return self.workers * (end_s - from_s) - sum(min(wait_s, longest_s) for wait_s in waits_s)

    def _dispatch_s(self) -> float:
        """Of late, since workers may still be starting in the first waves."""
        return median(self.dispatches_s[len(self.dispatches_s) // 2 :] or [0.0])

    def _slot_s(self) -> float:
        return self.task_s + self._dispatch_s()

    def _spent_s(self) -> float:
        return monotonic() - self.started_s - self.setup_s

    def _profile(self) -> TaskCosts:
        samples, alone = dict(self.samples), dict(self.alone)
        later_s = [s.cost for at, s in samples.items() if at not in self.first_places]
        if self.unit == 1 and len(later_s) >= LEAST_SAMPLES:
            slow = [at for at in self.first_places if samples[at].cost > WARM_UP * max(later_s)]
            alone.update({at: samples.pop(at).cost for at in slow})
        return task_costs(list(samples.values()), alone, self.count, self.sizes)

    def _name_candidates(self, profile: TaskCosts, name_of: Callable[[Any], str]) -> None:
        alike, total_s = self.work.alike, max(profile.total_s, 1e-12)
        costs_s = {at: profile.between_s(at, at + alike) for at in range(0, self.count, alike)}
        dearest = sorted(costs_s, key=lambda at: -costs_s[at])[:MOST_NAMED]
        shares = [(name_of(self.work.items[at]), alike, costs_s[at] / total_s) for at in dearest]
        self.runtime.trace.emit(Candidates(shares), self.id)

    def _room_bytes(self) -> int | None:
        """Memory that grows with no more asked for is an array being filled, which has an end."""
        (first, first_asked), (last, asked) = self.levels[len(self.levels) // 3], self.levels[-1]
        return asked - last if 2 * (asked - first_asked) < last - first else None

    def _account(self) -> None:
        runtime, skipped = self.runtime, self.count - self.results.count
        leapt = bool(skipped or self.dropped or self.inner_leaps)
        if not self.samples:
            return
        profile = self._profile()
        work_s = profile.makespan_s(self.workers, self.work.chunk, self._dispatch_s())
        real_s = monotonic() - self.started_s - (runtime.clock.overhead.now_s() - self.own_s)
        runtime.clock.skipped_s += self.setup_s + work_s - (runtime.clock.now_s() - self.began_s)
        runtime.clock.leaps += leapt
        runtime.clock.optional_leaps += self.optional
        if skipped:
            self.output.fall_short(self.count, self.site, runtime.trace.channel)
        if (
            profile.error > SURE
            and self.count <= FEW_ITEMS * self.unit
            and profile.scatter > UNLIKE
        ):
            runtime.trace.note("unlike_items", self.site.file, self.site.line)
        run = PoolRun(
            skipped=skipped if leapt else None,
            optional=self.optional,
            work_s=work_s,
            extra_s=self.setup_s + work_s - real_s,
            error_s=work_s * profile.error,
            busy_s=self.busy_s,
            ran_s=self.ran_s,
            total_s=profile.total_s,
            room_bytes=self._room_bytes(),
        )
        runtime.trace.emit(run, self.id)
        if self.work.name_of:
            self._name_candidates(profile, self.work.name_of)
