"""A plan as a container's resources, a Job or a CronJob."""

import math
import re
from typing import Any

import yaml

from forerun.domain.plans import Plan
from forerun.schedulers.job import SchedulerJob, comment
from forerun.schedulers.sizing import whole_mib

LONGEST_NAME = 52  # A CronJob adds 11 characters to it, and a label may have 63.


class _Text(str):
    """Always quoted, since Kubernetes reads a bare `y` or `1e3` as a switch or a number."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(
    _Text, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", str(text), '"')
)


def manifest(plan: Plan, order: SchedulerJob) -> str:
    container, volumes = _container(plan), _volumes(plan)
    head = [comment(plan.machine)]
    if order.image:
        return "\n".join([*head, _dumped(_job(plan, order, container, volumes))])
    if volumes:
        head += ["# The pod also needs:", *(f"#   {x}" for x in _dumped(volumes).splitlines())]
    return "\n".join([*head, _dumped(container)])


def _container(plan: Plan) -> dict[str, Any]:
    requests = {
        "cpu": f"{math.ceil(round(plan.cpus * 1000, 6))}m",
        "memory": f"{whole_mib(plan.memory_bytes)}Mi",
    }
    limits = requests | ({"nvidia.com/gpu": _Text(plan.gpus)} if plan.gpus else {})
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
    plan: Plan, order: SchedulerJob, container: dict[str, Any], volumes: dict[str, Any]
) -> dict[str, Any]:
    label = re.sub(r"[^a-z0-9]+", "-", order.title.lower()).strip("-")[:LONGEST_NAME].rstrip("-")
    metadata: dict[str, Any] = {"name": _Text(label or "job")}
    if order.name and order.name != label:
        metadata["annotations"] = {"forerun/name": _Text(order.name)}
    words = ("sh", "-c", f"exec {order.shell_line}") if order.stdin else order.command
    # Kubernetes expands $(NAME), and turns $$ into $.
    command = [_Text(re.sub(r"\$(?=[$(])", "$$", word)) for word in words]
    what = {"name": "job", "image": _Text(order.image), **({"command": command} if words else {})}
    pod = {"restartPolicy": "Never", "containers": [what | container], **volumes}
    spec: dict[str, Any] = {"backoffLimit": 0}  # A rerun would repeat the job's side effects.
    if plan.time_limit_s:
        spec["activeDeadlineSeconds"] = plan.time_limit_s
    spec["template"] = {"spec": pod}
    if order.schedule:
        timing = {"schedule": _Text(order.schedule), "concurrencyPolicy": "Forbid"}
        spec = {**timing, "jobTemplate": {"spec": spec}}
    kind = "CronJob" if order.schedule else "Job"
    return {"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec}


def _dumped(document: dict[str, Any]) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=math.inf).rstrip("\n")
