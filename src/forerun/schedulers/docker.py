"""A plan as Docker's flags, or its whole command."""

import shlex

from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.interface import Scheduler, SchedulerJob, require_one_node
from forerun.schedulers.sizing import hundredths, whole_mib

SHARED_BYTES = 64 * MIB  # what a container has unasked


class Docker(Scheduler):
    takes_image = True
    note = "Docker has no time limit of its own."

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        require_one_node(plan, "Docker")
        memory = f"{whole_mib(plan.memory_bytes)}m"
        flags = [f"--cpus={hundredths(plan.node_cpus) / 100:g}", f"--memory={memory}"]
        flags.append(f"--memory-swap={memory}")  # or the job would swap as much again
        if plan.shared_memory_bytes:
            flags.append(f"--shm-size={whole_mib(max(plan.shared_memory_bytes, SHARED_BYTES))}m")
        if plan.gpus:
            flags.append("--runtime=nvidia" if _is_for_jetson(plan) else f"--gpus={plan.gpus}")
        flags += [shlex.quote(f"--env={name}={value}") for name, value in plan.environment.items()]
        if not job.image:
            return " ".join(flags)
        flags += ["--interactive"] if job.stdin else []
        words = ["docker run --rm", *flags, shlex.quote(job.image), job.shell_line]
        return " ".join(words).strip()


def _is_for_jetson(plan: Plan) -> bool:
    """Docker refuses --gpus there. The names are the device tree's and NVML's."""
    gpus = plan.forecast.gpus if plan.forecast else ()
    return any(word in gpu.name for gpu in gpus for word in ("Jetson", "nvgpu"))
