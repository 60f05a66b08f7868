"""Progress as an estimator. `auto` takes it first for programs known to stream their input."""

from forerun.domain.forecast import Forecast
from forerun.estimators.interface import Context, Declined
from forerun.estimators.progress.programs import programs_of
from forerun.estimators.progress.search import watch_progress
from forerun.requests.request import ForecastRequest


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    workload = request.workload.at(request.workload.knobs)
    if request.is_automatic and (context.bound or not programs_of(workload).streams):
        return Declined()
    return watch_progress(context.probe)
