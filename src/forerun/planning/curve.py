"""A job's time at any CPU limit on one machine, corrected by each try under a limit. Pure."""

import math
from dataclasses import replace
from statistics import fmean

from forerun.domain.estimates import stretched, times
from forerun.domain.forecast import Estimate, Forecast, codes
from forerun.domain.notices import Code
from forerun.machines.quota import (
    THREADED_CORES,
    THREADED_REACH,
    THROTTLE_REACH,
    slowdown,
    under_quota,
    with_reach,
)

NOISE = 0.08  # in log time: a larger part of a surprise is no chance
FIRST_ROOM = 1.02  # so that most first tries pass
SATURATED = 0.9  # of the quota
THROTTLED = 1.3  # times as long as with no limit
ROOMY_CORE = 1.25  # One thread is not throttled by it, and two show by filling it.
ONE_CORE = 1.03  # times as long on one core: a library's threads may stir as it loads


class Curve:
    """Where `to_be_checked`, a try will settle what the limit itself adds to the range.

    Given the machine's `cores`, some levels follow from the probes that were made, with no try.
    """

    def __init__(self, free: Forecast, *, to_be_checked: bool, cores: float | None = None) -> None:
        self.free, self.to_be_checked, self._cores = free, to_be_checked, cores
        self.checks: dict[float, Forecast] = {}

    def follows(self, cpus: float) -> bool:
        """Whether the job has been seen with the threads that it would have under this limit."""
        if self._cores is None:
            return cpus in self.checks
        if any(_threads(level) == _threads(cpus) for level in self.checks):
            return True
        return self._is_one_busy_thread() or self._is_as_probed(cpus)

    def at(self, cpus: float) -> Forecast:
        worked_out = under_quota(self.free, cpus, {})
        if self._is_as_probed(cpus) and not (
            cpus in self.checks or any(map(_has_run, self.checks.values()))
        ):
            return replace(
                self.free,
                ram_bytes=self._larger("ram_bytes", cpus),
                unified_bytes=self._larger("unified_bytes", cpus),
                limits=replace(self.free.limits, cpus=cpus),
            )
        if self._is_one_busy_thread():
            ratio = slowdown(self.free, cpus)
            wall = with_reach(times(self.free.wall_s, ratio), ratio, THROTTLE_REACH, THROTTLE_REACH)
            worked_out = replace(worked_out, wall_s=wall)
        elif self.to_be_checked and worked_out.wall_s.value:
            wall = times(self.free.wall_s, slowdown(self.free, cpus))
            high = wall.high and wall.high * (1 if self.checks else FIRST_ROOM)
            worked_out = replace(worked_out, wall_s=replace(wall, high=high))
        if not (peers := self._peers(cpus)) or not worked_out.wall_s.value:
            return replace(worked_out, limits=replace(self.free.limits, cpus=cpus))
        surprise = fmean(self._surprise(peer, cpus) for peer in peers)
        nearest = self.checks[min(peers, key=lambda peer: abs(math.log(peer / cpus)))]
        if surprise < 0 and _has_run(self.free) and not _has_run(nearest):
            surprise, nearest = 0, worked_out  # The real job may have work that no probe meets.
        # The probe without a limit is a witness too, as far as the two agree.
        doubt = 0 if _from_runs(nearest) else min(abs(surprise) / (2 * len(peers) + 1), NOISE)
        wall_s = worked_out.wall_s.value * math.exp(surprise - math.copysign(doubt, surprise))
        same_threads = _threads(nearest.limits.cpus or 0) == _threads(cpus)
        if not same_threads:  # Fewer threads may waste less, but nothing says that more gain.
            wall_s = max(wall_s, self.fastest_s())
        source = worked_out if nearest is worked_out else self.checks.get(cpus, worked_out)
        spread = nearest.wall_s if same_threads else worked_out.wall_s
        if same_threads and self._cores and cpus not in self.checks:
            spread = self._throttled_further(nearest, cpus)
        assert spread.value and source.wall_s.value
        return replace(
            source,
            wall_s=times(spread, wall_s / spread.value),
            ram_bytes=self._larger("ram_bytes", cpus),
            unified_bytes=self._larger("unified_bytes", cpus),
            shared_memory_bytes=max(f.shared_memory_bytes or 0 for f in (self.free, nearest)),
            phases=tuple(stretched(phase, wall_s / source.wall_s.value) for phase in source.phases),
            limits=replace(self.free.limits, cpus=cpus),
        )

    def fastest_s(self) -> float:
        return min(f.wall_s.value or f.wall_s.low for f in (self.free, *self.checks.values()))

    def _is_one_busy_thread(self) -> bool:
        """A job that waits may have a worker for each core, and would be slower with fewer."""
        return self._used_cores() >= SATURATED and slowdown(self.free, 1) <= ONE_CORE

    def _is_as_probed(self, cpus: float) -> bool:
        """The whole machine, unless its count of threads is more than the job chose for itself."""
        if cpus != self._cores or not (used := self._used_cores()):
            return False
        return not THREADED_CORES < (self.free.peak_cpu_cores or used) < SATURATED * cpus

    def _used_cores(self) -> float:
        """Zero where nothing may be inferred from it."""
        if not self._cores or Code.MACHINE_BUSY in codes(self.free):
            return 0.0
        return (self.free.cpu_cores and self.free.cpu_cores.value) or 0.0

    def _throttled_further(self, check: Forecast, cpus: float) -> Estimate:
        """The check's range, with what a limit below its own may add."""
        level = check.limits.cpus or cpus
        alone = self._is_one_busy_thread() or _is_unthrottled(check, level)
        ratio = slowdown(check, cpus) if level > 1 else max(level / cpus, 1)
        up = THROTTLE_REACH if alone else THREADED_REACH
        return with_reach(check.wall_s, ratio, THROTTLE_REACH, up)

    def _peers(self, cpus: float) -> list[float]:
        """The checks with the nearest number of threads."""
        apart = {level: abs(math.log(_threads(level) / _threads(cpus))) for level in self.checks}
        return [level for level, gap in apart.items() if gap == min(apart.values())]

    def _surprise(self, level: float, cpus: float) -> float:
        """How much longer than the curve's the time at `cpus` is, by the check at `level`."""
        check, free_s = self.checks[level], self.free.wall_s.value
        assert check.wall_s.value and free_s
        if _is_unthrottled(check, level) and _threads(level) == _threads(
            cpus
        ):  # Its threads can't use more.
            wall_s = check.wall_s.value * slowdown(check, cpus)
            return math.log(wall_s / free_s / slowdown(self.free, cpus))
        there, here = slowdown(self.free, level), slowdown(self.free, cpus)
        surprise = math.log(check.wall_s.value / free_s / there)
        if _has_run(check) and not _has_run(self.free):
            return surprise  # It may be work that no probe meets, and not the limit's doing.
        if (self.free.peak_cpu_cores or 0) <= THREADED_CORES and there > max(here, THROTTLED):
            # On a whole core, one thread runs as it did with no limit.
            return min(surprise * math.log(here, there), surprise + math.log(there / here))
        return surprise

    def _larger(self, resource: str, cpus: float) -> Estimate | None:
        """Fewer threads may need less, but a limit that is too low costs the whole run."""
        if cpus in self.checks and _from_runs(self.checks[cpus]):
            measured: Estimate | None = getattr(self.checks[cpus], resource)
            return measured
        found = [getattr(forecast, resource) for forecast in (self.free, *self.checks.values())]
        return max(filter(None, found), key=lambda e: e.high or math.inf, default=None)


def _is_unthrottled(check: Forecast, level: float) -> bool:
    if (check.peak_cpu_cores or level) < SATURATED * level:
        return True
    return level >= ROOMY_CORE and bool(check.cpu_cores) and slowdown(check, 1) <= ONE_CORE


def _threads(cpus: float) -> int:
    return max(math.floor(cpus), 1)


def _has_run(forecast: Forecast) -> bool:
    return forecast.evidence.real_runs > 0


def _from_runs(forecast: Forecast) -> bool:
    return _has_run(forecast) and Code.VARIES not in codes(forecast)
