"""Snakemake's benchmark files."""

from collections.abc import Iterable, Iterator
from functools import partial

from forerun.domain.units import MIB
from forerun.history.importers.cells import number, size_bytes
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Record, numbered
from forerun.history.importers.tables import Table, header_in, table_in

DESCRIPTION = "Snakemake benchmarks"


def recognises(head: list[str]) -> bool:
    return header_in(head, _fits) is not None


def _fits(names: list[str]) -> bool:
    return "s" in names and ("h:m:s" in names or "max_rss" in names)


def read(lines: Iterable[str]) -> Iterator[Record]:
    table = table_in(lines, _fits)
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
