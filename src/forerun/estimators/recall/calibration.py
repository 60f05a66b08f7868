"""Correct a forecast by how its method has erred on this machine. Pure."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from forerun.domain.estimates import PROBE_ERROR, USUAL_NOISE
from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.history import Entry
from forerun.estimators.recall.noise import machine_noise

COVERAGE = 0.9
LEAST_FOR_BIAS = 3
LEAST_FOR_RANGE = 9  # With fewer, no error is rare enough to mark 90%.
MOST_OF_ONE_JOB = 3
NARROWEST = 0.02
THRESHOLD = 0.10  # the relative error that a scaled answer may be expected to have
_PRIOR_TRIALS = 4


def calibrated(forecast: Forecast, method: str, runs: Sequence[Entry]) -> tuple[Forecast, str]:
    """`runs` are this machine's, newest first. The text says what was changed, if anything."""
    past = _outcomes(method, runs)
    wall, told = forecast.wall_s, []
    if not wall.value or not wall.high or not wall.low:
        return forecast, ""
    pairs = [(run.basis.wall_s, run.wall_s) for run in past if run.basis and run.wall_s]
    errors = [math.log(true / (estimate.value or 1)) for estimate, true in pairs]
    # A job's own runs have no bias to correct, and a few jobs say nothing of the others.
    enough = method != "runs" and len({run.job for run in past}) >= LEAST_FOR_BIAS
    bias = _bias(errors) if enough else 0.0
    reaches = _reaches(wall)
    if len(errors) >= LEAST_FOR_RANGE:
        # Each error counts against its own range, so that doubtful forecasts stay the widest.
        ranges = (estimate for estimate, _ in pairs)
        width = _conformal([_score(e - bias, r) for e, r in zip(errors, ranges, strict=True)])
        reaches = max(width * reaches[0], NARROWEST), max(width * reaches[1], NARROWEST)
        told.append(f"set its range from {len(errors)} past errors")
    elif forecast.evidence.real_runs < 2 and (noise := machine_noise(runs)):
        reaches = _with_noise(reaches[0], noise), _with_noise(reaches[1], noise)
        told.append(f"allowed for this machine's noise of {noise:.0%}")
    if bias:
        told.append(f"corrected its time by {math.expm1(bias):+.0%}")
    value = wall.value * math.exp(bias)
    below, above = reaches
    ram = _safe(forecast.ram_bytes, past, corrects=enough)
    if ram != forecast.ram_bytes:
        told.append("adjusted its memory")
    if bias or reaches != _reaches(wall):
        wall = Estimate(value=value, low=value * math.exp(-below), high=value * math.exp(above))
    return replace(forecast, wall_s=wall, ram_bytes=ram), " and ".join(told)


def threshold(entries: Sequence[Entry]) -> float:
    """The distance up to which a scaled answer is given.

    It shrinks where such answers have erred by more than their distance promised, and grows where
    by less. Each probe or run that followed one is a trial, whether or not it was given.
    """
    ratios = [
        min(abs(math.log(entry.wall_s / entry.basis.wall_s.value)) / entry.basis.distance, 5)
        for entry in entries
        if entry.status == "finished" and entry.wall_s and entry.basis
        if entry.basis.distance and entry.basis.wall_s.value
    ]
    squares = _PRIOR_TRIALS + sum(ratio**2 for ratio in ratios)
    return THRESHOLD / max(math.sqrt(squares / (_PRIOR_TRIALS + len(ratios))), 0.6)


def _outcomes(method: str, runs: Sequence[Entry]) -> list[Entry]:
    found: list[Entry] = []
    for run in runs:
        basis = run.basis
        if run.status != "finished" or not basis or basis.method != method:
            continue
        ranged = basis.wall_s.low and basis.wall_s.high
        # Drift is the machine's error, and is dealt with by itself.
        if ranged and not (method == "runs" and run.drift is not None):
            often = method != "runs" and sum(o.job == run.job for o in found) >= MOST_OF_ONE_JOB
            found += [] if often else [run]
    return found


def _bias(errors: Sequence[float]) -> float:
    """The median error where it stands out from the scatter, shrunk while the errors are few."""
    middle, count = median(errors), len(errors)
    scatter = 1.48 * median(abs(error - middle) for error in errors)
    stands_out = abs(middle) > max(2 * scatter / math.sqrt(count), 0.01)
    return middle * count / (count + 1) if stands_out else 0.0


def _reaches(estimate: Estimate) -> tuple[float, float]:
    assert estimate.value and estimate.high
    below, above = math.log(estimate.value / estimate.low), math.log(estimate.high / estimate.value)
    return max(below, NARROWEST), max(above, NARROWEST)


def _with_noise(reach: float, noise: float) -> float:
    """The reach with this machine's noise in place of the usual."""
    return math.sqrt(max(reach**2 - USUAL_NOISE**2, min(reach, PROBE_ERROR) ** 2) + noise**2)


def _score(error: float, estimate: Estimate) -> float:
    return abs(error) / _reaches(estimate)[error > 0]


def _conformal(scores: list[float]) -> float:
    rank = math.ceil(COVERAGE * (len(scores) + 1))
    return sorted(scores)[min(rank, len(scores)) - 1]


def _safe(ram: Estimate | None, past: Sequence[Entry], *, corrects: bool) -> Estimate | None:
    """The safe limit only ever rises, since too low a one costs a whole run."""
    known = [(r.basis.ram_bytes, r.ram_bytes) for r in past if r.basis and r.ram_bytes]
    pairs = [(e.value, e.high, true) for e, true in known if e and e.value and e.high and true]
    if not ram or not ram.value or not ram.high or not pairs:
        return ram
    bias = _bias([math.log(true / value) for value, _, true in pairs]) if corrects else 0.0
    short = _conformal([true / high for _, high, true in pairs]) if corrects else 1.0
    value = ram.value * math.exp(bias)
    high = max(ram.high * max(1.02 * short if short > 1 else 1, math.exp(bias)), value)
    return Estimate(value=value, low=min(ram.low, value), high=high)
