"""From a workflow's records to its config."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from forerun.domain.errors import BadFile, UsageError
from forerun.domain.history import Entry
from forerun.domain.plans import WorkflowConfig
from forerun.history.importers.files import read_items
from forerun.history.importers.lines import lines_of
from forerun.history.importers.records import Record, RowMaker
from forerun.history.plans import Planned
from forerun.history.rows import from_row
from forerun.planning.workflows import nextflow, snakemake
from forerun.planning.workflows.sizing import step_size

_SYSTEMS = ("nextflow", "snakemake")
_SUFFIXES = (".tsv", ".txt", ".csv", ".jsonl", ".benchmark", ".bench", ".gz")


def workflow_config(paths: Sequence[Path], source: Path) -> WorkflowConfig:
    """`paths` are traces or benchmarks, or folders of them. `source` holds the workflow."""
    if not source.is_dir():
        raise UsageError(f"source: {str(source)!r} is not a folder.")
    files = list(_read(paths))
    if len(systems := {system for _, system, _ in files}) != 1:
        raise UsageError(
            "Give Nextflow traces or Snakemake benchmarks, not both."
            if systems
            else "No Nextflow trace or Snakemake benchmark is there."
        )
    return (_for_nextflow if systems == {"nextflow"} else _for_snakemake)(files, source)


Files = Sequence[tuple[Path, str, list[Record]]]


def _for_nextflow(files: Files, source: Path) -> WorkflowConfig:
    variables = nextflow.input_variables(source)

    def sized(task: Record) -> Record:
        if task.input_bytes or not task.folder or not variables:
            return task
        return task._replace(input_bytes=nextflow.staged_bytes(task.folder, Path.cwd()))

    runs = _by_name("nextflow", (sized(task) for _, _, tasks in files for task in tasks))
    known = {name for name in runs if name.rpartition(":")[2] in variables}
    steps = [step_size(name, each, by_input=name in known) for name, each in runs.items()]
    notes = []
    if not any(run.input_bytes for name in known for run in runs[name]):
        notes.append(
            "Nothing scales with input size. For that, run this where the pipeline's work folder "
            "is, and name the folder of its .nf files with --source."
        )
    if not any(run.requested_bytes for each in runs.values() for run in each):
        notes.append("The trace has no requests. Add memory, time and cpus to trace.fields.")
    return WorkflowConfig(
        system="nextflow", text=nextflow.config(steps, variables), notes=tuple(notes)
    )


def _for_snakemake(files: Files, source: Path) -> WorkflowConfig:
    patterns, named = snakemake.benchmark_patterns(source), list[Record]()
    for path, _, jobs in files:
        whole = path.absolute().as_posix()
        rule = next((rule for rule, pattern in patterns if pattern.search(whole)), None)
        for job in jobs:
            if not re.fullmatch(r"\w+", name := job.name or rule or ""):
                raise BadFile(
                    f"{path} names no rule, and no benchmark of a Snakefile in {source} is like "
                    "it. Name the workflow's folder with --source, or run Snakemake with "
                    "--benchmark-extended."
                )
            named.append(job._replace(name=name, identity=(whole, *job.identity)))
    runs = _by_name("snakemake", named)
    steps = [step_size(name, each, by_input=True) for name, each in runs.items()]
    note = "Nothing scales with input size. For that, run Snakemake with --benchmark-extended."
    notes = () if any(job.input_bytes for job in named) else (note,)
    return WorkflowConfig(system="snakemake", text=snakemake.profile(steps), notes=notes)


def _by_name(system: str, records: Iterable[Record]) -> dict[str, list[Entry]]:
    """The newest first. A task that several traces list counts once."""
    rows = RowMaker(system, None, None, "", Planned()).rows(records)
    entries = {row[0]: from_row(row) for row in rows}
    runs: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries.values(), key=lambda entry: entry.at_s or 0)[::-1]:
        runs[entry.name or ""].append(entry)
    if not runs:
        raise BadFile("No task in these files has ended.")
    return dict(sorted(runs.items()))


def _read(paths: Sequence[Path]) -> Iterator[tuple[Path, str, list[Record]]]:
    for given in paths:
        inside = given.is_dir()
        for path in _files_in(given) if inside else [given]:
            system = None
            try:
                with lines_of(path) as lines:
                    system, items = read_items(lines)
                    if system not in _SYSTEMS:
                        raise ValueError("it is no Nextflow trace and no Snakemake benchmark.")
                    yield path, system, [item for item in items if isinstance(item, Record)]
            except BadFile:
                if not inside or system in _SYSTEMS:  # A folder may hold other files too.
                    raise


def _files_in(folder: Path) -> list[Path]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return sorted(
        path for path in found if path.name.lower().endswith(_SUFFIXES) and path.is_file()
    )
