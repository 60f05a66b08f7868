"""A job's own cgroups: its limits, its accounts, and the means to end all of it."""

import contextlib
import errno
import fcntl
import os
import re
import signal
import time
from pathlib import Path
from typing import Self

from forerun.domain.notices import Code, Notice
from forerun.sandbox.cgroup_parents import parent_folders, remedy_for, write_setting
from forerun.telemetry import hierarchy
from forerun.telemetry.counters import CgroupCounters, member_pids
from forerun.telemetry.kernel_files import read_fields, read_text

CONTROLLERS = {"cpus": "cpu", "memory": "memory", "processes": "pids", "io": "io"}  # by limit
_NAME = re.compile(r"forerun-([0-9]+)-[0-9a-f]{8}")
_BLOCK = Path("/sys/block")
_PERIOD_US = 100_000
_LEAST_QUOTA_US = 1000
_EMPTY_TIMEOUT_S = 5.0  # Freeing a large job's memory takes the kernel a while.
_MOST_PIDS = 4 * 2**20


class JobCgroup:
    """Groups beneath our own for one job. Leaving the context kills what is still in them.

    Where no cgroup is writable it does nothing, `counters` is None, and `unenforced` names the
    limits that were asked for: `cpus`, `memory`, `processes`, `io`.
    """

    def __init__(
        self,
        *,
        cpus: float | None = None,
        memory_bytes: int | None = None,
        max_processes: int | None = None,
        io_bytes_s: int | None = None,
    ) -> None:
        self._cpus = cpus
        self._memory_bytes = memory_bytes
        self._max_processes = max_processes
        self._io_bytes_s = io_bytes_s
        self._by_controller: dict[str, Path] = {}
        self._lock_fds: list[int] = []
        self.folders: tuple[Path, ...] = ()
        self.counters: CgroupCounters | None = None
        self.unenforced: tuple[str, ...] = ()

    def __enter__(self) -> Self:
        try:
            self._create()
            held = {
                "cpus": self._cpus is None or self._limit_cpus(self._cpus),
                "memory": self._memory_bytes is None or self._limit_memory(self._memory_bytes),
                "processes": self._max_processes is None
                or self._set("pids", "pids.max", min(self._max_processes, _MOST_PIDS)),
                "io": self._io_bytes_s is None or self._limit_io(self._io_bytes_s),
            }
        except BaseException:
            self.__exit__()
            raise
        self.unenforced = tuple(name for name, holds in held.items() if not holds)
        if self.folders:
            self.counters = CgroupCounters(
                members=self.folders[0],
                memory=self._by_controller.get("memory"),
                cpu_usage=self._by_controller.get("cpuacct"),
                cpu=self._by_controller.get("cpu"),
            )
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self.counters:
            self.counters.close()
        deadline_s = time.monotonic() + _EMPTY_TIMEOUT_S
        for folder in self.folders:
            while not _remove(folder) and time.monotonic() < deadline_s:
                time.sleep(0.005)
        while self._lock_fds:
            os.close(self._lock_fds.pop())

    @property
    def procs_files(self) -> tuple[Path, ...]:
        """Write a pid, or 0 for the writer itself, to each of these to join."""
        return tuple(folder / "cgroup.procs" for folder in self.folders)

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """A `limit_not_enforced` warning if a limit could not be set."""
        return (limit_not_enforced(self.unenforced),) if self.unenforced else ()

    def kill(self) -> None:
        """End every process of the job, and wait until they are gone."""
        if not self._pids():
            return
        self._set("pids", "pids.max", 0)  # v1 has no cgroup.kill, so stop the forks first.
        deadline_s = time.monotonic() + _EMPTY_TIMEOUT_S
        while (pids := self._pids()) and time.monotonic() < deadline_s:
            spared = any(os.getpid() in member_pids(folder) for folder in self.folders)
            if spared or not write_setting(self.folders[0] / "cgroup.kill", 1):
                for pid in pids:
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
            time.sleep(0.002)

    def release(self) -> int:
        """Move the remaining processes back to our own groups, alive, and return how many."""
        released: set[int] = set()
        own = hierarchy.own_cgroups().values()
        for folder in self.folders:
            home = next((group for group in own if group.is_relative_to(folder.parent)), None)
            for _ in range(100):  # They may fork meanwhile.
                pids = member_pids(folder)
                released |= pids
                if not home or not sum(write_setting(home / "cgroup.procs", p) for p in pids):
                    break
        # A group that could not be emptied is left for a later run to remove.
        self.folders = tuple(folder for folder in self.folders if not member_pids(folder))
        return len(released)

    def _pids(self) -> set[int]:
        return {pid for folder in self.folders for pid in member_pids(folder)} - {os.getpid()}

    def _create(self) -> None:
        name = f"forerun-{os.getpid()}-{os.urandom(4).hex()}"
        for controller, parent in parent_folders().items():
            folder = parent / name
            if folder not in self.folders:
                _remove_stale(parent)
                # A cpu or blkio group of its own would change the job's share of a busy machine.
                limit = {"cpu": self._cpus, "blkio": self._io_bytes_s}.get(controller, 0)
                if limit is None or not self._make(folder):
                    continue
            self._by_controller[controller] = folder

    def _make(self, folder: Path) -> bool:
        try:
            folder.mkdir()
        except OSError:
            return False
        if not os.access(folder / "cgroup.procs", os.W_OK):
            _remove(folder)
            return False
        self.folders += (folder,)
        with contextlib.suppress(OSError):
            self._lock_fds.append(os.open(folder, os.O_RDONLY))
            fcntl.flock(self._lock_fds[-1], fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True

    def _set(self, controller: str, name: str, value: object) -> bool:
        folder = self._by_controller.get(controller)
        return folder is not None and write_setting(folder / name, value)

    def _limit_cpus(self, cpus: float) -> bool:
        above = hierarchy.cpu_quota(self._by_controller.get("cpu"))
        if above and above.cores <= cpus:
            return True  # A tighter quota holds already, and v1 refuses a looser one beneath it.
        period_us = _PERIOD_US if cpus * _PERIOD_US >= _LEAST_QUOTA_US else 10 * _PERIOD_US
        quota_us = round(cpus * period_us)
        return self._set("cpu", "cpu.max", f"{quota_us} {period_us}") or (
            self._set("cpu", "cpu.cfs_period_us", period_us)
            and self._set("cpu", "cpu.cfs_quota_us", quota_us)
        )

    def _limit_io(self, rate: int) -> bool:
        disks = [read_text(link.with_name("dev")).strip() for link in _BLOCK.glob("*/device")]
        if "blkio" in self._by_controller:
            files = [f"blkio.throttle.{kind}_bps_device" for kind in ("read", "write")]
            return sum(self._set("blkio", f, f"{disk} {rate}") for disk in disks for f in files) > 0
        if folder := self._by_controller.get("cpuacct"):
            write_setting(folder.parent / "cgroup.subtree_control", "+io")
        return (
            sum(self._set("cpuacct", "io.max", f"{d} rbps={rate} wbps={rate}") for d in disks) > 0
        )

    def _limit_memory(self, memory_bytes: int) -> bool:
        memory_bytes = min(memory_bytes, 2**62)  # The kernel wraps a larger number around.
        if self._set("memory", "memory.max", memory_bytes):
            swap_closed = self._set("memory", "memory.swap.max", 0)
        elif self._set("memory", "memory.limit_in_bytes", memory_bytes):
            # At its own limit, a v1 group with no swappiness does not swap at all.
            no_swappiness = self._set("memory", "memory.swappiness", 0)
            capped = self._set("memory", "memory.memsw.limit_in_bytes", memory_bytes)
            swap_closed = capped or no_swappiness
        else:
            return False
        return swap_closed or not read_fields("/proc/meminfo", "SwapTotal").get("SwapTotal")


def limit_not_enforced(names: tuple[str, ...]) -> Notice:
    """The warning for limits that were asked for and do not hold."""
    return Notice(
        Code.LIMIT_NOT_ENFORCED,
        f"The limit on {' and '.join(names)} was not enforced, because forerun could not set it "
        f"on a cgroup here. {remedy_for(CONTROLLERS[names[0]])}",
    )


def _remove(folder: Path) -> bool:
    """Remove a group and those beneath it. False while a process keeps it busy."""
    for group, _, _ in os.walk(folder, topdown=False):
        try:
            os.rmdir(group)
        except OSError as error:
            if error.errno == errno.EBUSY:
                return False
    return True


def _remove_stale(parent: Path) -> None:
    """Remove the empty groups of forerun processes that were killed."""
    for folder in parent.glob("forerun-*"):
        name = _NAME.fullmatch(folder.name)
        if not name or os.path.exists(f"/proc/{name[1]}"):
            continue
        with contextlib.suppress(OSError):
            fd = os.open(folder, os.O_RDONLY)
            try:
                # The lock shows an owner that lives in another PID namespace.
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not member_pids(folder):
                    _remove(folder)
            finally:
                os.close(fd)
