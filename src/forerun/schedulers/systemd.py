"""A plan as a systemd scope, which keeps the caller's environment, folder and terminal."""

import shlex
import subprocess

from forerun.domain.plans import Plan
from forerun.schedulers.interface import Scheduler, SchedulerJob, require_one_node
from forerun.schedulers.sizing import hundredths, whole_mib

# From version 258 a scope expands variables in its command. Before 254 there is no such flag.
_AS_TYPED = "$(systemd-run --help | grep -q expand-environment && echo --expand-environment=no)"


class Systemd(Scheduler):
    def render(self, plan: Plan, job: SchedulerJob) -> str:
        require_one_node(plan, "systemd")
        properties = [f"CPUQuota={hundredths(plan.node_cpus)}%"]
        properties += [f"MemoryMax={whole_mib(plan.memory_bytes)}M", "MemorySwapMax=0"]
        timer = []
        if plan.time_limit_s and _scopes_lack_time_limits():
            timer = [f"timeout {plan.time_limit_s}"]
        elif plan.time_limit_s:
            properties.append(f"RuntimeMaxSec={plan.time_limit_s}")
        words = ["systemd-run --user --scope", *(f"-p {item}" for item in properties)]
        words += [shlex.quote(f"--setenv={k}={v}") for k, v in plan.environment.items()]
        words += [_AS_TYPED] if any("$" in word for word in job.command) else []
        return " ".join([*words, "--", *timer, job.shell_line]).strip()


def _scopes_lack_time_limits() -> bool:
    """Whether this machine's systemd is older than 244, as RHEL 8's is."""
    try:
        words = subprocess.check_output(["systemd-run", "--version"], timeout=5).split()
        return int(words[1]) < 244
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return False
