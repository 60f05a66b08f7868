"""Slurm's `sacct`, parsable or in columns. A job's memory is on the rows of its steps."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from forerun.domain.history import ALL_TASKS_BYTES, Status
from forerun.domain.units import MIB
from forerun.history.importers.cells import moment_s, number, size_bytes, slurm_time_s
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Record
from forerun.history.importers.tables import Table, header_in, table_in

_STATES: dict[str, Status | None] = {
    "COMPLETED": "finished",
    "OUT_OF_MEMORY": "out_of_memory",
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), "timeout"),
    **dict.fromkeys(("FAILED", "CANCELLED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED"), "failed"),
    **dict.fromkeys(("REQUEUED", "REVOKED", "SPECIAL_EXIT"), "failed"),
    **dict.fromkeys(("PENDING", "RUNNING", "SUSPENDED", "RESIZING", "COMPLETING", "CONFIGURING")),
}
_SHORT = {"CD": "COMPLETED", "OOM": "OUT_OF_MEMORY", "TO": "TIMEOUT", "F": "FAILED", "R": "RUNNING"}
_SHORT |= {"CA": "CANCELLED", "PD": "PENDING", "NF": "NODE_FAIL", "PR": "PREEMPTED"}
_MEMORY = re.compile(r"(?:^|,)mem=([^,]+)", re.IGNORECASE)
_time_s = lru_cache(4096)(slurm_time_s)
_number = lru_cache(256)(number)
DESCRIPTION = "sacct's output with its header"


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return any(name.replace("_", "") in ("jobid", "jobidraw") for name in names)


def read(lines: Iterable[str]) -> Iterator[Record | None]:
    table = table_in(lines, _fits)
    if not (table.has("elapsed") or table.has("elapsedraw")):
        raise BadLine(table.line, "there is no Elapsed column. Add it to sacct's --format.")
    id_column = "jobid" if table.has("jobid") else "jobidraw"
    job_id, job = "", None
    for row in table:
        row_id, is_step, _ = row.text(id_column).partition(".")
        if not row_id[:1].isdecimal():
            raise BadLine(row.line, f"{row_id[:40]!r} is not a job id.")
        if row_id.endswith("+") and "[" not in row_id:
            raise BadLine(row.line, f"the job id {row_id!r} is cut short. Run sacct with -P.")
        if not is_step:
            if job_id:
                yield job
            job_id, job = row_id, _job(row, row_id)
        elif row_id != job_id:
            complaint = f"a step of job {row_id} does not follow its job. Keep sacct's own order."
            raise BadLine(row.line, complaint)
        elif job:
            job = _with_step(job, row)
    if job_id:
        yield job


def _job(row: Table, job_id: str) -> Record | None:
    status = _status(row)
    wall_s = row.read("elapsed", _time_s) if row.has("elapsed") else row.read("elapsedraw", number)
    if status is None or (not wall_s and (status != "finished" or not row.has("state"))):
        return None
    if wall_s is None:
        raise BadLine(row.line, "the job has no elapsed time.")
    cpus = row.read("alloccpus", _number) or row.read("ncpus", _number)
    cpus = cpus or row.read("reqcpus", _number)
    cpu_s = row.read("totalcpu", _time_s)  # CPUTime is only what was allocated.
    per_cpu, asked_bytes = row.read("reqmem", _request) or (False, None)
    if per_cpu:
        asked_bytes = round(asked_bytes * cpus) if asked_bytes and cpus else None
    return Record(
        identity=(job_id, wall_s),  # Ids come round again, and a requeued job keeps its own.
        status=status,
        wall_s=wall_s,
        name=row.text("jobname") or job_id,
        command=f"job {job_id}",
        machine=row.text("cluster") or "slurm",
        at_s=row.read("end", moment_s)
        or row.read("start", moment_s)
        or row.read("submit", moment_s),
        cpu_cores=cpu_s / wall_s if cpu_s and wall_s else None,
        ram_bytes=row.read("maxrss", size_bytes) or None,
        requested_cpus=cpus or None,
        requested_bytes=asked_bytes or None,
        requested_s=row.read("timelimit", _time_s),
    )


def _with_step(job: Record, row: Table) -> Record:
    if peak_bytes := row.read("maxrss", size_bytes):
        job = _with_total(job, row, peak_bytes)
        job = job._replace(ram_bytes=max(peak_bytes, job.ram_bytes or 0))
    # A job's script may go on, or fail in its own way, after one of its steps was killed.
    if _status(row) == "out_of_memory" and not row.text("jobid").partition(".")[2].startswith("ex"):
        job = job._replace(status="out_of_memory")
    return job


def _with_total(job: Record, row: Table, peak_bytes: int) -> Record:
    """MaxRSS is that of the largest task alone, so a step of several needs more than that."""
    if (tasks := row.read("ntasks", _number) or 1) < 2:
        return job
    each_bytes = row.read("averss", size_bytes) or peak_bytes
    total_bytes = row.read("tresusageintot", _memory_bytes) or round(tasks * each_bytes)
    known_bytes = int((job.features or {}).get(ALL_TASKS_BYTES, 0))
    return job._replace(features={ALL_TASKS_BYTES: str(max(total_bytes, known_bytes))})


def _memory_bytes(resources: str) -> int | None:
    found = _MEMORY.search(resources)
    return size_bytes(found[1]) if found else None


def _status(row: Table) -> Status | None:
    if row.has("state"):
        if not row.text("state"):
            raise BadLine(row.line, "the state is empty.")
        return row.read("state", _state)
    return "finished" if row.text("exitcode") in ("", "0:0") else "failed"


@lru_cache(256)
def _state(text: str) -> Status | None:
    word = text.upper().split()[0]
    word = _SHORT.get(word, word)
    for state, status in _STATES.items():
        if state == word or (word.endswith("+") and state.startswith(word[:-1])):
            return status
    raise ValueError("is not a state of Slurm's")


@lru_cache(256)
def _request(text: str) -> tuple[bool, int | None]:
    """Whether it is for each CPU, and its size. Old versions end it with c or n."""
    text = text.lower()
    return text.endswith("c"), None if "?" in text else size_bytes(text.rstrip("cn"), MIB)
