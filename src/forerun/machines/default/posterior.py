"""Update the belief in a machine by its runs, and choose the runs that would teach most."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forerun.machines.default.prior import Part, Prior, weighted_median
from forerun.machines.records import Floats, Ints

# The machine may follow one known machine this closely: share, variance left, prior chance.
LIKENESSES = ((0.5, 0.7, 0.5), (0.9, 0.35, 0.3))
FREEDOM = 5.0  # of the Student's t that stands for an unknown overall variance
BAD_RUN_CHANCE = 0.04
BAD_RUN_VARIANCE = 1.0
RUN_VARIANCE = 0.02**2
MOST_RUNS = 300
MOST_COMPARED = 600
HIT_VARIANCE = 0.006  # at which about seven errors in ten stay within 10%
MEDIAN_SHARE = 0.5


@dataclass(frozen=True)
class OneFactor:
    """The simple model: a machine is the usual one times a factor, with some scatter."""

    chance: float = 0.0  # before any run
    deviation: float = 0.0  # of log time


class _Update(NamedTuple):
    middle: Floats
    deviation: Floats
    evidence: float  # the logarithm of the runs' likelihood, less a constant


@dataclass(frozen=True)
class Belief:
    prior: Prior
    parts: list[Part]  # already scaled by their fitted variances
    rival: "tuple[float, Belief] | None" = None  # and its chance

    @classmethod
    def of(cls, prior: Prior, variances: Floats, *more: Part) -> "Belief":
        scaled = [
            Part(part.features * np.sqrt(variance), part.labels)
            for part, variance in zip(prior.parts, variances, strict=True)
            if variance > 1e-5
        ]
        return cls(prior, [*scaled, *more])

    def against(self, simple: OneFactor, *more: Part) -> "Belief":
        """With the simple model as a rival, which counts as far as the runs bear it out."""
        if not simple.chance:
            return self
        count = len(self.prior.mean)
        usual = replace(
            self.prior,
            departures=np.zeros((1, count)),
            expected=replace(self.prior.expected, weights=np.ones(1)),
        )
        scatter = Part(np.full((count, 1), simple.deviation), self.prior.parts[-1].labels)
        return replace(self, rival=(simple.chance, Belief(usual, [scatter, *more])))

    def after(self, runs: Ints, logs: Floats) -> tuple[Floats, Floats]:
        """Each row's log time, and its deviation."""
        if not len(runs):
            return self.prior.mean, np.sqrt(self._variances())
        own = self._update(runs, logs)
        if not self.rival:
            return own.middle, own.deviation
        chance, other = self.rival[0], self.rival[1]._update(runs, logs)
        odds = np.log(chance / (1 - chance)) + other.evidence - own.evidence
        share = (1 + np.tanh(odds / 2)) / 2
        apart = other.middle - own.middle
        variance = (1 - share) * own.deviation**2 + share * other.deviation**2
        return own.middle + share * apart, np.sqrt(variance + share * (1 - share) * apart**2)

    def _update(self, runs: Ints, logs: Floats) -> _Update:
        prior, variance = self.prior, self._variances()
        some = np.linspace(0, len(runs) - 1, min(len(runs), MOST_RUNS)).astype(np.intp)
        runs, logs = runs[some], logs[some]
        across = self._between(runs, np.arange(len(variance)))
        inverse = _without_bad_runs(across[:, runs], logs - prior.mean[runs])
        centres, scales, chances = self._hypotheses()
        gaps = logs - centres[:, runs]
        pulls = gaps @ inverse
        # Beside "all runs are sound", one hypothesis for each run that it alone is bad.
        give = 1 / (1 / BAD_RUN_VARIANCE + np.diag(inverse))
        misfit = (gaps * pulls).sum(axis=1, keepdims=True) - np.pad(
            pulls**2 * give, ((0, 0), (1, 0))
        )
        doubt = np.r_[0, np.log(BAD_RUN_CHANCE) + 0.5 * np.log(give / BAD_RUN_VARIANCE)]
        told = len(runs) - 1  # One run goes to the overall speed.
        fit = -(FREEDOM + told) / 2 * np.log1p(np.maximum(misfit, 0) / scales[:, None] / FREEDOM)
        odds = np.log(chances)[:, None] - told / 2 * np.log(scales)[:, None] + doubt + fit
        joint = np.exp(odds - odds.max()) + 1e-300
        evidence = odds.max() + np.log(joint.sum()) + np.linalg.slogdet(inverse)[1] / 2
        joint /= joint.sum()
        weights = joint.sum(axis=1)
        pulls -= (joint[:, 1:] / weights[:, None] * pulls * give) @ inverse
        paths = centres + pulls @ across
        mean = weights @ paths
        middle = mean + MEDIAN_SHARE * (weighted_median(paths, weights) - mean)
        scale = (joint * (FREEDOM * scales[:, None] + misfit)).sum() / (FREEDOM + told)
        left = np.maximum(variance - (across * (inverse @ across)).sum(axis=0), 0)
        deviation = np.sqrt(scale * left + weights @ (paths - middle) ** 2 + RUN_VARIANCE)
        return _Update(middle, deviation, float(evidence))

    def choose(self, count: int, among: Ints, targets: Ints, made: Ints) -> Ints:
        """The rows whose runs, after those `made`, would bring most `targets` within 10%."""
        rng = np.random.default_rng(0)
        among, targets = (rng.permutation(rows)[:MOST_COMPARED] for rows in (among, targets))
        every = np.r_[among, targets]
        variance, across = self._variances()[every], self._between(among, every)
        if len(made := made[-MOST_RUNS:]):
            known = self._between(made, every)
            gains = np.linalg.solve(
                self._between(made, made) + RUN_VARIANCE * np.eye(len(made)), known
            )
            variance, across = (
                variance - (known * gains).sum(0),
                across - known[:, : len(among)].T @ gains,
            )
        chosen: list[int] = []
        for _ in range(min(count, len(among))):
            own = variance[: len(among)] + RUN_VARIANCE
            left = variance[len(among) :] - across[:, len(among) :] ** 2 / own[:, None]
            hits = ((1 + np.maximum(left, 0) / HIT_VARIANCE) ** -0.5).sum(axis=1)
            hits[chosen] = -1
            chosen.append(best := int(hits.argmax()))
            variance = variance - across[best] ** 2 / own[best]
            across = across - np.outer(across[:, best], across[best]) / own[best]
        return among[chosen]

    def _hypotheses(self) -> tuple[Floats, Floats, Floats]:
        prior, weights = self.prior, self.prior.expected.weights
        centres = [prior.mean[None], *(prior.mean + s * prior.departures for s, *_ in LIKENESSES)]
        scales = [[1.0], *([left] * len(weights) for _, left, _ in LIKENESSES)]
        alone = 1 - sum(chance for *_, chance in LIKENESSES)
        chances = [np.array([alone]), *(chance * weights for *_, chance in LIKENESSES)]
        return np.vstack(centres), np.concatenate(scales), np.concatenate(chances)

    def _between(self, these: Ints, those: Ints) -> Floats:
        speed = np.full((len(these), len(those)), self.prior.expected.speed_variance)
        return sum((part.between(these, those) for part in self.parts), speed)

    def _variances(self) -> Floats:
        speed = np.full(len(self.prior.mean), self.prior.expected.speed_variance)
        return sum((part.variances() for part in self.parts), speed)


def _without_bad_runs(covariance: Floats, gaps: Floats) -> Floats:
    """The inverse. Among many runs several may be bad, and the others show which."""
    inverse = np.linalg.inv(covariance + RUN_VARIANCE * np.eye(len(gaps))).astype(np.float64)
    for _ in range(len(gaps) // 8):
        surprise = np.abs(inverse @ gaps) / np.sqrt(np.diag(inverse))
        if surprise[worst := surprise.argmax()] < 5 * max(np.median(surprise), 0.5):
            break
        give = 1 / (1 / BAD_RUN_VARIANCE + inverse[worst, worst])
        inverse = inverse - np.outer(inverse[worst], inverse[worst]) * give
    return inverse
