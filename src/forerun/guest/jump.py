"""Take the job past skipped iterations: move its iterator, its variables and its clock."""

from __future__ import annotations

from . import files, workers
from .costs import project
from .events import Skip
from .horizon import Horizon
from .runtime import Runtime
from .sampler import Sampler
from .scope import places
from .state import State
from .usage import private_ram_bytes


class Jumper:
    def __init__(self, runtime: Runtime, horizon: Horizon, sampler: Sampler, written: int) -> None:
        self.runtime, self.horizon, self.sampler = runtime, horizon, sampler
        self.loop = horizon.loop
        self.state, self.output = State(runtime, self.loop), files.Output(written)
        self.skipped, self.skipped_s = 0, 0.0

    @property
    def produces(self) -> bool:
        return self.state.produces or self.loop.site.gathers or self.output.grows

    def watch(self) -> None:
        """See how the iterations change the job's variables and files."""
        self.state.read(self.sampler.position)
        self.output.read(self.sampler.position - self.skipped)

    def room(self) -> float:
        room = self.loop.source.room()
        if self.horizon.ending.by_equality:  # One too far, and the loop would never end.
            room = min(room, (self.loop.bound or 0) - 2 - self.sampler.position)
        return room

    def jump(self, size: int) -> None:
        runtime, loop, schedule = self.runtime, self.loop, self.horizon.schedule
        if not self.skipped:
            self._note_risks()
        ram_before_bytes = private_ram_bytes()
        schedule.expect(size)
        loop.source.skip(size)
        self.skipped += size
        fillings = self.state.advance(self.sampler.position, size, schedule.periodics)
        self.count_skipped(size, private_ram_bytes() - ram_before_bytes)
        runtime.paddings.keep(loop.id, fillings)
        runtime.code.rewatch(loop.quieted)

    def count_skipped(self, size: int, filler_bytes: int = 0) -> None:
        clock, horizon, start = self.runtime.clock, self.horizon, self.sampler.position
        self.sampler.skip(size)
        clock.leaps += 1
        clock.optional_leaps += horizon.may_stop_early
        # A jump towards a time limit was sized by the clock's own pace, so it keeps to that.
        pace_s = horizon.schedule.clock_pace_s() if horizon.ending.on_clock else None
        clock_s = self.skipped_s + pace_s * size if pace_s else None
        self._set_clock(clock_s)
        skip = Skip(start, size, horizon.shape, horizon.may_stop_early, filler_bytes, clock_s)
        self.runtime.trace.emit(skip, self.loop.id)

    def finish(self) -> None:
        """At the end of a loop that jumped."""
        runtime, loop, site = self.runtime, self.loop, self.loop.site
        self._set_clock(self.skipped_s if self.horizon.ending.on_clock else None)
        runtime.paddings.keep(loop.id, self.state.settle())
        if not loop.source.adapted:  # A trainer writes checkpoints, not data.
            self.output.fall_short(self.sampler.position, site, runtime.trace.channel)
        if self.skipped:
            loop.source.finish(self.skipped)
        if site.branches:
            numbers = {
                p.name for p in places(loop.frame, runtime.code.files) if type(p.value) is int
            }
            numbers &= site.writes.indices | site.writes.added
            for line in self.horizon.schedule.unseen(numbers):
                runtime.trace.note("unseen_branch", site.file, line)
        if self.state.fell_short:
            runtime.trace.note("short_container", site.file, site.line)

    def _set_clock(self, skipped_s: float | None) -> None:
        if skipped_s is None:
            samples = self.sampler.samples
            skipped_s = project(samples.spans, samples.gaps, self.horizon.shape).cost
        self.runtime.clock.skipped_s += skipped_s - self.skipped_s
        self.skipped_s = skipped_s

    def _note_risks(self) -> None:
        site = self.loop.site
        for code, applies in (
            ("unlike_items", self.loop.is_short_list),
            ("unplaced_branch", self.horizon.schedule.unplaced()),
            ("library_loop", self.runtime.settings.opens(site.file)),
            ("parallel_work", workers.has_helpers(self.runtime)),
        ):
            if applies:
                self.runtime.trace.note(code, site.file, site.line)
