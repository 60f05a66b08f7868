"""`forerun plan` and `forerun sweep`."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from forerun.cli import options as shared
from forerun.cli.outputs import check_output
from forerun.cli.pages import page_writer
from forerun.cli.signals import unwind_on_termination

if TYPE_CHECKING:
    from collections.abc import Callable

    from forerun.domain.plans import Sweep
    from forerun.domain.workload import Limits, Workload


@click.command(context_settings=shared.TAKES_A_JOB, short_help="Find the smallest safe allocation.")
@click.option("--deadline", metavar="TIME", help="The job must end within, say, 2h.")
@click.option("--step-deadline", metavar="TIME", help="99 in 100 iterations within, say, 50ms.")
@click.option("--step-loop", metavar="FILE:LINE", help="That loop (default: the outermost).")
@click.option("--for", "system", metavar="SYSTEM", help="slurm, k8s, docker, systemd or ray.")
@click.option("--image", metavar="IMAGE", help="Write a whole Kubernetes Job or docker command.")
@click.option("--schedule", metavar="CRON", help="Write a CronJob, such as for '0 2 * * *'.")
@click.option("--on", metavar="MACHINE", multiple=True, help="Choose from these (default: all).")
@shared.via
@shared.prices
@click.option("--risk", metavar="SHARE", help="The accepted chance of being late (default 5%).")
@click.option("--margin", metavar="RULE", help="risk (default), alpha or next-level.")
@click.option("--alpha", metavar="SHARE", help="How much of the deadline to fill (default 0.9).")
@click.option("--levels", metavar="N,N", help="The CPU limits to choose from.")
@click.option("--check/--no-check", default=True, help="Probe under the chosen limit (default on).")
@click.option("--time-limit", metavar="TIME", help="Your own time limit for the job.")
@shared.job_and_allocation
@shared.sizes_and_method
@shared.probing
@shared.as_json
@shared.report
def plan(command: tuple[str, ...], as_json: bool, report: str | None, **options: Any) -> None:
    """Find the smallest allocation on which COMMAND meets its deadline, or the cheapest.

    With --for, standard output is that system's text alone. Exits with 3 if nothing fits.

    \b
    Example:
      forerun plan --deadline 2h --for slurm -- python train.py > train.sbatch
      forerun plan --step-deadline 50ms --for systemd -- python control.py
    """
    from forerun.api import plans
    from forerun.report.as_json import result_json
    from forerun.report.plans import plan_text
    from forerun.report.progress import live_progress

    unwind_on_termination()
    if command:
        from forerun.requests.piped_input import refuse_piped_input

        refuse_piped_input()
    write_page = page_writer(report, command, options)
    with live_progress(sys.stderr) as on_progress:
        found = plans.plan(command, on_progress=on_progress, **options)
    write_page(found)
    if as_json:
        print(result_json(found), flush=True)
    elif found.text is None:
        print(plan_text(found, sys.stdout), flush=True)
    else:
        click.echo(plan_text(found, sys.stderr, options["system"].lower()) + "\n", err=True)
        click.echo(os.fsencode(found.text))  # A command's bytes need not be text.


def planned_aloud(job: "Workload", limits: "Limits", *request: object) -> "tuple[Workload, Limits]":
    """For `run --deadline`, whose standard output is the job's."""
    from forerun.api.enforcing import planned
    from forerun.report.plans import plan_line
    from forerun.report.progress import live_progress
    from forerun.report.text import many_lines
    from forerun.requests.piped_input import refuse_piped_input

    refuse_piped_input()
    deadline, name, history = request
    with live_progress(sys.stderr) as on_progress:
        job, limits, found = planned(job, limits, deadline, name, history, on_progress)
    notices = (*found.warnings, *found.forecast.warnings)
    for line in (plan_line(found), *(f"{many_lines(n.message)} [{n.code}]" for n in notices)):
        click.echo(f"forerun: {line}", err=True)
    return job, limits


sweep_options = shared.together(
    click.argument("words", nargs=-1, metavar="FILE | -- COMMAND..."),
    click.option(
        "--grid",
        metavar="NAME=A,B",
        multiple=True,
        callback=shared.by_name,
        help="Fill {NAME} in the command with each of a,b,c or 1..5 or 10..50..10.",
    ),
    click.option(
        "--probes", default=12, type=click.IntRange(1, 200), metavar="N", help="Default 12."
    ),
    click.option(
        "-o", "--output", "--csv", metavar="FILE", help="Write each job as CSV; - prints it."
    ),
    shared.prices,
    shared.cpus,
    shared.gpus,
    shared.history,
    shared.probing,
    shared.as_json,
)


@click.command(short_help="Forecast many related jobs from few probes.")
@sweep_options
@shared.via
def sweep(**options: Any) -> None:
    """Forecast the commands in FILE, one a line, or COMMAND over a grid.

    \b
    Example:
      forerun sweep jobs.txt --price 0.04 -o jobs.csv
      forerun sweep --grid width=64,128,256 --grid seed=1..20 -- python train.py {width} {seed}
    """
    from forerun.api import sweeps

    sweep_and_show(sweeps.sweep, **options)


def sweep_and_show(
    forecast: "Callable[..., Sweep]",
    words: tuple[str, ...],
    grid: dict[str, str],
    output: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    from forerun.api import sweeps
    from forerun.report import sweeps as report
    from forerun.report.as_json import result_json
    from forerun.report.outputs import write_text
    from forerun.report.progress import live_progress

    unwind_on_termination()
    jobs = sweeps.jobs_from(words, grid)
    if output == "-" and as_json:
        raise click.UsageError("Standard output can't hold both the CSV and the JSON.")
    check_output("output")
    names = ("budget", "history", "network", "leap_with_network", "sandbox")
    settings = {name: options.pop(name) for name in names}
    with live_progress(sys.stderr) as on_progress:
        found = forecast(jobs, settings=settings, on_progress=on_progress, **options)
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
