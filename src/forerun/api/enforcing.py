"""Run a job under a plan."""

import platform
from collections.abc import Callable
from dataclasses import replace

from forerun.api.plans import plan_for
from forerun.api.question import Question, name_from
from forerun.config import home, read_policy
from forerun.domain.forecast import Progress
from forerun.domain.plans import Plan
from forerun.domain.workload import Limits, Workload
from forerun.requests.goals import goal_from


def planned(
    job: Workload,
    limits: Limits,
    deadline: object,
    name: object,
    history: object,
    on_progress: Callable[[Progress], None] | None = None,
) -> tuple[Workload, Limits, Plan]:
    """The job and its limits as this machine's plan has them."""
    goal = goal_from({"deadline": deadline}, limits, job.constraints)
    policy = read_policy({"history": history})
    question = Question(
        job=job, policy=policy, home=home(), name=name_from(name), on_progress=on_progress
    )
    plan = plan_for(question, goal, [platform.node()], check=True)
    limits = replace(limits, cpus=plan.cpus, memory_bytes=plan.memory_bytes)
    return question.with_threads_for(plan.cpus).job, limits, plan
