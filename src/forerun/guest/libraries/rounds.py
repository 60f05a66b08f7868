"""A booster's rounds. They get cheaper as the model learns, and a jump does not make it learn."""

from __future__ import annotations

import math
from bisect import bisect_left
from types import FrameType

from ..events import Spread
from ..runtime import Runtime
from ..sources import Source
from .adapter import LoopAdapter

LEAST_ROUNDS = 16
# The cost goes as the round's number to minus some power.
NOISE_POWER = 0.05
MOST_POWER = 0.5
LEAST_COST = 0.3  # of the latest rounds'; each still has to pass over the rows
NOTABLE = 0.85
LATEST = 0.8  # where, among the rounds that ran, lie those that set the pace


class Rounds(LoopAdapter):
    drifts = True

    def __init__(self, runtime: Runtime, frame: FrameType, items: Source) -> None:
        super().__init__(runtime, frame, items)
        self._readings: list[tuple[int, float]] = []  # rounds before the first jump, and when
        self._skipped = self._ran = 0
        self._loop = next((x for x in reversed(runtime.stack) if x.frame is frame), None)

    def look(self, position: int) -> None:
        super().look(position)
        self._ran = position - self._skipped
        if not self._skipped:
            self._readings.append((position, self.runtime.clock.now_s()))

    def skip(self, count: int) -> None:
        super().skip(count)
        self._skipped += count

    def finish(self, skipped: int) -> None:
        ran, power = self._ran, falling_power(self._readings)
        if not power or self._loop is None:
            return
        factor, least = (mean_cost(p, ran, skipped) for p in (power, power + 2 * NOISE_POWER))
        clock, trace, site = self.runtime.clock, self.runtime.trace, self._loop.site
        clock.skipped_s -= (1 - factor) * (clock.skipped_s - self._loop.skipped_s)
        trace.emit(Spread(factor / least - 1, 1 / factor - 1, factor), self._loop.id)
        if factor < NOTABLE:
            trace.note("cheaper_rounds", site.file, site.line)


def falling_power(readings: list[tuple[int, float]]) -> float:
    """From three doublings of the rounds. One slow stretch is the machine's, and no trend."""
    ran = readings[-1][0]
    marks = [readings[bisect_left(readings, (ran / 2**n,))] for n in (3, 2, 1, 0)]
    pairs = list(zip(marks, marks[1:]))
    if ran < LEAST_ROUNDS or any(b[0] <= a[0] or b[1] <= a[1] for a, b in pairs):
        return 0.0
    rates = [((a[0] + b[0]) / 2, (b[1] - a[1]) / (b[0] - a[0])) for a, b in pairs]
    powers = [math.log(a[1] / b[1]) / math.log(b[0] / a[0]) for a, b in zip(rates, rates[1:])]
    power = min(powers[1], sum(powers) / 2 + NOISE_POWER, MOST_POWER)
    return power if power > NOISE_POWER and powers[0] > 0 else 0.0


def mean_cost(power: float, ran: int, skipped: int) -> float:
    """That of a skipped round, over that of the latest which ran."""
    rounds = (ran + skipped * (n + 0.5) / 50 for n in range(50))
    return float(sum(max((at / (LATEST * ran)) ** -power, LEAST_COST) for at in rounds) / 50)
