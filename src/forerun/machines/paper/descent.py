"""Train a torch module as the paper does: Adam at 0.001, stopping early on a fifth of the rows."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from forerun.machines.records import Floats

BATCH_ROWS = 256
PATIENCE = 8  # checks with no gain
LEAST_STEPS_A_CHECK = 40
LOSSES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "absolute": nn.functional.l1_loss,
    "squared": nn.functional.mse_loss,
}


def descend(module: nn.Module, inputs: Floats, targets: Floats, loss: str, most_steps: int) -> None:
    """Leaves the module at its best, ready to predict."""
    x, y = (torch.from_numpy(np.asarray(a, dtype=np.float32)) for a in (inputs, targets))
    order = torch.randperm(len(y))
    checked, taught = order[: max(len(y) // 5, 1)], order[len(y) // 5 :]
    optimizer = torch.optim.Adam(module.parameters(), lr=0.001)
    best, least, stale = copy.deepcopy(module.state_dict()), math.inf, 0
    steps = max(len(taught) // BATCH_ROWS, LEAST_STEPS_A_CHECK)
    for _ in range(max(most_steps // steps, 1)):
        module.train()
        for batch in taught[torch.randint(len(taught), (steps, min(BATCH_ROWS, len(taught) + 1)))]:
            optimizer.zero_grad()
            torch.autograd.backward(LOSSES[loss](module(x[batch]).squeeze(-1), y[batch]))
            optimizer.step()
        module.eval()
        with torch.no_grad():
            error = float(LOSSES[loss](module(x[checked]).squeeze(-1), y[checked]))
        if error < least:
            best, least, stale = copy.deepcopy(module.state_dict()), error, 0
        elif (stale := stale + 1) == PATIENCE:
            break
    module.load_state_dict(best)
