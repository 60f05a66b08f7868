"""The ladder as an estimator. `auto` takes it where a run at full size gave only a bound."""

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast
from forerun.domain.notices import Code, Notice
from forerun.estimators.interface import Context, Declined
from forerun.estimators.leap.estimator import leap_or_watch
from forerun.requests.request import ForecastRequest


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    probe = context.probe
    if request.is_automatic and not probe.may_shrink:
        return Declined()
    from forerun.estimators.ladder.search import climb  # NumPy is slow to load.

    try:
        return climb(probe)
    except ForerunError as error:
        if not request.is_automatic or error.code not in ("dataset_not_sampled", "job_failed"):
            raise
        context.notices.append(Notice(Code.NO_SMALLER_RUN, error.message))
    # The run at full size was cut short to leave time for the ladder.
    return leap_or_watch(probe, impatient=False) if probe.left_s > 0 else Declined()
