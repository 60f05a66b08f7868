"""When a pool would end all its tasks, given what some of them cost. Pure arithmetic."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ..costs import Span

MOST_SIMULATED = 5000  # with more chunks than this, the workers end together
_GOLDEN = (5**0.5 - 1) / 2


def spread_order(count: int) -> Iterator[int]:
    """Each number below `count` once, so that any first few lie evenly and fit no grid's period."""
    step = max(round(count * _GOLDEN), 1)
    while math.gcd(step, count) > 1:
        step += 1
    return ((count // 2 + n * step) % count for n in range(count))


class TaskCosts:
    """The cost of every task. One that did not run costs what the nearest sample did."""

    def __init__(self, samples: Sequence[Span], count: int) -> None:
        self.samples, self.count = sorted(samples), count
        pairs = list(zip(self.samples, self.samples[1:]))
        self._edges = [0, *((a.stop + b.start) / 2 for a, b in pairs), count]
        self._rates_s = [sample.cost / sample.size for sample in self.samples]
        widths = (b - a for a, b in zip(self._edges, self._edges[1:]))
        self._sums_s = [0.0, *accumulate(w * s for w, s in zip(widths, self._rates_s))]

    @property
    def total_s(self) -> float:
        return self._sums_s[-1]

    @property
    def scatter(self) -> float:
        """Between neighbouring samples, so that a trend is not taken for it; relative."""
        rates_s = self._rates_s
        squares = [(b - a) ** 2 for a, b in zip(rates_s, rates_s[1:])]
        mean_s = max(self.total_s / self.count, 1e-12)
        return math.sqrt(sum(squares) / len(squares) / 2) / mean_s if squares else 0.5

    @property
    def error(self) -> float:
        """One standard error of the total, relative."""
        unknown = 1 - sum(sample.size for sample in self.samples) / self.count
        return self.scatter * math.sqrt(max(unknown, 0) / len(self.samples))

    def makespan_s(self, workers: int, chunk: int, dispatch_s: float) -> float:
        """Chunks go in order, each to the first worker that is free."""
        if self.count / chunk > MOST_SIMULATED:
            return (self.total_s + self.count * dispatch_s) / workers
        free_s = [0.0] * workers
        for start in range(0, self.count, chunk):
            stop = min(start + chunk, self.count)
            cost_s = self._before_s(stop) - self._before_s(start) + (stop - start) * dispatch_s
            heapq.heapreplace(free_s, free_s[0] + cost_s)
        return max(free_s)

    def _before_s(self, position: int) -> float:
        part = min(bisect_right(self._edges, position), len(self.samples)) - 1
        return self._sums_s[part] + (position - self._edges[part]) * self._rates_s[part]
