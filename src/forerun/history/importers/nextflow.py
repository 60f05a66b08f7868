"""Nextflow's traces."""

from collections.abc import Iterable, Iterator

from forerun.domain.history import Status
from forerun.history.importers.cells import number, size_bytes, spelt_time_s
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Item, Record, shape_of
from forerun.history.importers.tables import Table, header_in, table_in

_STATES: dict[str, Status | None] = {
    **dict.fromkeys(("COMPLETED", "CACHED"), "finished"),
    **dict.fromkeys(("FAILED", "ABORTED"), "failed"),
    **dict.fromkeys(("NEW", "SUBMITTED", "RUNNING", "-")),
}
_SIGKILL = 137
FULL_TIME = 0.97  # of the limit; the clock of the scheduler starts first
DESCRIPTION = "Nextflow traces"


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return bool({"task_id", "realtime"} & set(names) and {"name", "process"} & set(names))


def read(lines: Iterable[str]) -> Iterator[Item]:
    table = table_in(lines, _fits, twice=True)  # Some traces have a field both raw and formatted.
    if not table.has("realtime"):
        complaint = "there is no realtime column, and duration includes the wait in the queue."
        raise BadLine(table.line, complaint)
    for row in table:
        status = row.read("status", _state) if row.has("status") else "finished"
        if status is None:
            yield None
            continue
        record = _task(row, status)
        if row.text("status").upper() == "FAILED":
            record = record._replace(status=_cause(record, row.read("exit", number)))
            if record.status == "lower_bound" and not row.has("memory"):
                yield (
                    "A task was killed, and the trace does not say how much memory it had. "
                    "Add memory, time and cpus to trace.fields."
                )
        yield record


def _task(row: Table, status: Status) -> Record:
    wall_s, percent = row.read("realtime", spelt_time_s), row.read("%cpu", _percent)
    task, cpus = row.text("name") or row.text("process"), row.read("cpus", number)
    own = row.text("hash").lower() or (row.text("task_id"), row.moment_s("submit"))
    gpus = row.read("accelerator", number)
    return Record(
        identity=(own, task, wall_s),  # A cached task repeats the row of its real run.
        status=status,
        wall_s=wall_s,
        name=row.text("process") or task.partition(" (")[0],
        command=task,
        at_s=row.moment_s("complete", "submit"),
        cpu_cores=None if percent is None else percent / 100,
        ram_bytes=row.read("peak_rss", size_bytes) or None,
        requested_cpus=cpus,
        requested_bytes=row.read("memory", size_bytes),
        requested_s=row.read("time", spelt_time_s),
        shape=shape_of(1, 1, cpus, gpus) if gpus else None,
        input_bytes=row.read("input_size", size_bytes),
        folder=row.text("workdir").strip("-") or row.text("hash") or None,
    )


def _cause(task: Record, exit_status: float | None) -> Status:
    """Any SIGKILL gives 137, but a limit of memory is by far its commonest sender."""
    if task.requested_s and (task.wall_s or 0) >= FULL_TIME * task.requested_s:
        return "timeout"
    if task.requested_bytes and (
        exit_status == _SIGKILL or (task.ram_bytes or 0) >= 0.98 * task.requested_bytes
    ):
        return "out_of_memory"
    return "lower_bound" if exit_status in (_SIGKILL, 140, 143) else "failed"


def _percent(text: str) -> float | None:
    return number(text.removesuffix("%").strip())


def _state(text: str) -> Status | None:
    if text.upper() not in _STATES:
        raise ValueError("is not a status of Nextflow's")
    return _STATES[text.upper()]
