"""Slurm's `sacct`, parsable or in columns. A job's memory is on the rows of its steps."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from forerun.domain.history import Status
from forerun.domain.units import MIB
from forerun.history.importers.cells import number, size_bytes, slurm_time_s
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Item, Record, shape_of
from forerun.history.importers.tables import Table, header_in, table_in

_STATES: dict[str, Status | None] = {
    "COMPLETED": "finished",
    "OUT_OF_MEMORY": "out_of_memory",
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), "timeout"),
    **dict.fromkeys(("FAILED", "CANCELLED", "BOOT_FAIL", "REVOKED", "SPECIAL_EXIT"), "failed"),
    **dict.fromkeys(("REQUEUED", "NODE_FAIL", "PREEMPTED"), "lower_bound"),
    **dict.fromkeys(("PENDING", "RUNNING", "SUSPENDED", "RESIZING", "COMPLETING", "CONFIGURING")),
}
_SHORT = {"CD": "COMPLETED", "OOM": "OUT_OF_MEMORY", "TO": "TIMEOUT", "F": "FAILED", "R": "RUNNING"}
_SHORT |= {
    "CA": "CANCELLED",
    "PD": "PENDING",
    "NF": "NODE_FAIL",
    "PR": "PREEMPTED",
    "RQ": "REQUEUED",
}
_FREE_TEXT = ("jobname", "submitline", "comment", "constraints", "workdir", "admincomment")
_STATE_COLUMNS = ("state", "exitcode", "ntasks")
_ASKED_COLUMNS = (
    *("cluster", "alloctres", "reqtres", "allocgres", "reqgres", "nnodes", "allocnodes"),
    *("alloccpus", "ncpus", "reqcpus", "reqmem", "timelimit", "timelimitraw"),
)
_GRES = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::([^:,=(]*[a-z][^:,=(]*))?[:=]([0-9]{1,6})", re.I)
_PART = re.compile(r"[0-9]+\+([0-9]+)")  # of a heterogeneous job
_MPI_DAEMONS = ("orted", "prted", "hydra_", "pmi_proxy")
_shape = lru_cache(1024)(shape_of)
DESCRIPTION = "sacct's output with its header"
_NO_GPUS = (
    "It does not show which jobs had GPUs. Add AllocTRES and NNodes to sacct's --format, and use "
    "-P."
)
_CUT_NAME = "Jobs whose names are cut short are kept apart. Run sacct with -P for whole names."


class _Granted(NamedTuple):
    """A job's trackable resources, on all its nodes."""

    nodes: float | None = None
    cpus: float | None = None
    memory_bytes: int | None = None
    gpus: int = 0
    gpu_type: str | None = None


class _Asked(NamedTuple):
    """What a job's row says that it was given, in whichever columns."""

    cluster: str
    nodes: float
    cpus: float | None
    gpus: int
    gpu_type: str | None
    memory_bytes: int | None
    limit_s: float | None
    shows_gpus: bool
    shows_nodes: bool


class _Step(NamedTuple):
    """One call of srun."""

    start_s: float | None
    wall_s: float
    total_bytes: int


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return any(name.replace("_", "") in ("jobid", "jobidraw") for name in names)


