"""Train CARE-D's network."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from forerun.machines.features import FlatEncoder
from forerun.machines.paper.descent import descend
from forerun.machines.paper.network import Network
from forerun.machines.records import Floats, Records

DROPOUT = 0.1
MOST_STEPS = 6000
RANGE_FOLDS = 3
RANGE_RUNS = (0, 1, 5, 20)
UNKNOWN_REACH = 1.5


def train(records: Records, seed: int, *, widest: int, loss: str) -> Network:
    """The layers halve in width from `widest` down to 32."""
    encoder, logs = FlatEncoder.of(records), np.log(records.times_s)
    inputs, centre, scale = np.hstack(encoder.blocks(records)), logs.mean(), logs.std() + 1e-6
    widths = [inputs.shape[1], *(widest >> n for n in range((widest // 32).bit_length()))]
    torch.manual_seed(seed)
    blocks = [(nn.Linear(a, b), nn.BatchNorm1d(b)) for a, b in pairwise(widths)]
    head = nn.Linear(32, 1)
    layers = (layer for block in blocks for layer in (*block, nn.ReLU(), nn.Dropout(DROPOUT)))
    descend(nn.Sequential(*layers, head), inputs, (logs - centre) / scale, loss, MOST_STEPS)
    weights, biases = [], []
    for linear, norm in blocks:
        gain = _array(norm.weight) / np.sqrt(_array(norm.running_var) + norm.eps)
        weights.append(_array(linear.weight).T * gain)
        biases.append((_array(linear.bias) - _array(norm.running_mean)) * gain + _array(norm.bias))
    weights.append(_array(head.weight).T * scale)
    biases.append(_array(head.bias) * scale + centre)
    return Network(records.layout, encoder, weights, biases, {})


def with_ranges(records: Records, seed: int, *, widest: int, loss: str) -> Network:
    """The paper gives no ranges. These are the errors on machines left out in turn."""
    names, machines = records.environments()
    rng = np.random.default_rng(seed)
    errors: dict[int, list[Floats]] = {count: [] for count in RANGE_RUNS}
    folds = rng.permutation(len(names))[machines] % RANGE_FOLDS
    for fold in range(min(RANGE_FOLDS, len(names)) if len(names) > 1 else 0):
        model = train(records.take(np.flatnonzero(folds != fold)), seed, widest=widest, loss=loss)
        held = records.take(np.flatnonzero(folds == fold))
        for _, at in held.by_machine():
            outlook, true_s = model.outlook(held.take(at)), held.times_s[at]
            for count in (count for count in RANGE_RUNS * 5 if count < len(at)):
                runs, rest = np.split(rng.permutation(len(at)), [count])
                said_s = outlook.given(runs, true_s[runs]).value_s
                errors[count].append(np.abs(np.log(said_s / true_s))[rng.choice(rest, 50)])
    reaches = {count: float(np.quantile(seen, 0.9)) for count, seen in errors.items() if seen}
    network = train(records, seed, widest=widest, loss=loss)
    return replace(network, reaches=reaches or {0: UNKNOWN_REACH})


def _array(tensor: torch.Tensor | None) -> Floats:
    assert tensor is not None
    return np.asarray(tensor.detach().numpy(), dtype=float)
