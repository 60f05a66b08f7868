"""Fit a plan to the job's runtime, and to the limits under which the job has died before."""

import platform
import signal
from collections.abc import Callable, Iterable
from dataclasses import replace
from shlex import join

from forerun.domain.errors import NoFit
from forerun.domain.forecast import Forecast
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Plan
from forerun.domain.runtimes import runtimes_among
from forerun.domain.units import format_bytes
from forerun.engine.engine import Engine
from forerun.history.interface import Selection
from forerun.planning.goal import Goal
from forerun.planning.heaps import Trial, with_heap_room
from forerun.requests.request import ForecastRequest
from forerun.telemetry.machine import capacity

MOST_RUNS = 20
SAME_LIMIT = 1.5  # Two plans for one job may differ by this much by chance.
_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "NODE_OPTIONS")
_INTERRUPTED = [128 + number for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]


def survivable(plan: Plan, request: ForecastRequest, engine: Engine, goal: Goal) -> Plan:
    """For a command. `request` has no limits of CPU or memory."""
    job, here = request.workload, plan.machine == platform.node()
    runtimes = runtimes_of(request, engine, plan.forecast)
    runtimes = sorted({*runtimes, *runtimes_of(request.on_cores(plan.cpus), engine, plan.forecast)})
    text = " ".join([*job.command, *(job.env.get(name, "") for name in _OPTION_VARIABLES)])
    trial = trial_of(request, engine, lambda tried: under_plan(request, tried))
    died_bytes = limits_died_under(request, engine) if here else []
    room_bytes = capacity().memory_bytes

    def with_room(found: Plan, tries: Trial | None) -> Plan:
        return with_heap_room(found, goal, runtimes, text=text, env=job.env, trial=tries)

    plan = with_room(plan, trial if here and not plan.steps else None)
    raised = above_deaths(plan, goal, died_bytes, room_bytes)
    return raised if raised.memory_bytes == plan.memory_bytes else with_room(raised, None)


def under_plan(request: ForecastRequest, plan: Plan) -> ForecastRequest:
    job = replace(request.workload, env={**request.workload.env, **plan.environment})
    limits = replace(request.limits, cpus=plan.cpus, memory_bytes=plan.memory_bytes)
    return replace(request, workload=job, limits=limits)


def runtimes_of(request: ForecastRequest, engine: Engine, forecast: Forecast) -> list[str]:
    """An answer from real runs has no probe behind it, so the job's other entries count too."""
    found, history = set(forecast.evidence.runtimes), engine.history(request)
    if history.store and history.recall:
        with history.forgiving():
            for entry in history.recall.valid[:MOST_RUNS]:
                found.update(entry.forecast.evidence.runtimes if entry.forecast else ())
                marks = history.store.marks(entry.fingerprint) or ()
                found.update(runtimes_among(mark.path for mark in marks))
    return sorted(found)


def trial_of(
    request: ForecastRequest, engine: Engine, under: Callable[[Plan], ForecastRequest]
) -> Trial | None:
    """The history can't answer a trial, since it takes a job to be the same under any limit."""

    def trial(plan: Plan) -> Forecast | None:
        if request.left_s < min(plan.forecast.evidence.observed_s, request.policy.budget_s):
            return None
        limit_bytes = plan.memory_bytes - request.options.system.overhead_bytes
        limited = under(plan).with_limits(memory_bytes=limit_bytes).with_policy(history=False)
        return engine.forecast(replace(limited.with_options(method="auto"), exact=True))

    return trial if request.options.check and request.options.method != "recall" else None


def limits_died_under(request: ForecastRequest, engine: Engine) -> list[int]:
    """A heap that is too small ends a job with an ordinary error, so any failure counts."""
    history = engine.history(request)
    runs: list[Entry] = []
    if history.store and history.recall:
        identity, cwd = history.identity, str(request.workload.cwd)
        with history.forgiving():
            selection = Selection(host=identity.host, kind="run", command=join(identity.words))
            found = history.store.select(selection, MOST_RUNS)
            runs = [r for r in found if r.cwd == cwd and history.recall.holds_but_for_plan(r)]
    died, survived_bytes = [], float("inf")
    for run in runs:  # the newest first
        stopped = run.measurement and run.measurement.exit_code in _INTERRUPTED
        if run.requested_bytes and run.status == "finished":
            survived_bytes = min(survived_bytes, run.requested_bytes)
        elif run.requested_bytes and run.status in ("failed", "out_of_memory") and not stopped:
            died += [run.requested_bytes] * (run.requested_bytes < survived_bytes)
    return died


def above_deaths(plan: Plan, goal: Goal, died_bytes: Iterable[int], room_bytes: float) -> Plan:
    """A failure under a far larger limit had another cause."""
    limit_bytes, last_bytes = plan.memory_bytes, 0
    for size_bytes in sorted(died_bytes):
        if size_bytes <= SAME_LIMIT * limit_bytes < SAME_LIMIT * 2 * size_bytes:
            limit_bytes, last_bytes = 2 * size_bytes, size_bytes
    if not last_bytes:
        return plan
    told = f"A real run died under a memory limit of {format_bytes(last_bytes)}"
    if goal.memory_bytes:
        return replace(plan, warnings=(*plan.warnings, Notice(Code.OWN_LIMIT, f"{told}.")))
    limit_bytes = int(min(limit_bytes, room_bytes, goal.most_memory_bytes or limit_bytes))
    if limit_bytes <= last_bytes:
        raise NoFit(f"{told}, and no more can be had.")
    notice = Notice(Code.DIED_BEFORE, f"{told}, so this plan has more.")
    return replace(plan, memory_bytes=limit_bytes, warnings=(*plan.warnings, notice))
