"""A job's time under a CPU quota, from how it used the cores without one. Pure."""

import math
from collections.abc import Mapping
from dataclasses import replace

from forerun.domain.estimates import mean, stretched, times
from forerun.domain.forecast import CpuShare, Estimate, Forecast

THREADED_CORES = 1.3
THROTTLE_REACH = 1.1
THREADED_REACH = 1.5  # Threads that wait for a throttled one may spin.


def curve_of(forecast: Forecast) -> tuple[CpuShare, ...]:
    """Where none was recorded: half steady use, and half bursts at the peak with waits between."""
    if forecast.evidence.cpu_curve:
        return forecast.evidence.cpu_curve
    cores = (forecast.cpu_cores and forecast.cpu_cores.value) or 1e-3
    peak = max(forecast.peak_cpu_cores or 0, cores, 1)
    parts = (cores, 0.5), (peak, 0.5 * cores / peak), (0, 0.5 - 0.5 * cores / peak)
    return tuple(CpuShare(cores=used, share=share) for used, share in parts)


def slowdown(forecast: Forecast, cpus: float) -> float:
    curve = curve_of(forecast)
    seen = sum(part.cores * part.share for part in curve)
    whole = (forecast.cpu_cores and forecast.cpu_cores.value) or seen
    if cpus >= max(forecast.peak_cpu_cores or 0, whole):
        return 1.0
    gain = whole / seen if seen else 1.0  # The whole job's mean is the surer figure.
    return max(sum(part.share * max(part.cores * gain / cpus, 1) for part in curve), 1.0)


def under_quota(forecast: Forecast, cpus: float, measured_s: Mapping[float, float]) -> Forecast:
    """`measured_s` has the job's times at other quotas, which bend the curve."""
    wall, ratio = forecast.wall_s, slowdown(forecast, cpus)
    threaded = (forecast.peak_cpu_cores or 0) > THREADED_CORES
    if wall.value and measured_s and ratio > 1:
        misses = {q: t_s / wall.value / slowdown(forecast, q) for q, t_s in measured_s.items()}
        ratio *= _between({max(forecast.peak_cpu_cores or 0, cpus): 1.0} | misses, cpus)
        ratio = max(ratio, 1.0)
    down = THROTTLE_REACH if forecast.evidence.cpu_curve else THREADED_REACH
    up = THREADED_REACH if threaded and not measured_s else down
    wall = with_reach(times(wall, ratio), ratio, down, up)
    cores, busy = forecast.cpu_cores and forecast.cpu_cores.value, forecast.gpu_fraction
    return replace(
        forecast,
        wall_s=wall,
        cpu_cores=mean(min(cores / ratio, cpus), cpus) if cores else forecast.cpu_cores,
        peak_cpu_cores=forecast.peak_cpu_cores and min(forecast.peak_cpu_cores, cpus),
        gpu_fraction=busy and times(busy, 1 / ratio),
        phases=tuple(stretched(phase, ratio) for phase in forecast.phases),
    )


def with_reach(wall: Estimate, ratio: float, down: float, up: float) -> Estimate:
    """Wider by up to these factors, as far as a quota that slows the job by `ratio` is felt."""
    felt = min(2 * (ratio - 1), 1)
    return replace(wall, low=wall.low / down**felt, high=wall.high and wall.high * up**felt)


def _between(ratios: Mapping[float, float], cpus: float) -> float:
    below = max((q for q in ratios if q <= cpus), default=min(ratios))
    above = min((q for q in ratios if q >= cpus), default=below)
    share = math.log(cpus / below, above / below) if above > below else 0.0
    return math.pow(ratios[below], 1 - share) * math.pow(ratios[above], share)
