"""Regions of a sweep, such as "--width 512 or more with --model b", and which one fails. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from forerun.planning.factors import MOST_PAIRED, Factor, Flags, Floats

MOST_THRESHOLDS = 12
TWO_CONDITIONS = 0.3  # the chance beforehand that a rule has two conditions, not one
ONE_NUMBER = 0.25  # the odds of one value of a number, against all from that value on
CHANCE_FAILURE = 0.002  # that no rule is behind a failure
ANOTHER_FAILURE = 8.0  # how much likelier a rule is for each further failure that it explains


class Rules:
    """Every rule of one or two conditions, and its chance beforehand."""

    def __init__(self, factors: Sequence[Factor], count: int) -> None:
        found = [(at, *each) for at, f in enumerate(factors) for each in _conditions(f)]
        owners = np.array([at for at, _, _, _ in found], int)
        odds = np.array([odds for _, _, _, odds in found])
        odds /= np.bincount(owners, odds)[owners]
        self._texts = [text for _, text, _, _ in found]
        self._holds = np.array([flags for _, _, flags, _ in found], bool).reshape(-1, count)
        pairs = np.outer(odds, odds) * ((owners[:, None] < owners) & (owners < MOST_PAIRED))
        prior = TWO_CONDITIONS * pairs / (pairs.sum() or 1)
        prior += (1 - TWO_CONDITIONS) * np.diag(odds) / (odds.sum() or 1)
        self._first, self._second = np.nonzero(prior)
        self.prior: Floats = prior[self._first, self._second]

    def at_rows(self, rows: Sequence[int]) -> Flags:
        """For each rule, which of these jobs it takes in."""
        holds = self._holds[:, rows]
        return np.asarray(holds[self._first] & holds[self._second])

    def jobs(self, rule: int) -> Flags:
        return np.asarray(self._holds[self._first[rule]] & self._holds[self._second[rule]])

    def text(self, rule: int) -> str:
        conditions = dict.fromkeys((self._first[rule], self._second[rule]))
        return " and ".join(self._texts[at] for at in conditions)

    def chances(self, weights: Floats) -> Floats:
        """For each job, the total weight of the rules that take it in."""
        matrix = np.zeros((len(self._holds),) * 2, np.float32)
        matrix[self._first, self._second] = weights
        holds = self._holds.astype(np.float32)
        return np.asarray((matrix @ holds * holds).sum(axis=0), float)


@dataclass(frozen=True)
class Failures:
    chances: Floats  # for each job
    causes: list[str]


def failures(rules: Rules, failed: Sequence[int], worked: Sequence[int], count: int) -> Failures:
    """Each failure may have its own cause: a rule that takes it in, and no job that worked."""
    chances, causes = np.zeros(count), []
    explains = rules.at_rows(failed)
    weights = rules.prior * ~rules.at_rows(worked).any(axis=1)
    weights *= ANOTHER_FAILURE ** np.minimum(explains.sum(axis=1) - 1.0, 20)
    for own in (explains * weights[:, None]).T:
        own = own / (own.sum() + CHANCE_FAILURE)
        chances = np.maximum(chances, rules.chances(own))
        if own.max(initial=0) > 0.3:
            causes.append(rules.text(int(own.argmax())))
    chances[list(failed)] = 1
    return Failures(chances, list(dict.fromkeys(causes)))


def _conditions(factor: Factor) -> Iterator[tuple[str, Flags, float]]:
    words = np.array(factor.words)
    for word in factor.categories:
        yield factor.setting(word), words == word, 1.0
    if factor.line is None:
        return
    sizes, rows = np.unique(factor.line, return_index=True)
    last = len(sizes) - 1
    for at in np.unique(np.linspace(0, last, MOST_THRESHOLDS).round().astype(int)):
        setting = factor.setting(factor.words[rows[at]])
        inner = 0 < at < last
        yield setting, factor.line == sizes[at], ONE_NUMBER if inner else 1.0
        if inner:
            yield f"{setting} or more", factor.line >= sizes[at], 1.0
            yield f"{setting} or less", factor.line <= sizes[at], 1.0
