"""Read a resource level that was never measured off the measured ones on either side of it."""

import math
import re
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from forerun.machines.records import Floats, Group, Ints, Key, Records, Value, numbered

MOST_STEPS = 200  # A column with more values is left to the smooth fit.
MOST_COLUMNS = 4
CPU_COLUMN = re.compile(r"res_.*(cpu|core|quota)")


@dataclass(frozen=True)
class Corners:
    rows: Records
    starts: Ints  # where each original row's corners begin
    weights: Floats
    slower: Floats  # in log time, for less CPU than was ever measured

    def blend(self, values: Floats) -> Floats:
        return np.add.reduceat(values * self.weights, self.starts, axis=1)


def corners(rows: Records, known: list[Key]) -> Corners | None:
    """None where every level's numbers have been measured."""
    levels = rows.resources
    steps = [_steps(cells) for cells in zip(*known, strict=True)]
    options = [_around(key, steps) for key in levels.keys]
    if all(around == [(key, 1.0)] for key, around in zip(levels.keys, options, strict=True)):
        return None
    counts = np.array([len(around) for around in options])[levels.codes]
    flat = [corner for code in levels.codes for corner in options[code]]
    wide = rows.take(np.repeat(np.arange(len(rows)), counts))
    wide = replace(wide, resources=Group(levels.names, *numbered(key for key, _ in flat)))
    slower = np.array([_starved(levels.names, key, steps) for key in levels.keys])
    weights = np.array([weight for _, weight in flat])
    return Corners(wide, np.cumsum(counts) - counts, weights, slower[levels.codes])


def _steps(cells: tuple[Value, ...]) -> list[float]:
    numbers = sorted({cell for cell in cells if isinstance(cell, float)})
    return numbers if len(numbers) <= MOST_STEPS and str not in map(type, cells) else []


def _around(key: Key, steps: list[list[float]]) -> list[tuple[Key, float]]:
    choices = [_sides(cell, measured) for cell, measured in zip(key, steps, strict=True)]
    if sum(len(sides) > 1 for sides in choices) > MOST_COLUMNS:
        return [(key, 1.0)]
    return [
        (tuple(cell for cell, _ in corner), math.prod((weight for _, weight in corner), start=1.0))
        for corner in product(*choices)
    ]


def _sides(cell: Value, steps: list[float]) -> list[tuple[Value, float]]:
    if not isinstance(cell, float) or not steps:
        return [(cell, 1.0)]
    at = bisect_left(steps, cell)
    if at in (0, len(steps)) or steps[at] == cell:
        return [(steps[min(at, len(steps) - 1)], 1.0)]
    low, high = steps[at - 1], steps[at]
    share = math.log(cell / low, high / low) if low > 0 else (cell - low) / (high - low)
    return [(low, 1 - share), (high, share)]


def _starved(names: tuple[str, ...], key: Key, steps: list[list[float]]) -> float:
    return sum(
        math.log(measured[0] / cell)
        for name, cell, measured in zip(names, key, steps, strict=True)
        if CPU_COLUMN.match(name)
        and isinstance(cell, float)
        and measured
        and 0 < cell < measured[0]
    )
