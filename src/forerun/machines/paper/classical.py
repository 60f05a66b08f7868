"""The paper's ten regression baselines, with their libraries' own settings where those suit."""

import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from forerun.machines.features import FlatEncoder
from forerun.machines.paper.ratio import Baseline
from forerun.machines.records import Floats, Records

# The class, its settings, and the most rows that it is given, since some scale badly.
_SEEDED = {"random_state": 0}
ESTIMATORS: dict[str, tuple[str, dict[str, Any], int]] = {
    "linear": ("sklearn.linear_model.LinearRegression", {}, 20_000),
    "ridge": ("sklearn.linear_model.Ridge", {}, 50_000),
    "lasso": ("sklearn.linear_model.Lasso", {"alpha": 1e-3, "precompute": True}, 20_000),
    "elastic-net": ("sklearn.linear_model.ElasticNet", {"alpha": 1e-3, "precompute": True}, 20_000),
    "tree": ("sklearn.tree.DecisionTreeRegressor", _SEEDED, 50_000),
    "forest": (
        "sklearn.ensemble.RandomForestRegressor",
        {**_SEEDED, "n_estimators": 30, "max_features": 0.3, "n_jobs": -1},
        8000,
    ),
    "boosting": (
        "sklearn.ensemble.GradientBoostingRegressor",
        {**_SEEDED, "max_depth": 5, "max_features": 0.2, "learning_rate": 0.2},
        6000,
    ),
    "xgboost": ("xgboost.XGBRegressor", {**_SEEDED, "max_bin": 64}, 50_000),
    "lightgbm": ("lightgbm.LGBMRegressor", {**_SEEDED, "n_estimators": 300, "verbose": -1}, 50_000),
    "svr": ("sklearn.svm.SVR", {}, 3000),
}


def trainer(name: str) -> Callable[[Records, int], Baseline]:
    path, settings, most_rows = ESTIMATORS[name]
    module, _, kind = path.rpartition(".")
    make = getattr(import_module(module), kind)

    def train(records: Records, seed: int) -> Baseline:
        some = records.take(np.random.default_rng(seed).permutation(len(records))[:most_rows])
        encoder, estimator = FlatEncoder.of(some), make(**settings)
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(np.hstack(encoder.blocks(some), dtype=float), np.log(some.times_s))

        def regress(blocks: list[Floats]) -> Floats:
            with warnings.catch_warnings(action="ignore"):
                return np.asarray(estimator.predict(np.hstack(blocks, dtype=float)))

        return Baseline(records.layout, encoder, regress)

    return train
