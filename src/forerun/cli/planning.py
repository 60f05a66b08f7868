"""`forerun plan` and `forerun sweep`."""

import os
import sys
from collections.abc import Callable
from typing import Any

import click

from forerun.cli import options as shared
from forerun.cli.outputs import check_output
from forerun.cli.pages import page_writer
from forerun.cli.signals import unwind_on_termination
from forerun.domain.plans import Plan, Sweep


@click.command(context_settings=shared.TAKES_A_JOB, short_help="Find the smallest safe allocation.")
@shared.flags_of("plan")
@shared.command
@shared.as_json
@shared.report
@click.option("--diff", is_flag=True, help="With --script, print only what changes in it.")
def plan(
    command: tuple[str, ...], as_json: bool, diff: bool, report: str | None, **options: Any
) -> None:
    """Find the smallest allocation on which COMMAND meets its deadline, or the cheapest.

    With --for or --script, standard output is the scheduler's text alone. Exits with 3 if
    nothing fits.

    \b
    Example:
      forerun plan --deadline 2h --for slurm -- python train.py > train.sbatch
      forerun plan --script job.sbatch > planned.sbatch
      forerun plan --step-deadline 50ms --for systemd -- python control.py
    """
    from forerun import api
    from forerun.report.as_json import result_json
    from forerun.report.plans import plan_text
    from forerun.report.progress import live_progress

    unwind_on_termination()
    if diff and (as_json or options["script"] is None):
        raise click.UsageError("--diff needs --script. With --json, the diff is in `script.diff`.")
    if command and options["script"] is None:
        from forerun.requests.piped_input import refuse_piped_input

        refuse_piped_input()
    write_page = page_writer(report, command, options)
    with live_progress(sys.stderr) as on_progress:
        found = api.plan(command, on_progress=on_progress, **options)
    write_page(found)
    if as_json:
        print(result_json(found), flush=True)
    elif found.script:
        click.echo(plan_text(found, sys.stderr) + "\n", err=True)
        click.echo(os.fsencode(found.script.diff if diff else found.text or ""), nl=False)
    elif found.text is None:
        print(plan_text(found, sys.stdout), flush=True)
    else:
        click.echo(plan_text(found, sys.stderr, options["system"].lower()) + "\n", err=True)
        click.echo(os.fsencode(found.text))  # A command's bytes need not be text.


def show_plan_briefly(found: Plan) -> None:
    """For `run --deadline`, whose standard output is the job's."""
    from forerun.report.plans import plan_line
    from forerun.report.text import many_lines

    notices = (*found.warnings, *found.forecast.warnings)
    for line in (plan_line(found), *(f"{many_lines(n.message)} [{n.code}]" for n in notices)):
        click.echo(f"forerun: {line}", err=True)


sweep_options = shared.together(
    click.argument("words", nargs=-1, metavar="FILE | -- COMMAND..."),
    shared.flags_of("sweep", without=["via"]),
    click.option(
        "-o", "--output", "--csv", metavar="FILE", help="Write each job as CSV; - prints it."
    ),
    shared.as_json,
)


@click.command(short_help="Forecast many related jobs from few probes.")
@sweep_options
@shared.flags("via")
def sweep(**options: Any) -> None:
    """Forecast the commands in FILE, one a line, or COMMAND over a grid.

    \b
    Example:
      forerun sweep jobs.txt --price 0.04 -o jobs.csv
      forerun sweep --grid width=64,128,256 --grid seed=1..20 -- python train.py {width} {seed}
    """
    from forerun import api

    sweep_and_show(api.sweep, **options)


def sweep_and_show(
    forecast: Callable[..., Sweep],
    words: tuple[str, ...],
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    from forerun.report import sweeps as report
    from forerun.report.as_json import result_json
    from forerun.report.outputs import write_text
    from forerun.report.progress import live_progress
    from forerun.requests.sweep_jobs import from_file

    unwind_on_termination()
    if len(words) == 1 and not options["grid"]:  # Read here: with --via it is not at the other end.
        options["commands"] = [command for command, _ in from_file(words[0])]
    else:
        options["command"] = words
    if output == "-" and as_json:
        raise click.UsageError("Standard output can't hold both the CSV and the JSON.")
    check_output("output")
    with live_progress(sys.stderr) as on_progress:
        found = forecast(on_progress=on_progress, **options)
    stream = sys.stderr if output == "-" else sys.stdout
    print(result_json(found) if as_json else report.sweep_text(found, stream), file=stream)
    if output == "-":
        report.write_sweep(sys.stdout, found)
    elif output:
        write_text(output, lambda file: report.write_sweep(file, found))


@click.command(hidden=True)
def answer() -> None:
    """The other end of --via: read a call on standard input, and answer it."""
    from forerun.remote import endpoint

    unwind_on_termination()
    endpoint.answer(sys.stdin.readline(), lambda line: print(line, flush=True))
