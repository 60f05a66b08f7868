"""Snakemake's benchmark files."""

import ast
import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, islice

from forerun.domain.units import MIB
from forerun.history.importers.cells import EITHER_MARK, number, size_bytes
from forerun.history.importers.lines import HEAD_LINES, at_line, field, is_json_with
from forerun.history.importers.records import Item, Record, numbered, shape_of
from forerun.history.importers.tables import header_in, table_in

DESCRIPTION = "Snakemake benchmarks"
_COLUMNS = (
    *("s", "cpu_time", "mean_load", "max_rss", "io_in", "io_out", "threads"),
    *("rule_name", "resources", "input_size_mb"),
)
_mib_bytes = partial(size_bytes, bare_bytes=MIB)


def recognises(head: list[str]) -> bool:
    return is_json_with(head, "max_rss", "h:m:s") or header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return "s" in names and ("h:m:s" in names or "max_rss" in names)


def read(lines: Iterable[str]) -> Iterator[Item]:
    head = list(islice(rest := iter(lines), HEAD_LINES))
    return numbered((_objects if is_json_with(head) else _rows)(chain(head, rest)))


def _rows(lines: Iterable[str]) -> Iterator[Record]:
    for row in table_in(lines, _fits):
        with at_line(row.line):
            yield _benchmark({name: row.text(name) for name in _COLUMNS})


def _objects(lines: Iterable[str]) -> Iterator[Record]:
    """One JSON object a line, or several lines for each."""
    text, began = "", 1
    for line, part in enumerate(lines, 1):
        text, began = (text + part, began) if text.strip() else (part, line)
        if (part[:1] in "{}" and part.rstrip().endswith("}")) or len(text) > MIB:
            with at_line(began):
                yield _benchmark(_object(text))
            text = ""
    if text.strip():
        with at_line(began):
            yield _benchmark(_object(text))


def _object(text: str) -> Mapping[str, object]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise ValueError("this is not a JSON object.") from None


def _benchmark(cells: Mapping[str, object]) -> Record:
    wall_s, cpu_s = field(cells, "s", _figure), field(cells, "cpu_time", _figure)
    if wall_s is None:
        raise ValueError("the run has no time in the column s.")
    percent = field(cells, "mean_load", _figure) if cpu_s is None else None
    cores = cpu_s / wall_s if cpu_s is not None and wall_s else percent and percent / 100
    ram_bytes, rule = field(cells, "max_rss", _mib_bytes), field(cells, "rule_name", str)
    asked, inputs = _mapping(cells.get("resources")), _mapping(cells.get("input_size_mb"))
    threads, gpus = field(cells, "threads", number), asked.get("gpu") or asked.get("nvidia_gpu")
    asked_mib = asked.get("mem_mb") or asked.get("mem_mib")  # Slurm takes mem_mb for MiB.
    return Record(
        identity=(rule or "", wall_s, cpu_s, ram_bytes),
        status="finished",
        wall_s=wall_s,
        name=rule,
        cpu_cores=cores,
        ram_bytes=ram_bytes or None,
        requested_cpus=threads,
        requested_bytes=round(asked_mib * MIB) if asked_mib else None,
        requested_s=60 * asked.get("runtime", 0) or None,
        shape=shape_of(1, 1, threads, gpus) if gpus else None,
        input_bytes=round(sum(inputs.values()) * MIB) if inputs else None,
        io_bytes=sum(field(cells, name, _mib_bytes) or 0 for name in ("io_in", "io_out")) or None,
    )


def _figure(text: str) -> float | None:
    """Snakemake writes no thousands, so a lone comma is a spreadsheet's decimal one."""
    return number(text.replace(",", ".") if EITHER_MARK.fullmatch(text) else text)


def _mapping(given: object) -> dict[str, float]:
    """The numbers in a mapping, which a table holds as Python writes it."""
    try:
        found = ast.literal_eval(given[:MIB]) if isinstance(given, str) else given
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return {}  # A resource may be an object that is no literal.
    pairs = found.items() if isinstance(found, dict) else ()
    return {
        key: value for key, value in pairs if isinstance(value, int | float) and 0 <= value < 1e12
    }
