"""What a job's time is made of, as far as its probe shows. Pure."""

from dataclasses import dataclass

from forerun.domain.forecast import Forecast
from forerun.domain.machines import Profile
from forerun.domain.work_kinds import BLAS, MEMORY
from forerun.machines.quota import THREADED_CORES, curve_of

THREADED_WEIGHTS = {BLAS: 4.0, MEMORY: 2.0}  # against 1 for the others


@dataclass(frozen=True)
class Composition:
    """Shares of the job's time. The rest is waiting."""

    cpu: float
    disk: float


def composition(forecast: Forecast, here: Profile) -> Composition:
    """Of the time off the CPU, the disk's is what the job's writes would take on this one."""
    cpu = min(sum(part.share * min(part.cores, 1) for part in curve_of(forecast)), 1.0)
    wall_s, speed = forecast.wall_s.value, here.indices.io
    if not wall_s or not speed:
        return Composition(cpu, 0.0)
    return Composition(cpu, min((forecast.disk_written_bytes or 0) / 1e6 / speed / wall_s, 1 - cpu))


def cpu_mix(forecast: Forecast) -> dict[str, float]:
    """Each kind's share of the time on the CPU, or nothing where the kinds are not known.

    Nothing times the kinds apart. They count alike, but time on several cores is mostly BLAS's.
    """
    kinds = forecast.evidence.work_kinds
    mix = dict.fromkeys(kinds, 0.0)
    for part in curve_of(forecast):
        favoured = THREADED_WEIGHTS if part.cores > THREADED_CORES else {}
        weights = {kind: favoured.get(kind, 1.0) for kind in kinds}
        for kind, weight in weights.items():
            mix[kind] += part.share * min(part.cores, 1) * weight / sum(weights.values())
    total = sum(mix.values())
    return {kind: share / total for kind, share in mix.items()} if total else {}
