"""What the history holds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from forerun.domain.forecast import Estimate, Forecast, Shape
from forerun.domain.measurement import Measurement
from forerun.domain.plain import Result, as_plain

# An "answer" came from other entries or an LLM, and is never evidence.
Kind = Literal["probe", "run", "import", "answer"]
# After "timeout" the time is a lower bound, and after "out_of_memory" the memory too. A run that
# was stopped for no fault of its own, such as a requeued one, is a "lower_bound".
Status = Literal["finished", "failed", "timeout", "out_of_memory", "lower_bound"]

# The fields of an entry that `history list` and `history show` publish. The rest are our own.
LISTED = (
    *("id", "kind", "status", "machine", "at_s", "name", "command", "wall_s", "cpu_cores"),
    *("ram_bytes", "requested_cpus", "requested_bytes", "requested_s", "source", "drift"),
    *("outdated", "node_bytes", "vram_bytes", "gpu_fraction", "input_bytes"),
)
_SHOWN = (*LISTED, "shape", "cwd", "forecast", "measurement", "features")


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
    ram_bytes: int | None = None  # of the largest task
    requested_cpus: float | None = None
    requested_bytes: int | None = None  # on all nodes together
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
    shape: Shape | None = None
    node_bytes: int | None = None  # of all tasks on one node, where that is more than `ram_bytes`
    vram_bytes: int | None = None
    gpu_fraction: float | None = None
    input_bytes: int | None = None
    io_bytes: int | None = None  # read from and written to storage
    features: dict[str, str] = field(default_factory=dict)  # a record table's other columns
    outdated: bool = False  # by later drift of its machine; set when listed, never stored

    def as_dict(self) -> dict[str, Any]:
        """What `history show --json` prints."""
        plain = as_plain(self)
        return {"schema": 1, **{key: plain[key] for key in _SHOWN}}


def node_need_bytes(run: Entry) -> int | None:
    """The memory that a run held on its fullest node."""
    return run.node_bytes or run.ram_bytes


def node_request_bytes(run: Entry) -> int | None:
    return run.requested_bytes and run.requested_bytes // (run.shape.nodes if run.shape else 1)


@dataclass(frozen=True, kw_only=True)
class Imported(Result):
    """What became of one file's rows."""

    file: str
    format: str
    added: int
    known: int
    unfinished: int  # jobs that had not started or not ended
    planned: int = 0  # jobs that were matched to a plan of forerun's
    notes: tuple[str, ...] = ()  # what the file lacks, and how to get it


@dataclass(frozen=True, kw_only=True)
class Accuracy(Result):
    """How one method's forecasts compared with the real runs that followed."""

    method: str
    runs: int
    wall_error: float  # the median of the absolute relative errors
    wall_bias: float  # and of the signed ones; above 0 the forecasts were too long
    wall_in_range: float
    ram_error: float | None
    ram_limit_held: float | None
