"""What a scheduler is told, and what each one must provide."""

import math
import os
import re
import shlex
from dataclasses import dataclass

from forerun.domain.errors import NoFit, UsageError
from forerun.domain.plans import Plan

_IMAGE = re.compile(r"[A-Za-z0-9\[][\w.:/@\[\]+-]{0,511}", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class SchedulerJob:
    """`command` is empty for a job that is known only by its name."""

    command: tuple[str, ...] = ()
    cwd: str | None = None
    stdin: str | None = None
    name: str | None = None
    image: str | None = None
    schedule: str | None = None

    @property
    def title(self) -> str:
        script = (word for word in self.command[:3] if re.fullmatch(r"[^-\s]\S*\.(py|sh|R)", word))
        return self.name or os.path.basename(next(script, self.command[0]))

    @property
    def shell_line(self) -> str:
        line = shlex.join(self.command) + (f" < {shlex.quote(self.stdin)}" if self.stdin else "")
        return line.replace("\r\n", "\r''\n")  # sbatch refuses a script with DOS line ends.


class Scheduler:
    """As it stands, that of a plan for no system. A subclass overrides what differs."""

    name: str | None = None  # as the registry has it
    overhead_bytes = 0  # of its own processes, where they count against the job's limit
    counts_minutes = False  # Its users would read a bare `--time-limit 30` as minutes.
    takes_image = False
    note = ""  # shown below a plan

    def grant(self, cpus: float) -> float:
        """The least that it can give a job that wants so many cores."""
        return cpus

    def render(self, plan: Plan, job: SchedulerJob) -> str | None:
        """The plan in its own units, always rounded up."""
        return None

    def check(self, job: SchedulerJob) -> None:
        """Refuses, before any probe, what it can't write."""
        if job.image is not None and not self.takes_image:
            raise UsageError("--image applies only with --for k8s or --for docker.")
        if job.image is not None and not _IMAGE.fullmatch(job.image):
            raise UsageError(f"image: {job.image!r} is not a name such as python:3.12.")
        if job.schedule is not None:
            raise UsageError("--schedule makes a CronJob, which needs --for k8s and --image.")


class BatchScheduler(Scheduler):
    """One that takes a script of directives, and gives whole cores for whole minutes."""

    counts_minutes = True

    def grant(self, cpus: float) -> float:
        return math.ceil(cpus)


def comment(machine: str) -> str:
    return f"# Planned by forerun for the speed of {machine!r}."


def require_one_node(plan: Plan, system: str) -> None:
    if plan.nodes > 1:
        raise NoFit(
            f"The job runs on {plan.nodes} nodes, and {system} gives it one. "
            "Plan it --for slurm, pbs, lsf or k8s."
        )


def batch_text(plan: Plan, job: SchedulerJob, directives: list[str], launcher: str) -> str:
    """`launcher` starts the tasks of a job that has several."""
    lines = ["#!/bin/bash", *directives, comment(plan.machine)]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in plan.environment.items()]
    if job.command:
        lines += [f"cd {shlex.quote(job.cwd)} || exit"] if job.cwd else []
        lines.append(f"exec {f'{launcher} ' * (plan.tasks > 1)}{job.shell_line}")
    return "\n".join(lines)


def plain_name(text: str) -> str:
    """For a scheduler that allows few characters in a name."""
    return re.sub(r"[^\w.+-]+", "_", text, flags=re.ASCII).strip("_.+-")[:200] or "job"
