"""Steer a loop that has proved long: the sampler times it, the policy decides, the jumper acts."""

from __future__ import annotations

from typing import NamedTuple

from . import devices, files, ranks, workers
from .costs import Shape
from .events import LeftEarly, LoopEnd, WarmedUp
from .horizon import RARE_S, Horizon
from .jump import Jumper
from .loop_budget import LoopBudget
from .policy import Policy, Situation
from .running import RunningLoop
from .runtime import Runtime
from .sampler import Sampler
from .threshold_branches import Counts, ThresholdWatch


class Before(NamedTuple):
    """The process's running totals when a loop began."""

    miss_s: float
    thresholds: Counts
    written: int
    reread: tuple[str, int] | None


class Leaper:
    def __init__(self, runtime: Runtime, loop: RunningLoop, before: Before) -> None:
        self.runtime, self.loop, self.reread = runtime, loop, before.reread
        self.sampler = Sampler(runtime.clock, runtime.misses, loop, before.miss_s)
        self.policy = Policy(self.sampler.samples, loop.source.drifts)
        self.horizon = Horizon(
            runtime, loop, ThresholdWatch(runtime.thresholds, before.thresholds, loop)
        )
        self.jumper = Jumper(runtime, self.horizon, self.sampler, before.written)
        self.held = loop.site.held or not runtime.settings.may_leap
        self.held |= workers.is_worker(runtime, loop.frame)
        self.leader, self.follower = (None, None) if self.held else ranks.roles(runtime.trace, loop)

    def boundary(self, taken: int) -> int:
        """Called between strides. Returns the size of the next; 0 ends the loop."""
        position = taken + self.jumper.skipped
        self._record(position)
        try:
            size = self._steer()
        except Exception:  # Our fault must not become the job's.
            self.runtime.trace.fault(self.loop.site.file, self.loop.site.line)
            self.held = True
            self.horizon.thresholds.release(position)
            size = self.policy.stride(self._situation()._replace(shape=Shape()))
        if self.leader:
            self.leader.tell(position, self.sampler.position - position, size)
        self.sampler.resume()
        return size

    def close(self, taken: int, exhausted: bool) -> None:
        loop, sampler, position = self.loop, self.sampler, taken + self.jumper.skipped
        # The bound is a guess until a boundary has been passed.
        bound = loop.bound if sampler.samples.spans else None
        if exhausted and position > sampler.position:
            self._record(position)
        sampler.position = position
        self.horizon.thresholds.release(position)
        self.horizon.convergence.close()
        if self.leader:
            self.leader.close()
        try:
            self._wind_up(exhausted)
        except Exception:  # The frame may be half gone, as when an error unwinds it.
            self.runtime.trace.fault(loop.site.file, loop.site.line)
        devices.report(self.runtime.trace)
        self.runtime.trace.emit(LoopEnd(min(sampler.position, bound or sampler.position)), loop.id)

    def _record(self, position: int) -> None:
        stride = self.sampler.record(position)._replace(
            tensor_bytes=devices.report(self.runtime.trace),
            bound=None if self.horizon.may_stop_early else self.loop.bound,
        )
        self.runtime.trace.emit(stride, self.loop.id)

    def _situation(self) -> Situation:
        loop, clock = self.loop, self.runtime.clock
        nested = bool(loop.parent or self.runtime.task)
        before_s = loop.started_s - clock.started_s + loop.skipped_s
        spent_s = clock.read() - loop.started_s
        return Situation(
            *(self.sampler.position, loop.bound, self.horizon.shape),
            LoopBudget(loop.cap_s, spent_s, clock.budget_left_s, nested, before_s),
            may_stop=self.horizon.may_stop_early
            and clock.leaps == loop.leaps
            and not clock.guesses,
            is_first_run=not loop.site.itineraries,
            better_whole=loop.is_short_list or workers.is_importing(loop.frame),
            produces=self.jumper.produces,
            sizes=self.horizon.sizes,
            passes_over_all=self.jumper.passes_over_all,
        )

    def _steer(self) -> int:
        loop, sampler, horizon, samples = (
            self.loop,
            self.sampler,
            self.horizon,
            self.sampler.samples,
        )
        self._review_padding()
        if not samples.gaps:
            if count := self.policy.warm_up(self._situation()):
                self._restart(count, samples.spans[count].start)
            horizon.thresholds.read(sampler.position)
        horizon.read_tests(sampler.position)
        horizon.convergence.look(sampler.position, has_jumped=bool(samples.gaps))
        if horizon.schedule.astray and not self.held:
            self.runtime.trace.note("counter_not_moved", loop.site.file, loop.site.line)
            self.held = True
        horizon.look(sampler.position, samples.rate_s())
        if (size := self._jump_size()) > 0:
            self.jumper.jump(size)
            horizon.convergence.look(sampler.position, has_jumped=True)
        # A source that could not be moved has items left, which the loop must not take.
        is_cut = samples.gaps and not loop.source.movable and loop.source.left() == 0
        if loop.bound is not None and sampler.position >= loop.bound and is_cut:
            return 0
        horizon.thresholds.steer(sampler.position)
        size = self.policy.stride(self._situation(), devices.in_use())
        return self.follower.stride(sampler.position, size) if self.follower else size

    def _jump_size(self) -> int:
        loop, policy, jumper, samples = self.loop, self.policy, self.jumper, self.sampler.samples
        position, thresholds = self.sampler.position, self.horizon.thresholds
        if self.follower:
            jumper.watch()
            return int(min(self.follower.jump_at(position), loop.source.room()))
        # After a stride that was cut short, the other ranks are not stopping here.
        if loop.bound is None or self.held or (self.leader and self.leader.stop != position):
            return 0
        if not (policy.pacer.replay or samples.gaps or loop.source.drifts):
            policy.pacer.replay = loop.site.itineraries.get(loop.bound, [])
        if policy.is_cheap(self._situation()):
            return 0
        if samples.spans[-1].start in self.horizon.shape.flips:
            jumper.state.restart(samples.spans[-1].start)
        jumper.watch()
        self.horizon.measure(position, samples.spans)
        now = self._situation()
        self.horizon.too_large |= policy.too_large(now, self.horizon.table.row)
        self.horizon.look(position, samples.rate_s())
        policy.weigh(now := self._situation(), jumper.has_secrets)
        if jumper.state.is_unsure or self._has_backlog() or policy.waits(now):
            return 0
        stale = policy.has_drifted(now)
        # Inner loops that leapt have seen to the thresholds.
        unsettled = not thresholds.settled and self.runtime.clock.leaps == loop.leaps
        if unsettled and not stale and (thresholds.has_fired or not policy.stays(now)):
            stale = thresholds.take_over(position, RARE_S / policy.pacer.rate_s())
            for place in thresholds.slower_than(loop.bound) if loop.parent else ():
                self.runtime.trace.note("unplaced_branch", *place)
            self.horizon.look(position, samples.rate_s())
        if stale:
            self._restart(len(samples.spans) - 1, position)
            return 0
        return policy.jump_size(self._situation(), jumper.room())

    def _restart(self, count: int, start: int) -> None:
        """Forget the first spans; the host keeps those from iteration `start` on."""
        self.sampler.forget(count)
        self.jumper.state.restart()
        self.runtime.trace.emit(WarmedUp(start), self.loop.id)

    def _has_backlog(self) -> bool:
        """A pool would do the skipped work all the same."""
        runtime, loop = self.runtime, self.loop
        waits = not self.sampler.samples.gaps and bool(
            runtime.deferred or (workers.has_backlog(runtime) and not loop.source.feeds_pool)
        )
        if waits:
            runtime.trace.note("pool_backlog", loop.site.file, loop.site.line)
        return waits

    def _review_padding(self) -> None:
        """Only an ordinary stride straight after a jump shows that the loop trims a container."""
        samples, last = self.sampler.samples, self.sampler.samples.spans[-1]
        just_landed = bool(samples.gaps) and sum(samples.gaps[-1]) == last.start
        trims = just_landed and not self.horizon.shape.sets_apart(last)
        self.runtime.paddings.review(trimmed_by=self.loop.id if trims else 0)

    def _wind_up(self, exhausted: bool) -> None:
        runtime, loop, site, horizon = self.runtime, self.loop, self.loop.site, self.horizon
        sampler, jumper, samples = self.sampler, self.jumper, self.sampler.samples
        if site.tests:
            horizon.schedule.expected.clear()
            horizon.read_tests(sampler.position)  # The loop around this one wants the final values.
        if exhausted and samples.gaps:
            self._review_padding()
        left = (
            0 if exhausted or not horizon.may_stop_early else (loop.bound or 0) - sampler.position
        )
        if (
            left > 0
            and samples.spans
            and (runtime.clock.leaps > loop.leaps or runtime.clock.guesses)
        ):
            jumper.count_skipped(left)  # It stopped on wrong data, so the real job may go on.
        elif left > 0:
            runtime.trace.emit(LeftEarly(loop.bound or 0), loop.id)
        if samples.gaps:
            site.itineraries.setdefault(loop.bound or 0, self.policy.pacer.itinerary())
            jumper.finish()
        if self.reread and sum(span.cost for span in samples.spans) > files.LONG_AFTER_S:
            runtime.trace.note("short_file", *self.reread)
        site.last_leap = loop.id, jumper.skipped, sampler.position - jumper.skipped
        runtime.paddings.review(closing=loop.parent is None)
