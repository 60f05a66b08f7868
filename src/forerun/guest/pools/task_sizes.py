"""The sizes of a pool's tasks, and the cost that each size stands for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from typing import Any

from ..costs import Span
from ..sizes import MOST_ITEMS, SizeTable, columns_of
from .makespan import TaskCosts

POWERS = (1, 2, 0.5, 1.5, 3)
LEAST_FOR_CURVES = 6  # samples; fewer get a straight line
NAMES_MATCHED = 50
BETTER = 0.7  # a size is followed where it leaves this little of the scatter


def size_table(tasks: Sequence[Any], ran: Sequence[int] = ()) -> SizeTable:
    """A submitted task is a function with its arguments, and those have the sizes.

    Names are matched with the files that were opened, so the tasks that `ran` are put first.
    """
    with suppress(Exception):  # Tasks may be of any kind, and unlike each other.
        if len(tasks) <= MOST_ITEMS:
            first = tasks[0]
            if type(first) is tuple and len(first) == 3 and callable(first[0]):
                tasks = [(*arguments, *keywords.values()) for _, arguments, keywords in tasks]
            shown = [tasks[at] for at in islice(cycle(ran), NAMES_MATCHED)]
            return SizeTable([column[len(shown) :] for column in columns_of([*shown, *tasks])])
    return SizeTable([])


def task_costs(
    samples: list[Span], alone: dict[int, float], count: int, table: SizeTable
) -> TaskCosts:
    """`alone` are the costs of tasks that were picked for their size, or paid for a warm-up."""
    plain = TaskCosts(samples, count, alone=alone)
    known = [*samples, *(Span(at, 1, alone[at]) for at in table.largest if at in alone)]
    if len(known) < 2 or any(span.size > 1 for span in known):
        return plain
    least, best = BETTER * TaskCosts(known, count).scatter, None
    for column in table.columns:
        for power in POWERS[: None if len(known) >= LEAST_FOR_CURVES else 1]:
            fixed_s, unit_s = _line([(column[s.start] ** power, s.cost) for s in known])
            ratios = [
                s._replace(cost=s.cost / (fixed_s + unit_s * column[s.start] ** power))
                for s in known
            ]
            if unit_s and (scatter := TaskCosts(ratios, count).scatter) < least:
                least, best = 0.9 * scatter, (column, power, fixed_s, unit_s)
    if best is None:
        return plain
    column, power, fixed_s, unit_s = best
    weights = [fixed_s + unit_s * size**power for size in column]
    return TaskCosts(samples, count, weights, alone)


def _line(points: list[tuple[float, float]]) -> tuple[float, float]:
    """A fixed cost and a cost for each unit, neither negative, with the least relative error."""
    weights = [1 / max(cost, 1e-6) ** 2 for _, cost in points]
    x, y = (sum(w * p[n] for w, p in zip(weights, points)) / sum(weights) for n in (0, 1))
    spread = sum(w * (size - x) ** 2 for w, (size, _) in zip(weights, points))
    shared = sum(w * (size - x) * (cost - y) for w, (size, cost) in zip(weights, points))
    unit_s = min(max(shared / spread, 0), y / x) if spread else 0.0
    return max(y - unit_s * x, 1e-6), unit_s
