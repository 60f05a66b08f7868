"""The paper's Algorithm 1: scale a regressor's times by the mean ratio of measured to predicted."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from forerun.machines.features import FlatEncoder
from forerun.machines.interface import Ranges, by_runs
from forerun.machines.records import Floats, Ints, Layout, Records

Regressor = Callable[[list[Floats]], Floats]  # from the three blocks of features to log time


@dataclass(frozen=True)
class RatioOutlook:
    logs: Floats
    reaches: dict[int, float] = field(default_factory=dict)  # in log time

    def given(self, runs: Ints, times_s: Floats) -> Ranges:
        logs = np.clip(self.logs, -60, 60)
        gamma = np.mean(times_s / np.exp(logs[runs])) if len(runs) else 1.0
        reach = by_runs(self.reaches, len(runs)) if self.reaches else np.nan
        value_s = gamma * np.exp(logs)
        return Ranges(value_s, value_s * np.exp(-reach), value_s * np.exp(reach))


@dataclass(frozen=True)
class Baseline:
    layout: Layout
    encoder: FlatEncoder
    regressor: Regressor

    def outlook(self, rows: Records) -> RatioOutlook:
        return RatioOutlook(self.regressor(self.encoder.blocks(rows)).astype(float))
