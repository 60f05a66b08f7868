"""How a positive figure depends on a sweep's factors, from a handful of probes. Pure.

The figure is a constant plus the exponential of a linear model, so that counts multiply. Most
factors, such as a seed, don't matter; a Metropolis walk averages over which do. One region of the
sweep may lie beyond a cliff, where the figure jumps by a large factor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from forerun.planning.factors import MOST_PAIRED, Factor, Flags, Floats
from forerun.planning.rules import Rules

DRAWS = 240
ROUGH_DRAWS = 80
STEPS_A_DRAW = 8
WARM_STEPS = 480
# The scales that a group of weights may have, and how likely each is beforehand.
SLOPE = ((0.005, 0.25, 1.0), (0.45, 0.15, 0.4))
BEND = ((0.005, 0.08, 0.3), (0.6, 0.3, 0.1))
KIND = ((0.005, 0.25, 0.9), (0.3, 0.35, 0.35))
PAIR = ((0.002, 0.15), (0.92, 0.08))
UNEXPLAINED = ((0.01, 0.1, 0.3, 0.8), (0.6, 0.25, 0.1, 0.05))
CONSTANT = ((0.0, 0.15, 0.3, 0.5, 0.7, 0.85), (0.3, 0.2, 0.15, 0.15, 0.1, 0.1))  # of the least
LEVEL_SCALE = 5.0
CLIFF_CHANCE = 0.15
CLIFF_LOG, CLIFF_SCALE = 2.0, 0.8  # a jump of about 7 times, and seldom below 2 or above 30
NO_CLIFF = -1


@dataclass(frozen=True)
class Draws:
    """One row for each draw, and one column for each job."""

    figures: Floats
    shared: Floats  # without the part of each job's figure that is its alone
    cliffs: list[tuple[int, float]]  # in the draws that have one: its rule, and the factor


class Response:
    def __init__(self, factors: Sequence[Factor], count: int, rules: Rules) -> None:
        self._rules = rules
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

    def draws(self, seen: Mapping[int, float], noise: float, count: int = DRAWS) -> Draws:
        """Likely figures for every job. `noise` is a probe's error, in logarithms."""
        rng, rows = np.random.default_rng(0), list(seen)
        figures = np.maximum(list(seen.values()), 1e-9)
        grams = np.array([b[rows] @ b[rows].T for b in self._blocks]).reshape(-1, len(rows) ** 2)

        cliffs = _Cliffs(self._rules, rows)
        beyond = np.zeros(len(rows))

        def fitted(scales: Floats) -> tuple[Floats, Floats, Floats]:
            rest = figures - scales[-1] * figures.min()
            scatter = (noise * figures / rest) ** 2 + scales[-2] ** 2
            flat = scales[:-2] ** 2 @ grams + LEVEL_SCALE**2
            flat[:: len(rows) + 1] += scatter
            kernel = flat.reshape(len(rows), -1) + CLIFF_SCALE**2 * beyond[:, None] * beyond
            return np.log(rest) - CLIFF_LOG * beyond, scatter, kernel

        def evidence(scales: Floats) -> float:
            logs, _, kernel = fitted(scales)
            centred = logs - logs.mean()
            misfit = centred @ np.linalg.solve(kernel, centred) + np.linalg.slogdet(kernel)[1]
            return float(-0.5 * misfit - logs.sum() - CLIFF_LOG * beyond.sum())

        steps, warm = STEPS_A_DRAW * count, WARM_STEPS
        offers = np.array([rng.choice(x, warm + steps, p=p) for x, p in self._priors]).T
        # Two at once, so that one factor can take another's place.
        movers = rng.integers(len(self._priors), size=(warm + steps, 2))
        scales = np.array([values[-1] for values, _ in self._priors[:-1]] + [0.0])
        height, whole, shared = evidence(scales), [], []
        jumps: list[tuple[int, float]] = []
        for step in range(warm + steps):
            trial, moved = scales.copy(), movers[step, : 1 + step % 2]
            trial[moved] = offers[step, moved]
            offered = height if (trial == scales).all() else evidence(trial)
            if offered - height > np.log(rng.random()):
                scales, height = trial, offered
            if step % STEPS_A_DRAW:
                continue
            beyond[:] = 0
            logs, _, kernel = fitted(scales)
            rule = cliffs.draw(logs - logs.mean(), kernel, rng)
            region = np.zeros(len(self._features)) if rule == NO_CLIFF else self._rules.jobs(rule)
            beyond[:] = region[rows]
            height = evidence(scales)
            if step < warm:
                continue
            logs, scatter, kernel = fitted(scales)
            spread = np.repeat([*scales[:-2], LEVEL_SCALE], self._widths)
            weights, known = rng.normal(0, spread), self._features[rows]
            missed = logs - logs.mean() - known @ weights - rng.normal(0, np.sqrt(scatter))
            jump = rng.normal(0, CLIFF_SCALE)
            pull = np.linalg.solve(kernel, missed - jump * beyond)
            weights += spread**2 * (known.T @ pull)
            jump += CLIFF_LOG + CLIFF_SCALE**2 * float(beyond @ pull)
            jumps += [(rule, float(np.exp(jump)))] * (rule != NO_CLIFF)
            smooth = np.clip(self._features @ weights + jump * region, -30, 30) + logs.mean()
            own = rng.normal(0, scales[-2], len(smooth))
            constant = scales[-1] * figures.min()
            shared.append(constant + np.exp(smooth))
            whole.append(constant + np.exp(smooth + own))
        return Draws(np.array(whole), np.array(shared), jumps)


class _Cliffs:
    """The rules that take in some of the probes, grouped by which."""

    def __init__(self, rules: Rules, rows: Sequence[int]) -> None:
        inside = rules.at_rows(rows)
        self._rules = np.flatnonzero(inside.any(axis=1) & ~inside.all(axis=1))
        self._prior = rules.prior[self._rules]
        patterns, group = np.unique(inside[self._rules], axis=0, return_inverse=True)
        self._patterns, self._group = patterns.astype(float), group.reshape(-1)

    def draw(self, logs: Floats, kernel: Floats, rng: np.random.Generator) -> int:
        """A Gibbs step. Each cliff changes the kernel by rank one, so all are weighed at once."""
        weighted = self._patterns @ np.linalg.inv(kernel)
        precision = (weighted * self._patterns).sum(axis=1) + CLIFF_SCALE**-2
        pull = weighted @ logs + CLIFF_LOG / CLIFF_SCALE**2
        gains = pull**2 / precision - (CLIFF_LOG / CLIFF_SCALE) ** 2
        gains = 0.5 * (gains - np.log(precision * CLIFF_SCALE**2))
        log_odds = np.append(gains[self._group] + np.log(CLIFF_CHANCE * self._prior), 0.0)
        chosen = np.argmax(log_odds + rng.gumbel(size=len(log_odds)))
        return int(np.append(self._rules, NO_CLIFF)[chosen])


def most_telling(
    shared: Floats, counted: Flags, open_rows: Sequence[int], count: int, noise: float
) -> list[int]:
    """The jobs whose probes would best settle the long jobs, and so the total."""
    logs = np.log(shared)
    weights = np.exp(np.median(logs, axis=0)) * counted
    weights = weights / weights.sum() + 0.3 * counted / counted.sum()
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
