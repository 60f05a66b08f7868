"""Fit scaling laws to runs at small sizes. Pure.

A law is a constant plus up to three terms with positive weights; a term is a product of one shape
for each knob. A few small runs fit many laws, so all are kept, each with the odds that its fit and
its simplicity give it. Their disagreement at a size is the forecast's range there.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Size = Mapping[str, int | float]
Curve = Callable[[Array], Array]

DRAWS = 2000
MOST_TERMS = 3
BEAM = 12  # the laws of one length that longer ones are built on
TERM_COST = 2.0  # in log odds, as are the shapes' costs
NOISE_RUNS = 4  # how many runs the usual noise counts for, beside the noise that was seen

_SHAPES: tuple[tuple[str, float, Curve], ...] = (
    ("", 0.0, np.ones_like),
    ("{0}", 0.0, lambda n: n),
    ("{0} log {0}", 0.7, lambda n: n * np.log2(n + 1)),
    ("{0}^2", 1.0, lambda n: n**2),
    ("{0}^1.5", 2.5, lambda n: n**1.5),
    ("{0}^3", 2.5, lambda n: n**3),
    ("{0}^0.5", 3.0, np.sqrt),
)


@dataclass(frozen=True)
class _Law:
    terms: tuple[int, ...]  # columns; the first is the constant
    weights: Array
    spread: Array  # turns standard normal draws into the weights' errors
    misfit: float
    log_odds: float


class Laws:
    """`noise` is the usual relative scatter of one run, and `floor` the absolute.

    `curves` are further shapes, by knob and name, that are as likely as a straight line.
    """

    def __init__(
        self,
        sizes: Sequence[Size],
        values: Sequence[float],
        *,
        noise: float,
        floor: float,
        curves: Mapping[str, Mapping[str, Curve]] | None = None,
    ) -> None:
        self._knobs = list(sizes[0])
        # A knob that never varied can't be told from a constant; it is taken as proportional.
        self._shapes = [
            [
                *((name.format(knob), cost, curve) for name, cost, curve in _SHAPES),
                *((name, 0.0, curve) for name, curve in (curves or {}).get(knob, {}).items()),
            ][: None if len({size[knob] for size in sizes}) > 1 else 2]
            for knob in self._knobs
        ]
        self._terms = list(product(*(range(len(shapes)) for shapes in self._shapes)))
        self._costs = [
            sum(shapes[n][1] for shapes, n in zip(self._shapes, term, strict=True))
            for term in self._terms
        ]
        self._scales = self._columns(sizes).max(axis=0)
        errors = noise * np.asarray(values, dtype=float) + floor
        self._design = self._columns(sizes) / self._scales / errors[:, None]
        self._targets = np.asarray(values, dtype=float) / errors
        self._laws = self._search()
        self._best = max(self._laws, key=lambda law: law.log_odds)
        self._draws = self._draw()

    @property
    def misfit(self) -> float:
        """The best law's scatter, in units of the usual noise."""
        return self._best.misfit

    def draws(self, sizes: Sequence[Size]) -> Array:
        """What the job may need at these sizes: a row for each of many laws, drawn by its odds."""
        used = self._draws.any(axis=0)
        columns: Array = (self._columns(sizes) / self._scales)[:, used]
        return np.asarray(self._draws[:, used] @ columns.T)

    def range_at(self, size: Size) -> tuple[float, float, float]:
        """The 5th, 50th and 95th percentiles."""
        low, middle, high = np.quantile(self.draws([size]), (0.05, 0.5, 0.95))
        return float(low), float(middle), float(high)

    def parts_at(self, size: Size) -> dict[str, float]:
        """The likeliest law's terms, by name. The constant's name is empty."""
        row = (self._columns([size]) / self._scales)[0]
        pairs = zip(self._best.terms, self._best.weights, strict=True)
        return {self._name(term): float(weight * row[term]) for term, weight in pairs}

    def _name(self, term: int) -> str:
        factors = zip(self._shapes, self._terms[term], strict=True)
        return " * ".join(shapes[n][0] for shapes, n in factors if n)

    def _columns(self, sizes: Sequence[Size]) -> Array:
        columns = np.ones((len(sizes), len(self._terms)))
        chosen = zip(*self._terms, strict=True)
        for knob, shapes, picks in zip(self._knobs, self._shapes, chosen, strict=True):
            n = np.array([size[knob] for size in sizes], dtype=float)
            columns *= np.stack([shape(n) for _, _, shape in shapes], axis=1)[:, list(picks)]
        return columns

    def _search(self) -> list[_Law]:
        found = self._fit([(0,)])
        stems: list[tuple[int, ...]] = [(0,)]
        for _ in range(min(MOST_TERMS, len(self._targets) - 1)):
            longer = {
                tuple(sorted((*stem, term)))
                for stem in stems
                for term in range(1, len(self._terms))
                if term not in stem
            }
            if not (laws := self._fit(sorted(longer)) if longer else []):
                break
            found += laws
            stems = [law.terms for law in sorted(laws, key=lambda law: -law.log_odds)[:BEAM]]
        return found

    def _fit(self, choices: list[tuple[int, ...]]) -> list[_Law]:
        """Least squares for many laws of one length at once."""
        runs, length = len(self._targets), len(choices[0])
        designs = self._design[:, choices].transpose(1, 0, 2)
        inverses = np.linalg.pinv(designs)
        weights = inverses @ self._targets
        # Start-up may be too short to measure, and so come out a little below zero.
        weights[:, 0] = np.maximum(weights[:, 0], 0)
        squares = (((designs @ weights[:, :, None])[:, :, 0] - self._targets) ** 2).sum(axis=1)
        laws = []
        for i in np.flatnonzero((weights[:, 1:] > 0).all(axis=1)):
            variance = (squares[i] + NOISE_RUNS) / (max(runs - length, 0) + NOISE_RUNS)
            cost = sum(TERM_COST + math.log(runs) / 2 + self._costs[t] for t in choices[i][1:])
            fit = -(runs + NOISE_RUNS) / 2 * math.log(squares[i] + NOISE_RUNS)
            misfit = math.sqrt(squares[i] / max(runs - length, 1))
            laws.append(
                _Law(choices[i], weights[i], inverses[i] * variance**0.5, misfit, fit - cost)
            )
        return laws

    def _draw(self) -> Array:
        random = np.random.default_rng(0)
        odds = np.exp([law.log_odds - self._best.log_odds for law in self._laws])
        draws, row = np.zeros((DRAWS, len(self._terms))), 0
        for law, count in zip(
            self._laws, random.multinomial(DRAWS, odds / odds.sum()), strict=True
        ):
            if count:
                errors = random.standard_normal((count, len(self._targets))) @ law.spread.T
                draws[row : row + count, law.terms] = np.maximum(law.weights + errors, 0)
                row += count
        return draws
