"""Feed a live forecast from a real run's meter and open files. The job is not touched."""

import os
import time

from forerun.domain.forecast import Forecast
from forerun.engine.live_forecast import LiveForecast, RunStatus
from forerun.estimators.progress.offsets import Offsets
from forerun.estimators.progress.pace import pace_of
from forerun.requests.request import ForecastRequest
from forerun.telemetry.machine import capacity
from forerun.telemetry.meter import Meter

STEADY_ERROR = 0.2  # A pace that is less certain than this is left out.


class RunMonitor:
    def __init__(self, request: ForecastRequest, forecast: Forecast | None, meter: Meter) -> None:
        self._meter, self._began_s, self._offsets = meter, time.monotonic(), Offsets(set())
        end = os.environ.get("SLURM_JOB_END_TIME", "")
        limits_s = [request.options.deadline, int(end) - time.time() if end.isdecimal() else None]
        self._live = LiveForecast(
            forecast,
            request.limits.memory_bytes or capacity().memory_bytes,
            min((max(limit_s, 1) for limit_s in limits_s if limit_s), default=None),
        )

    def status(self) -> RunStatus:
        now_s = time.monotonic()
        self._offsets.look(now_s, sorted(self._meter.pids()))
        paces = (pace_of(gauge, now_s) for gauge in self._offsets.gauges())
        steady = (
            pace.left_s for pace in paces if pace and pace.error_s < STEADY_ERROR * pace.left_s
        )
        return self._live.status(
            now_s - self._began_s, self._meter.latest(), max(steady, default=0)
        )
