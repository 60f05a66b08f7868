"""Weighted least squares for a few columns. The guest can't count on NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import mul, truediv
from typing import NamedTuple

FINEST = 1e-3  # of the mean; timings never agree more closely than this but by chance


class Fit(NamedTuple):
    level: float
    slopes: list[float]
    residuals: list[float]
    variance: float  # of the residuals, weighted
    level_error: float  # one standard error of the mean
    slope_error: float  # and of the last slope

    def at(self, row: Sequence[float]) -> float:
        return self.level + sum(slope * x for slope, x in zip(self.slopes, row))

    @property
    def significance(self) -> float:
        """Of the last slope, in standard errors."""
        return abs(self.slopes[-1]) / self.slope_error


def regress(
    columns: Sequence[Sequence[float]], values: Sequence[float], weights: Sequence[float]
) -> Fit:
    """A column that those before it explain gets a slope of 0.

    The values are in the order of time. Errors allow for a machine whose speed wanders, which
    makes neighbouring residuals alike.
    """
    total = sum(weights)
    roots = [math.sqrt(weight / total) for weight in weights]

    def dot(a: Sequence[float], b: Sequence[float]) -> float:
        return sum(map(mul, a, b))  # type: ignore[no-any-return]

    # Gram-Schmidt, keeping each direction as a mix of the original columns.
    scaled = list(map(mul, values, roots))
    rest, coefficients = scaled, [0.0] * (len(columns) + 1)
    basis: list[tuple[list[float], list[float], float]] = []
    norm = 0.0
    for n, column in enumerate([[1.0] * len(values), *columns]):
        direction = column = list(map(mul, column, roots))
        mix = [float(n == m) for m in range(len(coefficients))]
        for other, other_mix, other_norm in basis:
            share = dot(direction, other) / other_norm
            direction = [a - share * b for a, b in zip(direction, other)]
            mix = [a - share * b for a, b in zip(mix, other_mix)]
        norm = dot(direction, direction)
        if norm <= 1e-12 * dot(column, column):
            norm = 0.0
            continue
        basis.append((direction, mix, norm))
        share = dot(rest, direction) / norm
        rest = [a - share * b for a, b in zip(rest, direction)]
        coefficients = [a + share * b for a, b in zip(coefficients, mix)]
    variance = dot(rest, rest) + (FINEST * dot(scaled, roots)) ** 2 + 1e-30
    alike = min(max(dot(rest[1:], rest) / variance, 0.0), 0.8)
    count = max(total**2 / dot(weights, weights) - len(basis), 0.5)
    error = math.sqrt(variance * (1 + alike) / (1 - alike) / count)
    slope_error = error / math.sqrt(norm) if norm else math.inf
    return Fit(
        coefficients[0],
        coefficients[1:],
        list(map(truediv, rest, roots)),
        variance,
        error,
        slope_error,
    )
