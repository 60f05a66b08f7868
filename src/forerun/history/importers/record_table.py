"""Record tables: `environment`, `time_s`, and features named `hw_*`, `res_*` and `task_*`."""

from collections.abc import Iterable, Iterator

from forerun.history.importers.cells import is_grouped
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Item, Record, numbered
from forerun.history.importers.tables import Table, header_in, table_in

SUMMARIES = ("total", "sum", "average", "mean")
DESCRIPTION = "record tables with environment and time_s"


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return "time_s" in names


def read(lines: Iterable[str]) -> Iterator[Item]:
    table = table_in(lines, _fits)
    if not table.has("environment"):
        raise BadLine(table.line, "there is no environment column to name the machine.")
    others = sorted(set(table.header.names) - {"", "environment", "time_s"})
    return numbered(_record(row, others) for row in table)


def _record(row: Table, others: list[str]) -> Record | None:
    wall_s, machine = row.number("time_s"), row.text("environment")
    if wall_s == 0 or not machine:
        raise BadLine(
            row.line, "time_s must be above zero." if machine else "it has no environment."
        )
    if wall_s is None:
        return None
    if machine.lower() in SUMMARIES:
        raise BadLine(row.line, "this looks like a summary of the other rows. Remove it.")
    features = {name: _plain(row, name) for name in others if row.text(name)}
    tasks = [text for name, text in features.items() if name.startswith("task_")]
    return Record(
        identity=(machine, wall_s, features),
        status="finished",
        wall_s=wall_s,
        name=features.get("task_name") or "/".join(tasks) or None,
        machine=machine,
        requested_cpus=row.number("res_cpus"),
        features=features,
    )


def _plain(row: Table, name: str) -> str:
    """A number is the same feature however it is written."""
    text = row.text(name)
    try:
        value = row.number(name) if text[0].isdecimal() and "_" not in text else None
    except BadLine:
        if is_grouped(text) and name.startswith(("hw_", "res_", "task_")):
            raise
        return text
    return text if value is None else f"{value:.15g}"
