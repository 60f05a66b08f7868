"""The paper's three deep baselines. Each sees hardware, resource level and task as three tokens."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from forerun.machines.features import FlatEncoder
from forerun.machines.paper.descent import descend
from forerun.machines.paper.ratio import Baseline
from forerun.machines.records import Floats, Records

WIDTH = 32
MOST_STEPS = 1200
MOST_ROWS = 50_000


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.lstm(tokens)[0]
        return states[:, -1:]


class _Graph(nn.Module):
    """Two rounds of messages between the three nodes, each of which neighbours the others."""

    def __init__(self) -> None:
        super().__init__()
        self.rounds = nn.ModuleList(nn.Linear(2 * WIDTH, WIDTH) for _ in range(2))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        for update in self.rounds:
            heard = (tokens.sum(dim=1, keepdim=True) - tokens) / 2
            tokens = torch.relu(update(torch.cat([tokens, heard], dim=2)))
        return tokens


BODIES: dict[str, Callable[[], nn.Module]] = {
    "lstm": _Recurrent,
    "gnn": _Graph,
    "transformer": lambda: nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, batch_first=True),
}


class _Tokens(nn.Module):
    def __init__(self, widths: list[int], body: nn.Module) -> None:
        super().__init__()
        self.widths, self.body, self.head = widths, body, nn.Linear(WIDTH, 1)
        self.embeddings = nn.ModuleList(nn.Linear(width, WIDTH) for width in widths)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        blocks = zip(self.embeddings, torch.split(inputs, self.widths, dim=1), strict=True)
        tokens = torch.stack([embed(block) for embed, block in blocks], dim=1)
        output: torch.Tensor = self.head(self.body(tokens).mean(dim=1))
        return output


def trainer(name: str) -> Callable[[Records, int], Baseline]:
    def train(records: Records, seed: int) -> Baseline:
        some = records.take(np.random.default_rng(seed).permutation(len(records))[:MOST_ROWS])
        encoder, logs = FlatEncoder.of(some), np.log(some.times_s)
        blocks, centre, scale = encoder.blocks(some), logs.mean(), logs.std() + 1e-6
        torch.manual_seed(seed)
        module = _Tokens([block.shape[1] for block in blocks], BODIES[name]())
        descend(module, np.hstack(blocks), (logs - centre) / scale, "absolute", MOST_STEPS)

        def regress(blocks: list[Floats]) -> Floats:
            with torch.no_grad():
                output = module(torch.from_numpy(np.hstack(blocks)))
            return np.asarray(output[:, 0].numpy() * scale + centre)

        return Baseline(records.layout, encoder, regress)

    return train
