"""A plan as a container's resources, a Job or a CronJob."""

import math
import re
from dataclasses import replace
from typing import Any

import yaml

from forerun.domain.errors import UsageError
from forerun.domain.plans import Plan
from forerun.schedulers.interface import Scheduler, SchedulerJob, comment
from forerun.schedulers.sizing import whole_mib

LONGEST_NAME = 52  # A CronJob adds 11 characters to it, and a label may have 63.
PULL_S = 900  # for the image, which the pod's clock counts too
_PRODUCT = re.compile(r"(?:NVIDIA|Tesla|Quadro)-[\w.-]+")  # as the nodes' label has it
_MACROS = ("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DAYS = "sun|mon|tue|wed|thu|fri|sat"
_FIELDS = ((0, 59, "0"), (0, 23, "0"), (1, 31, "1"), (1, 12, _MONTHS), (0, 6, _DAYS))


class _Text(str):
    """Always quoted, since Kubernetes reads a bare `y` or `1e3` as a switch or a number."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(
    _Text, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"')
)


class Kubernetes(Scheduler):
    takes_image = True

    def check(self, job: SchedulerJob) -> None:
        super().check(replace(job, schedule=None) if job.image else job)
        if job.schedule is not None and not _is_schedule(job.schedule):
            raise UsageError(
                f"schedule: {job.schedule!r} is not minute (0-59), hour (0-23), day (1-31), month "
                "(1-12) and weekday (0-6). Write it like '0 2 * * *' or @daily."
            )

    def render(self, plan: Plan, job: SchedulerJob) -> str:
        container, pod = _container(plan), _volumes(plan)
        head = [comment(plan.machine)]
        if plan.gpus and plan.gpu_type and _PRODUCT.fullmatch(plan.gpu_type):
            pod["nodeSelector"] = {"nvidia.com/gpu.product": _Text(plan.gpu_type)}
        elif plan.gpus and plan.gpu_type:
            head.append(
                f"# Add the nodeSelector that your cluster has for {plan.gpu_type!r} cards."
            )
        if plan.nodes > 1:
            head.append(f"# For each of {plan.nodes} pods, which share {plan.tasks} tasks.")
        if job.image:
            return "\n".join([*head, _dumped(_job(plan, job, container, pod))])
        if pod:
            head += ["# The pod also needs:", *(f"#   {x}" for x in _dumped(pod).splitlines())]
        return "\n".join([*head, _dumped(container)])


def _container(plan: Plan) -> dict[str, Any]:
    requests = {
        "cpu": f"{math.ceil(round(plan.node_cpus * 1000, 6))}m",
        "memory": f"{whole_mib(plan.memory_bytes)}Mi",
    }
    limits = requests | ({"nvidia.com/gpu": _Text(plan.node_gpus)} if plan.gpus else {})
    container: dict[str, Any] = {"resources": {"requests": requests, "limits": limits}}
    if plan.environment:
        container["env"] = [{"name": k, "value": _Text(v)} for k, v in plan.environment.items()]
    if plan.shared_memory_bytes:
        container["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]
    return container


def _volumes(plan: Plan) -> dict[str, Any]:
    folder = {"medium": "Memory", "sizeLimit": f"{whole_mib(plan.shared_memory_bytes)}Mi"}
    return {"volumes": [{"name": "shm", "emptyDir": folder}]} if plan.shared_memory_bytes else {}


def _job(
    plan: Plan, job: SchedulerJob, container: dict[str, Any], extras: dict[str, Any]
) -> dict[str, Any]:
    label = re.sub(r"[^a-z0-9]+", "-", job.title.lower()).strip("-")[:LONGEST_NAME].rstrip("-")
    metadata: dict[str, Any] = {"name": _Text(label or "job")}
    if job.name and job.name != label:
        metadata["annotations"] = {"forerun/name": _Text(job.name)}
    words = ("sh", "-c", f"exec {job.shell_line}") if job.stdin else job.command
    # Kubernetes expands $(NAME), and turns $$ into $.
    command = [_Text(re.sub(r"\$(?=[$(])", "$$", word)) for word in words]
    what = {"name": "job", "image": _Text(job.image), **({"command": command} if words else {})}
    pod = {"restartPolicy": "Never", "containers": [what | container], **extras}
    spec: dict[str, Any] = {"backoffLimit": 0}  # A rerun would repeat the job's side effects.
    if plan.time_limit_s:  # The Job's own deadline would count the wait for a node.
        pod["activeDeadlineSeconds"] = plan.time_limit_s + PULL_S
    if plan.nodes > 1:
        spec |= {"completionMode": "Indexed", "completions": plan.nodes, "parallelism": plan.nodes}
    spec["template"] = {"spec": pod}
    if job.schedule:
        timing = {"schedule": _Text(job.schedule), "concurrencyPolicy": "Forbid"}
        spec = {**timing, "jobTemplate": {"spec": spec}}
    kind = "CronJob" if job.schedule else "Job"
    return {"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _dumped(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=math.inf).rstrip("\n")


def _is_schedule(schedule: str) -> bool:
    fields = schedule.lower().split()
    return schedule in _MACROS or (len(fields) == 5 and all(map(_is_field, fields, _FIELDS)))


def _is_field(field: str, rule: tuple[int, int, str]) -> bool:
    least, most, names = rule
    value = f"(?:[0-9]{{1,2}}|{names})"
    part = rf"(?:[*?]|{value}(?:-{value})?)(?:/[1-9][0-9]?)?"
    numbers = re.findall(r"(?<![/0-9])[0-9]+", field)
    return bool(re.fullmatch(f"{part}(?:,{part})*", field)) and all(
        least <= int(number) <= most for number in numbers
    )
