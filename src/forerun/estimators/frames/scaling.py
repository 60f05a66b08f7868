"""Carry one statement's sizes, time and memory from samples of the input to all of it. Pure.

Each function returns many draws of the figure at full size, whose spread is its uncertainty.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

DRAWS = 400
COUNT_NOISE = 0.02  # samples are runs of neighbouring rows, so counts scatter more than by chance
STEEP = 1.35  # an exponent above this is more than caches and n log n explain


class Driver(NamedTuple):
    """A size that a cost may follow: its value in each sample, and draws of its full value."""

    seen: Array
    full: Array

    @property
    def reach(self) -> float:
        return float(np.median(self.full) / self.seen[-1])


def linear(shares: Array, power: float = 1) -> Driver:
    return Driver(shares**power, np.ones(DRAWS))


def extended(shares: Array, counts: Array) -> Driver | None:
    """Rows or groups. None where they are too few to cost anything."""
    if counts[-1] < 20 or counts[-2] < 1:
        return None
    step, reach = math.log(shares[-1] / shares[-2]), 1 / shares[-1]
    power = math.log(counts[-1] / counts[-2]) / step
    error = max(COUNT_NOISE, 2 / math.sqrt(counts[-2])) / step
    if abs(power - 1) < error:
        return Driver(counts, np.full(DRAWS, counts[-1] * reach))
    if power > 1:  # A join of two samples, or of one with itself, has a term in the square.
        weights = _non_negative(np.stack([shares, shares**2], axis=1) / counts.clip(1)[:, None])
        return Driver(counts, np.full(DRAWS, weights.sum()))
    # Groups level off soonest where all are equally common, and latest by a power law.
    power = max(power, 0)
    level = _levelling(shares, counts[-1] / counts[-2])
    low, high = level(1.0) / level(shares[-1]), reach**power
    lean = 0.5
    if len(shares) > 2 and counts[-3] > 0:
        seen = math.log(counts[-3] / counts[-1])
        by_low = math.log(level(shares[-3]) / level(shares[-1]))
        by_high = power * math.log(shares[-3] / shares[-1])
        if by_high - by_low > 2 * error:
            lean = min(max((seen - by_low) / (by_high - by_low), 0), 1)
    leans = np.random.default_rng(0).beta(0.3 + 3 * lean, 0.3 + 3 * (1 - lean), DRAWS)
    return Driver(counts, counts[-1] * low * (high / low) ** leans)


class _Levelling(NamedTuple):
    rate: float

    def __call__(self, share: float) -> float:
        return -math.expm1(-self.rate * share)


def _levelling(shares: Array, ratio: float) -> _Levelling:
    """The curve 1 - exp(-rate * share) that grows by `ratio` between the last two samples."""
    curves = [_Levelling(rate) for rate in np.geomspace(1e-3, 50, 400) / shares[-2]]
    return min(curves, key=lambda curve: abs(curve(shares[-1]) / curve(shares[-2]) - ratio))


def _non_negative(design: Array) -> Array:
    return np.asarray(_fits(design, np.ones((1, len(design))))[0])


def steeper(shares: Array, values: Array, drivers: Sequence[Driver], least: float) -> Driver | None:
    """A term for a cost that outgrows all its sizes, as a search of each row among all does."""
    if len(values) < 3 or values[-1] - values[-2] < least or values[-2] <= values[-3]:
        return None
    rise = (values[-1] - values[-2]) / (values[-2] - values[-3])
    bent = shares**STEEP
    explained = (bent[-1] - bent[-2]) / (bent[-2] - bent[-3])
    if any(driver.reach > 1.2 / shares[-1] for driver in drivers) or rise < explained:
        return None
    return linear(shares, 2) if values[-2] - values[-3] > least / 10 else None


def scaled(
    values: Array, drivers: Sequence[Driver], *, noise: float, floor: float, seed: int
) -> Array:
    """A constant plus a positive amount of each driver, fitted to many noisy copies of `values`."""
    errors = noise * values + floor
    design = np.stack([np.ones(len(values)), *(d.seen / d.seen[-1] for d in drivers)], axis=1)
    design, targets = design / errors[:, None], values / errors
    misfit = float(np.sum((design @ _fits(design, targets[None])[0] - targets) ** 2))
    scatter = math.sqrt((misfit + 2) / (max(len(values) - design.shape[1], 0) + 2))
    copies = targets + scatter * np.random.default_rng(seed).standard_normal((DRAWS, len(values)))
    reaches = np.stack([np.ones(DRAWS), *(d.full / d.seen[-1] for d in drivers)], axis=1)
    return np.asarray((_fits(design, copies) * reaches).sum(axis=1))


def _fits(design: Array, targets: Array) -> Array:
    """Non-negative least squares for each row of `targets`, by trying every set of columns."""
    count = design.shape[1]
    best, least = np.zeros((len(targets), count)), (targets**2).sum(axis=1)
    for size in range(1, min(count, len(design)) + 1):
        for columns in map(list, combinations(range(count), size)):
            weights = targets @ np.linalg.pinv(design[:, columns]).T
            squares = ((weights @ design[:, columns].T - targets) ** 2).sum(axis=1)
            better = (weights >= 0).all(axis=1) & (squares < least - 1e-9)
            best[better], least[better] = 0, squares[better]
            best[np.ix_(better, columns)] = weights[better]
    return best
