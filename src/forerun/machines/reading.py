"""Read a record table from a file."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from forerun.history.importers.cells import UNKNOWN, decimal_mark, is_grouped, number
from forerun.history.importers.lines import HEAD_LINES, BadLine, lines_of
from forerun.history.importers.record_table import SUMMARIES
from forerun.history.importers.tables import Header, Table, headers
from forerun.machines.records import MACHINE, PREFIXES, TIME, Group, Records, Value, from_rows
from forerun.machines.unused_columns import CHECKED_ROWS, check_unused_columns

MOST_ROWS = 5_000_000
MOST_COLUMNS = 2000
UNNAMED = "unnamed"  # the machine of rows that name none
_NO_VALUE = UNKNOWN | {"?", "--", "#n/a", "<na>", "#value!", "#div/0!"}
_UNDERSCORED = re.compile(r"[1-9][0-9]{0,2}(?:_[0-9]{3})+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]{1,2})?")


@dataclass(frozen=True)
class Questions:
    """Rows to predict, with their cells as they were written."""

    records: Records
    names: list[str]
    cells: list[list[str]]


def read_records(path: Path, renames: Mapping[str, str]) -> Records:
    """`renames` gives our name for each of the file's own."""
    return _read(path, renames, timed=True).records


def read_questions(path: Path, renames: Mapping[str, str]) -> Questions:
    return _read(path, renames, timed=False)


@lru_cache(2**16)
def value_of(text: str, mark: str | None = None) -> Value:
    """`mark` is the decimal mark of its column, if that is known."""
    if (text := text.strip()).lower() in _NO_VALUE:
        return None
    if _UNDERSCORED.fullmatch(text):
        return float(text)
    if not (_NUMBER.fullmatch(text) or is_grouped(text.lstrip("+-"))):
        return text
    size = number(text.lstrip("+-"), mark) or 0.0
    return -size if text[0] == "-" else size


def _read(path: Path, renames: Mapping[str, str], *, timed: bool) -> Questions:
    kept: list[list[str]] = []
    untimed: list[int] = []
    with lines_of(path) as lines:
        head = list(islice(lines, HEAD_LINES))
        own, header = _header(head, renames, timed)
        table = Table(header, chain(head[header.at + 1 :], lines))
        names = header.names if MACHINE in header.names else [*header.names, MACHINE]

        def rows() -> Iterator[tuple[list[str], float]]:
            for count, row in enumerate(table):
                if count == MOST_ROWS:
                    raise BadLine(row.line, f"a table may have {MOST_ROWS:,} rows.")
                cells = (row.cells + [""] * len(own))[: len(own)]
                _check_machine(row)
                if (time_s := _time_s(row) if timed else math.nan) is None:
                    untimed.append(row.line)
                    continue
                if not timed or len(kept) < CHECKED_ROWS:
                    kept.append(cells)
                yield [*cells, UNNAMED], time_s

        found = from_rows(names, rows())
        if not len(found):
            raise ValueError("no row has a time." if untimed else "it has a header and no rows.")
        machines = (tuple(str(cell).strip() for cell in key) for key in found.machines.keys)
        records = Records(
            found.machines.recoded(found.machines.names, machines),
            _parsed(found.hardware),
            _parsed(found.resources),
            _parsed(found.tasks),
            found.times_s,
            tuple(untimed),
        )
        if timed:
            check_unused_columns(header.names, kept, records)
    return Questions(records, own, [] if timed else kept)


def _header(head: list[str], renames: Mapping[str, str], timed: bool) -> tuple[list[str], Header]:
    """The file's own names, and the header with ours."""
    lone = (Header(at, [line.strip().lower()], "\t") for at, line in enumerate(head))
    for header in chain(headers(head), lone):
        if len(header.names) > MOST_COLUMNS:
            raise BadLine(header.at + 1, f"a table may have {MOST_COLUMNS:,} columns.")
        names = [renames.get(name, name) for name in header.names]
        if TIME in names or (not timed and any(n.startswith((MACHINE, *PREFIXES)) for n in names)):
            if timed and (absent := sorted(renames.keys() - set(header.names))):
                raise ValueError(f"it has no column {absent[0]}, which --column names.")
            return header.names, replace(header, names=names)
    wanted = TIME if timed else "environment, hw_*, res_* or task_*"
    raise ValueError(
        f"no column is called {wanted}. Name yours with, say, "
        "--column time_s=runtime --column environment=host --column task_name=job."
    )


def _check_machine(row: Table) -> None:
    if row.has(MACHINE) and not row.text(MACHINE):
        raise BadLine(row.line, "it has no environment.")
    if row.text(MACHINE).lower() in SUMMARIES:
        raise BadLine(row.line, "this looks like a summary of the other rows. Remove it.")


def _time_s(row: Table) -> float | None:
    if (time_s := row.number(TIME)) == 0:
        raise BadLine(row.line, "time_s is zero.")
    return time_s


def _parsed(group: Group) -> Group:
    marks = {
        name: decimal_mark({str(key[at]) for key in group.keys})
        for at, name in enumerate(group.names)
    }

    def parse(name: str, cell: Value) -> Value:
        try:
            return value_of(str(cell), marks[name])
        except ValueError as error:
            raise ValueError(f"{name} {str(cell)[:40]!r} {error}.") from None

    return group.recoded(group.names, (tuple(map(parse, group.names, key)) for key in group.keys))
