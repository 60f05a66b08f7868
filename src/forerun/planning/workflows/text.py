"""What the Nextflow config and the Snakemake profile share."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from forerun.domain.errors import BadFile
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.planning.workflows.sizing import StepSize

RETRIES = 3
MOST_FOLDERS = 5000
_NOT_SOURCE = ("work", "results", "data", "logs", "benchmarks", "tests")


def sources_in(folder: Path, is_source: Callable[[str], bool]) -> Iterator[str]:
    for parent, folders, files in islice(os.walk(folder), MOST_FOLDERS):
        folders[:] = sorted(f for f in folders if f not in _NOT_SOURCE and not f.startswith("."))
        for name in filter(is_source, sorted(files)):
            with suppress(BadFile):
                yield read_text(Path(parent, name), 4 * MIB)


def about(step: StepSize) -> list[str]:
    """The comments above a step's settings."""
    peak = f"{format_bytes(step.peak_bytes)} and " if step.peak_bytes else ""
    name = "".join(filter(str.isprintable, step.name)).replace("\\", "/")
    seen = (
        f"{step.runs:,} task{'s' * (step.runs > 1)}, up to {peak}{format_duration(step.longest_s)}"
    )
    return [f"{name}: {seen}.", *filter(None, [step.note])]
