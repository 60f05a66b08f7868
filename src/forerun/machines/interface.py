"""What every model can be asked."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from forerun.machines.records import Floats, Ints, Layout, Records

NO_RUNS: Ints = np.zeros(0, dtype=np.intp)


class Ranges(NamedTuple):
    """Each row's time, and its 90% range. The ends are NaN for a model that has none."""

    value_s: Floats
    low_s: Floats
    high_s: Floats

    @classmethod
    def of_logs(cls, middle: Floats, reach: Floats | float) -> "Ranges":
        return cls(*(np.exp(np.clip(middle + side * reach, -60, 60)) for side in (0, -1, 1)))


class Predictor(Protocol):
    """A model's view of some rows of one machine."""

    def given(self, runs: Ints, times_s: Floats) -> Ranges:
        """Every row's time, once the rows `runs` have been measured."""


class Model(Protocol):
    @property
    def layout(self) -> Layout: ...

    def outlook(self, rows: Records) -> Predictor: ...


Trainer = Callable[[Records, int], Model]  # from records and a seed


def with_runs(rows: Records, runs: Records | None, layout: Layout) -> Records:
    """The rows and then the runs, with a model's columns."""
    rows = rows.laid_out(layout)
    return rows if runs is None else rows.joined(runs.laid_out(layout))


def predict(model: Model, rows: Records, runs: Records | None = None) -> Ranges:
    """Each machine's rows are calibrated by that machine's runs."""
    every = with_runs(rows, runs, model.layout)
    found = np.zeros((3, len(every)))
    for _, at in every.by_machine():
        if at[0] < len(rows):
            measured = np.flatnonzero(at >= len(rows))
            outlook = model.outlook(every.take(at))
            found[:, at] = outlook.given(measured, every.times_s[at[measured]])
    return Ranges(*found[:, : len(rows)])


def by_runs(factors: Mapping[int, float], count: int) -> float:
    """Read off a figure that was measured at some counts of runs."""
    return float(np.interp(count, list(factors), list(factors.values())))
