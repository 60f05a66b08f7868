"""Choose which tasks to run, and tell what the others would cost. Pure."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from statistics import fmean, stdev

from forerun.guest.pools.makespan import spread_order

LEAST_SAMPLES = 4
PLENTY = 24  # samples, after which a steady cost needs no more time
MOST_SAMPLES = 500
CLOSE_ENOUGH = 0.03  # one standard error of the total
PATIENCE = 2.5  # times the allowance, for costs that scatter
LONE_SCATTER = 0.2  # taken for a kind of task of which only one ran


class Sampler:
    """Runs the first task, the largest, the smallest, and then sizes spread between them.

    While the whole list looks like fitting in `allowance_s`, it keeps the list's own order.
    """

    def __init__(
        self, sizes: Sequence[float], *, allowance_s: float, most_s: float, lanes: int = 1
    ) -> None:
        self.count = len(sizes)
        self.lanes = lanes
        self.allowance_s = allowance_s
        self.most_s = most_s
        self.started: set[int] = set()
        self.real_s: dict[int, float] = {}  # what each finished task took in the probe
        self.in_order = True  # so far
        self.resize(sizes)

    def resize(self, sizes: Sequence[float]) -> None:
        self.sizes = sizes
        self.ranked = sorted(range(self.count), key=sizes.__getitem__)
        self._ranks = {index: rank for rank, index in enumerate(self.ranked)}
        ends = self.ranked[-1:] + self.ranked[:1]
        self._spread = chain(ends, (self.ranked[rank] for rank in spread_order(self.count)))
        self._of_each_kind: list[int] = []

    def tell_apart(self, kinds: Sequence[int]) -> None:
        """In place of sizes: one task of each kind runs, and stands for that kind alone."""
        if len(set(kinds)) < 2:
            return
        self.resize(kinds)
        self._of_each_kind = [kinds.index(kind) for kind in sorted(set(kinds))]
        self._spread = chain(self._of_each_kind, self._spread)

    @property
    def kinds_left(self) -> int:
        seen = {self.sizes[index] for index in self.started}
        return sum(self.sizes[index] not in seen for index in self._of_each_kind)

    @property
    def is_sized(self) -> bool:
        return self.count > 0 and self.sizes[self.ranked[0]] != self.sizes[self.ranked[-1]]

    def choose(
        self, elapsed_s: float, *, keep_order: bool = False, more: bool = False
    ) -> int | None:
        """The next task to run, or None for enough. `more` insists on one."""
        if len(self.started) == self.count or (not more and self._is_enough(elapsed_s)):
            return None
        fits = not self.started or elapsed_s + self.rest_s() <= self.allowance_s
        few = self.count <= max(LEAST_SAMPLES, self.lanes) and not self.is_sized
        if self.in_order and (keep_order or fits or few):
            index = len(self.started)
        else:
            index = next(i for i in self._spread if i not in self.started)
            self.in_order &= index == len(self.started)
        self.started.add(index)
        return index

    def plan(self) -> set[int]:
        """All the tasks to run, chosen at once after the first, for a loop that can't go back."""
        each_s = max(fmean(self.real_s.values()), 1e-3)
        wanted = min(max(LEAST_SAMPLES, int(self.allowance_s / each_s)), self.count)
        chosen = self.started | set(self._of_each_kind)
        wanted = min(max(wanted, len(self.started) + LEAST_SAMPLES - 1), self.count)
        while len(chosen) < wanted:
            chosen.add(next(self._spread))
        return chosen

    def fill(self, known: Mapping[int, float]) -> list[float]:
        """A figure for every task: its own, or one between those of its neighbours in size."""
        ranks = sorted(self._ranks[index] for index in known)
        filled = [0.0] * self.count
        for rank, index in enumerate(self.ranked):
            filled[index] = known[index] if index in known else self._between(rank, ranks, known)
        return filled

    def nearest(self, known: Sequence[int]) -> list[int]:
        """For every task, the known one that is closest in size."""
        ranks = sorted(self._ranks[index] for index in known)
        found = [0] * self.count
        for rank, index in enumerate(self.ranked):
            at = bisect_left(ranks, rank)
            sides = [self.ranked[r] for r in ranks[max(at - 1, 0) : at + 1]]
            found[index] = min(sides, key=lambda i: abs(self.sizes[i] - self.sizes[index]))
        return found

    def error(self, known: Mapping[int, float]) -> float:
        """One standard error of the unknown tasks' total, as a share of it."""
        if self._of_each_kind and not self.kinds_left:
            return self._error_within_kinds(known)
        ranks = sorted(self._ranks[index] for index in known)
        if len(ranks) < 3:
            values = list(known.values())
            gap = (max(values) - min(values)) / max(sum(values), 1e-9)
            return max(gap / 2 if self.is_sized else gap, 0.3 / len(ranks) ** 2)
        misses, totals = [], []
        for at in range(1, len(ranks) - 1):
            told = self._between(ranks[at], [ranks[at - 1], ranks[at + 1]], known)
            real = known[self.ranked[ranks[at]]]
            misses.append((real - told) ** 2 / 1.5)  # The neighbours scatter too.
            totals.append((real + told) / 2)
        scatter = math.sqrt(fmean(misses)) / max(fmean(totals), 1e-9)
        unknown = max(self.count - len(ranks), 1)
        few = 1 + 2 / len(misses)  # A scatter from few samples is itself uncertain.
        return few * scatter * math.sqrt(1 / len(ranks) + 1 / unknown)

    def _error_within_kinds(self, known: Mapping[int, float]) -> float:
        costs = defaultdict(list)
        for index, cost in known.items():
            costs[self.sizes[index]].append(cost)
        counts, total, variance = Counter(self.sizes), 0.0, 0.0
        for kind, seen in costs.items():
            if left := counts[kind] - len(seen):
                scatter = stdev(seen) * (1 + 2 / len(seen)) if seen[1:] else LONE_SCATTER * seen[0]
                total += left * fmean(seen)
                variance += (left * scatter) ** 2 * (1 / len(seen) + 1 / left)
        return math.sqrt(variance) / max(total, 1e-9)

    def _between(self, rank: int, ranks: Sequence[int], known: Mapping[int, float]) -> float:
        at = bisect_left(ranks, rank)
        below, above = ranks[max(at - 1, 0)], ranks[min(at, len(ranks) - 1)]
        low, high, size = (self.sizes[self.ranked[r]] for r in (below, above, rank))
        first, second = known[self.ranked[below]], known[self.ranked[above]]
        if below == above:
            return first
        share = (size - low) / (high - low) if high > low else (rank - below) / (above - below)
        return first + share * (second - first)

    def rest_s(self) -> float:
        if not self.real_s:
            return math.inf
        return fmean(self.real_s.values()) * (self.count - len(self.started)) / self.lanes

    def _is_enough(self, elapsed_s: float) -> bool:
        started = len(self.started)
        if not self.real_s or started < 2:
            return False
        if elapsed_s + fmean(self.real_s.values()) > self.most_s:
            return True
        if started < LEAST_SAMPLES or self.kinds_left:
            return False
        if not self._of_each_kind and self.ranked[-1] not in self.started:
            return False
        if elapsed_s + self.rest_s() <= self.allowance_s:
            return False
        if elapsed_s > PATIENCE * self.allowance_s or started >= MOST_SAMPLES:
            return True
        ripe = elapsed_s > self.allowance_s or (
            started >= PLENTY and started % 8 == 0 and elapsed_s > self.allowance_s / 2
        )
        return ripe and self.error(self.real_s) < CLOSE_ENOUGH
