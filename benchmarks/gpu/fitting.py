"""Fit the time model's constants to measured steps."""

from collections import defaultdict

import numpy as np
from scipy.optimize import least_squares

from forerun.cards.catalogue import every
from forerun.standin.timing import FITTED, Kernel, kernel_s

FIXED = {"kernel_s": 3e-6, "launch_s": 12e-6}  # The steps are too long to tell these.
PULL = 0.6  # towards the starting values, which keeps a kind with few kernels sensible
STARTS = {
    "shared_lanes": (0.65, 0.4, 1.0),  # value, least, most
    "tensor_cores": (0.9, 0.5, 1.0),
    "power_exponent": (0.5, 0.05, 1.0),
    "tensor_power_exponent": (0.4, 0.05, 1.0),
    "cache_speedup": (2.0, 1.0, 5.0),
    "overlap_exponent": (2.0, 1.0, 6.0),
}


def start_of(name: str) -> tuple[float, float, float]:
    if name in STARTS:
        return STARTS[name]
    if name.endswith(".memory"):
        return (0.7 if "backward" in name else 0.8), 0.3, 1.0
    return (0.12 if "depthwise" in name else 0.35 if "grouped" in name else 0.75), 0.005, 1.0


class Steps:
    """The kernels of many steps, grouped so that one call of the model times a whole group."""

    def __init__(self, rows, traces):
        self.count, cards = len(rows), every()
        self.measured_s = np.array([row.step_s for row in rows])
        self.launches = np.zeros(len(rows))
        groups = defaultdict(list)
        for number, row in enumerate(rows):
            for count, kind, flops, size, precision, launches in traces[row.job]["kernels"]:
                groups[row.card, kind, precision].append((number, count, flops, size, launches))
                self.launches[number] += count * launches * (kind != "layout")
        self.groups = []
        for (card, kind, precision), found in groups.items():
            number, count, flops, size, launches = np.array(found, dtype=float).T
            kernel = Kernel(kind, flops, size, precision, launches)
            self.groups.append((number.astype(int), count, kernel, cards[card].hardware))

    def card_s(self, fitted, kind=None):
        total = np.zeros(self.count)
        for number, count, kernel, card in self.groups:
            if kind in (None, kernel.kind):
                total += np.bincount(number, count * kernel_s(kernel, card, fitted), self.count)
        return total

    def fit(self, weights) -> dict[str, float]:
        """A weight of zero leaves a step out."""
        names = [name for name in FITTED if name not in FIXED]
        start, least, most = np.log([start_of(name) for name in names]).T

        def named(logs):
            return dict(zip(names, np.exp(logs), strict=True)) | FIXED

        def errors(logs):
            step_s = np.maximum(self.card_s(named(logs)), self.launches * FIXED["launch_s"])
            return np.concatenate(
                [weights * np.log(step_s / self.measured_s), PULL * (logs - start)]
            )

        def slopes(logs):
            fitted, columns = named(logs), []
            total_s = self.card_s(fitted)
            for name in names:
                kind = name.partition(".")[0] if "." in name else None
                before_s = self.card_s(fitted, kind) if kind else total_s
                after_s = self.card_s(fitted | {name: 1.001 * fitted[name]}, kind)
                columns.append(weights * (after_s - before_s) / total_s / np.log(1.001))
            return np.vstack([np.array(columns).T, PULL * np.eye(len(names))])

        options = {"loss": "soft_l1", "f_scale": 0.15, "ftol": 1e-3, "max_nfev": 25}
        return named(least_squares(errors, start, slopes, (least, most), **options).x)
