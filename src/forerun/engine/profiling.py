"""Probe, verify, and probe again while that may help and the policy allows."""

import time
from collections.abc import Callable
from dataclasses import replace

from forerun.domain.forecast import CONFIDENCES, Forecast, Progress, doubted, has_trait
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Trait
from forerun.domain.units import format_duration
from forerun.domain.workload import Method, Policy
from forerun.engine import verification
from forerun.engine.session import Session
from forerun.estimators.prober import probe
from forerun.estimators.recall.lookup import Recalled
from forerun.telemetry.machine import capacity

OnProgress = Callable[[Progress], None] | None


def profile(
    session: Session,
    method: Method,
    on_progress: OnProgress,
    recalled: Recalled | None,
    route: list[str],
) -> tuple[Forecast, Entry]:
    """The best of the probes, and its entry in the history."""
    policy, began_s, cores = session.policy, time.monotonic(), capacity().cores
    # What drift has outdated is no witness against a probe.
    expected = recalled.forecast if recalled and recalled.basis.method == "scaled" else None
    made: list[Entry] = []
    budget_s, retried = policy.budget_s, False
    while True:
        entry = probe_once(
            session, replace(policy, budget_s=budget_s), method, on_progress, recalled
        )
        made.append(entry)
        found = entry.forecast
        assert found
        route.append(_told(found))
        spent_s = time.monotonic() - began_s
        if len(made) > policy.reprofiles or has_trait(found, Trait.FINAL):
            break
        if verification.falls_short(found, policy):
            reason = f"Its confidence is below {policy.min_confidence}."
            budget_s = min(2 * budget_s, policy.total_budget_s - spent_s)
        elif not retried and (mishap := verification.mishap(found, expected, cores)):
            reason, budget_s, retried = mishap, policy.budget_s - spent_s, True
        else:
            break
        if budget_s < 1.2 * min(found.cost_s, entry.budget_s or 0):
            route.append(f"{reason} No time is left to probe again.")
            break
        route.append(f"{reason} Probing again, for up to {format_duration(budget_s)}.")
    best = max(reversed(made), key=lambda entry: _worth(entry, cores))
    answer = best.forecast
    assert answer
    probes = sum(entry.forecast.evidence.probes for entry in made if entry.forecast)
    answer = replace(answer, evidence=replace(answer.evidence, probes=probes))
    if complaint := verification.impossible(answer, cores):
        answer = doubted(answer, Code.IMPOSSIBLE, f"{complaint} Measure it with `forerun run`.")
    return answer, best


def probe_once(
    session: Session,
    policy: Policy,
    method: Method,
    on_progress: OnProgress,
    recalled: Recalled | None,
) -> Entry:
    since_s = time.time()
    forecast, files = probe(session.workload, session.limits, policy, method, on_progress)
    trial = recalled.basis if recalled and recalled.basis.distance else None
    entry = replace(session.entry_for("probe", forecast), budget_s=policy.budget_s, basis=trial)
    session.keep(entry, files, since_s)
    return entry


def _worth(entry: Entry, cores: float) -> tuple[bool, bool, int]:
    forecast = entry.forecast
    assert forecast
    sound = not verification.impossible(forecast, cores)
    return sound, forecast.wall_s.value is not None, CONFIDENCES.index(forecast.confidence)


def _told(forecast: Forecast) -> str:
    wall = forecast.wall_s
    figure = format_duration(wall.value) if wall.value else f"at least {format_duration(wall.low)}"
    cost = format_duration(forecast.cost_s)
    return f"Probed for {cost} ({forecast.method}): {figure}, {forecast.confidence} confidence."
