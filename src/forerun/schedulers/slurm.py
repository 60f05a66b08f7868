"""A plan as a batch script for Slurm."""

import math
import re

from forerun.domain.forecast import Shape
from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.interface import BatchScheduler, SchedulerJob, batch_text, plain_name
from forerun.schedulers.sizing import whole_mib, whole_minutes


class Slurm(BatchScheduler):
    overhead_bytes = 200 * MIB  # slurmstepd

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        name = "".join(char if char.isprintable() else " " for char in job.title[:200])
        if not re.fullmatch(r"[\w.+-]+", name):
            name = '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'
        shape = Shape(nodes=plan.nodes, tasks=plan.tasks, gpus=plan.gpus, gpu_type=plan.gpu_type)
        options = [f"--job-name={name}", *shape_options(shape)]
        options += slurm_options(plan.cpus, plan.memory_bytes, plan.time_limit_s)
        return batch_text(plan, job, [f"#SBATCH {option}" for option in options], "srun")


def shape_options(shape: Shape) -> list[str]:
    options = [f"--nodes={shape.nodes}", f"--ntasks={shape.tasks}"]
    options += [f"--ntasks-per-node={shape.tasks_per_node}"] if shape.nodes > 1 else []
    if shape.gpus:
        card = f"{plain_name(shape.gpu_type)}:" if shape.gpu_type else ""
        options.append(f"--gres=gpu:{card}{math.ceil(shape.gpus / shape.nodes)}")
    return options


def slurm_options(cpus: float | None, memory_bytes: int | None, time_s: float | None) -> list[str]:
    """Never zero, which Slurm reads as no limit."""
    options = [f"--cpus-per-task={math.ceil(cpus)}"] if cpus else []
    if memory_bytes is not None:
        options.append(f"--mem={whole_mib(memory_bytes)}M")
    if time_s is not None:
        options.append(f"--time={slurm_time(time_s)}")
    return options


def slurm_time(time_s: float) -> str:
    hours, minutes = divmod(whole_minutes(time_s), 60)
    days, hours = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hours:02}:{minutes:02}:00"
