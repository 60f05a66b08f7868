"""Follow a job's processes through /proc, and keep their totals after they end."""

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass

from forerun.telemetry.kernel_files import list_ids, read_fields, read_text

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_ABOUT_TO_EXEC_S = 0.05


@dataclass(frozen=True, kw_only=True, slots=True)
class Process:
    """One process at one moment. Its totals include the children that it has waited for."""

    pid: int
    parent: int
    started_s: float  # since boot; tells a process from a later one with the same pid
    forked: bool  # has not called exec, so it may share its parent's pages
    ended: bool
    cpu_s: float
    io_bytes: tuple[int, int] | None  # read, written
    kernel_s: float  # this and the faults are its own, without its children's
    page_faults: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Resident:
    """One process's pages, shared ones counted in full."""

    anon_bytes: int
    shmem_bytes: int
    file_bytes: int
    peak_bytes: int  # the high-water mark of all three together
    forked: bool
    itemised: bool = True  # False where the kernel gives only the sum, as gVisor does

    @property
    def need_bytes(self) -> int:
        return self.anon_bytes + self.shmem_bytes


class ProcessTree:
    """The root's descendants, kept once seen, so that orphans and new sessions still count.

    `marker` is a `NAME=value` in the job's environment. It identifies an orphan whose parent
    came and went between two samples.
    """

    def __init__(self, root_pid: int, *, include_root: bool, marker: str | None = None) -> None:
        self._root_pid = root_pid
        self._include_root = include_root
        self._marker = marker
        self._listed: set[int] = set()
        self._family: dict[int, Process] = {}
        self._departed_cpu_s = 0.0
        self._departed_io_bytes = (0, 0)
        self.cpu_s = self.kernel_s = 0.0
        self.page_faults = 0
        self.io_bytes: tuple[int, int] | None = None
        if root := self._read(root_pid):
            self._family[root_pid] = root
        self._started_s = root.started_s if root else 0.0

    def refresh(self, cgroup_pids: set[int] | None) -> list[Process]:
        """Read /proc again, and return the job's living processes."""
        family = {}
        for pid in self._family.keys() | (cgroup_pids or set()):
            now, before = self._read(pid), self._family.get(pid)
            if now and (not before or before.started_s == now.started_s):
                family[pid] = now
        self._adopt_newcomers(family)
        self._keep_totals(family)
        return [
            process
            for pid, process in family.items()
            if not process.ended
            and (self._include_root or pid != self._root_pid)
            and (cgroup_pids is None or pid in cgroup_pids)
        ]

    def _adopt_newcomers(self, family: dict[int, Process]) -> None:
        listed = list_ids("/proc")
        fresh = listed - self._listed - family.keys()
        self._listed = listed
        newcomers = filter(None, (_read_stat(pid) for pid in sorted(fresh)))
        recent = [(pid, stat) for pid, stat in newcomers if _started_s(stat) >= self._started_s]
        for pid, stat in sorted(recent, key=lambda entry: _started_s(entry[1])):
            if (int(stat[1]) in family or self._is_marked(pid)) and (process := self._read(pid)):
                family[pid] = process

    def _is_marked(self, pid: int) -> bool:
        return bool(self._marker) and self._marker in read_text(f"/proc/{pid}/environ").split("\0")

    def _keep_totals(self, family: dict[int, Process]) -> None:
        for pid, process in self._family.items():
            if pid not in family and not self._was_reaped(process, family):
                self._departed_cpu_s += process.cpu_s
                self._departed_io_bytes = _added([self._departed_io_bytes, process.io_bytes])
        for pid, process in family.items():
            before = self._family.get(pid)
            self.kernel_s += process.kernel_s - (before.kernel_s if before else 0)
            self.page_faults += process.page_faults - (before.page_faults if before else 0)
        self._family = family
        self.cpu_s = max(self.cpu_s, self._departed_cpu_s + sum(p.cpu_s for p in family.values()))
        if self.io_bytes or any(process.io_bytes for process in family.values()):
            read, written = _added(
                [self._departed_io_bytes, *(p.io_bytes for p in family.values())]
            )
            read_before, written_before = self.io_bytes or (0, 0)
            self.io_bytes = max(read, read_before), max(written, written_before)

    def _was_reaped(self, process: Process, family: dict[int, Process]) -> bool:
        """Whether a living ancestor took over the totals of a process that is gone."""
        parent = process.parent
        for _ in self._family:  # Bounded, since reused pids could make a cycle.
            if parent in family or parent not in self._family:
                break
            parent = self._family[parent].parent
        return parent in family

    def _read(self, pid: int) -> Process | None:
        # Before the stat: a child that is reaped between the two reads is then not counted twice.
        io = read_fields(f"/proc/{pid}/io", "read_bytes", "write_bytes")
        if not (entry := _read_stat(pid)):
            return None
        stat = entry[1]
        counted = stat[11:15] if self._include_root or pid != self._root_pid else stat[13:15]
        return Process(
            pid=pid,
            parent=int(stat[1]),
            started_s=_started_s(stat),
            forked=bool(int(stat[6]) & _FORKED_WITHOUT_EXEC),
            ended=stat[0] in "ZX" and int(stat[17]) <= 1,
            cpu_s=sum(map(int, counted)) * _TICK_S,
            io_bytes=(io["read_bytes"], io["write_bytes"]) if len(io) == 2 else None,
            kernel_s=int(stat[12]) * _TICK_S,
            page_faults=int(stat[7]),
        )


def residents(processes: Iterable[Process]) -> dict[int, Resident]:
    """Each process's memory, from counters that cost the same at any size."""
    now_s = time.clock_gettime(time.CLOCK_BOOTTIME)
    found = {}
    for process in processes:
        # Between vfork and exec a child shows all of its parent's memory as its own.
        if process.forked and now_s - process.started_s < _ABOUT_TO_EXEC_S:
            continue
        names = ("VmRSS", "VmHWM", "RssAnon", "RssFile", "RssShmem", "VmSwap")
        status = read_fields(f"/proc/{process.pid}/status", *names)
        if "VmRSS" in status:
            found[process.pid] = Resident(
                anon_bytes=status.get("RssAnon", status["VmRSS"]) + status.get("VmSwap", 0),
                shmem_bytes=status.get("RssShmem", 0),
                file_bytes=status.get("RssFile", 0),
                peak_bytes=status.get("VmHWM", 0),
                forked=process.forked,
                itemised="RssAnon" in status,
            )
    return found


def own_cpu_s(pid: int) -> float | None:
    """Without its children's. None if it is gone."""
    entry = _read_stat(pid)
    return (int(entry[1][11]) + int(entry[1][12])) * _TICK_S if entry else None


def _read_stat(pid: int) -> tuple[int, list[str]] | None:
    # The fields after the command's name, which may itself hold spaces and brackets.
    stat = read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()
    return (pid, stat) if len(stat) > 19 else None


def _started_s(stat: list[str]) -> float:
    return int(stat[19]) * _TICK_S


def _added(pairs: Iterable[tuple[int, int] | None]) -> tuple[int, int]:
    known = [pair for pair in pairs if pair]
    return sum(read for read, _ in known), sum(written for _, written in known)
