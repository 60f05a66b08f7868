"""Assemble a plan around the machine and the CPU limit that were chosen."""

import math
from collections.abc import Sequence
from dataclasses import replace

from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.estimates import with_cap_to_scale
from forerun.domain.forecast import Forecast, Shape, without_trait
from forerun.domain.notices import Code, Notice, Trait
from forerun.domain.plans import Option, Plan, StepTimes
from forerun.domain.units import format_duration
from forerun.planning import needs
from forerun.planning.goal import CandidateMachine, Goal
from forerun.schedulers import sizing


def assemble(
    goal: Goal,
    machine: CandidateMachine,
    cpus: float,
    forecast: Forecast,
    *,
    checked: bool,
    notices: Sequence[Notice],
    follows: bool = False,
    options: tuple[Option, ...] = (),
    steps: tuple[StepTimes, ...] = (),
) -> Plan:
    """`forecast` is the job's under that limit. The planner adds the variables and the text."""
    forecast = with_cap_to_scale(without_trait(forecast, Trait.PLANNED))
    memory_bytes, warnings = needs.memory_for(forecast, goal, machine)
    if not (checked or follows) and not machine.keeps_cores:
        message = (
            f"The job was not tried on {cpus:g} core{'s' * (cpus != 1)} of {machine.name}. "
            "Threads beyond a limit can make it far slower than is worked out here."
        )
        warnings.append(Notice(Code.UNCHECKED, message))
    time_limit_s, risks = _time_limit_s(forecast, goal)
    shape = forecast.shape or Shape()
    plan = Plan(
        machine=machine.name,
        cpus=cpus / shape.tasks if machine.keeps_cores else cpus,
        memory_bytes=memory_bytes,
        time_limit_s=time_limit_s,
        gpus=gpus_for(forecast, goal),
        gpu_type=shape.gpu_type,
        nodes=shape.nodes,
        tasks=shape.tasks,
        shared_memory_bytes=sizing.shared_memory_bytes(forecast),
        deadline_s=goal.deadline_s,
        step_deadline_s=goal.step_deadline_s,
        margin=goal.margin,
        risk=goal.risk if goal.margin == "risk" and goal.deadline_s else None,
        checked=checked,
        options=options,
        steps=steps,
        warnings=(*warnings, *risks, *notices),
        forecast=forecast,
    )
    return priced(plan, goal)


def priced(plan: Plan, goal: Goal) -> Plan:
    """For one run, or for an hour of a loop that may never end."""
    price, wall = goal.price(plan.machine), plan.forecast.wall_s
    billed_s = 3600 if plan.steps else wall.value or wall.low
    amounts = plan.cpus * plan.tasks, plan.memory_bytes * plan.nodes, plan.gpus
    return replace(plan, cost=price.of(billed_s, *amounts) if price else None)


def gpus_for(forecast: Forecast, goal: Goal) -> int:
    return sizing.gpus_of(forecast) if goal.gpus is None else goal.gpus


def require_own_limits(bound: Forecast, goal: Goal) -> None:
    """Only the user's own time limit can stand in for a time that is not known."""
    if goal.deadline_s or not goal.time_limit_s:
        raise ForerunError(
            "lower_bound",
            f"The job is only known to take over {format_duration(bound.wall_s.low)}, so no "
            f"plan follows. {needs.why(bound)}Or choose --time-limit and --memory yourself, "
            "with no deadline. For a loop that never ends, use --step-deadline.",
        )


def _time_limit_s(forecast: Forecast, goal: Goal) -> tuple[int | None, list[Notice]]:
    wall, own_s = forecast.wall_s, goal.time_limit_s
    if goal.step_deadline_s:  # The loop may never end.
        return math.ceil(own_s) if own_s else None, []
    if wall.high is None:
        require_own_limits(forecast, goal)
    # The deadline is held against the likely end, but a run that goes on must not be killed.
    stop = forecast.early_stop
    longest = stop.cap_s if stop else wall
    if not own_s:
        longest_s = max(longest.high or 0, goal.counted_s(longest))
        late = []
        if stop and stop.likely_s and longest_s > (goal.deadline_s or math.inf):
            message = (
                f"The deadline is met only if the loop at {stop.where} stops early, as it did in "
                f"the probe. The time limit allows for all of it: {format_duration(longest_s)}."
            )
            late.append(Notice(Code.NEEDS_EARLY_STOP, message))
        return sizing.time_limit_s(forecast, longest_s), late
    if own_s < (least_s := wall.value or wall.low):
        raise NoFit(f"The job takes {format_duration(least_s)}, more than --time-limit.")
    reach = f"may take {format_duration(longest.high)}" if longest.high else "has no known end"
    risky = [Notice(Code.OWN_LIMIT, f"The job {reach}, and may be killed at --time-limit.")]
    return math.ceil(own_s), risky if own_s < (longest.high or math.inf) else []
