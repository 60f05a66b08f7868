"""Time the strides of one run of a loop, on the clock that it is given."""

from __future__ import annotations

from .cache_misses import Misses
from .clock import Clock
from .costs import Gap, Samples, Span
from .events import Stride
from .running import RunningLoop


class Sampler:
    def __init__(self, clock: Clock, misses: Misses, loop: RunningLoop, miss_s: float) -> None:
        self._clock, self._misses = clock, misses
        self._mark = loop.started_s, loop.own_s, loop.skipped_s, miss_s
        self.samples = Samples([], [], [], [])
        self.position = 0

    def resume(self) -> None:
        """The next stride starts here."""
        clock = self._clock
        self._mark = clock.read(), clock.overhead.now_s(), clock.skipped_s, self._misses.total_s

    def record(self, position: int) -> Stride:
        """It has ended, with `position` iterations behind us."""
        clock, (from_s, own_s, skipped_s, miss_s) = self._clock, self._mark
        to_s, start, size = clock.read(), self.position, position - self.position
        net_s = max(to_s - from_s - (clock.overhead.now_s() - own_s), 0.0)
        self.samples.real.append(Span(start, size, net_s))
        self.samples.spans.append(Span(start, size, net_s + clock.skipped_s - skipped_s))
        self.samples.misses_s.append(self._misses.total_s - miss_s)
        self.position = position
        return Stride(start, size, from_s, to_s, net_s, miss_s=self.samples.misses_s[-1])

    def skip(self, size: int) -> None:
        self.samples.gaps.append(Gap(self.position, size))
        self.position += size

    def forget(self, count: int) -> None:
        for series in (self.samples.real, self.samples.spans, self.samples.misses_s):
            del series[:count]