def read(lines: Iterable[str]) -> Iterator[Item]:
    table = table_in(lines, _fits)
    if not (table.has("elapsed") or table.has("elapsedraw")):
        raise BadLine(table.line, "there is no Elapsed column. Add it to sacct's --format.")
    if table.header.separator == "|":
        table.mend = partial(_mended, table)
    id_at = table.place("jobid" if table.has("jobid") else "jobidraw") or 0
    asked, state = (
        table.cached(_ASKED_COLUMNS, _asked),
        table.cached(_STATE_COLUMNS, _state_and_tasks),
    )
    job_id, job, notes = "", None, dict[str, None]()
    for row in table:
        row_id, is_step, step = row.cells[id_at].strip().partition(".")
        if is_step and row_id == job_id:
            if job:
                job.add_step(row, step.lower(), *state())
            continue
        if not row_id[:1].isdecimal():
            raise BadLine(row.line, f"{row_id[:40]!r} is not a job id.")
        if row_id[-1] == "+" and "[" not in row_id:
            raise BadLine(row.line, f"the job id {row_id!r} is cut short. Run sacct with -P.")
        if is_step:
            complaint = f"a step of job {row_id} does not follow its job. Keep sacct's own order."
            raise BadLine(row.line, complaint)
        if job_id:
            yield job.record() if job else None
        job_id, job = row_id, _begun(row, row_id, asked, *state())
        if job and not job.asked.shows_gpus:
            notes[_NO_GPUS] = None
        if job and "+" in job_id and (part := _PART.fullmatch(job_id)) and job.name != job_id:
            job.name += f"+{part[1]}"  # The parts share a name, and nothing else.
        if job and job.name[-1] == "+" and _fills_its_column(row, "jobname"):
            job.name += f" (job {job_id.partition('_')[0]})"
            notes[_CUT_NAME] = None
    if job_id:
        yield job.record() if job else None
    yield from notes


def _begun(
    row: Table, job_id: str, asked: Callable[[], _Asked], status: Status | None, tasks: float
) -> "_Job | None":
    if (wall_s := row.read("elapsed", slurm_time_s)) is None:
        wall_s = row.number("elapsedraw")
    if status is None or (not wall_s and (status != "finished" or not row.has("state"))):
        return None
    if wall_s is None:
        raise BadLine(row.line, "the job has no elapsed time.")
    return _Job(row, job_id, status, wall_s, asked(), tasks)


def _fills_its_column(row: Table, name: str) -> bool:
    at, edges = row.place(name), row.header.edges
    return bool(edges) and at is not None and len(row.text(name)) == edges[at + 1] - edges[at] - 1


def _state_and_tasks(row: Table) -> tuple[Status | None, float]:
    return _status(row), row.read("ntasks", _count) or 1


def _asked(row: Table) -> _Asked:
    tres = row.read("alloctres", _granted) or row.read("reqtres", _granted)
    granted = tres or _Granted()
    nodes = row.read("nnodes", _count) or granted.nodes or row.read("allocnodes", _count)
    cpus = row.read("alloccpus", _count) or row.read("ncpus", _count) or granted.cpus
    cpus = cpus or row.read("reqcpus", _count) or None
    gpus, gpu_type = granted.gpus, granted.gpu_type
    if not gpus:  # Slurm had columns of their own for these before 20.11.
        gpus, gpu_type = _gpus(row.text("allocgres"))
    if not gpus:
        each, gpu_type = _gpus(row.text("reqgres"))
        gpus = each * int(nodes or 1)
    per, each_bytes = row.read("reqmem", _request) or ("", None)
    count = {"c": cpus or 0, "n": nodes or 1}.get(per, 1)
    memory_bytes = max(round((each_bytes or 0) * count), granted.memory_bytes or 0)
    limit_s = row.read("timelimit", slurm_time_s) or 60 * (row.read("timelimitraw", _minutes) or 0)
    return _Asked(
        cluster=row.text("cluster") or "slurm",
        nodes=nodes or 1,
        cpus=cpus,
        gpus=gpus,
        gpu_type=gpu_type,
        memory_bytes=min(memory_bytes, 2**62) or None,
        limit_s=limit_s or None,
        shows_gpus=bool(tres) or row.has("allocgres") or row.has("reqgres"),
        shows_nodes=bool(nodes),
    )


