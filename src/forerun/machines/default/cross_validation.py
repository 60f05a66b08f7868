"""Treat known machines as new, to learn how a machine departs and how wide ranges must be."""

from dataclasses import dataclass

import numpy as np

from forerun.machines.default.posterior import RUN_VARIANCE, Belief, OneFactor
from forerun.machines.default.prior import Prior
from forerun.machines.records import Floats

ROWS_TOGETHER = 24
SAMPLES = 160
STEPS = 25
RUN_COUNTS = (0, 1, 2, 5, 10, 20)
DRAWS = 240
SIMPLE_CHANCES = (0.0, 0.2, 0.6, 0.95)
COMPARED_RUNS = 5
LEAST_TRIALS = 3
USUAL_REACH = 2.0  # in deviations, where too few machines tell better
USUAL_WEIGHT = 1.0  # in machines


@dataclass(frozen=True)
class Trial:
    """A machine that its prior has not seen."""

    prior: Prior
    logs: Floats


def fit_variances(trials: list[Trial], usual: Floats, rng: np.random.Generator) -> Floats:
    """The likeliest variance of each part of the prior."""
    trials = [trial for trial in trials if len(trial.logs) > 2]
    if not trials:
        return usual
    kernels = np.zeros((SAMPLES, len(usual), ROWS_TOGETHER, ROWS_TOGETHER))
    gaps, present = np.zeros((2, SAMPLES, ROWS_TOGETHER))
    for n in range(SAMPLES):
        trial = trials[n % len(trials)]
        rows = rng.permutation(len(trial.logs))[:ROWS_TOGETHER]
        size = len(rows)
        kernels[n, :, :size, :size] = [part.between(rows, rows) for part in trial.prior.parts]
        left = trial.logs[rows] - trial.prior.mean[rows]
        gaps[n, :size], present[n, :size] = left - np.median(left), 1
    fixed = 4 * present[:, :, None] * present[:, None] + RUN_VARIANCE * np.eye(ROWS_TOGETHER)
    variances, counts = usual.copy(), present.sum(axis=1)
    for _ in range(STEPS):
        inverse = np.linalg.inv(np.einsum("p,npij->nij", variances, kernels) + fixed)
        pulls = np.einsum("nij,nj->ni", inverse, gaps)
        trust = (4 + counts) / (4 + (pulls * gaps).sum(axis=1))  # A wild machine counts less.
        own = np.einsum("nii->ni", inverse)
        most = 2.5 * np.sqrt(own / trust[:, None])  # So does a wild row.
        pulls = np.einsum("nij,nj->ni", inverse, gaps - (pulls - np.clip(pulls, -most, most)) / own)
        seen = np.einsum(
            "npij,nij->p", kernels, pulls[:, :, None] * pulls[:, None] * trust[:, None, None]
        )
        expected = np.einsum("npij,nij->p", kernels, inverse)
        variances *= np.clip((seen + 1e-9) / (expected + 1e-9), 0.5, 2)
    share = USUAL_WEIGHT / (USUAL_WEIGHT + len(trials) ** 2)
    return (1 - share) * variances + share * usual


def fit_simple(trials: list[Trial], variances: Floats, rng: np.random.Generator) -> OneFactor:
    """The chance for the simple model that brings most of the trials' times within 10%."""
    trials = [trial for trial in trials if len(trial.logs) > 2 * COMPARED_RUNS]
    if len(trials) < LEAST_TRIALS:
        return OneFactor()
    gaps = [trial.logs - trial.prior.mean for trial in trials]
    scatters = [1.48 * np.median(np.abs(gap - np.median(gap))) for gap in gaps]
    choices = [OneFactor(chance, float(np.quantile(scatters, 0.25))) for chance in SIMPLE_CHANCES]
    hits = np.zeros(len(choices))
    for trial in trials:
        belief = Belief.of(trial.prior, variances)
        for _ in range(max(DRAWS // 2 // len(trials), 1)):
            runs, rest = np.split(rng.permutation(len(trial.logs)), [COMPARED_RUNS])
            for at, simple in enumerate(choices):
                middle, _ = belief.against(simple).after(runs, trial.logs[runs])
                hits[at] += np.mean(np.abs(np.expm1(middle - trial.logs)[rest]) <= 0.1)
    return choices[int(hits.argmax())]


def fit_reaches(
    trials: list[Trial], variances: Floats, simple: OneFactor, rng: np.random.Generator
) -> dict[int, float]:
    """For some counts of runs, the deviations that hold nine errors in ten."""
    beliefs = [Belief.of(trial.prior, variances).against(simple) for trial in trials]
    reaches, reach = {}, USUAL_REACH
    for count in RUN_COUNTS:
        able = [(b, t.logs) for b, t in zip(beliefs, trials, strict=True) if len(t.logs) > count]
        scores = []
        for belief, logs in able * (max(DRAWS // max(len(able), 1) // 2, 1) if count else 1):
            runs, rest = np.split(rng.permutation(len(logs)), [count])
            middle, deviation = belief.after(runs, logs[runs])
            scores.append((np.abs(logs - middle) / deviation)[rng.choice(rest, 50)])
        if scores:
            share = USUAL_WEIGHT / (USUAL_WEIGHT + len(able))
            reach = (1 - share) * float(np.quantile(scores, 0.9)) + share * USUAL_REACH
        reaches[count] = reach
    return reaches
