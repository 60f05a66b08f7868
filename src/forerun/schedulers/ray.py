"""A plan as the options of a Ray task."""

import json
import math

from forerun.domain.plans import Plan
from forerun.schedulers.interface import Scheduler, SchedulerJob, require_one_node


class Ray(Scheduler):
    note = "Ray books these resources, but does not enforce them."

    def grant(self, cpus: float) -> float:
        return math.ceil(cpus) if cpus >= 1 else cpus

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        require_one_node(plan, "a Ray task")
        options: dict[str, object] = {"num_cpus": self.grant(plan.node_cpus), "num_gpus": plan.gpus}
        if plan.gpus and plan.gpu_type:
            options["accelerator_type"] = plan.gpu_type.upper()
        variables = {"runtime_env": {"env_vars": plan.environment}} if plan.environment else {}
        return json.dumps({**options, "memory": plan.memory_bytes, **variables})
