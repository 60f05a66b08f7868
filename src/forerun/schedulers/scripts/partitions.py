"""Hold a request against the limits of Slurm's partitions."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from forerun.domain.forecast import Shape
from forerun.domain.plans import Resources
from forerun.domain.units import MIB, format_bytes, format_duration, parse_duration

TIMEOUT_S = 10
_BINS = ("/usr/bin", "/bin")
_CONFIGS = ("/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf")


@dataclass(frozen=True, kw_only=True)
class NodeKind:
    cpus: int
    memory_bytes: int
    gpus: int


@dataclass(frozen=True, kw_only=True)
class Partition:
    name: str
    is_default: bool
    is_up: bool
    most_time_s: float
    most_nodes: float
    most_node_cpus: float
    most_node_bytes: float
    kinds: tuple[NodeKind, ...]

    def objections(self, shape: Shape, wanted: Resources) -> Iterator[str]:
        """What it allows, for each limit that the request is beyond."""
        cpus = (wanted.cpus or 1) * (shape.tasks_per_node if shape.nodes > 1 else 1)
        gpus = -(-shape.gpus // shape.nodes)
        if (wanted.time_s or 0) > self.most_time_s:
            yield format_duration(self.most_time_s)
        if shape.nodes > self.most_nodes:
            yield f"{self.most_nodes:g} nodes"
        if not (kinds := [kind for kind in self.kinds if kind.gpus >= gpus]):
            yield from [f"{max(k.gpus for k in self.kinds)} GPUs a node"] if self.kinds else []
            return
        if cpus > (most_cpus := min(max(k.cpus for k in kinds), self.most_node_cpus)):
            yield f"{most_cpus:g} cores a node"
        kinds = [kind for kind in kinds if kind.cpus >= cpus] or kinds
        most_bytes = min(max(kind.memory_bytes for kind in kinds), self.most_node_bytes)
        if (wanted.memory_bytes or 0) > most_bytes:
            yield f"{format_bytes(most_bytes)} a node"


def named_in(partitions: Sequence[Partition], names: str | None) -> list[Partition]:
    """Those that a job may go to, by its --partition."""
    return [p for p in partitions if (p.name in names.split(",") if names else p.is_default)]


def read_partitions() -> list[Partition]:
    """Empty away from a cluster, or where its controller does not answer."""
    program = shutil.which("scontrol")
    # With no configuration, a distribution's scontrol would search the network for a cluster.
    configured = os.environ.keys() & {"SLURM_CONF", "SLURM_CONF_SERVER"}
    if not program or not (
        configured or any(map(os.path.exists, _CONFIGS)) or os.path.dirname(program) not in _BINS
    ):
        return []
    try:
        listed = _output("scontrol", "--oneliner", "show", "partition")
        nodes = _output("sinfo", "--noheader", "--exact", "--format=%R %c %m %G")
        rows = [row.split() for row in nodes.splitlines()]
        fields = (dict(re.findall(r"(\w+)=(\S+)", line)) for line in listed.splitlines())
        return [_partition(one, rows) for one in fields if "PartitionName" in one]
    except (OSError, subprocess.SubprocessError, ValueError):
        return []


def _output(*command: str) -> str:
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=TIMEOUT_S)


def _partition(fields: Mapping[str, str], rows: list[list[str]]) -> Partition:
    def most(name: str) -> float:
        return int(fields[name]) or math.inf if fields.get(name, "").isdecimal() else math.inf

    time = fields.get("MaxTime", "")
    kinds = (
        NodeKind(
            cpus=int(cpus.rstrip("+")),
            memory_bytes=int(memory.rstrip("+")) * MIB,
            gpus=sum(map(int, re.findall(r"\bgpu(?::[^:,(]+)?:([0-9]+)", gres))),
        )
        for name, cpus, memory, gres in rows
        if name == fields["PartitionName"]
    )
    return Partition(
        name=fields["PartitionName"],
        is_default=fields.get("Default") == "YES",
        is_up=fields.get("State") == "UP",
        most_time_s=parse_duration(time) if re.search("[1-9]", time) else math.inf,
        most_nodes=most("MaxNodes"),
        most_node_cpus=most("MaxCPUsPerNode"),
        most_node_bytes=most("MaxMemPerNode") * MIB,
        kinds=tuple(kinds),
    )
