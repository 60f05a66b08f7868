"""Take the job past skipped iterations: move its iterator, its variables and its clock."""

from __future__ import annotations

import sys

from . import files, workers
from .costs import project
from .events import Audit, Skip
from .horizon import Horizon
from .runtime import Runtime
from .sampler import Sampler
from .state import State
from .usage import physical_bytes, private_ram_bytes

_SIMULATORS = {"gym", "gymnasium", "pettingzoo", "dm_env"}


class Jumper:
    def __init__(self, runtime: Runtime, horizon: Horizon, sampler: Sampler, written: int) -> None:
        self.runtime, self.horizon, self.sampler = runtime, horizon, sampler
        self.loop = horizon.loop
        self.state, self.output = State(runtime, self.loop), files.Output(written)
        self.skipped, self.skipped_s = 0, 0.0
        self._new_keys = runtime.misses.new_keys

    @property
    def produces(self) -> bool:
        return self.state.produces or self.loop.site.gathers or self.output.grows

    @property
    def has_secrets(self) -> bool:
        return bool(
            self._unseen_branches()
            or self.runtime.misses.new_keys > self._new_keys
            or self.state.left_behind
            or self.state.has_resized
            or self.state.uncarried()[1]
            or self.output.read_back()
        )

    @property
    def passes_over_all(self) -> bool:
        """No item so far has reached the work after a `continue`, so its cost is not known."""
        guard = self.loop.site.guard
        return bool(guard and not self.loop.parent and not self.runtime.code.has_fired(guard[0]))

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
        schedule.resizes = self.state.has_resized
        self.count_skipped(size, private_ram_bytes() - ram_before_bytes)
        runtime.paddings.keep(loop.id, fillings)
        runtime.code.rewatch(loop.quieted)

    def count_skipped(self, size: int, filler_bytes: int = 0) -> None:
        clock, horizon, start = self.runtime.clock, self.horizon, self.sampler.position
        self.sampler.skip(size, filler_bytes)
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
        for line in self._unseen_branches():
            runtime.trace.note("unseen_branch", site.file, line)
        if site.guard and self.passes_over_all:
            runtime.trace.note("unseen_branch", site.file, site.guard[1])
        if self.horizon.too_large:
            runtime.trace.note("largest_not_run", site.file, site.line)
        self.horizon.measure(self.sampler.position, self.sampler.samples.spans)
        changed, read_back, later = self.state.uncarried()
        reread = self.output.read_back()
        names = sorted(changed | reread), sorted(read_back | reread), sorted(later)
        runtime.trace.emit(Audit(*names, self.horizon.sizes, self.state.later_error()), loop.id)
        if self.state.fell_short:
            runtime.trace.note("short_container", site.file, site.line)

    def _unseen_branches(self) -> list[int]:
        writes, taken_over = self.loop.site.writes, self.horizon.thresholds.periodics
        foreseen = {key for key, branch in self.runtime.thresholds.items() if branch in taken_over}
        numbers = self.state.whole_numbers & (writes.indices | writes.added)
        return self.horizon.schedule.unseen(numbers | self.state.stores.changed(), foreseen)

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
            (
                "learning_agent",
                not _SIMULATORS.isdisjoint(sys.modules)
                and self.runtime.code.body(site).has_episodes,
            ),
            ("beyond_file_cache", self.horizon.table.file_bytes > physical_bytes()),
            ("parallel_work", workers.has_helpers(self.runtime)),
        ):
            if applies:
                self.runtime.trace.note(code, site.file, site.line)
