"""Refuse a record table whose times hang on a column that is no feature."""

from collections.abc import Sequence

import numpy as np

from forerun.machines.records import MACHINE, PREFIXES, TIME, Floats, Ints, Records, numbered

CHECKED_ROWS = 20_000
LEAST_SPREAD = 0.1  # of the logarithm of time, among rows that look alike
LEAST_EXPLAINED = 0.5


def check_unused_columns(
    names: Sequence[str], rows: Sequence[Sequence[str]], records: Records
) -> None:
    """`rows` are the cells of the first records. Raises ValueError."""
    unused = [
        (at, name)
        for at, name in enumerate(names)
        if name and name not in (MACHINE, TIME) and not name.startswith(("meta_", *PREFIXES))
    ]
    if not unused:
        return
    groups = (records.machines, records.hardware, records.resources, records.tasks)
    keys = list(zip(*(group.codes[: len(rows)].tolist() for group in groups), strict=True))
    alike, logs = numbered(keys)[1], np.log(records.times_s[: len(rows)])
    if (spread := _variance_within(logs, alike)) < LEAST_SPREAD**2:
        return
    for at, name in unused:
        cells = [row[at].strip() for row in rows]
        split = numbered(zip(keys, cells, strict=True))[1]
        explained = 1 - _variance_within(logs, split, spread) / spread
        if max(explained, _trend(cells, logs, alike)) > LEAST_EXPLAINED:
            raise ValueError(
                f"the times follow the column {name}, which is no feature, since it does not "
                f"start with task_, res_ or hw_. Use it with --column task_{name}={name}, or "
                f"leave it out with --column meta_{name}={name}."
            )


def _centred(values: Floats, groups: Ints) -> Floats:
    means = np.bincount(groups, values) / np.bincount(groups)
    return np.asarray(values - means[groups])


def _variance_within(values: Floats, groups: Ints, otherwise: float = 0.0) -> float:
    """`otherwise` is for groups of one row each."""
    freedom = len(values) - int(groups.max()) - 1
    return float((_centred(values, groups) ** 2).sum() / freedom) if freedom else otherwise


def _trend(cells: list[str], logs: Floats, alike: Ints) -> float:
    """The share of the variance that the order of a column of numbers explains."""
    digits = [cell.translate(dict.fromkeys(map(ord, ", '"))) for cell in cells]
    try:
        ranks = np.unique(np.array(digits, dtype=float), return_inverse=True)[1]
    except ValueError:
        return 0.0
    x, y = _centred(ranks.astype(float), alike), _centred(logs, alike)
    return float((x @ y) ** 2 / (x @ x) / (y @ y)) if x.any() else 0.0
