"""Record tables: `environment`, `time_s`, and features named `hw_*`, `res_*` and `task_*`."""

from collections.abc import Iterable, Iterator

from forerun.history.importers.cells import number
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Record, numbered
from forerun.history.importers.tables import Table, header_in, table_in

SUMMARIES = ("total", "sum", "average", "mean")
DESCRIPTION = "record tables with environment and time_s"


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return "time_s" in names


def read(lines: Iterable[str]) -> Iterator[Record]:
    table = table_in(lines, _fits)
    if not table.has("environment"):
        raise BadLine(table.line, "there is no environment column to name the machine.")
    others = sorted(set(table.header.names) - {"", "environment", "time_s"})
    return numbered(_record(row, others) for row in table)


def _record(row: Table, others: list[str]) -> Record:
    wall_s, machine = row.read("time_s", number), row.text("environment")
    if not wall_s or not machine:
        raise BadLine(
            row.line, "time_s must be above zero." if machine else "it has no environment."
        )
    if machine.lower() in SUMMARIES:
        raise BadLine(row.line, "this looks like a summary of the other rows. Remove it.")
    features = {name: _plain(text) for name in others if (text := row.text(name))}
    tasks = [text for name, text in features.items() if name.startswith("task_")]
    return Record(
        identity=(machine, wall_s, features),
        status="finished",
        wall_s=wall_s,
        name=features.get("task_name") or "/".join(tasks) or None,
        machine=machine,
        requested_cpus=row.read("res_cpus", number),
        features=features,
    )


def _plain(text: str) -> str:
    """A number is the same feature however it is written."""
    try:
        value = number(text) if text[0].isdecimal() and "_" not in text else None
    except ValueError:
        return text
    return text if value is None else f"{value:.15g}"
