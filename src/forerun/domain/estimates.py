"""Turn a figure into a range, the same way for every method."""

import math
from dataclasses import replace

from forerun.domain.forecast import Estimate, Forecast, Phase
from forerun.domain.units import MIB

Z_90 = 1.645
# The 90% reach of what a probe's own samples can't show: the machine's speed drifts over minutes,
# until its history tells by how much, and being probed changes a job a little.
USUAL_NOISE = 0.125
PROBE_ERROR = 0.075
DRIFT = math.hypot(USUAL_NOISE, PROBE_ERROR)
START_NOISE_S = 0.05
WIDE_RATIO = 1.7  # high over low
# Allocators creep up over a long run, and a short one meets fewer unlucky overlaps.
RAM_MARGIN = 0.11
RAM_MARGIN_COMPLETE = 0.05
HIDDEN_GROWTH_MARGIN = 0.08
RAM_MARGIN_BYTES = 4 * MIB


def drifting(wall_s: float, *, under_s: float, over_s: float) -> Estimate:
    """A time, from how far a method's own 90% range reaches below and above it."""
    drift_s = DRIFT * wall_s + START_NOISE_S
    return Estimate(
        value=wall_s,
        low=wall_s**2 / (wall_s + math.hypot(drift_s, under_s)),
        high=wall_s + math.hypot(drift_s, over_s),
    )


def widened(time: Estimate, *, under: float = 1.0, over: float = 1.0) -> Estimate:
    """With a range that reaches at least these factors below and above the value."""
    if time.value is None or time.high is None:
        return time
    return replace(
        time, low=min(time.low, time.value / under), high=max(time.high, time.value * over)
    )


def safe(
    size_bytes: float, unseen_bytes: float, margin: float, doubtful_bytes: float = 0
) -> Estimate:
    """`unseen_bytes` of the size are extrapolated, and `doubtful_bytes` of those may never come."""
    # What holds those could not be filled in, so later steps worked on less than they will.
    margin += min(0.5 * doubtful_bytes / max(size_bytes, 1), HIDDEN_GROWTH_MARGIN)
    return Estimate(
        value=round(size_bytes),
        low=int(max(min(0.95 * size_bytes - 0.1 * unseen_bytes, size_bytes - doubtful_bytes), 0)),
        high=math.ceil(size_bytes * (1 + margin) + 0.05 * unseen_bytes + RAM_MARGIN_BYTES),
    )


def mean(value: float, most: float) -> Estimate:
    return Estimate(value=value, low=0.93 * value, high=max(min(1.07 * value, most), value))


def at_least(estimate: Estimate) -> Estimate:
    return Estimate(value=None, low=estimate.low, high=None)


def times(estimate: Estimate, factor: float) -> Estimate:
    value, high = (x and x * factor for x in (estimate.value, estimate.high))
    return Estimate(value=value, low=estimate.low * factor, high=high)


def with_cap_to_scale(forecast: Forecast) -> Forecast:
    """An early stop's times follow the forecast's, once that is for another quota or machine."""
    stop, wall = forecast.early_stop, forecast.wall_s
    if not stop or not wall.value:
        return replace(forecast, early_stop=None)
    if not stop.likely_s:
        return replace(forecast, early_stop=replace(stop, cap_s=wall))
    cap = times(stop.cap_s, wall.value / stop.likely_s)
    return replace(forecast, early_stop=replace(stop, likely_s=wall.value, cap_s=cap))


def stretched(phase: Phase, ratio: float) -> Phase:
    each = phase.each and replace(
        phase.each,
        wall_s=phase.each.wall_s * ratio,
        cpu_s=phase.each.cpu_s * ratio,
        gpu_busy_s=phase.each.gpu_busy_s * ratio,
    )
    parts = tuple(stretched(part, ratio) for part in phase.parts)
    return replace(phase, wall_s=phase.wall_s * ratio, parts=parts, each=each)
