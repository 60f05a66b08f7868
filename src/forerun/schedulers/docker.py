"""A plan as Docker's flags, or its whole command."""

import shlex

from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.interface import Scheduler, SchedulerJob
from forerun.schedulers.sizing import hundredths, whole_mib

SHARED_BYTES = 64 * MIB  # what a container has unasked


class Docker(Scheduler):
    takes_image = True
    note = "Docker has no time limit of its own."

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        memory = f"{whole_mib(plan.memory_bytes)}m"
        flags = [f"--cpus={hundredths(plan.cpus) / 100:g}", f"--memory={memory}"]
        flags.append(f"--memory-swap={memory}")  # or the job would swap as much again
        if plan.shared_memory_bytes:
            flags.append(f"--shm-size={whole_mib(max(plan.shared_memory_bytes, SHARED_BYTES))}m")
        flags += [f"--gpus={plan.gpus}"] if plan.gpus else []
        flags += [f"--env={name}={value}" for name, value in plan.environment.items()]
        if not job.image:
            return " ".join(flags)
        flags += ["--interactive"] if job.stdin else []
        words = ["docker run --rm", *flags, shlex.quote(job.image), job.shell_line]
        return " ".join(words).strip()