class _Job:
    """A job's row, and what its steps add."""

    vram_bytes, gpu_percent, has_mpirun = 0, 0.0, False

    def __init__(
        self, row: Table, job_id: str, status: Status, wall_s: float, asked: _Asked, tasks: float
    ) -> None:
        self.id, self.wall_s, self.asked, self.tasks = job_id, wall_s, asked, tasks
        self.status: Status = status
        self.name, self.at_s = row.text("jobname") or job_id, row.moment_s("end", "start", "submit")
        self.cpu_s = row.read("totalcpu", slurm_time_s)  # CPUTime is only what was allocated.
        self.task_bytes = self.node_bytes = row.read("maxrss", size_bytes) or 0
        self.steps: list[_Step] = []

    def add_step(self, row: Table, step: str, status: Status | None, tasks: float) -> None:
        peak_bytes = total_bytes = row.read("maxrss", size_bytes) or 0
        if peak_bytes > self.task_bytes:
            self.task_bytes = peak_bytes
        if step.startswith("ex"):  # The extern step holds only logins to the job's nodes.
            return
        # A job's script may go on, or fail in its own way, after one of its steps was killed.
        if status == "out_of_memory":
            self.status = status
        if tasks > 1:
            total_bytes = self._add_tasks(row, tasks, peak_bytes)
        if self.asked.nodes > 1 and row.text("jobname").startswith(_MPI_DAEMONS):
            self.has_mpirun = True
        if total_bytes and step.isdecimal():
            wall_s = row.read("elapsed", slurm_time_s) or 0
            self.steps.append(_Step(row.moment_s("start"), wall_s, total_bytes))
        if "gres/gpu" in row.text("tresusageintot"):
            self.vram_bytes = max(self.vram_bytes, row.read("tresusageintot", _vram_bytes) or 0)
            self.gpu_percent = max(self.gpu_percent, row.read("tresusageintot", _gpu_percent) or 0)

    def _add_tasks(self, row: Table, tasks: float, peak_bytes: int) -> int:
        """MaxRSS is that of the largest task alone, and a node holds several. Returns their sum."""
        self.tasks = max(self.tasks, tasks)
        total_bytes = row.read("tresusageintot", _memory_bytes) or round(
            tasks * (row.read("averss", size_bytes) or peak_bytes)
        )
        on_node = math.ceil(tasks / (row.read("nnodes", _count) or self.asked.nodes))
        other_bytes = max(total_bytes - peak_bytes, 0) / (tasks - 1)
        self.node_bytes = max(self.node_bytes, round(peak_bytes + (on_node - 1) * other_bytes))
        return total_bytes

    def record(self) -> Record:
        asked, node_bytes, tasks = self.asked, self.node_bytes, self.tasks
        if len(self.steps) > 1:
            count, together_bytes = _side_by_side(self.steps, self.wall_s)
            node_bytes = max(node_bytes, round(together_bytes / asked.nodes) if count > 1 else 0)
            tasks = max(tasks, min(count, asked.cpus or count))
        if self.has_mpirun:  # Slurm counts only its daemons. It starts a rank on each slot.
            tasks = asked.gpus or asked.cpus or tasks
        gpus = asked.gpus or int(self.vram_bytes > 0)
        known = asked.shows_gpus or gpus or (asked.shows_nodes and max(asked.nodes, tasks) > 1)
        busy = self.gpu_percent / 100 / gpus if gpus else 0
        return Record(
            identity=(self.id, self.wall_s),  # Ids come round again, and a requeue keeps its id.
            status=self.status,
            wall_s=self.wall_s,
            name=self.name,
            command=f"job {self.id}",
            machine=asked.cluster,
            at_s=self.at_s,
            cpu_cores=self.cpu_s / self.wall_s if self.cpu_s and self.wall_s else None,
            ram_bytes=self.task_bytes or None,
            requested_cpus=asked.cpus,
            requested_bytes=asked.memory_bytes,
            requested_s=asked.limit_s,
            shape=_shape(asked.nodes, tasks, asked.cpus, gpus, asked.gpu_type) if known else None,
            node_bytes=node_bytes if node_bytes > self.task_bytes else None,
            vram_bytes=self.vram_bytes or None,
            gpu_fraction=min(busy, 1) if busy else None,
        )


def _side_by_side(steps: list[_Step], job_s: float) -> tuple[int, int]:
    """The most steps that ran at once, and the most memory that such steps held."""
    if any(step.start_s is None for step in steps):
        count = math.ceil(sum(max(step.wall_s - 1, 0) for step in steps) / (job_s + 1))
        return count, sum(sorted((step.total_bytes for step in steps), reverse=True)[:count])
    events = sorted(  # Times are whole seconds, so a step may seem to outlast the next one's start.
        event
        for start_s, wall_s, size_bytes in steps
        if start_s and wall_s > 1
        for event in ((start_s, 1, size_bytes), (start_s + wall_s - 1, -1, -size_bytes))
    )
    return (
        max(accumulate(change for _, change, _ in events), default=0),
        max(accumulate(size_bytes for _, _, size_bytes in events), default=0),
    )


