"""The same job with its main loop run another number of times."""

import math
from dataclasses import replace

from forerun.domain.estimates import times
from forerun.domain.forecast import Estimate, Forecast, Phase
from forerun.estimators.recall.loop_counts import JobSource
from forerun.history.identity import Argument

ERROR_BY_REACH = 0.012  # for each factor of e in the count
REST_MAY_FOLLOW = 0.25  # the chance that time outside the loop grows with its count too


def repeated(
    known: Forecast, old: Argument, new: Argument, source: JobSource
) -> tuple[Forecast, float] | None:
    """The forecast for `new`, and the relative error that this adds, if that can be told."""
    if not new.value.is_integer() or new.value < 1 or not known.wall_s.value:
        return None
    counted = [p for p in known.phases if p.iterations == old.value]
    if len(counted) != 1 or not (each := counted[0].each):
        return None
    (loop,), old_s, more = counted, known.wall_s.value, new.value - old.value
    if not source.only_counts(old.name, loop):
        return None
    loop_s = max(loop.wall_s + more * each.wall_s, new.value * each.wall_s / 2)
    new_s = old_s - loop.wall_s + loop_s

    def averaged(share: Estimate | None, each_s: float) -> Estimate | None:
        if not share or not share.value:
            return share
        return times(share, max(share.value * old_s + more * each_s, 0) / new_s / share.value)

    longer = _counted(loop, loop_s / loop.wall_s, new.value / old.value)
    written_bytes = known.disk_written_bytes
    forecast = replace(
        known,
        wall_s=times(known.wall_s, new_s / old_s),
        cpu_cores=averaged(known.cpu_cores, each.cpu_s),
        gpu_fraction=averaged(known.gpu_fraction, each.gpu_busy_s),
        disk_written_bytes=written_bytes
        and max(round(written_bytes + more * each.written_bytes), 0),
        phases=tuple(longer if phase is loop else phase for phase in known.phases),
    )
    rest_s = sum(p.wall_s for p in known.phases if p is not loop and p.where != "start-up")
    return forecast, math.hypot(
        ERROR_BY_REACH * math.log(new.value / old.value),
        REST_MAY_FOLLOW * rest_s * more / old.value / new_s,
    )


def _counted(phase: Phase, by_time: float, by_count: float) -> Phase:
    return replace(
        phase,
        wall_s=phase.wall_s * by_time,
        iterations=phase.iterations and round(phase.iterations * by_count),
        parts=tuple(_counted(part, by_time, by_count) for part in phase.parts),
    )
