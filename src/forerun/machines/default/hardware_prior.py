"""Which known machines a new one should resemble, and how fast it should be, by its hardware."""

from dataclasses import dataclass

import numpy as np

from forerun.machines.features import Encoder
from forerun.machines.records import Floats, Group, Ints, Key

TWINS = 0.25  # of the usual variance between two machines
SHARPNESS = 2.0
CROWDING = 1.0
LEAST_UNEXPLAINED = 0.1  # of what the columns explain; twins would drive it to zero
MOST_COMPARED = 200
MOST_COLUMNS = 30  # of either type
LEAST_SPEED_VARIANCE = 0.05
UNKNOWN_SPEED_VARIANCE = 1.0


@dataclass(frozen=True)
class Expectation:
    weights: Floats  # how like each known machine it should be
    blend: Floats  # the sum of known machines that should be most like it; some count negatively
    surprises: Floats  # sums of them, a line each, that are like what the blend will miss
    speed: float  # in mean log time
    speed_variance: float


@dataclass(frozen=True)
class Kinship:
    encoder: Encoder
    hardware: list[Key]
    speeds: Floats
    crowds: Floats  # how many machines each stands for, with its near twins
    relevance: Floats  # the variance that each column explains, after the unexplained
    speed_kernel: Floats  # unexplained, linear and local

    @classmethod
    def of(cls, hardware: Group, logs: Floats) -> "Kinship":
        """`hardware` has a row, and `logs` a line, for each machine."""
        encoder, keys = Encoder.of(hardware), [hardware.keys[code] for code in hardware.codes]
        apart, speeds = variances_between(logs), logs.mean(axis=1)
        crowds = np.exp(-apart / (TWINS * _usual(apart))).sum(axis=1)
        some = slice(MOST_COMPARED)
        left = _departures(logs[some])
        left /= np.sqrt((left**2).mean(axis=0) + 0.3 * (left**2).mean() + 1e-9)  # No row may rule.
        relevance = _likeliest(_column_kernels(encoder, keys[some]), left / np.sqrt(left.shape[1]))
        levels = (speeds[some] - speeds[some].mean())[:, None]
        speed_kernel = _likeliest(_speed_kernels(encoder, keys[some]), levels)
        return cls(encoder, keys, speeds, crowds, relevance, speed_kernel)

    def expect(self, hardware: Key) -> Expectation:
        keys = [*self.hardware, hardware]
        kernel = np.tensordot(self.relevance, _column_kernels(self.encoder, keys), 1)
        apart = kernel[-1, -1] + np.diag(kernel)[:-1] - 2 * kernel[-1, :-1]
        weights = (apart / apart.min()) ** -SHARPNESS / self.crowds**CROWDING
        weights /= weights.sum()
        blend, missed, inverse = _kriged(kernel)
        surprises = (
            inverse * np.sqrt(missed * weights / np.maximum(np.diag(inverse), 1e-9))[:, None]
        )
        speed_kernel = np.tensordot(self.speed_kernel, _speed_kernels(self.encoder, keys), 1)
        gains, variance, _ = _kriged(speed_kernel)
        variance += LEAST_SPEED_VARIANCE + UNKNOWN_SPEED_VARIANCE / len(self.speeds) ** 2
        return Expectation(weights, blend, surprises, float(gains @ self.speeds), variance)


def _kriged(kernel: Floats) -> tuple[Floats, float, Floats]:
    """For the last machine: the others' shares, the variance left, and their kernel's inverse."""
    kernel = kernel + 1000 * kernel[-1, -1]  # What all have in common is not known.
    inverse = np.linalg.inv(kernel[:-1, :-1])
    shares = inverse @ kernel[:-1, -1]
    return shares / shares.sum(), float(kernel[-1, -1] - shares @ kernel[:-1, -1]), inverse


def _likeliest(kernels: Floats, samples: Floats) -> Floats:
    """The variance of each kernel. The first is the identity."""
    total = (samples**2).sum() / len(samples) + 1e-3
    shares, scatter = np.full(len(kernels), total / len(kernels)), samples @ samples.T
    for _ in range(30):
        inverse = np.linalg.inv(np.tensordot(shares, kernels, 1) + 100 * total)
        seen, expected = (
            np.tensordot(kernels, m, 2) for m in (inverse @ scatter @ inverse, inverse)
        )
        shares *= np.sqrt((np.maximum(seen, 0) + 1e-9) / (np.maximum(expected, 0) + 1e-9))
        shares[0] = max(shares[0], LEAST_UNEXPLAINED * total)
    return shares


def _column_kernels(encoder: Encoder, keys: list[Key]) -> Floats:
    numbers = encoder.numbers(keys).T[:MOST_COLUMNS]
    absent = np.isnan(numbers)
    gaps = np.nan_to_num(np.abs(numbers[:, :, None] - numbers[:, None]), nan=np.inf)
    near = np.exp(-gaps / 2) + absent[:, :, None] * absent[:, None]
    same = [words[:, None] == words for words in encoder.words(keys)[:MOST_COLUMNS]]
    return np.array([np.eye(len(keys)), *near, *same])


def _speed_kernels(encoder: Encoder, keys: list[Key]) -> Floats:
    points = np.hstack([encoder.bounded(keys), encoder.one_hot(keys, 100)])
    products = points @ points.T / max(len(encoder.names), 1)
    squares = np.diag(products)[:, None] + np.diag(products) - 2 * products
    return np.array([np.eye(len(keys)), products, np.exp(-squares / 2)])


def _departures(logs: Floats) -> Floats:
    """From the usual machine, whatever the overall speed, and with wild cells clipped."""
    left = logs - np.median(logs, axis=0)
    left -= np.median(left, axis=1, keepdims=True)
    left = np.clip(left, *np.quantile(left, (0.02, 0.98)))
    return np.asarray(left - left.mean(axis=1, keepdims=True))


def variances_between(logs: Floats) -> Floats:
    left = _departures(logs)
    products = left @ left.T / left.shape[1]
    return np.asarray(np.maximum(np.diag(products)[:, None] + np.diag(products) - 2 * products, 0))


def clans(logs: Floats, most: int) -> Ints:
    """Put the machines in at most so many groups, keeping those that behave alike together."""
    apart = variances_between(logs)
    clan = np.arange(len(logs))
    firsts, seconds = np.triu_indices(len(logs), 1)
    for pair in np.argsort(apart[firsts, seconds])[: 20 * len(logs)]:
        a, b = clan[firsts[pair]], clan[seconds[pair]]
        close = apart[firsts[pair], seconds[pair]] < 2 * TWINS * _usual(apart[:200, :200])
        if not close:
            break
        if a != b and np.isin(clan, (a, b)).sum() <= len(logs) / 4:
            clan[clan == b] = a
    _, codes, sizes = np.unique(clan, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-sizes, kind="stable"))[codes] % most


def _usual(apart: Floats) -> float:
    return float(np.median(apart[np.triu_indices(len(apart), 1)])) + 1e-9 if len(apart) > 1 else 1.0
