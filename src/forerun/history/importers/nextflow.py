"""Nextflow's traces."""

from collections.abc import Iterable, Iterator

from forerun.domain.history import Status
from forerun.history.importers.cells import moment_s, number, size_bytes, spelt_time_s
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Record
from forerun.history.importers.tables import header_in, table_in

_STATES: dict[str, Status | None] = {
    **dict.fromkeys(("COMPLETED", "CACHED"), "finished"),
    # Exit status 137 may be any SIGKILL, so it is not taken to mean out of memory.
    **dict.fromkeys(("FAILED", "ABORTED"), "failed"),
    **dict.fromkeys(("NEW", "SUBMITTED", "RUNNING", "-")),
}
DESCRIPTION = "Nextflow traces"


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return bool({"task_id", "realtime"} & set(names) and {"name", "process"} & set(names))


def read(lines: Iterable[str]) -> Iterator[Record | None]:
    table = table_in(lines, _fits)
    if not table.has("realtime"):
        complaint = "there is no realtime column, and duration includes the wait in the queue."
        raise BadLine(table.line, complaint)
    for row in table:
        status = row.read("status", _state) if row.has("status") else "finished"
        wall_s, percent = row.read("realtime", spelt_time_s), row.read("%cpu", _percent)
        if status is None:
            yield None
            continue
        task = row.text("name") or row.text("process")
        own = row.text("hash").lower() or (row.text("task_id"), row.read("submit", moment_s))
        yield Record(
            identity=(own, task, wall_s),  # A cached task repeats the row of its real run.
            status=status,
            wall_s=wall_s,
            name=row.text("process") or task.partition(" (")[0],
            command=task,
            at_s=row.read("complete", moment_s) or row.read("submit", moment_s),
            cpu_cores=None if percent is None else percent / 100,
            ram_bytes=row.read("peak_rss", size_bytes) or None,
            requested_cpus=row.read("cpus", number),
            requested_bytes=row.read("memory", size_bytes),
            requested_s=row.read("time", spelt_time_s),
        )


def _percent(text: str) -> float | None:
    return number(text.removesuffix("%").strip())


def _state(text: str) -> Status | None:
    if text.upper() not in _STATES:
        raise ValueError("is not a status of Nextflow's")
    return _STATES[text.upper()]
