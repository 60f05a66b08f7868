"""One run of one loop: hand out its iterations in strides, and have a long one steered."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NamedTuple

from . import devices, files, stopwatch
from .leaper import Before, Leaper
from .running import RunningLoop
from .runtime import Runtime
from .sources import Source
from .user_code import SHORT_RUNS

ENGAGE_S = 0.05  # a shorter loop is part of whatever runs it
# A stride is sized by the cost so far. It goes in pieces, so that it can be cut if that rises.
PIECE = 512
PIECE_IF_PASSING = 16  # for a loop with `continue`
LATE_S = 0.75
SHORT_S = 0.005


class HandoutCosts(NamedTuple):
    """What handing out items costs us."""

    item_s: float
    piece_s: float
    tick_s: float = 0.0  # further, for each turn of a `while` that runs as a `for`


class Loop(RunningLoop):
    def __init__(
        self, runtime: Runtime, key: str, frame: FrameType, find: Callable[[], Source]
    ) -> None:
        super().__init__(key, runtime.code.sites[key], frame, find, runtime.clock)
        self.runtime, self.pid, self.parent = runtime, runtime.pid, runtime.innermost()
        totals = runtime.misses.total_s, runtime.thresholds.counts(), files.count_written()
        self._before = Before(*totals, runtime.short_files.reread)
        self._leaper: Leaper | None = None

    @property
    def skipped(self) -> int:
        return self._leaper.jumper.skipped if self._leaper else 0

    def hold(self) -> None:
        super().hold()
        if self._leaper:
            self._leaper.held = True

    def strides(self, taken: Callable[[], int], costs: HandoutCosts) -> Iterator[int]:
        """How many items to take next. `taken` counts them."""
        runtime, clock = self.runtime, self.runtime.clock
        if runtime.settings.timed is not None:
            yield from stopwatch.strides(runtime, self, taken)
            return
        runtime.stack.append(self)
        size, asked, exhausted = 1, 0, False
        most = PIECE_IF_PASSING if self.site.passes_over else PIECE
        item_s = costs.item_s + costs.tick_s * self.site.is_while
        try:
            while size:
                before = asked = taken()
                stop, late_s = before + size, clock.read() + LATE_S
                while asked < stop and taken() == asked and clock.read() < late_s:
                    piece = min(most, stop - asked)
                    asked += piece
                    yield piece
                count = taken() - before
                clock.overhead.total_s += count * item_s + count // most * costs.piece_s
                if taken() < asked:
                    break
                size = self._next_stride(size, taken())
                self.stride_started_s = clock.read()
            exhausted = True
        finally:
            if self.pid == runtime.pid and not sys.is_finalizing():
                self._close(taken(), exhausted)

    def _next_stride(self, size: int, taken: int) -> int:
        took_s = self.runtime.clock.read() - self.started_s
        if self.pid != self.runtime.pid:  # A fork goes on with its parent's loop, unwatched.
            return sys.maxsize // 2
        if not self.id and took_s < ENGAGE_S:
            return size * 4 if taken > 1 and took_s < ENGAGE_S / 8 else size
        devices.synchronize()
        with self.runtime.clock.overhead:
            return self._engaged().boundary(taken)

    def _engaged(self) -> Leaper:
        self.runtime.engage(self)
        self._leaper = self._leaper or Leaper(self.runtime, self, self._before)
        return self._leaper

    def _close(self, taken: int, exhausted: bool) -> None:
        runtime, site = self.runtime, self.site
        if self in runtime.stack:
            runtime.stack.remove(self)
        runtime.code.rewatch(self.quieted)
        took_s = runtime.clock.read() - self.started_s
        if self.id or took_s >= ENGAGE_S:
            devices.synchronize()
            with runtime.clock.overhead:
                self._engaged().close(taken, exhausted)
            self._leaper = None  # It refers to us, and we to the job's frame.
        site.short_runs = site.short_runs + 1 if took_s < SHORT_S else 0
        if site.short_runs >= SHORT_RUNS * (1 if self.parent else 50):
            runtime.code.quiet.add(self.key)
            if self.parent:
                self.parent.quieted.append(self.key)
