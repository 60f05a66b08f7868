"""Nextflow's traces and Snakemake's benchmark files."""

from collections.abc import Iterator
from functools import partial

from forerun.domain.history import Status
from forerun.domain.units import MIB
from forerun.history.importers.cells import moment_s, number, size_bytes, spelt_time_s
from forerun.history.importers.records import BadLine, Record, numbered
from forerun.history.importers.tables import Table

_STATES: dict[str, Status | None] = {
    **dict.fromkeys(("COMPLETED", "CACHED"), "finished"),
    # Exit status 137 may be any SIGKILL, so it is not taken to mean out of memory.
    **dict.fromkeys(("FAILED", "ABORTED"), "failed"),
    **dict.fromkeys(("NEW", "SUBMITTED", "RUNNING", "-")),
}


def fits_nextflow(names: list[str]) -> bool:
    return bool({"task_id", "realtime"} & set(names) and {"name", "process"} & set(names))


def read_nextflow(table: Table) -> Iterator[Record | None]:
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


def fits_snakemake(names: list[str]) -> bool:
    return "s" in names and ("h:m:s" in names or "max_rss" in names)


def read_snakemake(table: Table) -> Iterator[Record]:
    return numbered(map(_benchmark, table))


def _benchmark(row: Table) -> Record:
    # Snakemake writes no thousands, so a comma there is a spreadsheet's decimal one.
    wall_s, cpu_s = (row.read(n, lambda t: number(t.replace(",", "."))) for n in ("s", "cpu_time"))
    if wall_s is None:
        raise BadLine(row.line, "the run has no time in the column s.")
    ram_bytes = row.read("max_rss", partial(size_bytes, bare_bytes=MIB))
    return Record(
        identity=(row.text("rule_name"), wall_s, cpu_s, ram_bytes),
        status="finished",
        wall_s=wall_s,
        name=row.text("rule_name") or None,
        cpu_cores=cpu_s / wall_s if cpu_s and wall_s else None,
        ram_bytes=ram_bytes or None,
        requested_cpus=row.read("threads", number),
    )


def _percent(text: str) -> float | None:
    return number(text.removesuffix("%").strip())


def _state(text: str) -> Status | None:
    if text.upper() not in _STATES:
        raise ValueError("is not a status of Nextflow's")
    return _STATES[text.upper()]
