"""Probe, verify, and probe again while that may help and the request's clock allows."""

import time
from dataclasses import replace

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import CONFIDENCES, Forecast, doubted, has_trait, is_below, new_id
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Notice, Trait
from forerun.domain.runtimes import runtimes_among
from forerun.domain.units import format_duration
from forerun.domain.work_kinds import work_kinds_among
from forerun.engine import verification
from forerun.estimators.interface import Context, Declined, first_answer
from forerun.estimators.probing.context import Probe
from forerun.estimators.registry import candidates
from forerun.requests.request import ForecastRequest
from forerun.sandbox.session import Sandbox
from forerun.telemetry.machine import capacity

LEAST_BUDGET_S = 2.0  # for a probe that must be made though the total budget is all but spent


def best_probe(request: ForecastRequest, context: Context) -> tuple[Forecast, Entry]:
    """The best of the probes, and its entry in the history."""
    policy, began_s, cores = request.policy, time.monotonic(), capacity().cores
    recalled = context.history.recalled
    # What drift has outdated is no witness against a probe.
    expected = recalled.forecast if recalled and recalled.basis.method == "scaled" else None
    made: list[tuple[Forecast, Entry]] = []
    budget_s, retried = min(policy.budget_s, max(request.left_s + 1, LEAST_BUDGET_S)), False
    while True:
        made.append(probe_once(request.with_policy(budget_s=budget_s), context))
        found, last_budget_s = made[-1][0], budget_s
        context.route.append(_summary(found))
        if len(made) > policy.reprofiles or has_trait(found, Trait.FINAL):
            break
        if is_below(verification.with_promise_kept(found), policy.min_confidence):
            reason, budget_s = f"Its confidence is below {policy.min_confidence}.", 2 * budget_s
        elif not retried and (mishap := verification.mishap(found, expected, cores)):
            reason, budget_s, retried = mishap, policy.budget_s - (time.monotonic() - began_s), True
        else:
            break
        if (budget_s := min(budget_s, request.left_s)) < 1.2 * min(found.cost_s, last_budget_s):
            context.route.append(f"{reason} No time is left to probe again.")
            break
        context.route.append(f"{reason} Probing again, for up to {format_duration(budget_s)}.")
    answer, entry = max(reversed(made), key=lambda probed: _worth(probed[0], cores))
    probes = sum(forecast.evidence.probes for forecast, _ in made)
    answer = replace(answer, evidence=replace(answer.evidence, probes=probes))
    if complaint := verification.impossible(answer, cores):
        answer = doubted(answer, Code.IMPOSSIBLE, f"{complaint} Measure it with `forerun run`.")
    return answer, entry


def probe_once(request: ForecastRequest, context: Context) -> tuple[Forecast, Entry]:
    """The estimators that run the job share one sandbox and one budget."""
    history, since_s, began_s = context.history, time.time(), time.monotonic()
    with Sandbox(request.policy, request.limits) as sandbox:
        probe = Probe.of(request, sandbox, began_s)
        names = candidates(request.options.method, probes=True)
        answer = first_answer(names, request, replace(context, running=probe))
    if isinstance(answer, Declined):
        reason = answer.reason or "The job is not of a kind that this method reads."
        raise ForerunError("not_known", f"{reason} Drop --method to let forerun choose.")
    files = sandbox.files.read | sandbox.files.seen
    evidence = replace(
        answer.evidence,
        probes=probe.runs,
        runtimes=runtimes_among(files),
        work_kinds=work_kinds_among(files),
    )
    forecast = replace(
        answer,
        id=new_id(),
        cost_s=time.monotonic() - began_s,
        evidence=evidence,
        warnings=(*answer.warnings, *side_effects(probe)),
    )
    scaled = history.recalled if history.recalled and history.recalled.basis.distance else None
    entry = replace(
        history.entry_for("probe", forecast),
        budget_s=request.policy.budget_s,
        basis=scaled.basis if scaled else None,
    )
    history.keep(entry, sandbox.files, since_s)
    return forecast, entry


def side_effects(probe: Probe) -> list[Notice]:
    results = " Its results were wrong, since work was left out." if probe.distorted else ""
    if probe.policy.sandbox == "none":
        message = "There was no sandbox, so whatever the job wrote or sent is real."
        return [Notice(Code.NO_ISOLATION, message + results)]
    message = "The job had the network, so whatever it sent is real."
    return [Notice(Code.NETWORK_USED, message + results)] if probe.policy.network else []


def _worth(forecast: Forecast, cores: float) -> tuple[bool, bool, int]:
    sound = not verification.impossible(forecast, cores)
    return sound, forecast.wall_s.value is not None, CONFIDENCES.index(forecast.confidence)


def _summary(forecast: Forecast) -> str:
    wall = forecast.wall_s
    figure = format_duration(wall.value) if wall.value else f"at least {format_duration(wall.low)}"
    cost = format_duration(forecast.cost_s)
    return f"Probed for {cost} ({forecast.method}): {figure}, {forecast.confidence} confidence."
