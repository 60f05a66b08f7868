"""Recall as an estimator: the history's answer, if nothing speaks against it."""

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast, is_below
from forerun.domain.notices import Notice
from forerun.estimators.interface import Context, Declined
from forerun.requests.request import ForecastRequest


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    history, least = context.history, request.policy.min_confidence
    if request.options.fresh:
        return Declined("A probe was asked for.")
    if not history.recall:
        return Declined("The history is not in use.")
    if not (recalled := history.recalled):
        return Declined(history.recall.why_unknown())
    forecast, distance = recalled.forecast, recalled.basis.distance
    if recalled.objection:
        return Declined(recalled.objection)
    if is_below(forecast, least):
        return Declined(f"The history's answer has less than {least} confidence.")
    if distance and request.exact:
        return Declined("The job has not been tried at this very size.")
    if distance and _llm_prefers_probe(request, context, forecast):
        return Declined("The LLM chose a probe over scaling from other sizes.")
    context.route.append(
        f"Scaled from {forecast.evidence.basis}, which should err by about {distance:.0%}."
        if distance
        else f"Recalled from {forecast.evidence.basis}; nothing has changed."
    )
    return history.calibrated(forecast, recalled.basis.method, context.route)


def _llm_prefers_probe(request: ForecastRequest, context: Context, scaled: Forecast) -> bool:
    """The LLM can only make the route stricter, so no reply widens the policy."""
    if not (server := request.policy.llm) or not server.routes:
        return False
    from forerun.estimators.llm.estimator import prefers_probe

    until_s = request.began_s + request.policy.total_budget_s
    try:
        return prefers_probe(server, context.history.identity, scaled, until_s)
    except ForerunError as error:
        context.notices.append(Notice(error.code, error.message))
        return False
