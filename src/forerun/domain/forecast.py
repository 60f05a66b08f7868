"""The answer that every method gives."""

import os
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from forerun.domain.display import Displayed
from forerun.domain.measurement import GpuUse
from forerun.domain.notices import Confidence, Level, Notice, Trait, confidence_at
from forerun.domain.plain import Result
from forerun.domain.workload import Limits

CONFIDENCES: tuple[Confidence, ...] = ("low", "medium", "high")


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A figure and its range. Where only a lower bound is known, `value` and `high` are None."""

    value: float | None
    low: float
    high: float | None

    def __post_init__(self) -> None:
        known = [x for x in (0, self.low, self.value, self.high) if x is not None]
        if not all(a <= b for a, b in pairwise(known)):  # Catches NaN too.
            raise ValueError(f"An estimate needs 0 <= low <= value <= high, not {self!r}")


@dataclass(frozen=True, kw_only=True)
class Iteration:
    """What one more turn of a loop would add."""

    wall_s: float
    cpu_s: float
    gpu_busy_s: float
    written_bytes: float


@dataclass(frozen=True, kw_only=True)
class Phase:
    """A stretch of the job: a loop or statement at `file:line`, a cell, a stage, or the rest.

    `iterations` and `wall_s` are totals over the whole job; `parts` are the loops inside. `each` is
    known for an outermost loop whose iterations cost alike and leave no memory behind.
    """

    where: str
    iterations: int | None
    wall_s: float
    source: str | None = None
    parts: tuple["Phase", ...] = ()
    each: Iteration | None = None
    ram_bytes: int | None = None  # the most that the job holds meanwhile, where that is known
    sets_peak: bool = False  # the job's peak of RAM is reached here


@dataclass(frozen=True, kw_only=True)
class EarlyStop:
    """A loop that may stop on its data before its bound. Both times are for the whole job."""

    where: str
    likely_s: float | None  # with the stop that the probe saw; None if it saw none
    cap_s: Estimate  # with every iteration


@dataclass(frozen=True, kw_only=True)
class VramDetail:
    """The different things that "GPU memory" can mean for one job."""

    allocated_bytes: int  # the peak of live tensors
    reserved_bytes: int  # the peak of the allocator's cache
    floor_bytes: int | None  # tensors plus the driver's context: less can't work
    startup_peak_bytes: int | None  # a passing peak above the steady need
    held_bytes: dict[str, int] | None = None  # at the peak: weights, gradients and so on


Fit = Literal["yes", "tight", "no", "unknown"]  # "unknown": the job's end was not seen


@dataclass(frozen=True, kw_only=True)
class CardUse:
    """How a job would fare on a card that a stand-in played. Shares are of its time."""

    fit: Fit
    fails_at: str | None  # the source line at which its memory would run out
    loading_share: float  # the card waits for the data loader
    launching_share: float  # and for the host to launch kernels
    modelled_s: float  # the time before real runs corrected it


@dataclass(frozen=True, kw_only=True)
class SmallerRun:
    """One run of the job at a smaller size."""

    knobs: dict[str, int | float]
    wall_s: float
    ram_bytes: int
    ended: str  # "finished", "failed", or the ceiling that stopped it, such as "memory"


@dataclass(frozen=True, kw_only=True)
class CpuShare:
    """For this share of its time, the job keeps this many cores busy."""

    cores: float
    share: float


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The next `share` of the job's time, in which it holds `ram_share` of its peak."""

    where: str
    share: float
    cores: float
    ram_share: float


@dataclass(frozen=True, kw_only=True)
class Shape:
    """How a scheduler laid a job out. The counts are for the whole job."""

    nodes: int = 1
    tasks: int = 1
    cpus_per_task: int = 1
    gpus: int = 0
    gpu_type: str | None = None  # as the scheduler names it, such as "a100"

    @property
    def tasks_per_node(self) -> int:
        """On the fullest node."""
        return -(-self.tasks // self.nodes)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What a forecast rests on."""

    sandbox: str | None = None
    probes: int = 0
    observed_s: float = 0.0  # how long the job really ran in the probe that answered
    iterations_run: int = 0
    iterations_skipped: int = 0
    environment: dict[str, str] = field(default_factory=dict)  # variables set for the probe
    basis: str | None = None  # the gauge that was read, or the law that was fitted
    outcome: str | None = None  # how ECVSS ended
    steps: tuple[SmallerRun, ...] = ()
    gpu_occupancy: float | None = None  # by ECVSS, where the job wrote kernel traces
    entries: tuple[str, ...] = ()  # the ids of the history's entries that were used
    real_runs: int = 0  # how many of this very job's runs the figures are from
    route: tuple[str, ...] = ()  # what the engine did, and why
    cpu_curve: tuple[CpuShare, ...] = ()
    course: tuple[Stage, ...] = ()
    runtimes: tuple[str, ...] = ()  # those whose need of memory depends on their limit
    work_kinds: tuple[str, ...] = ()  # those that the job's programs and libraries can do


@dataclass(frozen=True, kw_only=True)
class Forecast(Displayed, Result):
    """What a job will need."""

    schema: int = 1
    id: str
    machine: str
    method: str
    confidence: Confidence
    wall_s: Estimate
    cpu_cores: Estimate | None = None
    ram_bytes: Estimate | None = None
    gpu_fraction: Estimate | None = None
    vram_bytes: Estimate | None = None
    unified_bytes: Estimate | None = None
    peak_cpu_cores: float | None = None
    shared_memory_bytes: int | None = None
    disk_written_bytes: int | None = None
    gpus: tuple[GpuUse, ...] = ()
    vram_detail: VramDetail | None = None
    card: CardUse | None = None
    # With a shape, `ram_bytes` is for one node and `cpu_cores` for the whole job.
    shape: Shape | None = None
    early_stop: EarlyStop | None = None
    cost_s: float = 0.0
    limits: Limits = field(default_factory=Limits)
    evidence: Evidence = field(default_factory=Evidence)
    phases: tuple[Phase, ...] = ()
    warnings: tuple[Notice, ...] = ()


def new_id() -> str:
    return os.urandom(6).hex()


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a probe that had learnt something. `forecast` holds lower bounds."""

    def __init__(self, forecast: Forecast) -> None:
        super().__init__()
        self.forecast = forecast


def codes(forecast: Forecast) -> frozenset[str]:
    return frozenset(notice.code for notice in forecast.warnings)


def is_below(forecast: Forecast, least: Confidence) -> bool:
    return CONFIDENCES.index(forecast.confidence) < CONFIDENCES.index(least)


def has_trait(forecast: Forecast, trait: Trait) -> bool:
    return any(notice.has(trait) for notice in forecast.warnings)


def without_trait(forecast: Forecast, trait: Trait) -> Forecast:
    return replace(forecast, warnings=tuple(n for n in forecast.warnings if not n.has(trait)))


def doubted(forecast: Forecast, code: str, message: str, level: Level = "high") -> Forecast:
    """The forecast with one more warning. `level` is for a case worse than its code's best."""
    notice = Notice(code, message)
    return replace(
        forecast,
        confidence=confidence_at(forecast.confidence, notice.at_best, level),
        warnings=(*forecast.warnings, notice),
    )


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How a probe is getting on."""

    elapsed_s: float
    activity: str  # "starting", "timing train.py:88", "trying again without ..."
    covered_s: float  # how much of the job's own time the probe has passed
    ram_bytes: int
    expected_s: float | None = None  # the job's time up to the end of the loops now under way
