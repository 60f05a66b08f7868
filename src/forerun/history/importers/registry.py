"""The formats that `history import` reads."""

from collections.abc import Iterable
from typing import Protocol

from forerun.history.importers import (
    gnu_time,
    hyperfine,
    lsf_jobs,
    lsf_reports,
    nextflow,
    pbs,
    record_table,
    sacct,
    snakemake,
)
from forerun.history.importers.records import Item


class Importer(Protocol):
    DESCRIPTION: str  # completes "forerun reads ..."

    def recognises(self, head: list[str]) -> bool:
        """Whether a file that starts with these lines is of this format."""

    def read(self, lines: Iterable[str]) -> Iterable[Item]:
        """Raises BadLine or ValueError."""


# The first that recognises a file reads it. The key is stored as each run's `source`.
IMPORTERS: dict[str, Importer] = {
    "pbs": pbs,
    "bjobs": lsf_jobs,  # These two have a jobid column too, so they come before sacct.
    "snakemake": snakemake,
    "hyperfine": hyperfine,  # takes any other JSON, to say what is wrong with it
    "records": record_table,
    "sacct": sacct,
    "nextflow": nextflow,
    "lsf": lsf_reports,
    "time": gnu_time,
}
AMID_OUTPUT = ("lsf", "time")  # These may start anywhere in a job's log.
