"""A plan as a batch script for LSF 10."""

import math

from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.interface import BatchScheduler, SchedulerJob, batch_text, plain_name
from forerun.schedulers.sizing import whole_mib, whole_minutes


class Lsf(BatchScheduler):
    overhead_bytes = 64 * MIB  # res, which starts the job

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        cpus = math.ceil(plan.cpus)
        span = f"ptile={cpus * plan.node_tasks}" if plan.nodes > 1 else "hosts=1"
        # Each site chooses the unit of a bare number, and whether it counts for each slot.
        memory = f"{whole_mib(plan.memory_bytes)}MB"
        scope = "/host" * (cpus * plan.tasks > 1)
        options = [f"-J {plain_name(job.title)}", f"-n {cpus * plan.tasks}"]
        options += [f'-R "span[{span}] rusage[mem={memory}{scope}]"', f"-M {memory}"]
        options += [f"-W {lsf_time(plan.time_limit_s)}"] if plan.time_limit_s else []
        if plan.gpus:
            card = f":gmodel={plain_name(plan.gpu_type)}" if plan.gpu_type else ""
            options.append(f'-gpu "num={plan.node_gpus}{card}"')
        lines = [f"#BSUB {option}" for option in options]
        return batch_text(plan, job, lines, f"mpirun -n {plan.tasks}")


def lsf_time(time_s: float) -> str:
    hours, minutes = divmod(whole_minutes(time_s), 60)
    return f"{hours}:{minutes:02}"
