"""How many distinct values of a column a sample holds. Pure.

In a small sample nearly every row is a new user or product, so work done once for each group looks
like work done for each row. The whole table has far fewer groups than that suggests.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from forerun.estimators.ladder.laws import Array, Curve

LEAST_GROUPS = 30  # every sample has nearly all of fewer
LEAST_ROWS_A_GROUP = 1.5
MOST_COLUMNS = 64
MOST_CURVES = 5


def group_curves(
    names: Sequence[str], rows: Sequence[Sequence[str]], count: int
) -> dict[str, Curve]:
    """For the columns whose values repeat, from `rows` out of `count`. The finest come first."""
    found = []
    for column, name in enumerate(names[:MOST_COLUMNS]):
        curve = _distinct(Counter(row[column] for row in rows if column < len(row)))
        groups = float(curve(np.array([float(count)]))[0])
        if LEAST_GROUPS <= groups <= count / LEAST_ROWS_A_GROUP:
            found.append((groups, f"distinct {name.strip()[:40]}", curve))
    found.sort(key=lambda item: -item[0])
    return {name: curve for _, name, curve in found[:MOST_CURVES]}


def _distinct(values: Counter[str]) -> Curve:
    """Rarefaction up to the rows that were read, and Chao's estimate of unseen values beyond."""
    rows, repeats = max(values.total(), 1), Counter(values.values())
    times, kinds = np.array(list(repeats), dtype=float), np.array(list(repeats.values()))
    once = repeats[1]
    unseen = max(once * (once - 1) / (2 * (repeats[2] + 1)), 1e-9)

    def curve(sizes: Array) -> Array:
        missed = (1 - np.minimum(sizes / rows, 1))[:, None] ** times
        further = np.maximum(sizes - rows, 0) * once / (rows * unseen)
        return np.asarray((1 - missed) @ kinds - unseen * np.expm1(-further))

    return curve
