"""Time the strides of one run of a loop, on the clock that it is given."""

from __future__ import annotations

from typing import NamedTuple

from . import usage
from .cache_misses import Misses
from .clock import Clock
from .costs import Gap, Span, mean_rate
from .events import Stride
from .running import RunningLoop


class Samples(NamedTuple):
    """What is known of one run of a loop."""

    strides: list[Stride]
    real: list[Span]  # in the probe's seconds
    spans: list[Span]  # in the job's, with what inner loops skipped
    gaps: list[Gap]

    def rate_s(self) -> float:
        return mean_rate(self.spans[1:] or self.spans)


class Sampler:
    def __init__(self, clock: Clock, misses: Misses, loop: RunningLoop, miss_s: float) -> None:
        self._clock, self._misses = clock, misses
        self._mark = loop.started_s, loop.own_s, loop.skipped_s, miss_s
        self.samples = Samples([], [], [], [])
        self.position = self.filler_bytes = 0
        self._waited_s = float("inf")

    def resume(self) -> None:
        """The next stride starts here."""
        clock = self._clock
        self._waited_s = usage.waited_s()
        self._mark = clock.read(), clock.overhead.now_s(), clock.skipped_s, self._misses.total_s

    def record(self, position: int) -> Stride:
        """It has ended, with `position` iterations behind us."""
        clock, (from_s, own_s, skipped_s, miss_s) = self._clock, self._mark
        to_s, start, size = clock.read(), self.position, position - self.position
        net_s = max(to_s - from_s - (clock.overhead.now_s() - own_s), 0.0)
        self.samples.real.append(Span(start, size, net_s))
        self.samples.spans.append(Span(start, size, net_s + clock.skipped_s - skipped_s))
        stride = Stride(start, size, from_s, to_s, net_s, usage.private_ram_bytes())._replace(
            miss_s=self._misses.total_s - miss_s,
            wait_s=min(max(usage.waited_s() - self._waited_s, 0.0), net_s),
        )
        self.samples.strides.append(stride._replace(ram_bytes=stride.ram_bytes - self.filler_bytes))
        self.position = position
        return stride

    def skip(self, size: int, filler_bytes: int) -> None:
        self.samples.gaps.append(Gap(self.position, size))
        self.position += size
        self.filler_bytes += filler_bytes

    def forget(self, count: int) -> None:
        for series in (self.samples.real, self.samples.spans, self.samples.strides):
            del series[:count]
