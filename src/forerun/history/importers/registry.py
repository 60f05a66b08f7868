"""The formats that `history import` reads."""

from collections.abc import Iterable
from typing import Protocol

from forerun.history.importers import gnu_time, hyperfine, nextflow, record_table, sacct, snakemake
from forerun.history.importers.records import Record


class Importer(Protocol):
    DESCRIPTION: str  # completes "forerun reads ..."

    def recognises(self, head: list[str]) -> bool:
        """Whether a file that starts with these lines is of this format."""

    def read(self, lines: Iterable[str]) -> Iterable[Record | None]:
        """None stands for a job that has not ended. Raises BadLine or ValueError."""


# The first that recognises a file reads it. The key is stored as each run's `source`.
IMPORTERS: dict[str, Importer] = {
    "hyperfine": hyperfine,
    "snakemake": snakemake,  # before sacct, since it has a jobid column too
    "records": record_table,
    "sacct": sacct,
    "nextflow": nextflow,
    "time": gnu_time,
}
AMID_OUTPUT = ("time",)  # These may start anywhere in a job's log.
