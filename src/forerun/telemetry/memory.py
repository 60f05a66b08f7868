"""The memory that a process tree needs: anonymous and shared pages, each counted once."""

import time
from dataclasses import dataclass

from forerun.domain.units import MIB
from forerun.telemetry.counters import CgroupCounters, Charge
from forerun.telemetry.kernel_files import read_fields
from forerun.telemetry.processes import Resident

_NO_CHARGE = Charge(anon_bytes=0, shmem_bytes=0, other_bytes=0)
_MARK_SLACK_BYTES = 4 * MIB  # The kernel's per-process counters are batched, not exact.


@dataclass(frozen=True, kw_only=True)
class MemoryReading:
    """The tree's memory at one sample."""

    peak_bytes: int  # since the previous sample
    shmem_bytes: int
    copy_on_write_bytes: int


class MemoryGauge:
    """Joins samples with the kernel's high-water marks, which see between samples.

    The marks include file pages, so each gives a lower bound on the need after the most that
    files could explain is taken off. The peak is the highest of those bounds.
    """

    def __init__(self, counters: CgroupCounters | None, *, cpu_share: float) -> None:
        self._counters = counters
        self._shares = _Shares(cpu_share)
        self._residents: dict[int, Resident] = {}
        self._charge = _NO_CHARGE
        self._need_bytes = 0
        self._io_bytes = 0
        self._largest: Resident | None = None
        self._launcher_peak_bytes = read_fields("/proc/self/status", "VmHWM").get("VmHWM", 0)
        self.approximate = False

    def read(
        self, residents: dict[int, Resident], io_bytes: int, max_rss_bytes: int = 0
    ) -> MemoryReading:
        """`io_bytes` is the job's disk traffic so far; `max_rss_bytes` comes from its exit."""
        mark_bytes = self._counters.take_peak_bytes() if self._counters else None
        charge = self._counters.charge() if self._counters else None
        if charge:
            anon_bytes, shmem_bytes = charge.anon_bytes, charge.shmem_bytes
        else:
            anon_bytes, shmem_bytes = self._shares.totals(residents)
            self.approximate |= self._shares.missing
            self.approximate |= not all(resident.itemised for resident in residents.values())
        need_bytes = anon_bytes + shmem_bytes
        spike_bytes = max(
            self._process_spike_bytes(residents, need_bytes), self._exit_spike_bytes(max_rss_bytes)
        )
        if charge and mark_bytes is not None:
            # Cache can come and go between two samples, but no more than was read or written.
            other_bytes = self._charge.other_bytes + max(0, io_bytes - self._io_bytes)
            spike_bytes = max(
                min(spike_bytes, mark_bytes), mark_bytes - max(other_bytes, charge.other_bytes)
            )
        self._residents, self._charge = residents, charge or _NO_CHARGE
        self._need_bytes, self._io_bytes = need_bytes, io_bytes
        shared_bytes = sum(r.anon_bytes for r in residents.values()) - anon_bytes
        forks_bytes = sum(r.anon_bytes for r in residents.values() if r.forked)
        return MemoryReading(
            peak_bytes=max(need_bytes, spike_bytes),
            shmem_bytes=shmem_bytes,
            copy_on_write_bytes=max(0, min(shared_bytes, forks_bytes)),
        )

    def _process_spike_bytes(self, residents: dict[int, Resident], need_bytes: int) -> int:
        spike_bytes = 0
        for pid, now in residents.items():
            before = self._residents.get(pid)
            if not self._largest or now.peak_bytes >= self._largest.peak_bytes:
                self._largest = now
            if before and now.peak_bytes <= before.peak_bytes:
                continue
            own_bytes = now.peak_bytes - max(now.file_bytes, before.file_bytes if before else 0)
            others_bytes = min(
                need_bytes - now.need_bytes, self._need_bytes - (before.need_bytes if before else 0)
            )
            spike_bytes = max(spike_bytes, own_bytes + max(0, others_bytes))
        return spike_bytes

    def _exit_spike_bytes(self, max_rss_bytes: int) -> int:
        # ru_maxrss starts at the size of whoever launched the job, so only a larger value counts.
        seen_bytes = self._largest.peak_bytes if self._largest else 0
        if max_rss_bytes <= max(self._launcher_peak_bytes, seen_bytes) + _MARK_SLACK_BYTES:
            return 0
        return max_rss_bytes - (self._largest.file_bytes if self._largest else 0)


class _Shares:
    """Without a cgroup: cheap per-process counters, less what each shares with the others.

    Sharing shows only in smaps_rollup, which costs about 14 ms per GiB, so that is read only
    when there is something to share, and only as often as `cpu_share` of a core allows.
    """

    def __init__(self, cpu_share: float) -> None:
        self._cpu_share = cpu_share
        self._due_s = 0.0
        self._overlaps: dict[int, tuple[int, int]] = {}
        self.missing = False

    def totals(self, residents: dict[int, Resident]) -> tuple[int, int]:
        """Anonymous and shared-memory bytes of the whole tree."""
        sharers = [pid for pid, r in residents.items() if r.forked or r.shmem_bytes]
        if len(residents) < 2 or not sharers:
            self._overlaps = {}
        elif time.monotonic() >= self._due_s:
            self._measure(residents, sharers)
        anon_bytes = shmem_bytes = 0
        for pid, resident in residents.items():
            # Until it is measured, a fork is taken to share everything.
            unmeasured = (resident.anon_bytes if resident.forked else 0, resident.shmem_bytes)
            anon_overlap_bytes, shmem_overlap_bytes = self._overlaps.get(pid, unmeasured)
            anon_bytes += max(0, resident.anon_bytes - anon_overlap_bytes)
            shmem_bytes += max(0, resident.shmem_bytes - shmem_overlap_bytes)
        return (
            max([anon_bytes, *(r.anon_bytes for r in residents.values())]),
            max([shmem_bytes, *(r.shmem_bytes for r in residents.values())]),
        )

    def _measure(self, residents: dict[int, Resident], sharers: list[int]) -> None:
        began_s = time.thread_time()
        overlaps = {}
        unread = []
        for pid, resident in residents.items():
            names = ("Anonymous", "Pss_Anon", "Pss_Shmem", "Swap", "SwapPss")
            rollup = read_fields(f"/proc/{pid}/smaps_rollup", *names)
            if len(rollup) == len(names):
                overlaps[pid] = (
                    rollup["Anonymous"] - rollup["Pss_Anon"] + rollup["Swap"] - rollup["SwapPss"],
                    max(0, resident.shmem_bytes - rollup["Pss_Shmem"]),
                )
            else:
                unread.append(pid)
        # When a sharer ends in mid-round, the later reads count its share a second time.
        if all(map(_has_memory, sharers)):
            self._overlaps = overlaps
            self.missing |= any(pid in sharers for pid in unread)
        self._due_s = time.monotonic() + (time.thread_time() - began_s) / self._cpu_share


def _has_memory(pid: int) -> bool:
    return bool(read_fields(f"/proc/{pid}/status", "VmRSS"))
