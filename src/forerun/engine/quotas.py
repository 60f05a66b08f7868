"""Answer for a CPU quota from what is known of the job without one."""

from dataclasses import replace

from forerun.domain.estimates import widened
from forerun.domain.forecast import Forecast, doubted
from forerun.domain.notices import Code
from forerun.estimators.job_history import JobHistory
from forerun.estimators.recall.lookup import Recall
from forerun.history.identity import identify
from forerun.history.interface import EVIDENCE, Selection
from forerun.machines.quota import THREADED_CORES, under_quota

MOST_LOOKED_AT = 60
MOST_SPIN = 4.0


def may_spin(free: Forecast, cpus: float) -> bool:
    """Threads that far outnumber the quota may burn it while they wait for each other."""
    return (free.peak_cpu_cores or 0) > max(THREADED_CORES, 2 * cpus)


def at_quota(history: JobHistory, free: Forecast, route: list[str]) -> Forecast:
    cpus, measured_s = history.limits.cpus, _measured_s(history)
    assert cpus
    more = f" and its times at {len(measured_s)} other quotas" if measured_s else ""
    route.append(f"Worked out {cpus:g} cores from the job's use of the CPU without a quota{more}.")
    message = (
        f"The job was tried without a quota, and its time on {cpus:g} cores is worked out from its "
        "use of the CPU. For a probe under the quota, add --fresh."
    )
    forecast = under_quota(free, cpus, measured_s)
    if may_spin(free, cpus) and not any(may_spin(free, other) for other in measured_s):
        crowding = min((free.peak_cpu_cores or 0) / max(cpus, 1), MOST_SPIN)
        forecast = replace(forecast, wall_s=widened(forecast.wall_s, over=crowding))
    return doubted(forecast, Code.OTHER_QUOTA, message)


def _measured_s(history: JobHistory) -> dict[float, float]:
    found: dict[float, float] = {}
    if not (store := history.store):
        return found
    with history.forgiving():
        host, words = history.identity.host, history.identity.words
        recent = (
            e
            for kind in EVIDENCE
            for e in store.select(Selection(host=host, kind=kind), MOST_LOOKED_AT)
        )
        for cpus in {e.requested_cpus for e in recent if e.words == words and e.requested_cpus}:
            limits = replace(history.limits, cpus=cpus)
            recall = Recall(store, identify(history.workload, limits), history.workload)
            known = recall.with_entries(())
            if known and not known.stale and known.forecast.confidence == "high":
                found[cpus] = known.forecast.wall_s.value or known.forecast.wall_s.low
    return found
