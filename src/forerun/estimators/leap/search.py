"""The leap probe: try the job, again if that helps, and forecast from the best attempt."""

from collections.abc import Callable

from forerun.domain.forecast import Forecast, Interrupted
from forerun.estimators.leap.attempt import Attempt, attempt
from forerun.estimators.leap.forecast import forecast
from forerun.estimators.leap.injection import GuestConfig
from forerun.estimators.leap.retries import next_orders
from forerun.estimators.leap.trace import Trace
from forerun.estimators.probing import failures
from forerun.estimators.probing.context import Probe
from forerun.sandbox.session import Job

MOST_ATTEMPTS = 5
STALLED_SHARE = 0.6  # of the probe, spent idle at its end
STALLED_S = 4.0  # a shorter wait may be one slow step


def try_leaping(
    probe: Probe, is_enough: Callable[[Job, Trace], bool], card: str | None = None
) -> list[Attempt]:
    attempts: list[Attempt] = []
    orders: GuestConfig | None = GuestConfig(
        leap=probe.policy.leap_with_network or not probe.policy.network, card=card
    )
    while orders and len(attempts) < MOST_ATTEMPTS:
        attempts.append(attempt(probe, orders, is_enough))
        if attempts[-1].interrupted:
            raise Interrupted(forecast(attempts[-1], probe.context()))
        orders = next_orders(attempts[-1], probe.left_s)
    return attempts


def best_forecast(probe: Probe, attempts: list[Attempt]) -> Forecast:
    raise_for_failure(attempts[-1], probe)
    context = probe.context()
    answer = forecast(attempts[-1], context)
    if answer.wall_s.value is None:  # An earlier attempt may have got further.
        others = [forecast(a, context) for a in attempts if a.trace.leapt()]
        answer = max([answer, *others], key=lambda other: other.wall_s.low)
    return answer


def raise_for_failure(last: Attempt, probe: Probe) -> None:
    outcome, seen = last.outcome, last.outcome.measurement
    if last.finished or last.cut:
        return
    if outcome.stopped == "timeout":
        idle = last.idle_s > max(STALLED_SHARE * seen.wall_s, STALLED_S)
        if idle and not last.trace.leapt() and not last.asleep:
            raise failures.stalled(last.idle_s, outcome.output, probe.policy)
    elif not outcome.stopped and (not last.trace.leapt() or failures.is_jobs_own(outcome.output)):
        raise failures.job_failed(seen.exit_code, seen.wall_s, outcome.output, probe.policy)
