"""A plan as a batch script for PBS Professional or OpenPBS."""

import math

from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.interface import BatchScheduler, SchedulerJob, batch_text, plain_name
from forerun.schedulers.sizing import whole_mib, whole_minutes


class Pbs(BatchScheduler):
    overhead_bytes = 64 * MIB  # the login shell and its profile

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        cpus = math.ceil(plan.cpus)
        chunk = [f"select={plan.nodes}", f"ncpus={cpus * plan.node_tasks}"]
        chunk += [f"mpiprocs={plan.node_tasks}", f"ompthreads={cpus}"] if plan.tasks > 1 else []
        chunk.append(f"mem={whole_mib(plan.memory_bytes)}mb")
        chunk += [f"ngpus={plan.node_gpus}"] if plan.gpus else []
        # Without -V the job would lack the environment that it was probed in.
        options = [f"-N {plain_name(job.title)}", "-V", f"-l {':'.join(chunk)}"]
        options += ["-l place=scatter"] if plan.nodes > 1 else []
        options += [f"-l walltime={pbs_time(plan.time_limit_s)}"] if plan.time_limit_s else []
        lines = [f"#PBS {option}" for option in options]
        if plan.gpus and plan.gpu_type:
            lines.append(f"# Add to select the resource that your site has for {plan.gpu_type!r}.")
        return batch_text(plan, job, lines, "mpiexec")


def pbs_time(time_s: float) -> str:
    hours, minutes = divmod(whole_minutes(time_s), 60)
    return f"{hours:02}:{minutes:02}:00"
