"""Learn how a program's options, alone and together, change its time.

Where each machine ran its own settings, no table of times can be filled in, and the smooth surface
is too blunt for options that switch things on and off. A term is 1 where up to three conditions on
cells all hold. Terms are added for as long as they predict rows that were held out.
"""

from dataclasses import dataclass

import numpy as np

from forerun.machines.records import Floats, Ints

MOST_ROWS = 6000
MOST_CONDITIONS = 400
MOST_THRESHOLDS = 7
DEPTH = 3
ROUNDS = 12
TERMS_A_ROUND = 24
RIDGE = 0.1
LEAST_GAIN = 0.8  # The terms must cut the held-out error to this share.


@dataclass(frozen=True)
class Terms:
    conditions: Floats  # a line for each: the column, and the least and the most of its cell
    members: Ints  # a line for each term: its conditions, filled up with -1

    def values(self, cells: Floats) -> Floats:
        return _values(_holding(self.conditions, cells), self.members)


def fit_terms(
    cells: Floats, smooth: Floats, machines: Ints, logs: Floats, rng: np.random.Generator
) -> tuple[Terms, Floats] | None:
    """The terms and each machine's log speed, or None if the `smooth` features do as well alone."""
    conditions, count = _conditions(cells), int(machines.max()) + 1
    holding = _holding(conditions, cells)
    base = np.hstack([np.eye(count)[machines], smooth])
    held = rng.random(len(logs)) < 0.2
    if not len(conditions) or held.sum() < 20:
        return None
    members = np.full((1, DEPTH), -1)
    tried = []
    for _ in range(ROUNDS + 1):
        values = _values(holding, members)
        design = np.hstack([base, values])
        known = design[~held]
        weights = np.linalg.solve(
            known.T @ known + RIDGE * np.eye(design.shape[1]), known.T @ (logs - logs.mean())[~held]
        )
        misses = logs - logs.mean() - design @ weights
        tried.append((float(np.abs(misses[held]).mean()), members, weights[:count]))
        if len(tried) > 2 and tried[-1][0] > 0.98 * tried[-3][0]:
            break
        members = _grown(members, values[~held], holding[~held], misses[~held])
    error, members, speeds = min(tried, key=lambda one: one[0])
    return (Terms(conditions, members), speeds) if error < LEAST_GAIN * tried[0][0] else None


def _conditions(cells: Floats) -> Floats:
    """That a cell has one of a few values, or reaches a threshold. An empty cell meets none."""
    found = []
    for column, own in enumerate(cells.T):
        seen = np.unique(own[~np.isnan(own)])
        if len(seen) <= 3 * MOST_THRESHOLDS:
            found += [(column, value - 1e-9, value + 1e-9) for value in seen]
        if len(seen) > 2:
            steps = np.unique(np.linspace(1, len(seen) - 2, MOST_THRESHOLDS).round().astype(int))
            found += [(column, seen[step] - 1e-9, np.inf) for step in steps]
    return np.array(found[:MOST_CONDITIONS]).reshape(-1, 3)


def _holding(conditions: Floats, cells: Floats) -> Floats:
    """A last column of ones stands for the condition -1."""
    own = cells[:, conditions[:, 0].astype(int)]
    holds = (own >= conditions[:, 1]) & (own <= conditions[:, 2])
    return np.column_stack([holds, np.ones(len(cells))])


def _values(holding: Floats, members: Ints) -> Floats:
    values = holding[:, members[:, 0]]
    for depth in range(1, DEPTH):
        values = values * holding[:, members[:, depth]]
    return values


def _grown(members: Ints, values: Floats, holding: Floats, misses: Floats) -> Ints:
    """With the terms, each an old one and one more condition, that best explain the misses."""
    parents = np.flatnonzero(members[:, -1] < 0)
    free = np.full((holding.shape[1] - 1, DEPTH), -1)
    free[:, 0] = np.arange(len(free))  # Two options may matter together though neither does alone.
    starts = np.vstack([members[parents], free])
    inside = np.hstack([values[:, parents], holding[:, :-1]])
    counts, sizes = inside.T @ holding, inside.sum(axis=0)[:, None]
    misses, grown = misses.copy(), [*members]
    for _ in range(TERMS_A_ROUND // 4):
        sums = inside.T @ (holding * misses[:, None])
        apart = sums - counts * (inside.T @ misses)[:, None] / (sizes + 1)
        gains = apart**2 / (counts * (1 - counts / (sizes + 1)) + 5)
        for start in np.argsort(-gains.max(axis=1))[:4]:
            added = starts[start].copy()
            added[np.argmax(added < 0)] = condition = gains[start, :-1].argmax()
            term = inside[:, start] * holding[:, condition]
            centred = term - inside[:, start] * term.sum() / (sizes[start, 0] + 1)
            misses -= centred * (centred @ misses) / (centred @ centred + 1)
            grown += [-np.sort(-added), starts[start]]
    return np.unique(np.array(grown), axis=0)
