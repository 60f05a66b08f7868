"""The leap as an estimator. One run at full size costs least and hides least."""

from forerun.domain.forecast import Forecast
from forerun.estimators.interface import Context, Declined
from forerun.estimators.leap.fallback_monitor import FallbackMonitor
from forerun.estimators.leap.search import best_forecast, try_leaping
from forerun.estimators.probing.context import Probe
from forerun.requests.request import ForecastRequest


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    probe = context.probe
    if not request.is_automatic:
        return best_forecast(probe, try_leaping(probe, lambda _job, _trace: False))
    if context.bound:  # The job has had its run at full size.
        return Declined()
    return leap_or_watch(probe, impatient=probe.may_shrink)


def leap_or_watch(probe: Probe, *, impatient: bool) -> Forecast:
    """Where the leap gets nowhere, the job's progress in the same run gives the forecast."""
    monitor = FallbackMonitor(probe, impatient=impatient)
    attempts = try_leaping(probe, monitor.is_enough)
    return monitor.forecast(attempts[-1]) or best_forecast(probe, attempts)
