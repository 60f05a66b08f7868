"""What telemetry saw of one process tree."""

from dataclasses import dataclass

from forerun.domain.notices import Notice
from forerun.domain.plain import Result


@dataclass(frozen=True, kw_only=True, slots=True)
class Sample:
    """The tree at one moment. Totals count from the job's start."""

    at_s: float  # time.monotonic(), which the job's own processes share
    cpu_s: float
    cpu_wait_s: float  # runnable, but kept off a core by other work
    ram_bytes: int  # the peak need since the previous sample
    copy_on_write_bytes: int  # what the need would grow by if forks copied all that they share
    written_bytes: int
    kernel_s: float = 0.0  # the part of cpu_s spent in the kernel
    page_faults: int = 0  # minor ones
    gpu_busy_s: float | None = None  # mean over the GPUs in use
    vram_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class GpuUse:
    """One GPU's part in a job."""

    index: int
    name: str
    capacity_bytes: int | None
    gpu_fraction: float | None
    vram_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Measurement(Result):
    """One run. A resource that does not apply or can't be measured is None."""

    exit_code: int  # 128 + n after signal n
    wall_s: float
    cpu_cores: float
    peak_cpu_cores: float
    ram_bytes: int
    shared_memory_bytes: int
    disk_read_bytes: int | None
    disk_written_bytes: int | None
    gpu_fraction: float | None
    vram_bytes: int | None
    unified_bytes: int | None
    gpus: tuple[GpuUse, ...]
    out_of_memory: bool
    warnings: tuple[Notice, ...]
    id: str | None = None  # of its entry in the history
    forecast_wall_s: float | None = None  # what it was expected to take
