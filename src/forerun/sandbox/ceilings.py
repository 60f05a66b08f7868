"""The limits that protect the machine from a runaway job, whether or not any was asked for."""

import resource
import shutil
from dataclasses import dataclass
from pathlib import Path

from forerun.domain.units import GIB, MIB
from forerun.domain.workload import Limits
from forerun.telemetry.machine import capacity

_MOST_TASKS = 4096
_TASKS_PER_CORE = 256  # Each data loader worker may start a thread per core.


@dataclass(frozen=True, kw_only=True)
class Ceilings:
    memory_bytes: int
    tasks: int  # processes and threads
    disk_bytes: int
    io_bytes_s: int | None = None  # for reads and for writes of each disk; only where asked for


def protective_ceilings(limits: Limits, scratch: Path) -> Ceilings:
    """Most of what is free now, or the memory that was asked for if that is less."""
    machine = capacity()
    reserve_bytes = min(machine.available_bytes // 10, 4 * GIB)
    memory_bytes = max(machine.available_bytes - reserve_bytes, 64 * MIB)
    tasks = max(_MOST_TASKS, int(machine.cores * _TASKS_PER_CORE))
    allowances = (resource.getrlimit(resource.RLIMIT_NPROC)[0], _pid_max())
    return Ceilings(
        memory_bytes=min(memory_bytes, limits.memory_bytes or memory_bytes),
        tasks=min([tasks, *(allowance // 2 for allowance in allowances if allowance > 0)]),
        disk_bytes=shutil.disk_usage(scratch).free // 2,
    )


def _pid_max() -> int:
    try:
        return int(Path("/proc/sys/kernel/pid_max").read_text())
    except OSError:
        return 0
