"""Time a loop that has proved long, and make its jumps."""

from __future__ import annotations

import math
from time import monotonic
from typing import TYPE_CHECKING

from . import devices, files, loop_budget, padding, ranks, threshold_branches, workers
from .costs import Gap, Shape, Span, project
from .native import read_locals
from .pacing import STRIDES, Pacer, PacerInput
from .runtime import private_ram_bytes
from .schedule import Ending, Schedule
from .scope import places
from .sources import FEW_ITEMS
from .state import State

if TYPE_CHECKING:
    from .loop import Loop

RARE_S = 0.01  # a branch that fires more often than this is averaged with the rest
SLOWDOWN = 10  # times the cost of the iterations before
DRIFT_SHARE = 0.65  # of the allowance, for a loop whose first rounds are unlike the rest
FILLING_SHARE = 0.2  # of a loop's time, spent on cache misses


class Leaper:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.site, self.runtime = loop, loop.site, loop.runtime
        runtime = self.runtime
        with runtime.overhead:
            parent = loop.parent.leaper if loop.parent else None
            self.child_started_s = loop.started_s
            if parent:
                parent.child_started_s = loop.started_s
            self.cap_s: float = loop_budget.cap_s(parent, runtime)
            self.schedule, self.state = Schedule(self.site, runtime), State(loop)
            self.pacer, self.thresholds = (
                Pacer(),
                threshold_branches.ThresholdWatch(runtime, loop.fired),
            )
            self.spans: list[Span] = []  # the job's seconds, with inner leaps added
            self.misses_s: list[float] = []  # the part of each span spent on cache misses
            self.filling = self.steered = False
            self.drifting = loop.source.drifts
            self.gaps: list[Gap] = []
            self.shape, self.ending = Shape(), Ending()
            self.position = self.skipped = 0
            self.skipped_s = 0.0
            left = loop.source.left()
            self.bound: int | None = None if left is None else left + 1
            self.held = self.site.held or not runtime.may_leap
            self.held |= workers.is_worker(runtime, loop.frame)
            rank = None if self.held else ranks.own_rank()
            self.leader = ranks.Leader(loop) if rank == 0 else None
            self.follower = ranks.Follower(loop) if rank else None
            self.output = files.Output()
            self._mark = loop.started_s, loop.own_s, loop.skipped_s, loop.miss_s
            self.id = runtime.announce(
                *(self.site, parent, loop.started_s, loop.own_s),
                sliced=loop.key.endswith(":simpy"),
                in_task=loop.in_task,
                follows=bool(rank),
                foreign=loop.source.adapted or loop.source.loads,
                refilled=loop.source.refills,
            )

    def boundary(self, taken: int) -> int:
        """Called between strides. Returns the size of the next; 0 ends the loop."""
        devices.synchronize()
        now_s, own_s = monotonic(), self.runtime.overhead.total_s
        with self.runtime.overhead:
            self._record(taken + self.skipped, now_s, own_s)
            position = self.position
            try:
                size = self._steer()
            except Exception:  # Our fault must not become the job's.
                self.runtime.fault(self.site.file, self.site.line)
                self.held = True
                self.thresholds.release()
                size = self.pacer.stride(self.position, Shape(), self.cap_s / STRIDES)
            if self.leader:
                self.leader.tell(position, self.position - position, size)
        runtime = self.runtime
        self._mark = (
            monotonic(),
            runtime.overhead.total_s,
            runtime.skipped_s,
            runtime.misses.total_s,
        )
        return size

    def close(self, taken: int, exhausted: bool) -> None:
        devices.synchronize()
        now_s, own_s = monotonic(), self.runtime.overhead.total_s
        with self.runtime.overhead:
            position = taken + self.skipped
            if exhausted and position > self.position:
                self._record(position, now_s, own_s)
            self.position = position
            self.thresholds.release()
            if self.leader:
                self.leader.close()
            try:
                self._wind_up(exhausted)
            except Exception:  # The frame may be half gone, as when an error unwinds it.
                self.runtime.fault(self.site.file, self.site.line)
            # The bound is a guess until a boundary has been passed.
            iterations = min(self.position, (self.steered and self.bound) or self.position)
            self.runtime.emit("end", id=self.id, iterations=iterations, **devices.memory())

    def _record(self, position: int, now_s: float, own_s: float) -> None:
        from_s, own_before_s, skipped_before_s, miss_before_s = self._mark
        net_s = max(now_s - from_s - (own_s - own_before_s), 0.0)
        span = Span(self.position, position - self.position, net_s)
        self.pacer.spans.append(span)
        self.spans.append(span._replace(cost=net_s + self.runtime.skipped_s - skipped_before_s))
        self.misses_s.append(self.runtime.misses.total_s - miss_before_s)
        self.position = position
        self.runtime.emit(
            "span",
            id=self.id,
            start=span.start,
            size=span.size,
            net_s=net_s,
            miss_s=self.misses_s[-1],
            from_s=from_s,
            to_s=now_s,
            ram_bytes=private_ram_bytes(),
            bound=None if self._may_stop_early() else self.bound,
            **devices.memory(),
        )

    def _trimmer(self) -> int | None:
        """This loop's id, if its latest stride was an ordinary one, straight after a jump."""
        last = self.spans[-1]
        just_landed = bool(self.gaps) and sum(self.gaps[-1]) == last.start
        special = last.start in self.shape.flips or any(
            b.fires(*last[:2]) for b in self.shape.periodics
        )
        return self.id if just_landed and not special else None

    def _steer(self) -> int:
        self.steered = True
        padding.review(self.runtime, trimmed_by=self._trimmer())
        if not self.gaps:
            self._watch_caches()
            self._watch_slowdown()
            self.thresholds.read(self.position)
        self._read_tests()
        self._find_bound()
        projected_s = self._virtual_rate_s() * (self.bound or math.inf)
        allowance_s = loop_budget.allowance_s(self, min(projected_s, 1e12))
        # After a stride that was cut short, the other ranks are not stopping here.
        awaited = not self.leader or self.leader.stop == self.position
        if self.follower:
            self._follow(self.follower)
        elif self.bound is not None and not self.held and awaited:
            self._consider_jump(self.bound, allowance_s)
        if self.bound is not None and self.position >= self.bound and self._is_cut():
            return 0
        self.thresholds.steer(self.position)
        # Each look at a GPU empties its queue, so those are fewer.
        stride_s = max(allowance_s, self.cap_s / 4) / STRIDES * (3 if devices.in_use() else 1)
        size = self.pacer.stride(self.position, self.shape, stride_s)
        return self.follower.stride(self.position, size) if self.follower else size

    def _follow(self, follower: ranks.Follower) -> None:
        self.state.read(self.loop.frame, self.position)
        self.output.read(self.position - self.skipped)
        if (size := int(min(follower.jump_at(self.position), self.loop.source.room()))) > 0:
            self._jump(size)

    def _watch_caches(self) -> None:
        """Once the misses have ended, all that came before was warm-up and timing starts afresh."""
        first = next(n for n, span in enumerate(self.spans) if 2 * span.stop > self.position)
        cost_s = sum(span.cost for span in self.spans[first:])
        was_filling, self.filling = (
            self.filling,
            sum(self.misses_s[first:]) > FILLING_SHARE * cost_s,
        )
        if was_filling and not self.filling:
            self._restart(first, self.spans[first].start)

    def _watch_slowdown(self) -> None:
        """A job that resumes passes quickly over what it has done, and then the work begins."""
        before, rates_s = self.spans[:-3], [span.cost / span.size for span in self.spans[-2:]]
        size = sum(span.size for span in before)
        if size and min(rates_s) * size > SLOWDOWN * sum(span.cost for span in before):
            self._restart(len(self.spans) - 2, self.spans[-2].start)

    def _restart(self, first: int, start: int) -> None:
        """Forget the spans before `first`; the host keeps those from iteration `start` on."""
        del self.spans[:first], self.misses_s[:first], self.pacer.spans[:first]
        self.state.restart()
        self.runtime.emit("warm", id=self.id, start=start)

    def _is_cut(self) -> bool:
        """A source that could not be moved has items left, which the loop must not take."""
        return bool(self.gaps) and not self.loop.source.movable and self.loop.source.left() == 0

    def _read_tests(self) -> None:
        frame = self.loop.frame
        scope = read_locals(frame) if self.site.tests and frame.f_code.co_flags & 1 else {}
        self.schedule.read(self.position, scope, frame.f_globals)
        if self.schedule.astray and not self.held:
            self.runtime.note("counter_not_moved", self.site.file, self.site.line)
            self.held = True

    def _find_bound(self) -> None:
        source = self.loop.source
        source.look(self.position)
        left = source.left()
        self.ending = self.schedule.ending(self.position)
        bound = min(math.inf if left is None else self.position + left, self.ending.certain)
        rate_s = self._virtual_rate_s()
        if (left_s := source.seconds_left()) is not None:
            bound = min(bound, self.position + max(math.ceil(left_s / max(rate_s, 1e-9)), 1))
        if source.optional:
            self.ending = self.ending._replace(earliest=self.position)
        flips = self.schedule.flips()
        self.bound = None if bound == math.inf else int(bound)
        periodics = [*self.schedule.costly_periodics, *source.periodics(self.position)]
        rare = {periodic for periodic in periodics if periodic.period * rate_s >= RARE_S}
        rare.update(self.thresholds.periodics.values())
        has_phases = self.runtime.loop_count > self.id and (self.bound or 0) <= 1000
        ragged = self.bound and (self.ending.certain == bound or source.ragged or not has_phases)
        self.shape = Shape(tuple(rare), tuple(flips), int(bound) - 1 if ragged else None)

    def _may_stop_early(self) -> bool:
        return self.ending.earliest < (self.bound or math.inf) - 1

    def _consider_jump(self, bound: int, allowance_s: float) -> None:
        pacer, source = self.pacer, self.loop.source
        if not pacer.replay and not self.gaps and not source.drifts:
            pacer.replay = self.site.itineraries.get(bound, [])
        cheap = pacer.rate_s() * (bound - self.position) < allowance_s / 2
        if cheap and not self.gaps and not pacer.replay:
            return
        if self.spans[-1].start in self.shape.flips:
            self.state.restart()
        self.state.read(self.loop.frame, self.position)
        self.output.read(self.position - self.skipped)
        if self.state.readings < 2 or self._must_wait():
            return
        if self.drifting:
            self._outlast_drift(allowance_s)
            return
        view = PacerInput(
            *(self.position, bound, self.shape, allowance_s),
            *(self._patience_s(bound), self.runtime.budget_left_s),
        )
        if not self.thresholds.settled and not pacer.should_stay(view):
            if not self._take_over_thresholds(bound):
                return
            view = view._replace(shape=self.shape)
        size = wanted = pacer.destination(view) - self.position
        if self.ending.by_equality:  # One too far, and the loop would never end.
            size = min(size, bound - 2 - self.position)
        size = max(int(min(size, source.room())), 0)
        if size < wanted:  # There may be more room further on, as in the next of several loaders.
            pacer.stop_short(self.position + size)
        if size:
            self._jump(size)

    def _outlast_drift(self, allowance_s: float) -> None:
        """A jump doesn't age a model, so its latest rounds are the best adapter to the rest."""
        spent_s = self.pacer.spent_s
        whole_s = spent_s + self.pacer.rate_s() * ((self.bound or 0) - self.position)
        if spent_s > DRIFT_SHARE * allowance_s and whole_s > 1.3 * allowance_s:
            self.drifting, self.cap_s = False, (1.1 - DRIFT_SHARE) * allowance_s
            self._restart(len(self.spans) - 1, self.position)

    def _take_over_thresholds(self, bound: int) -> bool:
        """False when timing has to start afresh first."""
        if self.runtime.leaps > self.loop.leaps:  # The inner loops have seen to them.
            return True
        mixed = self.thresholds.take_over(
            self.id, self.position, bound, RARE_S / self.pacer.rate_s()
        )
        self._find_bound()
        if mixed:
            self._restart(len(self.spans) - 1, self.position)
        return not mixed

    def _must_wait(self) -> bool:
        if self.gaps:
            return False
        # The pool would do the skipped work all the same.
        if self.runtime.deferred or (workers.has_backlog() and not self.loop.source.feeds_pool):
            self.runtime.note("pool_backlog", self.site.file, self.site.line)
            return True
        is_new = not self.site.itineraries
        if self.filling and is_new and loop_budget.may_wait(self, loop_budget.CACHE_SHARE):
            return True
        unleapt = self.runtime.leaps == self.loop.leaps
        return (
            self._may_stop_early()
            and unleapt
            and loop_budget.may_wait(self, loop_budget.EXIT_SHARE)
        )

    def _patience_s(self, bound: int) -> float:
        if (self.loop.source.listed and bound <= FEW_ITEMS) or workers.is_importing(
            self.loop.frame
        ):
            return loop_budget.patience_s(self, loop_budget.PATIENCE)
        produces = self.state.produces or self.site.gathers or self.output.grows
        return loop_budget.patience_s(self, 1.5) if produces else 0.0

    def _jump(self, size: int) -> None:
        loop, site, runtime = self.loop, self.site, self.runtime
        if not self.gaps:
            if loop.source.listed and (self.bound or 0) <= FEW_ITEMS:
                runtime.note("unlike_items", site.file, site.line)
            if self.schedule.unplaced():
                runtime.note("unplaced_branch", site.file, site.line)
            if site.file.endswith(runtime.opened):
                runtime.note("library_loop", site.file, site.line)
            if workers.has_helpers():
                runtime.note("parallel_work", site.file, site.line)
        ram_before_bytes = private_ram_bytes()
        self.schedule.expect(size)
        loop.source.skip(size)
        self.skipped += size
        fillings = self.state.advance(loop.frame, self.position, size, self.schedule.periodics)
        self._skip(size, private_ram_bytes() - ram_before_bytes)
        padding.keep(runtime, self.id, fillings)
        loop.rewatch_inner_loops()

    def _skip(self, size: int, filler_bytes: int = 0) -> None:
        self.gaps.append(Gap(self.position, size))
        self.runtime.leaps += 1
        self.runtime.optional_leaps += self._may_stop_early()
        # A jump towards a time limit was sized by the clock's own pace, so it keeps to that.
        pace_s = self.schedule.clock_pace_s() if self.ending.on_clock else None
        self._set_clock(self.skipped_s + pace_s * size if pace_s else None)
        self.runtime.emit(
            "gap",
            id=self.id,
            start=self.position,
            size=size,
            filler_bytes=filler_bytes,
            shape=self.shape,
            optional=self._may_stop_early(),
            clock_s=self.skipped_s if pace_s else None,
        )
        self.position += size

    def _set_clock(self, skipped_s: float | None) -> None:
        if skipped_s is None:
            skipped_s = project(self.spans, self.gaps, self.shape).cost
        self.runtime.skipped_s += skipped_s - self.skipped_s
        self.skipped_s = skipped_s

    def _wind_up(self, exhausted: bool) -> None:
        if self.site.tests:
            self.schedule.expected.clear()
            self._read_tests()  # The loop around this one wants the final values.
        if exhausted and self.gaps:
            padding.review(self.runtime, trimmed_by=self._trimmer())
        early = not exhausted and self.position < (self.bound or 0) and self._may_stop_early()
        if early and self.spans and self.runtime.leaps > self.loop.leaps:
            # A job that leapt stops on wrong data, so the real one may go on.
            self._skip((self.bound or 0) - self.position)
        if self.gaps:
            self._set_clock(self.skipped_s if self.ending.on_clock else None)
            self.site.itineraries.setdefault(self.bound or 0, self.pacer.itinerary())
            padding.keep(self.runtime, self.id, self.state.settle(self.loop.frame))
            if not self.loop.source.adapted:  # A trainer writes checkpoints, not data.
                self.output.fall_short(self.position, self.site, self.runtime)
            if self.skipped:
                self.loop.source.finish(self.skipped)
            self._note_unseen_branches()
            if self.state.fell_short:
                self.runtime.note("short_container", self.site.file, self.site.line)
        if self.loop.reread and sum(span.cost for span in self.spans) > files.LONG_AFTER_S:
            self.runtime.note("short_file", *self.loop.reread)
        self.site.last_leap = self.id, self.skipped, self.position - self.skipped
        padding.review(self.runtime, closing=self.loop.parent is None)

    def _note_unseen_branches(self) -> None:
        if self.site.branches:
            variables = places(self.loop.frame, self.runtime.files)
            numbers = {place.name for place in variables if type(place.value) is int}
            numbers &= self.site.writes.indices | self.site.writes.added
            for line in self.schedule.unseen(numbers):
                self.runtime.note("unseen_branch", self.site.file, line)

    def _virtual_rate_s(self) -> float:
        spans = self.spans[1:] or self.spans
        return sum(span.cost for span in spans) / sum(span.size for span in spans)
