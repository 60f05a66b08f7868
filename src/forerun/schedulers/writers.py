"""A plan in each system's own units, always rounded up."""

import json
import math
import re
import shlex

from forerun.domain.plans import Plan
from forerun.domain.units import MIB
from forerun.schedulers.job import SchedulerJob, comment
from forerun.schedulers.sizing import whole_mib

DOCKER_SHARED_BYTES = 64 * MIB  # what a container has unasked
# From version 258 a scope expands variables in its command. Before 254 there is no such flag.
_AS_TYPED = "$(systemd-run --help | grep -q expand-environment && echo --expand-environment=no)"


def written(plan: Plan, order: SchedulerJob) -> str | None:
    if order.system == "k8s":
        from forerun.schedulers.kubernetes import manifest

        return manifest(plan, order)
    writers = {"slurm": _slurm, "docker": _docker, "systemd": _systemd, "ray": _ray}
    return writers[order.system](plan, order) if order.system else None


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


def _slurm(plan: Plan, order: SchedulerJob) -> str:
    name = "".join(char if char.isprintable() else " " for char in order.title[:200])
    if not re.fullmatch(r"[\w.+-]+", name):
        name = '"' + re.sub(r'["\\]', r"\\\g<0>", name) + '"'
    options = [f"--job-name={name}", "--nodes=1", "--ntasks=1"]
    options += slurm_options(plan.cpus, plan.memory_bytes, plan.time_limit_s)
    options += [f"--gres=gpu:{plan.gpus}"] if plan.gpus else []
    lines = ["#!/bin/bash", *(f"#SBATCH {option}" for option in options), comment(plan.machine)]
    lines += [f"export {name}={value}" for name, value in plan.environment.items()]
    if order.command:
        lines += [f"cd {shlex.quote(order.cwd)} || exit"] if order.cwd else []
        lines.append(f"exec {order.shell_line}")
    return "\n".join(lines)


def _docker(plan: Plan, order: SchedulerJob) -> str:
    memory = f"{whole_mib(plan.memory_bytes)}m"
    flags = [f"--cpus={_hundredths(plan.cpus) / 100:g}", f"--memory={memory}"]
    flags.append(f"--memory-swap={memory}")  # or the job would swap as much again
    if plan.shared_memory_bytes:
        flags.append(f"--shm-size={whole_mib(max(plan.shared_memory_bytes, DOCKER_SHARED_BYTES))}m")
    flags += [f"--gpus={plan.gpus}"] if plan.gpus else []
    flags += [f"--env={name}={value}" for name, value in plan.environment.items()]
    if not order.image:
        return " ".join(flags)
    flags += ["--interactive"] if order.stdin else []
    return (
        f"docker run --rm {' '.join(flags)} {shlex.quote(order.image)} {order.shell_line}".strip()
    )


def _systemd(plan: Plan, order: SchedulerJob) -> str:
    """A scope, since that keeps the caller's environment, folder and terminal."""
    properties = [f"CPUQuota={_hundredths(plan.cpus)}%"]
    properties += [f"MemoryMax={whole_mib(plan.memory_bytes)}M", "MemorySwapMax=0"]
    properties += [f"RuntimeMaxSec={plan.time_limit_s}"] if plan.time_limit_s else []
    words = ["systemd-run --user --scope", *(f"-p {item}" for item in properties)]
    words += [f"--setenv={name}={value}" for name, value in plan.environment.items()]
    words += [_AS_TYPED] if any("$" in word for word in order.command) else []
    return " ".join([*words, "--", order.shell_line]).strip()


def _ray(plan: Plan, _order: SchedulerJob) -> str:
    cpus = math.ceil(plan.cpus) if plan.cpus > 1 else plan.cpus  # Ray takes no fraction above 1.
    options = {"num_cpus": cpus if cpus % 1 else int(cpus), "num_gpus": plan.gpus}
    variables = {"runtime_env": {"env_vars": plan.environment}} if plan.environment else {}
    return json.dumps({**options, "memory": plan.memory_bytes, **variables})


def _hundredths(cpus: float) -> int:
    return math.ceil(round(cpus * 100, 6))
