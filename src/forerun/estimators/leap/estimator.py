"""The leap as an estimator. One run at full size costs least and hides least."""

from forerun.domain.forecast import Forecast
from forerun.estimators.frames import search as frames
from forerun.estimators.interface import Context, Declined
from forerun.estimators.leap.fallback_monitor import FallbackMonitor
from forerun.estimators.leap.search import best_forecast, try_leaping
from forerun.estimators.leap.trace import Trace
from forerun.estimators.probing.context import Probe
from forerun.requests.request import ForecastRequest
from forerun.sandbox.session import Job


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    probe = context.probe
    if not request.is_automatic:
        return best_forecast(probe, try_leaping(probe, lambda _job, _trace: False))
    if context.bound:  # The job has had its run at full size.
        return Declined()
    return leap_or_watch(probe, impatient=probe.may_shrink)


def leap_or_watch(probe: Probe, *, impatient: bool, may_sample: bool = True) -> Forecast:
    """Where the leap gets nowhere, the job's progress in the same run gives the forecast.

    A job that is busy with its tables is run on samples of them.
    """
    monitor, stuck = FallbackMonitor(probe, impatient=impatient), False

    def is_enough(job: Job, trace: Trace) -> bool:
        nonlocal stuck
        stuck = may_sample and frames.is_stuck(probe, trace)
        return stuck or monitor.is_enough(job, trace)

    attempts = try_leaping(probe, is_enough)
    answer = monitor.forecast(attempts[-1]) or best_forecast(probe, attempts)
    if not may_sample or not (
        answer.wall_s.value is None or frames.ends_outside_loops(attempts[-1])
    ):
        return answer
    if sampled := frames.by_samples(probe, attempts[-1]):
        return sampled
    if stuck and probe.left_s > 1.2 * attempts[-1].outcome.measurement.wall_s and not impatient:
        return leap_or_watch(probe, impatient=False, may_sample=False)
    return answer
