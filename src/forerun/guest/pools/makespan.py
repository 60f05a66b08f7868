"""When a pool would end all its tasks, given what some of them cost. Pure arithmetic."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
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
    """The cost of every task. One that did not run costs what the nearest sample did.

    With `weights`, one for each task, it costs that in proportion to its weight. The tasks in
    `alone` have their own costs, and stand for no others.
    """

    def __init__(
        self,
        samples: Sequence[Span],
        count: int,
        weights: Sequence[float] | None = None,
        alone: Mapping[int, float] | None = None,
    ) -> None:
        self.samples, self.count = sorted(samples), count
        self._weights = None if weights is None else [0.0, *accumulate(weights)]
        pairs = list(zip(self.samples, self.samples[1:]))
        edges = [0, *((a.stop + b.start) // 2 for a, b in pairs), count]
        self._edges, marks = edges, list(map(self._weight_before, edges))
        self._rates_s = [
            s.cost / (self._weight_before(s.stop) - self._weight_before(s.start))
            for s in self.samples
        ]
        widths = (b - a for a, b in zip(marks, marks[1:]))
        self._sums_s = [0.0, *accumulate(w * s for w, s in zip(widths, self._rates_s))]
        self._alone = dict(alone or {})
        self._excess_s: dict[int, float] = {}
        self._excess_s = {at: s - self.between_s(at, at + 1) for at, s in self._alone.items()}

    @property
    def total_s(self) -> float:
        return self.between_s(0, self.count)

    @property
    def scatter(self) -> float:
        """Between neighbouring samples, so that a trend is not taken for it; relative."""
        rates_s = self._rates_s
        squares = [(b - a) ** 2 for a, b in zip(rates_s, rates_s[1:])]
        mean_s = max(self._sums_s[-1] / self._weight_before(self.count), 1e-12)
        return math.sqrt(sum(squares) / len(squares) / 2) / mean_s if squares else 0.5

    @property
    def error(self) -> float:
        """One standard error of the total, relative."""
        known = sum(sample.size for sample in self.samples) + len(self._alone)
        guessed = 1 - sum(self._alone.values()) / max(self.total_s, 1e-12)
        return (
            self.scatter * guessed * math.sqrt(max(1 - known / self.count, 0) / len(self.samples))
        )

    def makespan_s(self, workers: int, chunk: int, dispatch_s: float) -> float:
        """Chunks go in order, each to the first worker that is free."""
        if self.count / chunk > MOST_SIMULATED:
            ends_s = (self.between_s(0, at) / workers + s for at, s in self._alone.items())
            return max([(self.total_s + self.count * dispatch_s) / workers, *ends_s])
        free_s = [0.0] * workers
        for start in range(0, self.count, chunk):
            stop = min(start + chunk, self.count)
            cost_s = self.between_s(start, stop) + (stop - start) * dispatch_s
            heapq.heapreplace(free_s, free_s[0] + cost_s)
        return max(free_s)

    def between_s(self, start: int, stop: int) -> float:
        excess_s = sum(s for at, s in self._excess_s.items() if start <= at < stop)
        return self._before_s(stop) - self._before_s(start) + excess_s

    def _before_s(self, position: int) -> float:
        part = min(bisect_right(self._edges, position), len(self.samples)) - 1
        weight = self._weight_before(position) - self._weight_before(self._edges[part])
        return self._sums_s[part] + weight * self._rates_s[part]

    def _weight_before(self, position: int) -> float:
        return position if self._weights is None else self._weights[position]
