"""Tells when a running job has gone past a ceiling."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

from forerun.sandbox.ceilings import Ceilings
from forerun.sandbox.cgroup import JobCgroup
from forerun.sandbox.helper.files import disk_use_bytes
from forerun.telemetry.kernel_files import read_fields
from forerun.telemetry.meter import Meter

Stop = Literal["timeout", "memory", "disk", "processes"]


class CeilingWatch:
    """Reads the cgroup's event counts where it enforces a limit, and the samples otherwise."""

    def __init__(self, ceilings: Ceilings, cgroup: JobCgroup, meter: Meter, scratch: Path) -> None:
        self._ceilings = ceilings
        self._cgroup = cgroup
        self._meter = meter
        self._scratch = scratch
        self._free_bytes = shutil.disk_usage(scratch).free
        self._samples_seen = 0

    def breach(self) -> Stop | None:
        if self._over_memory():
            return "memory"
        if self._over_tasks():
            return "processes"
        return "disk" if self._over_disk() else None

    def _over_memory(self) -> bool:
        if self._cgroup.counters and self._cgroup.counters.oom_kills():
            return True
        fresh = self._meter.samples[self._samples_seen :]
        self._samples_seen += len(fresh)
        return "memory" in self._cgroup.unenforced and any(
            sample.ram_bytes > self._ceilings.memory_bytes for sample in fresh
        )

    def _over_tasks(self) -> bool:
        if "processes" not in self._cgroup.unenforced:
            events = (read_fields(folder / "pids.events", "max") for folder in self._cgroup.folders)
            return any(refused.get("max") for refused in events)
        tasks = 0
        for pid in self._meter.pids():
            with suppress(OSError):
                tasks += max(1, os.stat(f"/proc/{pid}/task").st_nlink - 2)
        return tasks > self._ceilings.tasks

    def _over_disk(self) -> bool:
        # Free space is cheap to read. Others use it too, so a fall is checked against the job's.
        try:
            free_bytes = shutil.disk_usage(self._scratch).free
        except FileNotFoundError:  # The server that owned the folder has died.
            return False
        if self._free_bytes - free_bytes <= self._ceilings.disk_bytes:
            return False
        sample = self._meter.latest()
        written_bytes = sample.written_bytes if sample else 0
        own_bytes = max(written_bytes, disk_use_bytes(str(self._scratch)))
        if own_bytes > self._ceilings.disk_bytes / 2:
            return True
        self._free_bytes = free_bytes + self._ceilings.disk_bytes // 2
        return False
