"""How a positive figure depends on a sweep's factors, from a handful of probes. Pure.

The figure is a constant plus the exponential of a linear model, so that counts multiply. Most
factors, such as a seed, don't matter; a Metropolis walk averages over which do.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from forerun.planning.factors import Factor, Floats

DRAWS = 240
STEPS_A_DRAW = 12
MOST_PAIRED = 8
# The scales that a group of weights may have, and how likely each is beforehand.
SLOPE = ((0.005, 0.25, 1.0), (0.45, 0.15, 0.4))
BEND = ((0.005, 0.08, 0.3), (0.6, 0.3, 0.1))
KIND = ((0.005, 0.25, 0.9), (0.3, 0.35, 0.35))
PAIR = ((0.002, 0.15), (0.92, 0.08))
UNEXPLAINED = ((0.01, 0.1, 0.3, 0.8), (0.6, 0.25, 0.1, 0.05))
CONSTANT = ((0.0, 0.15, 0.3, 0.5, 0.7, 0.85), (0.3, 0.2, 0.15, 0.15, 0.1, 0.1))  # of the least
LEVEL_SCALE = 5.0


class Response:
    def __init__(self, factors: Sequence[Factor], count: int) -> None:
        groups = [(f.line[:, None], SLOPE) for f in factors if f.line is not None]
        groups += [(f.bends, KIND if f.line is None else BEND) for f in factors]
        plain = [
            f.bends - f.bends.mean(0) if f.line is None else f.line[:, None] / np.abs(f.line).max()
            for f in factors[:MOST_PAIRED]
        ]
        pairs = [
            ((a[:, :, None] * b[:, None, :]).reshape(count, -1), PAIR)
            for a, b in combinations(plain, 2)
            if a.shape[1] * b.shape[1] <= 16
        ]
        self._blocks = [block for block, _ in groups + pairs]
        self._priors = [*(prior for _, prior in groups + pairs), UNEXPLAINED, CONSTANT]
        self._features = np.hstack([*self._blocks, np.ones((count, 1))])
        self._widths = [*(block.shape[1] for block in self._blocks), 1]

    def draws(self, seen: Mapping[int, float], noise: float) -> tuple[Floats, Floats]:
        """Likely figures for every job, one row a draw; and their part that other jobs share.

        `noise` is a probe's error, in logarithms.
        """
        rng, rows = np.random.default_rng(0), list(seen)
        figures = np.maximum(list(seen.values()), 1e-9)
        grams = np.array([b[rows] @ b[rows].T for b in self._blocks]).reshape(-1, *[len(rows)] * 2)

        def fitted(scales: Floats) -> tuple[Floats, Floats, Floats]:
            rest = figures - scales[-1] * figures.min()
            scatter = (noise * figures / rest) ** 2 + scales[-2] ** 2
            kernel = np.tensordot(scales[:-2] ** 2, grams, 1) + LEVEL_SCALE**2 + np.diag(scatter)
            return np.log(rest), scatter, kernel

        def evidence(scales: Floats) -> float:
            logs, _, kernel = fitted(scales)
            centred = logs - logs.mean()
            misfit = centred @ np.linalg.solve(kernel, centred) + np.linalg.slogdet(kernel)[1]
            return float(-0.5 * misfit - logs.sum())

        steps, warm = STEPS_A_DRAW * DRAWS, STEPS_A_DRAW * DRAWS // 3
        offers = np.array([rng.choice(x, warm + steps, p=p) for x, p in self._priors]).T
        # Two at once, so that one factor can take another's place.
        movers = rng.integers(len(self._priors), size=(warm + steps, 2))
        scales = np.array([values[-1] for values, _ in self._priors[:-1]] + [0.0])
        height, whole, shared = evidence(scales), [], []
        for step in range(warm + steps):
            trial, moved = scales.copy(), movers[step, : 1 + step % 2]
            trial[moved] = offers[step, moved]
            if (offered := evidence(trial)) - height > np.log(rng.random()):
                scales, height = trial, offered
            if step < warm or step % STEPS_A_DRAW:
                continue
            logs, scatter, kernel = fitted(scales)
            spread = np.repeat([*scales[:-2], LEVEL_SCALE], self._widths)
            weights, known = rng.normal(0, spread), self._features[rows]
            missed = logs - logs.mean() - known @ weights - rng.normal(0, np.sqrt(scatter))
            weights += spread**2 * (known.T @ np.linalg.solve(kernel, missed))
            smooth = np.clip(self._features @ weights, -30, 30) + logs.mean()
            own = rng.normal(0, scales[-2], len(smooth))
            constant = scales[-1] * figures.min()
            shared.append(constant + np.exp(smooth))
            whole.append(constant + np.exp(smooth + own))
        return np.array(whole), np.array(shared)


def most_telling(shared: Floats, open_rows: Sequence[int], count: int, noise: float) -> list[int]:
    """The jobs whose probes would best settle the long jobs, and so the total."""
    logs = np.log(shared)
    weights = np.exp(np.median(logs, axis=0))
    weights = weights / weights.sum() + 0.3 / len(weights)
    apart = (logs - logs.mean(0)) / np.sqrt(len(logs))
    left, chosen = list(open_rows), list[int]()
    while left and len(chosen) < count:
        mutual = (apart * weights) @ apart.T
        options = apart[:, left]
        spread = (options**2).sum(0) + noise**2
        best = int(np.argmax((options * (mutual @ options)).sum(0) / spread))
        chosen.append(left.pop(best))
        apart = apart - np.outer(options[:, best], options[:, best] @ apart) / spread[best]
    return chosen
