"""CARE-D's trained network. It needs NumPy alone."""

from dataclasses import dataclass

import numpy as np

from forerun.machines.features import FlatEncoder
from forerun.machines.paper.ratio import RatioOutlook
from forerun.machines.records import Floats, Layout, Records


@dataclass(frozen=True)
class Network:
    """Batch normalization and the target's scale are folded into the layers."""

    layout: Layout
    encoder: FlatEncoder
    weights: list[Floats]
    biases: list[Floats]
    reaches: dict[int, float]

    def outlook(self, rows: Records) -> RatioOutlook:
        signal = np.hstack(self.encoder.blocks(rows))
        for depth, (weights, biases) in enumerate(zip(self.weights, self.biases, strict=True)):
            signal = (np.maximum(signal, 0) if depth else signal) @ weights + biases
        return RatioOutlook(signal[:, 0], self.reaches)
