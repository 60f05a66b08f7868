"""One run of one loop: hand out its iterations in strides, and time them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from time import monotonic
from types import FrameType
from typing import NamedTuple

from .leaper import Leaper
from .runtime import Runtime
from .sites import LoopSite
from .sources import Source

ENGAGE_S = 0.05  # a shorter loop is part of whatever runs it
# A stride is sized by the cost so far. It goes in pieces, so that it can be cut if that rises.
PIECE = 512
PIECE_IF_PASSING = 16  # for a loop with `continue`
LATE_S = 0.75
SHORT_S = 0.005
SHORT_RUNS = 20  # after this many a site runs as written, until the loop around it moves on


class HandoutCosts(NamedTuple):
    """What handing out items costs us."""

    item_s: float
    piece_s: float


class Loop:
    def __init__(
        self, runtime: Runtime, key: str, frame: FrameType, find: Callable[[], Source]
    ) -> None:
        self.runtime, self.key, self.frame, self._find = runtime, key, frame, find
        self.site: LoopSite = runtime.sites[key]
        self.site.entries += 1
        self.pid, self.entry = runtime.pid, self.site.entries
        self.parent, self.in_task = runtime.innermost(), runtime.task is not None
        self.nested = self.in_task or self.parent is not None
        self.started_s = self.stride_started_s = monotonic()
        self.own_s = runtime.overhead.total_s
        self.skipped_s = runtime.skipped_s
        self.miss_s = runtime.misses.total_s
        self.leaps = runtime.leaps
        self.fired = {threshold: threshold.fired for threshold in runtime.thresholds.values()}
        self.reread = runtime.reread
        self.quieted: list[str] = []
        self.leaper: Leaper | None = None
        self._source: Source | None = None

    @property
    def source(self) -> Source:
        """Found late, since a generator shows what it walks only once it has started."""
        if self._source is None:
            try:
                self._source = self._find()
            except Exception:  # An iterator that isn't built as we expect is one we can't move.
                self._source = Source()
        return self._source

    def strides(self, taken: Callable[[], int], costs: HandoutCosts) -> Iterator[int]:
        """How many items to take next. `taken` counts them."""
        runtime = self.runtime
        if runtime.stopwatch:
            yield from runtime.stopwatch.strides(self, taken)
            return
        runtime.stack.append(self)
        size, asked, exhausted = 1, 0, False
        most = PIECE_IF_PASSING if self.site.passes_over else PIECE
        try:
            while size:
                before = asked = taken()
                stop, late_s = before + size, monotonic() + LATE_S
                while asked < stop and taken() == asked and monotonic() < late_s:
                    piece = min(most, stop - asked)
                    asked += piece
                    yield piece
                count = taken() - before
                runtime.overhead.total_s += count * costs.item_s + count // most * costs.piece_s
                if taken() < asked:
                    break
                size = self._next_stride(size, taken())
            exhausted = True
        finally:
            if self.pid == runtime.pid and not sys.is_finalizing():
                self._close(taken(), exhausted)

    def _next_stride(self, size: int, taken: int) -> int:
        now_s = monotonic()
        if self.pid != self.runtime.pid:  # A fork goes on with its parent's loop, unwatched.
            return sys.maxsize // 2
        if self.leaper is None:
            if now_s - self.started_s < ENGAGE_S:
                self.stride_started_s = now_s
                return size * 4 if taken > 1 and now_s - self.started_s < ENGAGE_S / 8 else size
            self.engage()
        assert self.leaper
        size = self.leaper.boundary(taken)
        self.stride_started_s = monotonic()
        return size

    def engage(self) -> Leaper:
        if self.leaper is None:
            if self.parent:
                self.parent.engage()
            self.leaper = Leaper(self)
        return self.leaper

    def rewatch_inner_loops(self) -> None:
        """Inner loops that were short so far may not be from here on."""
        for key in self.quieted:
            self.runtime.quiet.discard(key)
            self.runtime.sites[key].short_runs = SHORT_RUNS - 2
        self.quieted.clear()

    def _close(self, taken: int, exhausted: bool) -> None:
        runtime, site = self.runtime, self.site
        if self in runtime.stack:
            runtime.stack.remove(self)
        self.rewatch_inner_loops()
        took_s = monotonic() - self.started_s
        if self.leaper or took_s >= ENGAGE_S:
            self.engage().close(taken, exhausted)
            self.leaper = None  # It refers to us, and we to the job's frame.
        site.short_runs = site.short_runs + 1 if took_s < SHORT_S else 0
        if site.short_runs >= SHORT_RUNS * (1 if self.parent else 50):
            runtime.quiet.add(self.key)
            if self.parent:
                self.parent.quieted.append(self.key)