def _mended(table: Table, cells: list[str]) -> list[str]:
    """sacct does not escape a | in a job's name or command. Join the pieces so the rest fits."""
    free = sorted(at for name in _FREE_TEXT if (at := table.place(name)) is not None)
    extra = len(cells) - len(table.header.names)
    for first in free[:3]:
        for taken in range(min(extra, 200), 0, -1):
            tried = _joined(cells, first, taken)
            later = [_joined(tried, at, extra - taken) for at in free if at > first]
            for whole in [tried] if taken == extra else later:
                if _is_sound(table, whole):
                    return whole
    return cells


def _joined(cells: list[str], at: int, more: int) -> list[str]:
    return [*cells[:at], "|".join(cells[at : at + more + 1]), *cells[at + more + 1 :]]


def _is_sound(table: Table, cells: list[str]) -> bool:
    table.cells = cells
    checks: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(("elapsed", "timelimit", "totalcpu"), slurm_time_s),
        **dict.fromkeys(("alloccpus", "ncpus", "nnodes", "ntasks"), _count),
        "state": _state,
        "reqmem": _request,
        "maxrss": size_bytes,
    }
    try:
        for name, parse in checks.items():
            table.read(name, parse)
    except BadLine:
        return False
    return all(table.text(name) for name in ("state", "elapsed") if table.has(name))


def _resource(name: str, parse: Callable[[str], float | None]) -> Callable[[str], int | None]:
    pattern = re.compile(rf"(?:^|,){name}=([^,]*[^,+])(?:,|$)", re.I)  # A + marks a cut.
    return lambda text: round(parse(found[1]) or 0) if (found := pattern.search(text)) else None


@lru_cache(256)
def _count(text: str) -> float | None:
    """sacct shortens 2048 to 2K."""
    count = size_bytes(text) if text[-1] in "Kk" else number(text)
    if count and not 1 <= count <= 10**8:
        raise ValueError("is not a count")
    return count


def _minutes(text: str) -> float | None:
    return number(text) if text[0].isdecimal() else None


_memory_bytes, _vram_bytes = _resource("mem", size_bytes), _resource("gres/gpumem", size_bytes)
_gpu_percent, _granted_bytes = (
    _resource("gres/gpuutil", number),
    _resource("mem", partial(size_bytes, bare_bytes=MIB)),
)
_nodes, _cpus = _resource("node", _count), _resource("cpu", _count)


def _granted(text: str) -> _Granted | None:
    if text.endswith("+") or "=" not in text:
        return None
    return _Granted(_nodes(text), _cpus(text), _granted_bytes(text), *_gpus(text))


def _gpus(text: str) -> tuple[int, str | None]:
    """A job may have both gres/gpu=2 and gres/gpu:a100=2, which are the same cards."""
    counts = {kind.lower(): int(count) for kind, count in _GRES.findall(text)}
    total = counts.pop("", 0) or sum(counts.values())
    return total, next(iter(counts)) if len(counts) == 1 else None


def _status(row: Table) -> Status | None:
    if row.has("state"):
        if not row.text("state"):
            raise BadLine(row.line, "the state is empty.")
        return row.read("state", _state)
    return "finished" if row.text("exitcode") in ("", "0:0") else "failed"


def _state(text: str) -> Status | None:
    word = text.upper().split()[0]
    word = _SHORT.get(word, word)
    for state, status in _STATES.items():
        if state == word or (word.endswith("+") and state.startswith(word[:-1])):
            return status
    raise ValueError("is not a state of Slurm's")


def _request(text: str) -> tuple[str, int | None]:
    """Old versions end it with c, for each CPU, or n, for each node."""
    text = text.lower()
    return text[-1], None if "?" in text else size_bytes(text.rstrip("cn"), MIB)
