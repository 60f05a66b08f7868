"""Probe a job in a sandbox, by the method asked for or the one that suits it."""

import time
from collections.abc import Callable
from dataclasses import replace

from forerun.domain.errors import ForerunError
from forerun.domain.files import FileUse
from forerun.domain.forecast import Forecast, Progress, has_trait
from forerun.domain.notices import Code, Notice, Trait
from forerun.domain.workload import Limits, Method, Policy, Workload
from forerun.estimators.leap.fallback_monitor import FallbackMonitor
from forerun.estimators.leap.search import best_forecast, try_leaping
from forerun.estimators.probing.context import Probe
from forerun.estimators.progress.programs import programs_of
from forerun.estimators.progress.search import watch_progress
from forerun.sandbox.session import Sandbox


def probe(
    workload: Workload,
    limits: Limits,
    policy: Policy,
    method: Method,
    on_progress: Callable[[Progress], None] | None = None,
) -> tuple[Forecast, FileUse]:
    began_s = time.monotonic()
    with Sandbox(policy, limits) as sandbox:
        request = Probe(
            workload=workload,
            limits=limits,
            policy=policy,
            sandbox=sandbox,
            began_s=began_s,
            on_progress=on_progress,
        )
        answer = _by_method(request, method)
    answer = replace(
        answer,
        cost_s=time.monotonic() - began_s,
        evidence=replace(answer.evidence, probes=request.runs),
        warnings=(*answer.warnings, *_side_effects(request)),
    )
    return answer, sandbox.files


def _by_method(request: Probe, method: Method) -> Forecast:
    match method.name:
        case "leap":
            return best_forecast(request, try_leaping(request, lambda _job, _trace: False))
        case "progress":
            return watch_progress(request)
        case "ladder":
            return _climb(request)
        case "ecvss":
            from forerun.estimators.paper.ecvss.search import search

            return search(request, method)
        case _:
            return _automatically(request)


def _climb(request: Probe) -> Forecast:
    from forerun.estimators.ladder.search import climb  # NumPy is slow to load.

    return climb(request)


def _automatically(request: Probe) -> Forecast:
    """The job at its full size first, since one run of it costs least and hides least."""
    workload, policy = request.workload, request.policy
    sampled = workload.dataset is not None and request.sandbox.backend != "none"
    may_shrink = bool(workload.knobs or sampled) and (
        policy.leap_with_network or not policy.network
    )
    first = _at_full_size(request, impatient=may_shrink)
    at_ceiling = has_trait(first, Trait.CEILING)
    if first.wall_s.value is not None or not may_shrink or at_ceiling or request.left_s <= 0:
        return first
    try:
        second = _climb(request)
    except ForerunError as error:
        if error.code not in ("dataset_not_sampled", "job_failed"):
            raise
        again = _at_full_size(request, impatient=False) if request.left_s > 0 else first
        answer = max(first, again, key=_knowledge)
        return replace(
            answer, warnings=(*answer.warnings, Notice(Code.NO_SMALLER_RUN, error.message))
        )
    return max(second, first, key=_knowledge)


def _knowledge(answer: Forecast) -> tuple[bool, float]:
    return answer.wall_s.value is not None, answer.wall_s.low


def _at_full_size(request: Probe, *, impatient: bool) -> Forecast:
    if programs_of(request.workload.at(request.workload.knobs)).streams:
        return watch_progress(request)
    onlooker = FallbackMonitor(request, impatient=impatient)
    attempts = try_leaping(request, onlooker.is_enough)
    return onlooker.forecast(attempts[-1]) or best_forecast(request, attempts)


def _side_effects(request: Probe) -> list[Notice]:
    results = " Its results were wrong, since work was left out." if request.distorted else ""
    if request.policy.sandbox == "none":
        message = "There was no sandbox, so whatever the job wrote or sent is real."
        return [Notice(Code.NO_ISOLATION, message + results)]
    if request.policy.network:
        return [
            Notice(
                Code.NETWORK_USED, "The job had the network, so whatever it sent is real." + results
            )
        ]
    return []
