"""Sample a running process tree in the background, and sum it up when it ends."""

import os
import resource
import threading
import time

from forerun.domain.measurement import Measurement, Sample
from forerun.domain.notices import Code, Notice
from forerun.domain.units import KIB
from forerun.telemetry import hierarchy
from forerun.telemetry.contention import ContentionGauge
from forerun.telemetry.counters import CgroupCounters
from forerun.telemetry.gpu import GpuSummary, GpuWatch
from forerun.telemetry.memory import MemoryGauge
from forerun.telemetry.processes import ProcessTree, residents

_PROBE_INTERVAL_S = 0.015
_PROBE_CPU_SHARE = 0.05
# Sampling takes its CPU time from a job that fills every core, so such a job is sampled less.
_CROWDED_CPU_SHARE = 0.012
_RUN_INTERVAL_S = 0.5
_RUN_CPU_SHARE = 0.002
_RUN_EAGER_S = 2.0  # A short job would be over before the first slow sample.
_PEAK_CORES_WINDOW_S = 0.5
_BLOCK_BYTES = 512


class Meter:
    """Measures the processes under `root_pid`. Make it as soon as the root has started.

    With `include_root=False` the root is a helper, and only its descendants are the job. With
    `keep_samples` it samples often and keeps every sample; without, it samples seldom and keeps
    the last. `marker` is a `NAME=value` that only this job's environment holds, by which orphans
    are found where there is no cgroup. `stop` closes `gpu`.
    """

    def __init__(
        self,
        root_pid: int,
        *,
        counters: CgroupCounters | None = None,
        include_root: bool = True,
        keep_samples: bool = False,
        gpu: GpuWatch | None = None,
        marker: str | None = None,
    ) -> None:
        self.samples: list[Sample] = []
        self._started_s = time.monotonic()
        self._counters = counters
        self._keep_samples = keep_samples
        self._crowded = False
        self._gpu = gpu
        self._tree = ProcessTree(root_pid, include_root=include_root, marker=marker)
        self._cpu_share = _PROBE_CPU_SHARE if keep_samples else _RUN_CPU_SHARE
        self._memory = MemoryGauge(counters, cpu_share=self._cpu_share)
        cpu_folder = counters.cpu_folder if counters else None
        quota = hierarchy.cpu_quota(
            cpu_folder or hierarchy.folder_of("cpu", hierarchy.own_cgroups())
        )
        self._contention = ContentionGauge(quota, self._started_s)
        self._latest: Sample | None = None
        self._pids: frozenset[int] = frozenset()
        self._ram_bytes = self._shmem_bytes = 0
        self._peak_cores = 0.0
        self._cores_window = (self._started_s, 0.0)
        self._failure: Exception | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="forerun-meter", daemon=True)

    def start(self) -> None:
        """Begin sampling."""
        self._thread.start()

    def latest(self) -> Sample | None:
        """The newest sample, if there is one yet."""
        return self._latest

    def pids(self) -> frozenset[int]:
        """The job's living processes at the newest sample."""
        return self._pids

    def stop(
        self, exit_code: int, wall_s: float, rusage: resource.struct_rusage | None = None
    ) -> Measurement:
        """Take a last sample and sum up. Call it before the job's cgroup is removed."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()
        try:
            last = self._sample(rusage)
            gpu = self._gpu.summary(wall_s, self._ram_bytes) if self._gpu else GpuSummary()
        finally:
            if self._gpu:
                self._gpu.close()
        cpu_cores = last.cpu_s / wall_s if wall_s > 0 else 0.0
        io_bytes = self._io_bytes(rusage)
        return Measurement(
            exit_code=exit_code,
            wall_s=wall_s,
            cpu_cores=cpu_cores,
            peak_cpu_cores=max(self._peak_cores, cpu_cores),
            ram_bytes=self._ram_bytes,
            shared_memory_bytes=self._shmem_bytes,
            disk_read_bytes=io_bytes[0] if io_bytes else None,
            disk_written_bytes=io_bytes[1] if io_bytes else None,
            gpu_fraction=gpu.gpu_fraction,
            vram_bytes=gpu.vram_bytes,
            unified_bytes=gpu.unified_bytes,
            gpus=gpu.gpus,
            out_of_memory=bool(self._counters and self._counters.oom_kills()),
            warnings=(*self._warnings(last.cpu_s, io_known=bool(io_bytes)), *gpu.warnings),
        )

    def _watch(self) -> None:
        spent_s = time.thread_time()
        while True:
            try:
                self._sample()
            except Exception as error:  # One failed sample must not end a long run's measurement.
                self._failure = error
            cost_s, spent_s = time.thread_time() - spent_s, time.thread_time()
            if self._stopping.wait(self._pause_s(cost_s)):
                return

    def _pause_s(self, cost_s: float) -> float:
        if self._keep_samples:
            # A large tree costs more to sample; never take more than a fifth of a core from it.
            pause_s = cost_s / _CROWDED_CPU_SHARE if self._crowded else 4 * cost_s
            return min(max(_PROBE_INTERVAL_S, pause_s), 0.25)
        elapsed_s = time.monotonic() - self._started_s
        if elapsed_s < _RUN_EAGER_S:
            return max(_PROBE_INTERVAL_S, elapsed_s / 2)
        return max(_RUN_INTERVAL_S, cost_s / self._cpu_share)

    def _sample(self, rusage: resource.struct_rusage | None = None) -> Sample:
        processes = self._tree.refresh(self._counters.pids() if self._counters else None)
        self._pids = frozenset(process.pid for process in processes)
        read_bytes, written_bytes = self._io_bytes(rusage) or (0, 0)
        memory = self._memory.read(
            residents(processes),
            read_bytes + written_bytes,
            rusage.ru_maxrss * KIB if rusage else 0,
        )
        self._ram_bytes = max(self._ram_bytes, memory.peak_bytes)
        self._shmem_bytes = max(self._shmem_bytes, memory.shmem_bytes)
        cpu_s, now_s = self._cpu_s(rusage), time.monotonic()
        self._contention.update(now_s, self._pids, cpu_s)
        since_s, cpu_then_s = self._cores_window
        if now_s - since_s >= _PEAK_CORES_WINDOW_S:
            cores = (cpu_s - cpu_then_s) / (now_s - since_s)
            self._peak_cores = max(self._peak_cores, cores)
            self._crowded = cores > len(os.sched_getaffinity(0)) - 0.5
            self._cores_window = (now_s, cpu_s)
        gpu_busy_s, vram_bytes = (
            self._gpu.read(now_s, self._pids, memory.peak_bytes) if self._gpu else (None, None)
        )
        self._latest = Sample(
            at_s=now_s,
            cpu_s=cpu_s,
            cpu_wait_s=self._contention.wait_s,
            ram_bytes=memory.peak_bytes,
            copy_on_write_bytes=memory.copy_on_write_bytes,
            written_bytes=written_bytes,
            kernel_s=self._tree.kernel_s,
            page_faults=self._tree.page_faults,
            gpu_busy_s=gpu_busy_s,
            vram_bytes=vram_bytes,
        )
        if self._keep_samples:
            self.samples.append(self._latest)
        return self._latest

    def _cpu_s(self, rusage: resource.struct_rusage | None) -> float:
        if self._counters and (cpu_s := self._counters.cpu_s()) is not None:
            return cpu_s
        return max(self._tree.cpu_s, rusage.ru_utime + rusage.ru_stime if rusage else 0.0)

    def _io_bytes(self, rusage: resource.struct_rusage | None) -> tuple[int, int] | None:
        if rusage is None:
            return self._tree.io_bytes
        read_bytes, written_bytes = self._tree.io_bytes or (0, 0)
        return (
            max(read_bytes, rusage.ru_inblock * _BLOCK_BYTES),
            max(written_bytes, rusage.ru_oublock * _BLOCK_BYTES),
        )

    def _warnings(self, cpu_s: float, *, io_known: bool) -> list[Notice]:
        notices = self._contention.warnings(cpu_s)
        if self._memory.approximate:
            message = (
                "This system does not say which of the job's pages are shared or backed by "
                "files, so the RAM figure is approximate."
            )
            notices.append(Notice(Code.MEMORY_APPROXIMATE, message))
        if not io_known:
            notices.append(Notice(Code.DISK_UNKNOWN, "The job's disk traffic could not be read."))
        if self._failure:
            message = f"Some samples were lost ({self._failure!r}), so peaks may be too low."
            notices.append(Notice(Code.SAMPLES_LOST, message))
        return notices
