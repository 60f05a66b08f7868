"""Turn a request into a plan: gather the machines' forecasts, choose, and write the text."""

import math
import platform
from dataclasses import replace
from functools import partial

from forerun.domain.errors import ForerunError, UsageError, require_linux
from forerun.domain.forecast import Forecast, codes
from forerun.domain.notices import Code
from forerun.domain.plans import Plan
from forerun.domain.workload import Constraints, Limits
from forerun.engine.engine import Engine
from forerun.engine.on_cards import cards_among, forecasts_on
from forerun.planning.assembly import priced
from forerun.planning.cards import choose_card
from forerun.planning.choice import choose
from forerun.planning.goal import CandidateMachine, Goal
from forerun.planning.needs import why
from forerun.planning.survival import survivable
from forerun.requests.options import Options
from forerun.requests.request import ForecastRequest
from forerun.schedulers.interface import SchedulerJob
from forerun.schedulers.sizing import thread_variables
from forerun.telemetry.machine import capacity


def plan(request: ForecastRequest, engine: Engine) -> Plan:
    options, workload = request.options, request.workload
    goal = goal_of(options, workload.constraints)
    job = SchedulerJob(
        command=workload.at(workload.knobs).command,
        cwd=str(workload.cwd) if workload.command else None,
        stdin=str(workload.stdin) if workload.stdin else None,
        name=options.name,
        image=options.image,
        schedule=options.schedule,
    )
    goal.scheduler.check(job)
    # The user's own cores and memory bind the plan, not the probe that it starts from.
    free = replace(request, limits=Limits(gpus=goal.gpus))
    if workload.command and (cards := cards_among(options.on)):
        found = choose_card(cards, free, goal, partial(forecasts_on, history_of=engine.history))
    elif goal.step_deadline_s:
        found = _for_steps(free, goal)
    elif workload.command:
        found = choose(_machines(free, goal, engine), goal)
    else:
        found = choose(_machines_with_runs(free, goal, engine), goal)
    found = replace(found, environment=thread_variables(found.cpus, workload.env))
    if workload.command and not found.cards:
        found = priced(survivable(found, free, engine, goal), goal)
    found = replace(found, forecast=replace(found.forecast, cost_s=request.elapsed_s))
    return replace(found, text=goal.scheduler.render(found, job))


def goal_of(options: Options, constraints: Constraints) -> Goal:
    return Goal(
        deadline_s=None if options.step_deadline else options.deadline or constraints.deadline_s,
        step_deadline_s=options.step_deadline,
        margin=options.margin or ("alpha" if options.alpha else "risk"),
        risk=options.risk or Goal.risk,
        alpha=options.alpha or Goal.alpha,
        levels=(options.cpus,) if options.cpus else options.levels,
        scheduler=options.system,
        memory_bytes=options.memory,
        most_memory_bytes=constraints.max_memory_bytes,
        time_limit_s=options.time_limit,
        gpus=options.gpus,
        prices=options.prices,
    )


def _machines(request: ForecastRequest, goal: Goal, engine: Engine) -> list[CandidateMachine]:
    from forerun.machines import registry as profiles

    here, known = platform.node(), [profile.name for profile in profiles.every()]
    names = dict.fromkeys(request.options.on or [here, *known])
    if strangers := goal.prices.keys() - {None, here, *names, *known}:
        raise UsageError(f"price: no machine is called {strangers.pop()!r}.")
    others = {name: profiles.machine(name).hardware for name in names if name != here}
    free = engine.forecast(request)

    def check(cpus: float) -> Forecast | None:
        if request.left_s < min(free.cost_s, request.policy.budget_s):
            return None
        return engine.forecast(replace(request.on_cores(cpus), exact=True))

    def recall(cpus: float) -> Forecast | None:
        if request.options.fresh or request.options.method not in ("auto", "recall"):
            return None
        limited = request.on_cores(cpus).with_options(method="recall")
        try:
            return engine.forecast(replace(limited, exact=True))
        except ForerunError as error:
            if error.code != "not_known":
                raise
            return None

    def candidate(name: str) -> CandidateMachine:
        if name == here:
            ours = _this_machine(free)
            return replace(ours, check=check, recall=recall) if request.options.check else ours
        from forerun.engine.cross_machine import forecast_on

        there = forecast_on(name, request, lambda _: free)
        cores, memory_bytes = others[name].cores, others[name].ram_bytes
        return CandidateMachine(name=name, cores=cores, memory_bytes=memory_bytes, free=there)

    return [candidate(name) for name in names]


def _this_machine(free: Forecast) -> CandidateMachine:
    ours = capacity()
    return CandidateMachine(
        name=platform.node(), cores=ours.cores, memory_bytes=ours.memory_bytes, free=free
    )


def _machines_with_runs(
    request: ForecastRequest, goal: Goal, engine: Engine
) -> list[CandidateMachine]:
    """Their sizes are not known, so no more cores are offered than the runs used."""
    machines = []
    for name in request.options.on or (None,):
        free = engine.forecast(request, name)
        if Code.ONLY_LAUNCHER in codes(free) and not free.ram_bytes and not goal.memory_bytes:
            raise ForerunError("not_known", f"{why(free)}Or choose --cpus and --memory yourself.")
        if free.shape and free.shape.tasks > 1:
            machines.append(of_several_tasks(free, goal))
            continue
        if not (free.cpu_cores or goal.levels):
            message = f"No run of {request.options.name!r} has its CPU use. Give --cpus."
            raise ForerunError("not_known", message)
        used = math.ceil(((free.cpu_cores and free.cpu_cores.value) or 1) - 0.05)
        found = CandidateMachine(
            name=free.machine, cores=max(used, 1, *goal.levels), memory_bytes=math.inf, free=free
        )
        if free.shape and free.shape.gpus and not goal.levels:  # A card must not wait for a core.
            cores = min(max(used, free.shape.gpus), free.shape.cpus_per_task)
            found = replace(found, cores=cores, keeps_cores=True)
        machines.append(found)
    return machines


def of_several_tasks(free: Forecast, goal: Goal) -> CandidateMachine:
    """Such a job keeps its layout, so there is one level of cores to choose from."""
    assert free.shape
    if goal.levels:
        raise UsageError(
            f"The job has {free.shape.tasks} tasks, whose cores are kept as they were."
        )
    cores = free.shape.tasks * free.shape.cpus_per_task
    return CandidateMachine(
        name=free.machine, cores=cores, memory_bytes=math.inf, free=free, keeps_cores=True
    )


def _for_steps(request: ForecastRequest, goal: Goal) -> Plan:
    if not request.workload.command or set(request.options.on) - {platform.node()}:
        raise UsageError("Steps are timed where they run. Give the command, and --via if need be.")
    require_linux("Probing a job")
    from forerun.estimators.step_timer import StepTimer
    from forerun.planning.stepping import choose_for_steps

    timer = StepTimer(request)
    return choose_for_steps(
        timer.time, _this_machine, capacity().cores, goal, lambda: request.left_s > 0
    )
