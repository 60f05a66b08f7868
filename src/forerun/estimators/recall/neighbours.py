"""Read a resource off the nearest known sizes of a job, and say how far that can be trusted.

Near the size in question, a resource's logarithm is taken as a quadratic in the logarithms of the
sizes, with any slopes and slight bends. The nearest points so weigh most, and the error that is
left serves as the distance.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

SLOPE = 3.0
BEND = 0.08  # Start-up plus a linear term bends by 0 to 0.125.
USUAL_BEND = 0.04  # A sum of powers always bends upwards.
TWIST = 0.02


def read_off(
    offsets: Sequence[Sequence[float]],
    values: Sequence[float],
    noise: Sequence[float],
    *,
    convex: bool,
) -> tuple[float, float]:
    """The value at offset 0 and its relative error. Offsets are logarithms of ratios of sizes."""
    x = np.array(offsets, dtype=float)
    y = np.log(np.maximum(values, 1e-9)) - USUAL_BEND * convex * (x**2).sum(axis=1)
    pairs = combinations_with_replacement(range(x.shape[1]), 2)
    terms = np.column_stack(
        [SLOPE * x, TWIST * x**3, *(BEND * x[:, a] * x[:, b] for a, b in pairs)]
    )
    inverse = np.linalg.inv(terms @ terms.T + np.diag(np.square(noise)))
    level = inverse.sum(axis=0) @ y / inverse.sum()
    # Points that no smooth law explains, as when a number picks a model, leave a larger error.
    misfit = (y - level) @ inverse @ (y - level) / max(len(y) - 1 - x.shape[1], 1)
    return float(np.exp(level)), float(np.sqrt(max(misfit, 1) / inverse.sum()))
