"""What the history holds."""

from dataclasses import dataclass, field
from typing import Literal

from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.measurement import Measurement

# An "answer" came from other entries or an LLM, and is never evidence.
Kind = Literal["probe", "run", "import", "answer"]
# After "timeout" the time is a lower bound, and after "out_of_memory" the memory too.
Status = Literal["finished", "failed", "timeout", "out_of_memory", "lower_bound"]
# The feature for the memory of all a job's tasks, where its `ram_bytes` is that of the largest.
ALL_TASKS_BYTES = "all_tasks_bytes"


@dataclass(frozen=True, kw_only=True)
class Basis:
    """A forecast before calibration, which is what the errors of its method are measured from."""

    method: str  # a probe's method, "runs" or "scaled"
    wall_s: Estimate
    ram_bytes: Estimate | None = None
    distance: float | None = None  # the relative error expected of a scaled answer


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A probe, a real run or an answer. A run's `forecast` is the one that it was held against."""

    id: str
    kind: Kind
    status: Status
    machine: str
    at_s: float | None = None  # since 1970
    name: str | None = None
    command: str | None = None
    wall_s: float | None = None
    cpu_cores: float | None = None
    ram_bytes: int | None = None
    requested_cpus: float | None = None
    requested_bytes: int | None = None
    requested_s: float | None = None
    source: str | None = None  # the format that it was imported from
    drift: float | None = None  # how many times its forecast a run took, if that showed drift
    host: str | None = None  # these four are keys: see history.identity
    job: str | None = None
    family: str | None = None
    fingerprint: str | None = None
    words: tuple[str, ...] = ()
    cwd: str | None = None
    budget_s: float | None = None
    forecast: Forecast | None = None
    basis: Basis | None = None  # a probe's is the scaled answer that it was made in place of
    measurement: Measurement | None = None
    features: dict[str, str] = field(default_factory=dict)  # a record table's other columns
    outdated: bool = False  # by later drift of its machine; set when listed, never stored


@dataclass(frozen=True, kw_only=True)
class Imported:
    """What became of one file's rows."""

    file: str
    format: str
    added: int
    known: int
    unfinished: int  # jobs that had not started or not ended


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """How one method's forecasts compared with the real runs that followed."""

    method: str
    runs: int
    wall_error: float  # the median of the absolute relative errors
    wall_bias: float  # and of the signed ones; above 0 the forecasts were too long
    wall_in_range: float
    ram_error: float | None
    ram_limit_held: float | None
