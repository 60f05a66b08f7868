"""What to ask a scheduler for: for one job, for many, and next time."""

from dataclasses import dataclass, field
from typing import Literal

from forerun.domain.forecast import Estimate, Fit, Forecast, Shape
from forerun.domain.notices import Notice
from forerun.domain.plain import Result

Margin = Literal["risk", "alpha", "next-level"]
# These libraries notice the cores that a job is pinned to, but not a quota.
THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "GOMAXPROCS")
THREAD_VARIABLES = (*THREAD_COUNTS, "PYTHON_CPU_COUNT")
PLAN_VARIABLES = (*THREAD_VARIABLES, "JAVA_TOOL_OPTIONS", "NODE_OPTIONS", "GOMEMLIMIT")


@dataclass(frozen=True, kw_only=True)
class Price:
    """For an hour of each."""

    core: float = 0.0
    gib: float = 0.0
    gpu: float = 0.0
    machine: float = 0.0

    def of(self, wall_s: float, cpus: float, memory_bytes: float, gpus: int) -> float:
        hourly = self.core * cpus + self.gib * memory_bytes / 2**30 + self.gpu * gpus + self.machine
        return hourly * wall_s / 3600


@dataclass(frozen=True, kw_only=True)
class Option:
    """One point of the trade-off between cores, time and cost."""

    machine: str
    cpus: float
    wall_s: Estimate
    cost: float | None
    fits: bool
    checked: bool  # the job was tried under this very limit
    follows: bool = False  # or at least with the threads that it has under this limit


@dataclass(frozen=True, kw_only=True)
class CardOption:
    """One card among those that a plan chose from."""

    card: str
    fit: Fit
    vram_bytes: int  # on each card
    capacity_bytes: int
    wall_s: Estimate
    in_time: bool
    cost: float | None
    price_source: str | None
    largest_batch: int | None  # that was tried and fits; 0 if not even 1 does


@dataclass(frozen=True, kw_only=True)
class StepTimes:
    """How long one iteration of a loop takes under a CPU limit."""

    where: str
    cpus: float | None
    iterations: int
    median_s: float
    p99_s: float
    p99_high_s: float  # the 99th percentile is unlikely to be above this
    paced: bool  # it sleeps to keep a rate, and that sleep is left out


@dataclass(frozen=True, kw_only=True)
class Resources:
    cpus: float | None = None
    memory_bytes: int | None = None
    time_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class ArrayTask:
    index: int
    wall_s: Estimate
    ram_bytes: Estimate | None


@dataclass(frozen=True, kw_only=True)
class ScriptChange:
    """What a plan changes in a batch script. Savings are for one submission, as long as it runs."""

    path: str
    asked: Resources
    diff: str
    saved_core_hours: float
    saved_gib_hours: float | None  # None where the script left its memory to the site
    array_size: int = 0
    probed: tuple[ArrayTask, ...] = ()
    split: tuple[str, ...] = ()  # how to submit an uneven array in two parts


@dataclass(frozen=True, kw_only=True)
class Plan(Result):
    """The smallest safe allocation, at the speed of `machine`.

    `cpus` is for each task, `memory_bytes` for each node, and `gpus` for the whole job.
    """

    schema: int = 1
    machine: str
    cpus: float
    memory_bytes: int
    time_limit_s: int | None  # None for a loop that may never end
    gpus: int = 0
    gpu_type: str | None = None  # as the scheduler names it, such as "a100"
    nodes: int = 1
    tasks: int = 1
    shared_memory_bytes: int = 0  # /dev/shm, which is part of memory_bytes
    environment: dict[str, str] = field(default_factory=dict)
    deadline_s: float | None = None
    step_deadline_s: float | None = None
    margin: Margin = "risk"
    risk: float | None = None
    cost: float | None = None
    checked: bool = False
    options: tuple[Option, ...] = ()
    cards: tuple[CardOption, ...] = ()
    steps: tuple[StepTimes, ...] = ()  # the chosen limit's come first
    warnings: tuple[Notice, ...] = ()
    text: str | None = None  # for the system that was asked for
    script: ScriptChange | None = None
    forecast: Forecast

    @property
    def node_tasks(self) -> int:
        """On the fullest node, as are the next two."""
        return -(-self.tasks // self.nodes)

    @property
    def node_cpus(self) -> float:
        return self.cpus * self.node_tasks

    @property
    def node_gpus(self) -> int:
        return -(-self.gpus // self.nodes)


@dataclass(frozen=True, kw_only=True)
class SweptJob:
    command: tuple[str, ...]
    values: dict[str, str]  # of a grid's names
    source: Literal["probe", "model", "failed", "likely_to_fail"]
    wall_s: Estimate | None = None
    cpu_cores: float | None = None
    ram_bytes: Estimate | None = None
    cost: float | None = None


@dataclass(frozen=True, kw_only=True)
class Sweep(Result):
    """Many related jobs, run one after another."""

    schema: int = 1
    machine: str
    probes: int
    total_s: Estimate
    total_core_s: float
    total_cost: Estimate | None
    cost_s: float
    jobs: tuple[SweptJob, ...]
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Rightsized(Result):
    """One job's requests against its needs. Waste is summed over its runs."""

    name: str
    machine: str
    runs: int
    shape: Shape | None = None  # With one, cores are for each task and memory for each node.
    requested: Resources
    needed: Resources
    suggested: Resources
    wasted_core_hours: float | None
    wasted_gib_hours: float | None
    warnings: tuple[Notice, ...] = ()


@dataclass(frozen=True, kw_only=True)
class WorkflowConfig(Result):
    """Resources for each step of a workflow, as its system reads them."""

    system: Literal["nextflow", "snakemake"]
    text: str
    notes: tuple[str, ...] = ()  # what would make it better
