"""A plan as a systemd scope, which keeps the caller's environment, folder and terminal."""

from forerun.domain.plans import Plan
from forerun.schedulers.interface import Scheduler, SchedulerJob
from forerun.schedulers.sizing import hundredths, whole_mib

# From version 258 a scope expands variables in its command. Before 254 there is no such flag.
_AS_TYPED = "$(systemd-run --help | grep -q expand-environment && echo --expand-environment=no)"


class Systemd(Scheduler):
    def render(self, plan: Plan, job: SchedulerJob) -> str:
        properties = [f"CPUQuota={hundredths(plan.cpus)}%"]
        properties += [f"MemoryMax={whole_mib(plan.memory_bytes)}M", "MemorySwapMax=0"]
        properties += [f"RuntimeMaxSec={plan.time_limit_s}"] if plan.time_limit_s else []
        words = ["systemd-run --user --scope", *(f"-p {item}" for item in properties)]
        words += [f"--setenv={name}={value}" for name, value in plan.environment.items()]
        words += [_AS_TYPED] if any("$" in word for word in job.command) else []
        return " ".join([*words, "--", job.shell_line]).strip()
