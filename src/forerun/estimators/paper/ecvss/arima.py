"""The surrogate: an ARIMA model for each resource, with its order chosen by AIC."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.stattools import kpss

from forerun.estimators.ladder.laws import Array
from forerun.estimators.paper.ecvss.walk import State, SurrogateForecast

MOST_DIFFERENCES = 2
MOST_LAGS = 2
VALUES_PER_LAG = 6
MOST_STEPS = 10_000  # by then a forecast has long settled on its level or its line


def project(learned: Sequence[State], validated: int, ahead: int) -> SurrogateForecast:
    steps = validated + min(ahead, MOST_STEPS)
    paths = {
        name: extend([state.get(name, 0.0) for state in learned], steps) for name in learned[-1]
    }

    def at(index: int) -> State:
        return {name: float(path[index]) for name, path in paths.items()}

    return SurrogateForecast([at(index) for index in range(validated)], at(-1))


def extend(values: Sequence[float], steps: int) -> Array:
    """The series' next values. A model that would take a resource below zero is no candidate."""
    series = np.asarray(values, dtype=float)
    scale = series.std()
    if scale > 1e-9 * abs(series[-1]):
        standard = (series - series.mean()) / scale  # The optimiser fails on figures such as bytes.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Short series draw many.
            for differences in range(_differences(standard), -1, -1):
                for path in _paths(standard, differences, steps):
                    if ((found := path * scale + series.mean()) > 0).all():
                        return np.asarray(found)
    return np.full(steps, series[-1])


def _paths(series: Array, differences: int, steps: int) -> Iterator[Array]:
    """Each order's forecast, the lowest AIC first."""
    lags = range(min(len(series) // VALUES_PER_LAG, MOST_LAGS) + 1)
    fits = []
    for p, q in product(lags, lags):
        with suppress(np.linalg.LinAlgError, ValueError, IndexError):
            fits.append(ARIMA(series, order=(p, differences, q)).fit())
    return (fit.forecast(steps) for fit in sorted(fits, key=lambda fit: fit.aic))


def _differences(series: Array) -> int:
    """The fewest after which the KPSS test finds the series stationary."""
    for count in range(MOST_DIFFERENCES):
        changes = np.diff(series, count)
        if changes.std() < 1e-9 or kpss(changes, nlags=int(3 * len(changes) ** 0.5 / 13))[1] > 0.05:
            return count
    return MOST_DIFFERENCES
