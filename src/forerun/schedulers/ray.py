"""A plan as the options of a Ray task."""

import json
import math

from forerun.domain.plans import Plan
from forerun.schedulers.interface import Scheduler, SchedulerJob


class Ray(Scheduler):
    note = "Ray books these resources, but does not enforce them."

    def grant(self, cpus: float) -> float:
        return math.ceil(cpus) if cpus >= 1 else cpus

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        options = {"num_cpus": self.grant(plan.cpus), "num_gpus": plan.gpus}
        variables = {"runtime_env": {"env_vars": plan.environment}} if plan.environment else {}
        return json.dumps({**options, "memory": plan.memory_bytes, **variables})
