"""How sure a loop's samples are of its pace, and whether that follows the work done. Pure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .costs import Shape, Span, fires
from .fitting import Fit, regress

LEAST_POINTS = 5


class Point(NamedTuple):
    """An ordinary stride. Until the first jump, `at` and `done` are the same."""

    at: float  # its place in the loop
    done: float  # how many iterations had really run by then
    size: float
    rate: float
    run: int = 0  # of the loop


def points_of(spans: Sequence[Span], shape: Shape, done: int = 0) -> list[Point]:
    """Those of the regime with the most. `done` iterations ran before the first span."""
    regimes: dict[int, list[Point]] = {}
    for span in spans:
        special = span.start in (0, shape.ragged_at, *shape.largest)
        if not special and not fires(span, shape.periodics):
            half = span.size / 2
            point = Point(span.start + half, done + half, span.size, span.cost / span.size)
            regimes.setdefault(sum(flip <= span.start for flip in shape.flips), []).append(point)
        done += span.size
    return max(regimes.values(), key=len, default=[])


def fit_work(points: Sequence[Point]) -> Fit:
    """The last slope is the rise in cost with each iteration that ran, beyond what jumps carry."""
    rates, weights = [p.rate for p in points], [p.size for p in points]
    return regress([[p.at for p in points], [p.done for p in points]], rates, weights)
