"""How much of this machine we may really use."""

import os
from dataclasses import dataclass
from pathlib import Path

from forerun.telemetry import hierarchy
from forerun.telemetry.kernel_files import read_fields, read_int


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """What is left to us by the hardware, our affinity mask and every cgroup above us."""

    cores: float
    memory_bytes: int
    available_bytes: int  # free now, or held by cache that the kernel would drop


def capacity(proc: Path = hierarchy.PROC) -> Capacity:
    """The cores and memory that a job started from this process could have."""
    cgroups = hierarchy.own_cgroups(proc)
    cores = float(
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    if quota := hierarchy.cpu_quota(hierarchy.folder_of("cpu", cgroups)):
        cores = min(cores, quota.cores)
    memory_bytes, available_bytes = system_memory_bytes(proc)
    for group in hierarchy.lineage(hierarchy.folder_of("memory", cgroups)):
        if (limit_bytes := hierarchy.memory_limit_bytes(group)) is not None:
            memory_bytes = min(memory_bytes, limit_bytes)
            available_bytes = min(available_bytes, max(0, limit_bytes - _held_bytes(group)))
    return Capacity(cores=cores, memory_bytes=memory_bytes, available_bytes=available_bytes)


def system_memory_bytes(proc: Path = hierarchy.PROC) -> tuple[int, int]:
    """The whole machine's memory: in total, and available now."""
    fields = read_fields(proc / "meminfo", "MemTotal", "MemAvailable")
    if len(fields) == 2:
        return fields["MemTotal"], fields["MemAvailable"]
    import psutil  # Only off Linux: the import would slow every job's start.

    memory = psutil.virtual_memory()
    return memory.total, memory.available


def _held_bytes(group: Path) -> int:
    """What a group uses, less the file cache that the kernel would drop."""
    used_bytes = read_int(group / "memory.current")
    cache: tuple[str, ...] = ("active_file", "inactive_file")
    if used_bytes is None:
        used_bytes = read_int(group / "memory.usage_in_bytes") or 0
        cache = ("total_active_file", "total_inactive_file")
    return max(0, used_bytes - sum(read_fields(group / "memory.stat", *cache).values()))
