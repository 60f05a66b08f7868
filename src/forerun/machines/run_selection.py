"""Which runs to make on a machine, so as to predict its other rows best."""

import numpy as np

from forerun.machines.default.model import DefaultModel
from forerun.machines.interface import with_runs
from forerun.machines.records import Records


def runs_to_make(model: DefaultModel, rows: Records, runs: Records | None, count: int) -> list[int]:
    """Up to `count` of each machine's rows, the most useful first."""
    every = with_runs(rows, runs, model.layout)
    chosen: list[int] = []
    for _, at in every.by_machine():
        own = every.take(at)
        (first, codes), made = own.configurations(), np.flatnonzero(at >= len(rows))
        if len(untried := first[~np.isin(codes[first], codes[made])]):
            chosen += at[model.outlook(own).choose(count, untried, untried, made)].tolist()
    return chosen
