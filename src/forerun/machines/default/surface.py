"""Fit log times over configurations: a smooth part, and then an offset for each kind's label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forerun.machines.records import Floats, Ints, members

MOST_CELLS = 30_000_000
LONE_SHRINK = 0.3  # where no label has two rows to tell its effect from noise


@dataclass(frozen=True)
class Surfaces:
    """One for each of several owners. A table's last column, of zeros, is for unseen labels."""

    weights: Floats
    tables: list[Floats]

    def smooth(self, features: Floats) -> Floats:
        return self.weights[:, :-1] @ features.T + self.weights[:, -1:]

    def offsets(self, ids: Ints) -> list[Floats]:
        pairs = zip(self.tables, ids, strict=False)
        return [table[:, np.minimum(at, table.shape[1] - 1)] for table, at in pairs]


@dataclass(frozen=True)
class Cells:
    """Whose each measurement is, and of which configuration."""

    owners: Ints
    configurations: Ints
    logs: Floats


def fit_surfaces(
    cells: Cells, features: Floats, ids: Ints, sizes: list[int], ridge: float, *, exact: bool
) -> tuple[Surfaces, Floats]:
    """Also each cell's fitted value. With `exact`, the last kind takes all that is left."""
    owners, at = cells.owners, cells.configurations
    count = int(owners.max()) + 1
    weights, fitted = np.zeros((count, features.shape[1] + 1)), np.zeros(len(at))
    for owner, rows in enumerate(members(owners)):
        weights[owner], fitted[rows] = _ridge(features, at[rows], cells.logs[rows], ridge)
    tables = [np.zeros((count, (size if count * size <= MOST_CELLS else 0) + 1)) for size in sizes]
    for n, (table, labels) in enumerate(zip(tables, ids, strict=False)):
        if table.shape[1] == 1:
            continue
        cell = owners * table.shape[1] + labels[at]
        counts, left = np.bincount(cell, minlength=table.size), cells.logs - fitted
        last = exact and n == len(sizes) - 1
        shrink = 1e-9 if last else _shrinkage(cell, counts, left)
        table.ravel()[:] = np.bincount(cell, left, table.size) / (counts + shrink)
        fitted += table.ravel()[cell]
        if count > 2 and not last:
            table[:] = _imputed(table, counts.reshape(table.shape) > 0)
    return Surfaces(weights, tables), fitted


def _ridge(features: Floats, at: Ints, logs: Floats, ridge: float) -> tuple[Floats, Floats]:
    """Twice, the second time with outliers weighed down."""
    distinct, codes = np.unique(at, return_inverse=True)
    design = np.hstack([features[distinct], np.ones((len(distinct), 1))])
    penalty, trust = np.diag([ridge] * features.shape[1] + [1e-9]), np.ones(len(at))
    for _ in range(2):
        gram = (design.T * np.bincount(codes, trust)) @ design
        weights = np.linalg.solve(gram + penalty, design.T @ np.bincount(codes, trust * logs))
        fitted = (design @ weights)[codes]
        misses = np.abs(logs - fitted)
        trust = 1 / np.maximum(misses / (2.5 * np.median(misses) + 1e-3), 1)
    return weights, fitted


def _shrinkage(cell: Ints, counts: Ints, left: Floats) -> float:
    """The variance within labels over that between them."""
    labels = np.count_nonzero(counts)
    if len(cell) < 1.2 * labels + 2:
        return LONE_SHRINK
    means = np.bincount(cell, left, len(counts)) / np.maximum(counts, 1)
    within = ((left - means[cell]) ** 2).sum() / (len(cell) - labels)
    between = ((counts * means**2).sum() - labels * within) / len(cell)
    return float(np.clip(within / max(between, 1e-9), 0.01, 100))


def _imputed(table: Floats, seen: NDArray[np.bool_]) -> Floats:
    """An owner that lacks a label gets the offset that owners like it have."""
    filled = table
    for _ in range(0 if seen[:, :-1].all() else 8):
        strengths, vectors = np.linalg.eigh(filled @ filled.T)
        kept = np.maximum(1 - 0.5 * strengths.mean() / np.maximum(strengths, 1e-12), 0)
        filled = np.where(seen, table, (vectors * kept) @ (vectors.T @ filled))
    return filled
