"""A plan as a batch script for Slurm."""

import math
import re
import shlex

from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.interface import Scheduler, SchedulerJob, comment
from forerun.schedulers.sizing import whole_mib


class Slurm(Scheduler):
    overhead_bytes = 200 * MIB  # slurmstepd
    counts_minutes = True

    def grant(self, cpus: float) -> float:
        return math.ceil(cpus)

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        name = "".join(char if char.isprintable() else " " for char in job.title[:200])
        if not re.fullmatch(r"[\w.+-]+", name):
            name = '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'
        options = [f"--job-name={name}", "--nodes=1", "--ntasks=1"]
        options += slurm_options(plan.cpus, plan.memory_bytes, plan.time_limit_s)
        options += [f"--gres=gpu:{plan.gpus}"] if plan.gpus else []
        lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in options), comment(plan.machine)]
        lines += [f"export {name}={value}" for name, value in plan.environment.items()]
        if job.command:
            lines += [f"cd {shlex.quote(job.cwd)} || exit"] if job.cwd else []
            lines.append(f"exec {job.shell_line}")
        return "\n".join(lines)


def slurm_options(cpus: float | None, memory_bytes: int | None, time_s: float | None) -> list[str]:
    """Never zero, which Slurm reads as no limit."""
    options = [f"--cpus-per-task={math.ceil(cpus)}"] if cpus else []
    if memory_bytes is not None:
        options.append(f"--mem={whole_mib(memory_bytes)}M")
    if time_s is not None:
        hours, minutes = divmod(max(math.ceil(time_s / 60), 1), 60)
        days, hours = divmod(hours, 24)
        options.append(f"--time={f'{days}-' if days else ''}{hours:02}:{minutes:02}:00")
    return options
