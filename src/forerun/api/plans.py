"""Plan a job's allocation."""

from __future__ import annotations

import math
import platform
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from forerun.api.jobs import by_name, require_linux
from forerun.api.question import Question, job_from, name_from
from forerun.config import home, read_policy
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.plans import Plan
from forerun.domain.workload import Constraints, Limits
from forerun.planning.choice import choose
from forerun.planning.goal import CandidateMachine, Goal
from forerun.remote.call import anywhere
from forerun.requests.goals import goal_from
from forerun.requests.sizes import method_from
from forerun.requests.values import limits_from, named, switch, text
from forerun.schedulers.interface import SchedulerJob
from forerun.schedulers.sizing import thread_variables
from forerun.telemetry.machine import capacity

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from os import PathLike

    from forerun.domain.forecast import Forecast, Progress


@anywhere(Plan)
def plan(
    command: Sequence[str | PathLike[str]] = (),
    *,
    deadline: float | str | None = None,
    step_deadline: float | str | None = None,
    step_loop: str | None = None,
    system: str | None = None,
    image: str | None = None,
    schedule: str | None = None,
    on: Sequence[str] | str = (),
    via: str | None = None,
    prices: Sequence[str] | str | float = (),
    margin: str | None = None,
    risk: float | str | None = None,
    alpha: float | str | None = None,
    levels: Sequence[float] | str | None = None,
    check: bool = True,
    cpus: float | str | None = None,
    memory: int | str | None = None,
    gpus: int | str | None = None,
    time_limit: float | str | None = None,
    workload: str | PathLike[str] | None = None,
    name: str | None = None,
    knobs: Mapping[str, float | str] | None = None,
    dataset: str | PathLike[str] | None = None,
    cwd: str | PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    budget: float | str | None = None,
    method: str = "auto",
    fresh: bool = False,
    history: bool | None = None,
    sandbox: str | None = None,
    network: bool | None = None,
    leap_with_network: bool | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Plan:
    """The smallest safe allocation, or with `prices` the cheapest.

    Args:
        deadline: Seconds, or text such as "2h". With none, the job keeps about its full speed.
        step_deadline: Hold the 99th percentile of one iteration of the job's loop to this.
        step_loop: That loop, as "file.py:12"; by default the outermost.
        system: "slurm", "k8s", "docker", "systemd" or "ray". The plan's `text` is for it.
        image: For Kubernetes or Docker, write a whole Job or command line.
        schedule: For Kubernetes, write a CronJob.
        on: The machines to choose from; by default this one and all with a profile.
        prices: For an hour, such as "0.04" a core, or "board:core=0.02,gib=0.003".
        margin: "risk" (the default), or the paper's "alpha" or "next-level".
        risk: The accepted chance of missing the deadline (0.05).
        alpha: The share of the deadline that the forecast may fill (0.9).
        levels: The CPU limits to choose from.
        check: Try the job under the chosen CPU limit before answering.
        cpus, memory, gpus, time_limit: Your own choices, which the plan then keeps.

    The other arguments are those of `predict`.

    Raises:
        ForerunError: As `predict` does; with the code "no_fit" if no allocation fits.
    """
    began_s, name, limits = time.monotonic(), name_from(name), limits_from(cpus, memory, gpus)
    machines = [text("on", machine) for machine in ([on] if isinstance(on, str) else on)]
    by_runs = name and not command and workload is None
    job = None if by_runs else job_from(command, workload, cwd, env, knobs, dataset)
    wishes = {"deadline": deadline, "step_deadline": step_deadline, "time_limit": time_limit}
    margins = {"margin": margin, "risk": risk, "alpha": alpha, "levels": levels}
    options = {**wishes, **margins, "system": system, "prices": prices}
    goal = goal_from(options, limits, job.constraints if job else Constraints())
    order = SchedulerJob(name=name, image=image, schedule=schedule)
    goal.scheduler.check(order)
    if step_loop is not None and not goal.step_deadline_s:
        raise UsageError("--step-loop applies only with --step-deadline.")
    if goal.step_deadline_s and (not job or set(machines) - {platform.node()}):
        raise UsageError("Steps are timed where they run. Give the command, and --via if need be.")
    if not job:
        found = _from_runs(str(name), machines, goal)
    else:
        settings = {"budget": budget, "sandbox": sandbox, "network": network, "history": history}
        question = Question(
            job=job,
            policy=read_policy({**settings, "leap_with_network": leap_with_network}),
            home=home(),
            method=replace(
                method_from(job, method, None, None), fresh=named("fresh", switch, fresh)
            ),
            name=name,
            on_progress=on_progress,
        )
        require_linux("Probing a job")
        if goal.step_deadline_s:
            found = _for_steps(question, goal, step_loop)
        else:
            found = plan_for(question, goal, machines, check=named("check", switch, check))
        stdin = str(job.stdin) if job.stdin else None
        order = replace(order, command=job.at(job.knobs).command, cwd=str(job.cwd), stdin=stdin)
    forecast = replace(found.forecast, cost_s=time.monotonic() - began_s)
    return replace(found, text=goal.scheduler.render(found, order), forecast=forecast)


def plan_for(question: Question, goal: Goal, machines: Sequence[str], *, check: bool) -> Plan:
    from forerun.machines import registry as profiles

    here = platform.node()
    names = dict.fromkeys(machines or [here, *(profile.name for profile in profiles.every())])
    if strangers := goal.prices.keys() - {None, here, *names, *(p.name for p in profiles.every())}:
        raise UsageError(f"price: no machine is called {strangers.pop()!r}.")
    others = {name: profiles.machine(name).hardware for name in names if name != here}
    limits = Limits(gpus=goal.gpus)
    free = question.forecast(limits)

    def tried(cpus: float) -> Forecast:
        return question.with_threads_for(cpus).exactly().forecast(replace(limits, cpus=cpus))

    def site(name: str) -> CandidateMachine:
        if name == here:
            return replace(_this_site(free), check=tried if check else None)
        from forerun.engine.cross_machine import forecast_on

        there = forecast_on(name, None, question.job, question.name, limits, lambda _: free)
        cores, memory_bytes = others[name].cores, others[name].ram_bytes
        return CandidateMachine(name=name, cores=cores, memory_bytes=memory_bytes, free=there)

    found = choose([site(name) for name in names], goal)
    return replace(found, environment=thread_variables(found.cpus, question.job.env))


def _this_site(free: Forecast) -> CandidateMachine:
    ours = capacity()
    return CandidateMachine(
        name=platform.node(), cores=ours.cores, memory_bytes=ours.memory_bytes, free=free
    )


def _for_steps(question: Question, goal: Goal, loop: object) -> Plan:
    from forerun.estimators.leap.trace import SourceLine
    from forerun.estimators.step_timer import StepTimer
    from forerun.planning.stepping import choose_for_steps

    place = None
    if loop is not None:
        file, _, line = text("step_loop", loop).rpartition(":")
        if not file or not line.isdecimal():
            raise UsageError(f"step_loop: write {loop!r} like control.py:12.")
        place = SourceLine(file.removeprefix("./"), int(line))
    assert goal.step_deadline_s
    timer = StepTimer(question.policy, goal.step_deadline_s, place, question.on_progress)
    found = choose_for_steps(
        lambda n: timer.time(question.with_threads_for(n).job, Limits(cpus=n, gpus=goal.gpus)),
        _this_site,
        capacity().cores,
        goal,
    )
    return replace(found, environment=thread_variables(found.cpus, question.job.env))


def _from_runs(name: str, machines: Sequence[str], goal: Goal) -> Plan:
    """The machines' sizes are not known, so no more cores are offered than the runs used."""
    sites = []
    for machine in machines or [""]:
        free = by_name(name, machine or None, Limits())
        if not (free.cpu_cores or goal.levels):
            raise ForerunError("not_known", f"No run of {name!r} has its CPU use. Give --cpus.")
        used = math.ceil(((free.cpu_cores and free.cpu_cores.value) or 1) - 0.05)
        cores = max(used, 1, *goal.levels)
        sites.append(
            CandidateMachine(name=free.machine, cores=cores, memory_bytes=math.inf, free=free)
        )
    found = choose(sites, goal)
    return replace(found, environment=thread_variables(found.cpus, {}))
