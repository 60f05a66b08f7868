"""The jobs of a sweep to try first: settings that fail or crawl tend to lie there. Pure."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np

from forerun.planning.factors import MOST_PAIRED, Factor, Flags

ALL_CORNERS = 3  # With more numbers than this, each pair of them has its four corners tried.
_VALUE, _CORNER, _BONUS = 100.0, 1.0, 0.05  # what a probe gains by being the first to have one


def screening_rows(factors: Sequence[Factor], most: int) -> list[int]:
    """Few rows that between them have each value of a category, and the numbers' corners."""
    ends = [[f.line == f.line.min(), f.line == f.line.max()] for f in factors if f.line is not None]
    values = [[np.array(f.words) == word for word in f.categories] for f in factors]
    values = [own for own in values if own]
    wanted = [(flags, _VALUE) for own in (*ends, *values) for flags in own]
    together = len(ends) if len(ends) <= ALL_CORNERS else 2
    if together > 1:
        wanted += [(flags, _CORNER) for flags in _crossed(ends[:MOST_PAIRED], together)]
        wanted += [(np.all([own[end] for own in ends], axis=0), _CORNER) for end in (0, 1)]
    # A category's value beside a number's end is worth having, but not worth a probe of its own.
    few = [own for own in values if len(own) <= 6]
    wanted += [(flags, _BONUS) for flags in _crossed([*few, *ends][:MOST_PAIRED], 2)]
    if not wanted:
        return []
    has = np.array([flags for flags, _ in wanted], np.float32)
    gains = np.array([gain for _, gain in wanted], np.float32) * has.any(axis=1)
    rows: list[int] = []
    while len(rows) < most and gains.max() >= _CORNER:
        useful = (gains >= _CORNER).astype(np.float32) @ has > 0
        rows.append(int(np.argmax(gains @ has * useful)))
        gains = gains * (1 - has[:, rows[-1]])
    return rows


def _crossed(groups: Sequence[Sequence[Flags]], together: int) -> list[Flags]:
    choices = (choice for some in combinations(groups, together) for choice in product(*some))
    return [np.all(choice, axis=0) for choice in choices]
