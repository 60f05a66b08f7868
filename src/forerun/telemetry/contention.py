"""How long a job was kept off the cores, by other work or by a quota."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass

from forerun.domain.notices import Code, Notice
from forerun.telemetry.hierarchy import CpuQuota
from forerun.telemetry.kernel_files import list_ids, read_fields, read_text

_TICK_S = 1 / os.sysconf("SC_CLK_TCK")
_WINDOW_S = 0.1  # /proc/stat counts in steps of 10 ms, so shorter windows are mostly rounding.
_BUSY_SHARE = 0.1
_BUSY_FLOOR_S = 0.2
_THROTTLED_SHARE = 0.2
_THROTTLED_FLOOR_PERIODS = 3


@dataclass(frozen=True, kw_only=True)
class Window:
    """What happened on the job's cores between two samples. Times are summed over cores."""

    span_s: float
    cores: int
    job_s: float
    queued_s: float  # the job's threads were runnable and not running, for whatever reason
    idle_s: float
    stolen_s: float = 0.0  # the hypervisor ran another machine

    @property
    def others_s(self) -> float:
        """CPU time that went to other work. Rounding can make it negative."""
        return self.span_s * self.cores - self.idle_s - self.stolen_s - self.job_s


def lost_cpu_s(window: Window, quota_cores: float | None, rounding_s: float = 0.0) -> float:
    """The CPU time that the job would also have had on an empty machine.

    Threads also queue behind each other and behind the job's own quota. So the loss is no more
    than other work took from the job's cores, and no more than the quota left unused.
    """
    others_s = max(0.0, window.others_s + rounding_s)
    lost_s = min(window.queued_s, others_s)
    if window.job_s > 0:
        lost_s += window.stolen_s * window.job_s / (window.job_s + others_s)
    if quota_cores is not None:
        lost_s = min(lost_s, quota_cores * window.span_s - window.job_s)
    return max(0.0, lost_s)


class ContentionGauge:
    """Adds up `lost_cpu_s` over a run."""

    def __init__(self, quota: CpuQuota | None, started_s: float) -> None:
        self._quota = quota
        # A quota is spent in bursts, so a window must span several of its 100 ms periods.
        self._window_s = _WINDOW_S * (5 if quota else 1)
        self._periods_at_start = self._periods()
        self._at_s = started_s
        self._cpu_s = 0.0
        self._rounding_s = 0.0
        self._queued_ns: dict[int, int] = {}
        self._core_ticks = _core_ticks()
        self.wait_s = 0.0

    def update(self, now_s: float, pids: Collection[int], cpu_s: float) -> None:
        """Account for the time since the last full window."""
        if now_s - self._at_s < self._window_s:
            return
        queued_ns, cores = _queues(pids)
        ticks, before = _core_ticks(), self._core_ticks
        cores &= ticks.keys() & before.keys()
        window = Window(
            span_s=now_s - self._at_s,
            cores=len(cores),
            job_s=cpu_s - self._cpu_s,
            queued_s=sum(max(0, ns - self._queued_ns.get(t, 0)) for t, ns in queued_ns.items())
            / 1e9,
            idle_s=sum(ticks[core][0] - before[core][0] for core in cores) * _TICK_S,
            stolen_s=sum(ticks[core][1] - before[core][1] for core in cores) * _TICK_S,
        )
        quota_cores = self._quota.cores if self._quota else None
        self.wait_s += lost_cpu_s(window, quota_cores, self._rounding_s)
        # Carry a rounding error into the next window, or only the upward ones would add up.
        self._rounding_s = max(min(0.0, window.others_s + self._rounding_s), -_TICK_S * len(cores))
        self._at_s, self._cpu_s, self._queued_ns, self._core_ticks = now_s, cpu_s, queued_ns, ticks

    def warnings(self, cpu_s: float) -> list[Notice]:
        """What made the job slower than it would be with the machine to itself."""
        notices = []
        if self.wait_s > max(_BUSY_FLOOR_S, _BUSY_SHARE * (cpu_s + self.wait_s)):
            share = self.wait_s / (cpu_s + self.wait_s)
            message = (
                f"Other work took {share:.0%} of the CPU time that the job asked for, so it ran "
                "slower and used fewer cores than it would on an idle machine."
            )
            notices.append(Notice(Code.MACHINE_BUSY, message))
        periods, throttled = (
            now - before
            for now, before in zip(self._periods(), self._periods_at_start, strict=True)
        )
        if self._quota and throttled >= max(_THROTTLED_FLOOR_PERIODS, _THROTTLED_SHARE * periods):
            message = (
                f"The job hit its CPU limit of {self._quota.cores:g} in "
                f"{throttled / max(periods, throttled):.0%} of its busy time, and wants more. "
                "Libraries start a thread for each core of the machine whatever the limit: "
                f"try OMP_NUM_THREADS={max(1, int(self._quota.cores))}."
            )
            notices.append(Notice(Code.CPU_THROTTLED, message))
        return notices

    def _periods(self) -> tuple[int, int]:
        if not self._quota:
            return 0, 0
        stat = read_fields(self._quota.folder / "cpu.stat", "nr_periods", "nr_throttled")
        return stat.get("nr_periods", 0), stat.get("nr_throttled", 0)


def _queues(pids: Collection[int]) -> tuple[dict[int, int], set[int]]:
    """Each thread's total wait in nanoseconds, and the cores that any of them may use."""
    queued_ns = {}
    cores: set[int] = set()
    for pid in pids:
        for thread in list_ids(f"/proc/{pid}/task"):
            if len(fields := read_text(f"/proc/{pid}/task/{thread}/schedstat").split()) == 3:
                queued_ns[thread] = int(fields[1])
                with contextlib.suppress(OSError):
                    cores |= os.sched_getaffinity(thread)
    return queued_ns, cores


def _core_ticks() -> dict[int, tuple[int, int]]:
    """Each core's idle and stolen ticks."""
    ticks = {}
    for line in read_text("/proc/stat").splitlines()[1:]:
        if not line.startswith("cpu"):
            break
        name, *fields = line.split()
        ticks[int(name[3:])] = (int(fields[3]) + int(fields[4]), int(fields[7]))
    return ticks
