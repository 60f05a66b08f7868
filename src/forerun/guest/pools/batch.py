"""Run a sample of one call's tasks through the real pool, in waves, and account for the rest."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from statistics import median
from time import monotonic
from typing import Any, NamedTuple

from .. import files, loop_budget
from ..costs import Span
from ..events import LoopEnd, LoopStart, PoolRun, Stride
from ..runtime import Runtime
from ..sites import LoopSite
from ..sources import FEW_ITEMS
from ..usage import memory_bytes
from .makespan import TaskCosts, spread_order
from .results import Repeated, ResultSlots, each_bytes
from .task import Done, Timed

WAVES = 8  # in one allowance
MOST_VISITS = 12  # rounds of tasks that share an allowance, where each leaps inside
TINY_S = 5e-4  # timing such a task by itself would change its cost, so blocks are timed
TINY_AFTER = 20  # tasks for each worker
SURE = 0.04  # a standard error that needs no more samples
UNLIKE = 0.25
LEAST_SAMPLES = 6
MOST_STREAMED_BYTES = 2**24


class PoolWork(NamedTuple):
    """`execute(function, items)` is the pool's own map."""

    execute: Callable[[Callable[[Any], Any], list[Any]], list[Any]]
    call: Callable[[Any], Any]
    items: Sequence[Any]
    workers: int
    chunk: int = 1  # tasks that a worker takes at once
    alike: int = 1  # neighbours that cost the same, as the folds of one candidate do
    streams: bool = False  # its results are handed over one by one, and may be dropped


class Batch:
    def __init__(self, runtime: Runtime, site: LoopSite, work: PoolWork, made_s: float) -> None:
        self.runtime, self.site, self.work = runtime, site, work
        self.count = len(work.items)
        self.workers = min(work.workers, math.ceil(self.count / work.chunk))
        self.results = ResultSlots(self.count)
        self.stand_ins: list[Any] = []
        self.samples: dict[int, Span] = {}  # by the first task of those that each stands for
        self.unit = work.alike if self.count >= 2 * self.workers * work.alike else 1
        self.dispatches_s: list[float] = []
        self.inner_leaps = self.dropped = 0
        self.optional = False
        self.pids: set[int] = set()
        self.levels: list[tuple[int, int]] = []  # the workers' memory after each wave
        self.busy_s = self.ran_s = self.setup_s = self.task_s = self.result_bytes = 0.0
        self.output = files.Output(files.count_written())
        with runtime.clock.overhead:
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
                values, stand_ins = self.results.take(self.work.items)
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
        while self.results.count < self.count:
            tiny = bool(self.samples) and self.task_s < TINY_S
            if tiny and self.results.count > TINY_AFTER * self.workers:
                self._sample_blocks()
                return
            if self.samples and self._is_cheap() and not tiny:
                self._wave(self.results.missing())
                return
            if self.samples and not tiny and self._is_enough():
                return
            if not (places := [unit * self.unit for unit in islice(order, size)]):
                self._wave(self.results.missing())
                return
            self._wave(places)
            rounds = self._allowance_s() / WAVES / self._slot_s()
            if self.work.streams and self.result_bytes:
                rounds = min(rounds, MOST_STREAMED_BYTES / self.result_bytes / self.workers)
            size = min(4 * size, self.workers * max(int(rounds), 1))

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
        if len(self.samples) * self.unit >= self.count:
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
        done: list[Done] = self._execute(Timed(self.work.call, self.cap_s / visits), places)
        with self.runtime.clock.overhead:
            busy_s = sum(task.to_s - task.from_s for task in done)
            self.busy_s += busy_s
            if first:
                self.setup_s = min(task.from_s for task in done) - from_s
            else:
                self.dispatches_s.append(max(self._slots_s(done, from_s) - busy_s, 0) / len(done))
            if not self.result_bytes:
                self.result_bytes = each_bytes([task.value for task in done])
            for place, task in zip(places, done):
                self._keep(place, task)
            self.task_s = max(self.busy_s / self.results.count, 1e-7)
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
        self.samples[place] = Span(place, size, task.cost_s * size)
        self.ran_s += task.cost_s
        self.pids.add(task.worker[0])
        self.inner_leaps += task.leaps
        self.optional |= task.optional
        files.add_written(task.written)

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
        return TaskCosts(list(self.samples.values()), self.count)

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
