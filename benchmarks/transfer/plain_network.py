"""A plain network, without CARE-D's dropout and normalization, scaled by one factor."""

import warnings

import numpy as np

from forerun.machines.features import FlatEncoder
from forerun.machines.paper.ratio import Baseline
from forerun.machines.records import Records


def train(records: Records, seed: int) -> Baseline:
    from sklearn.neural_network import MLPRegressor

    encoder, logs = FlatEncoder.of(records), np.log(records.times_s)
    # Hardware is left out: one factor does its work better than a fit to 22 machines.
    network = MLPRegressor(hidden_layer_sizes=(128, 64), max_iter=80, random_state=seed)
    inputs = np.hstack(encoder.blocks(records)[1:])
    machines = records.environments()[1]
    speeds = np.zeros(len(logs))
    for _ in range(2):  # The second fit is to times without each machine's speed.
        with warnings.catch_warnings(action="ignore"):
            left = logs - network.fit(inputs, logs - speeds).predict(inputs)
        speeds = (np.bincount(machines, left) / np.bincount(machines))[machines]
    return Baseline(records.layout, encoder, lambda blocks: network.predict(np.hstack(blocks[1:])))
