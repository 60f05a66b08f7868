"""`forerun history` and its commands."""

import sys
from contextlib import suppress
from typing import Any

import click

import forerun
from forerun.cli.options import Command, as_json
from forerun.cli.outputs import check_output


def _filters(function: Command) -> Command:
    for decorate in (
        click.option("--older-than", metavar="TIME", help="Only entries older than, say, 30d."),
        click.option("--machine", metavar="NAME", help="Only this machine's."),
        click.option("--kind", metavar="KIND", help="Only one of probe, run, import and answer."),
        click.option("--name", metavar="NAME", help="Only those with this name."),
    ):
        function = decorate(function)
    return function


@click.group(invoke_without_command=True, short_help="Show and change what forerun remembers.")
@as_json
@click.pass_context
def history(context: click.Context, as_json: bool) -> None:
    """Show and change what forerun remembers. With no command, list the newest entries."""
    if context.invoked_subcommand is None:
        context.invoke(list_, as_json=as_json)


@history.command("list")
@_filters
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help="At most this many (default 30; 10,000 with --json).",
)
@as_json
def list_(limit: int | None, as_json: bool, **filters: Any) -> None:
    """List entries, the newest first."""
    from forerun.report import history as report

    limit = limit or (10_000 if as_json else 30)
    found = forerun.History().list(limit + 1, **filters)
    shown = found[:limit]
    print(report.list_json(shown) if as_json else report.list_text(shown), flush=True)
    if len(found) > limit:
        click.echo(f"These are the newest {limit:,}. --limit shows more.", err=True)


@history.command()
@click.argument("entry_id", metavar="ID")
@as_json
def show(entry_id: str, as_json: bool) -> None:
    """Show one entry. The start of its ID is enough."""
    from forerun.report import history as report

    found = forerun.History().show(entry_id)
    print(report.entry_json(found) if as_json else report.entry_text(found, sys.stdout), flush=True)


@history.command("import")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option("--slurm", is_flag=True, help="Ask sacct for your jobs since the last time.")
@click.option("--since", metavar="TIME", help="With --slurm: go back this far, say 365d.")
@click.option("--name", metavar="NAME", help="The name of all these runs, for the files' own.")
@click.option("--machine", metavar="NAME", help="The machine or cluster that they ran on.")
@as_json
def import_(
    files: tuple[str, ...], slurm: bool, since: str | None, as_json: bool, **names: str | None
) -> None:
    """Import runs that other tools recorded.

    Reads the accounting of Slurm, PBS and LSF, Nextflow traces, Snakemake benchmarks, hyperfine's
    JSON, `time -v`, record tables and forerun's exports. If one row is bad, nothing is imported.
    """
    from forerun.report import history as report
    from forerun.report.as_json import items_json

    if bool(files) == slurm or (since and not slurm):
        raise click.UsageError(
            "Name files to import, or else give --slurm, which --since goes with."
        )
    store = forerun.History()
    done = [store.import_slurm(since, **names)] if slurm else store.import_files(*files, **names)
    print(items_json("files", done) if as_json else report.imported_text(done), flush=True)


@history.command()
@click.argument("file", required=False)
@click.option("-o", "--output", metavar="FILE", help="The same as FILE.")
@_filters
def export(file: str | None, output: str | None, **filters: Any) -> None:
    """Write entries to FILE or standard output, for `import` to read."""
    check_output("output" if output else "file")
    if (file := output or file) and file != "-":
        forerun.History().export(file, **filters)
    else:
        sys.stdout.writelines(line + "\n" for line in forerun.History().export_lines(**filters))
        sys.stdout.flush()


@history.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@_filters
@click.option("--all", "everything", is_flag=True, help="Forget everything, real runs too.")
@as_json
def forget(ids: tuple[str, ...], everything: bool, as_json: bool, **filters: Any) -> None:
    """Remove entries for good."""
    count = forerun.History().forget(*ids, everything=everything, **filters)
    noun = "entry" if count == 1 else "entries"
    print(f'{{"schema": 1, "forgotten": {count}}}' if as_json else f"Forgot {count:,} {noun}.")


@history.command()
@click.option("--name", metavar="NAME", help="Only runs with this name.")
@as_json
def accuracy(name: str | None, as_json: bool) -> None:
    """Show how forecasts compared with your real runs."""
    from forerun.report import history as report
    from forerun.report.as_json import items_json

    found = forerun.History().accuracy(name)
    print(items_json("methods", found) if as_json else report.accuracy_text(found, sys.stdout))


@history.command()
@click.option("--name", metavar="NAME", help="Only runs with this name.")
@click.option("--machine", metavar="NAME", help="Only this machine's.")
@click.option("--limit", default=20, type=click.IntRange(1), metavar="N", help="Jobs to show (20).")
@as_json
def rightsize(limit: int, as_json: bool, **filters: Any) -> None:
    """Show what jobs asked for and needed, and what to ask for next time."""
    from forerun.report.as_json import items_json
    from forerun.report.sweeps import rightsize_text

    found = forerun.History().rightsize(**filters)
    print(items_json("jobs", found) if as_json else rightsize_text(found, limit, sys.stdout))


@history.command(short_help="Write a Nextflow config or a Snakemake profile.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--source", default=".", metavar="DIR", help="The workflow's folder (default: this one)."
)
@click.option("-o", "--output", metavar="FILE", help="Write it here, not to standard output.")
def workflow(files: tuple[str, ...], source: str, output: str | None) -> None:
    """Write cores, memory and time for each step of a workflow.

    From Nextflow traces it writes a config, and from Snakemake benchmarks a profile. A FILE may
    be a folder of them. The history is neither read nor changed.
    """
    from pathlib import Path

    from forerun.history.whole_files import write_whole

    config = forerun.History.workflow(*files, source=source)
    if output and output != "-":
        with suppress(
            OSError
        ):  # A profile needs a folder of its own. The check explains a failure.
            Path(output).parent.mkdir(parents=True, exist_ok=True)
        check_output("output")
        with write_whole(Path(output)) as stream:
            stream.write(config.text.encode())
    else:
        print(config.text, end="", flush=True)
    for note in config.notes:
        click.echo(f"forerun: {note}", err=True)
