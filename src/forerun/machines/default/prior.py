"""What is believed of a new machine before any run: a mean, and parts of a covariance."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forerun.machines.default.hardware_prior import Expectation
from forerun.machines.default.time_matrix import Chart
from forerun.machines.records import Floats, Ints

CLIP = 3.0
BLEND_SHARE = 0.7  # against the median


class Part(NamedTuple):
    """Two rows vary together by the product of their features, if they have the same label."""

    features: Floats
    labels: Ints | None = None

    def between(self, these: Ints, those: Ints) -> Floats:
        products = self.features[these] @ self.features[those].T
        if self.labels is None:
            return products
        return np.where(self.labels[these][:, None] == self.labels[those], products, 0)

    def variances(self) -> Floats:
        return np.asarray((self.features**2).sum(axis=1))

    def variances_unseen_in(self, runs: Ints) -> Floats:
        """Each row's, or zero where one of the runs has its label."""
        assert self.labels is not None
        return np.where(np.isin(self.labels, self.labels[runs]), 0, self.variances())


@dataclass(frozen=True)
class Prior:
    mean: Floats
    departures: Floats  # of each known machine from the mean
    expected: Expectation
    parts: list[Part]

    @classmethod
    def of(cls, chart: Chart, speeds: Floats, expected: Expectation) -> "Prior":
        weights, placed = expected.weights, chart.placed
        shapes = chart.logs - speeds[:, None]
        middle = weighted_median(shapes, weights)
        spread = weighted_median(np.abs(shapes - middle), weights) * 1.48
        reach = CLIP * (spread + 0.1)
        clipped = np.clip(shapes - middle, -reach, reach)
        mean = middle + BLEND_SHARE * expected.blend @ clipped
        departures = shapes - mean
        root = np.sqrt(weights)
        whole = np.clip(departures, -reach, reach).T * root
        smooth = chart.smooth - speeds[:, None]
        smooth = (smooth - weights @ smooth).T * root
        ones, quirks = np.ones((len(mean), 1)), departures.T * root - smooth
        parts = [Part(whole), Part(smooth), Part(placed.task_axes / 3), Part(placed.level_axes)]
        parts += [Part(placed.broad / 2), Part(quirks, placed.alike[-1])]
        surprises = (expected.surprises @ clipped).T
        parts += [Part(surprises), Part(surprises, placed.alike[-1])]
        parts += [Part(f, labels) for labels in placed.alike for f in (ones, whole)]
        return cls(mean + expected.speed, departures, expected, parts)


def weighted_median(values: Floats, weights: Floats) -> Floats:
    """Of each column, softened to the mean of the middle fifth so that it moves smoothly."""
    order = np.argsort(values, axis=0)
    reached = np.clip(np.cumsum(weights[order], axis=0), 0.4, 0.6)
    shares = np.diff(reached, axis=0, prepend=0.4)
    return np.asarray((shares * np.take_along_axis(values, order, axis=0)).sum(axis=0) / 0.2)
