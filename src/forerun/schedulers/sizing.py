"""The limits that follow from a forecast."""

import math
from collections.abc import Mapping

from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.plans import THREAD_VARIABLES
from forerun.domain.units import MIB
from forerun.schedulers.interface import Scheduler

# Being late costs minutes and being killed the whole run, so the limit lies beyond the range.
TIME_ROOM = {"high": 1.25, "medium": 1.25, "low": 1.5}
COLD_START_S = 10
LEAST_BYTES = 32 * MIB  # A program's own code must fit too, where it is not in the cache yet.
SHARED_ROOM = 1.25  # A loader's queue is not always full when it is sampled.
LEAST_SHARED_BYTES = 4 * MIB  # Locks and semaphores fit anywhere.


def whole_mib(size_bytes: float) -> int:
    return max(math.ceil(size_bytes / MIB), 1)


def hundredths(cpus: float) -> int:
    return math.ceil(round(cpus * 100, 6))


def whole_minutes(time_s: float) -> int:
    return max(math.ceil(time_s / 60), 1)


def memory_of(forecast: Forecast) -> Estimate | None:
    """Unified memory is one pool, which holds the job's RAM too."""
    return forecast.unified_bytes or forecast.ram_bytes


def memory_limit_bytes(need_bytes: float, scheduler: Scheduler) -> int:
    return whole_mib(max(need_bytes + scheduler.overhead_bytes, LEAST_BYTES)) * MIB


def time_limit_s(forecast: Forecast, longest_s: float) -> int:
    return math.ceil(longest_s * TIME_ROOM[forecast.confidence] + COLD_START_S)


def shared_memory_bytes(forecast: Forecast) -> int:
    seen_bytes = forecast.shared_memory_bytes or 0
    return whole_mib(SHARED_ROOM * seen_bytes) * MIB if seen_bytes > LEAST_SHARED_BYTES else 0


def gpus_of(forecast: Forecast) -> int:
    used = sum(1 for gpu in forecast.gpus if gpu.vram_bytes or gpu.gpu_fraction)
    held = forecast.shape.gpus if forecast.shape else 0
    return max(used, held, int(bool(forecast.vram_bytes or forecast.unified_bytes)))


def thread_variables(cpus: float, env: Mapping[str, str]) -> dict[str, str]:
    """Libraries count the host's cores, whatever the quota. A lower count of the user's stays."""
    most = max(math.floor(cpus), 1)
    openmp = env.get("OMP_NUM_THREADS", "")  # MKL and OpenBLAS fall back on it.
    own = (env.get(name) or openmp * name.endswith("_THREADS") for name in THREAD_VARIABLES)
    return {
        name: str(min(int(count) or most, most) if count.isdecimal() else most)
        for name, count in zip(THREAD_VARIABLES, own, strict=True)
    }
