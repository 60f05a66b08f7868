"""`forerun model` and its commands."""

import sys
from typing import Any

import click

from forerun.cli.options import as_json, resource_levels
from forerun.cli.outputs import check_output

_columns = click.option(
    "--column",
    "columns",
    multiple=True,
    metavar="OURS=YOURS",
    help="Read your column as one of ours, as in time_s=runtime.",
)
_records = click.argument("records", required=False)
_history = click.option("--history", is_flag=True, help="Use the history's runs, for RECORDS.")
_loss = click.option(
    "--loss", default="absolute", metavar="NAME", help="For care-d: absolute (default) or squared."
)
_seed = click.option("--seed", default=0, type=click.IntRange(0, 2**31), metavar="N")
_calibrate = click.option("--calibrate", metavar="RECORDS", help="Runs made on the rows' machines.")


@click.group(short_help="Learn run time across machines and resource levels.")
def model() -> None:
    """Learn run time across machines and resource levels, from record tables."""


@model.command()
@_records
@click.option("-o", "--output", required=True, metavar="MODEL", help="The file to write.")
@_history
@_columns
@click.option(
    "--method",
    default="default",
    metavar="NAME",
    help="default, care-d, or care-d-64, -256, -512 or -1024 by its widest layer.",
)
@_loss
@_seed
def train(
    records: str | None, output: str, history: bool, columns: tuple[str, ...], **how: Any
) -> None:
    """Train a model on a record table."""
    from forerun.machines import models
    from forerun.report.predictions import trained_text

    check_output("output")
    found = models.records_from(records, columns, history=history)
    for note in models.left_out(found):
        print(f"forerun: {note}", file=sys.stderr)
    models.train(found, output, **how)
    counts = len(found), len(found.environments()[0]), len(found.tasks.keys)
    print(trained_text(output, *counts), flush=True)
    if not (found.tasks.names or found.resources.names or found.hardware.names):
        print(
            "forerun: no column starts with task_, res_ or hw_, so all rows count as one task. "
            "Name yours as in --column task_name=job.",
            file=sys.stderr,
        )


@model.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("rows")
@_calibrate
@_columns
def predict(model_file: str, rows: str, calibrate: str | None, columns: tuple[str, ...]) -> None:
    """Print ROWS as CSV, with predicted_s and its 90% range, low_s to high_s."""
    from forerun.machines import models
    from forerun.report.predictions import write_predictions
    from forerun.report.text import one_line

    asked, ranges, notes = models.predict(model_file, rows, calibrate, columns)
    write_predictions(sys.stdout, asked.names, asked.cells, zip(*ranges, strict=True))
    for note in notes:
        click.echo(f"forerun: {one_line(note)}", err=True)


@model.command()
@click.argument("model_file", metavar="MODEL")
@click.argument("rows")
@click.option(
    "-k",
    "--runs",
    default=5,
    type=click.IntRange(1, 100),
    metavar="N",
    help="How many (default 5).",
)
@_calibrate
@_columns
def suggest(
    model_file: str, rows: str, runs: int, calibrate: str | None, columns: tuple[str, ...]
) -> None:
    """Print the ROWS that are best to run on a new machine, so as to predict the others."""
    from forerun.machines import models
    from forerun.report.predictions import write_rows

    asked, chosen = models.suggest(model_file, rows, calibrate, columns, runs)
    blank = [] if "time_s" in asked.names or columns else ["time_s"]
    cells = ([*asked.cells[at], *[""] * len(blank)] for at in chosen)
    write_rows(sys.stdout, [*asked.names, *blank], cells)


def _counts(_context: click.Context, _option: click.Parameter, given: str) -> tuple[int, ...]:
    words = [word.strip() for word in given.split(",")]
    if not all(word.isdecimal() and len(word) < 4 for word in words):
        raise click.BadParameter(f"Give counts below 1,000 such as 0,1,5, not {given!r}.")
    return tuple(sorted(set(map(int, words))))


@model.command()
@_records
@click.option("-o", "--output", metavar="FOLDER", help="Write the table, JSON and plots there.")
@_history
@_columns
@click.option("--methods", metavar="A,B", help="Only these, such as default,care-d,lightgbm.")
@click.option(
    "--runs", default="0,1,5,10,15,20", callback=_counts, metavar="K,K", help="Calibration runs."
)
@click.option("--folds", default=12, type=click.IntRange(1), metavar="N", help="Default 12.")
@click.option("--draws", default=20, type=click.IntRange(1, 1000), metavar="N", help="Default 20.")
@_loss
@_seed
@as_json
def evaluate(
    records: str | None,
    output: str | None,
    history: bool,
    columns: tuple[str, ...],
    methods: str | None,
    loss: str,
    as_json: bool,
    **protocol: Any,
) -> None:
    """Compare the models on machines that they have not seen."""
    from forerun.domain.scores import Protocol
    from forerun.machines import models
    from forerun.report import scores
    from forerun.report.progress import progress_bar

    check_output("output", "scores.md", "scores.json")
    found = models.records_from(records, columns, history=history)
    for note in models.left_out(found):
        print(f"forerun: {note}", file=sys.stderr)
    write = scores.writer(output) if output else None
    with progress_bar(sys.stderr) as on_step:
        result = models.evaluate(found, methods, loss, Protocol(**protocol), on_step)
    print(scores.scores_json(result) if as_json else scores.scores_text(result), flush=True)
    if write:
        write(result)


@model.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option("-o", "--output", required=True, metavar="RECORDS", help="The table to add to.")
@click.option("--name", metavar="NAME", help="The task's name in the table (default: COMMAND).")
@click.option("--environment", metavar="NAME", help="The machine's name in the table.")
@resource_levels
@click.option("--network/--no-network", default=None, help="Let the job use the network.")
@click.option("--sandbox", metavar="WAY", help="As for predict. With none, real files change.")
def collect(command: tuple[str, ...], **options: Any) -> int:
    """Time COMMAND whole, in a sandbox, at each resource level. Run it again to resume."""
    from forerun.cli.signals import unwind_on_termination
    from forerun.machines.collecting import collect
    from forerun.report.text import one_line

    check_output("output")
    unwind_on_termination()
    collect(command, tell=lambda line: click.echo(one_line(line), err=True), **options)
    return 0
