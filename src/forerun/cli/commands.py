"""The commands and their options."""

import signal
import sys
from contextlib import ExitStack
from importlib import import_module
from typing import Any

import click

from forerun.cli import options as shared
from forerun.cli.outputs import check_output
from forerun.cli.pages import page_writer
from forerun.cli.signals import unwind_on_termination
from forerun.domain.errors import UsageError
from forerun.domain.plans import Plan
from forerun.domain.version import __version__

# The other commands, by their modules.
_ELSEWHERE = {name: name for name in ("history", "machine", "model", "serve", "fleet")}
_ELSEWHERE |= dict.fromkeys(("plan", "sweep", "answer"), "planning")


class _LazyGroup(click.Group):
    """Loads a command's module only when that command is wanted."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *_ELSEWHERE})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = cmd_name in self.commands or cmd_name in _ELSEWHERE
        for name, module in _ELSEWHERE.items():
            if name == cmd_name or not known:  # A misspelt name is held against them all.
                self.add_command(getattr(import_module(f"forerun.cli.{module}"), name))
        return self.commands.get(cmd_name)


@click.group(
    cls=_LazyGroup,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="forerun %(version)s")
@click.pass_context
def forerun(context: click.Context) -> None:
    """Know what a job needs before you run it.

    \b
    Example:
      forerun predict -- python train.py --epochs 30
    """
    if context.invoked_subcommand is None:
        raise UsageError(f"Choose a command.\n\n{context.get_help()}")


@forerun.command(
    context_settings=shared.TAKES_A_JOB, short_help="Forecast a job's time and memory."
)
@shared.flags_of("predict")
@shared.command
@shared.as_json
@shared.report
@click.option("--explain", is_flag=True, help="Also show the route taken, and the evidence.")
def predict(
    command: tuple[str, ...],
    on: tuple[str, ...],
    as_json: bool,
    explain: bool,
    report: str | None,
    **options: Any,
) -> int:
    """Forecast COMMAND's time and memory, from the history or a brief try in a sandbox.

    \b
    Example:
      forerun predict --cpus 2 --memory 4G -- python train.py --epochs 30
      forerun predict --knob n=5000000 -- ./simulate --particles {n}
      forerun predict --name nightly-align
    """
    from datetime import datetime

    from forerun import api
    from forerun.domain.forecast import Interrupted
    from forerun.report.progress import live_progress

    if report and len(on) > 1:
        raise UsageError("--report is for one machine. `forerun plan --report` compares several.")
    write_page = page_writer(report, command, options | {"on": on})
    unwind_on_termination()
    found, status = [], 0
    with live_progress(sys.stderr) as on_progress:
        try:
            for target in on or [None]:
                found.append(api.predict(command, on=target, on_progress=on_progress, **options))
                options["fresh"] = False  # One probe serves every machine.
        except Interrupted as stop:
            if on:  # What the probe has learnt is of this machine.
                raise
            found, status = [stop.forecast], 128 + signal.SIGINT
    if command and options["script"] is None:  # So this is Linux.
        from forerun.requests.piped_input import with_piped_input

        found = list(map(with_piped_input, found))
    write_page(found[0])
    if as_json:
        from forerun.report.as_json import forecasts_json

        print(forecasts_json(found), flush=True)
        return status
    from forerun.report.forecast import forecast_text

    texts = (forecast_text(f, sys.stdout, now=datetime.now(), explain=explain) for f in found)
    print(*texts, sep="\n\n", flush=True)
    return status


@forerun.command(
    context_settings=shared.TAKES_A_JOB, short_help="Run a job for real and measure it."
)
@shared.flags_of("run")
@shared.command
@click.option("--json-file", metavar="FILE", help="Write the measurement to FILE as JSON.")
def run(json_file: str | None, **arguments: Any) -> int:
    """Run COMMAND for real, with its own input, output and signals; measure and remember it.

    Exits as the job did, or with 125 for a failure of forerun's own.

    \b
    Example:
      forerun run --memory 4G --json-file used.json -- python train.py
      forerun run --deadline 10m -- python train.py
    """
    from forerun import local
    from forerun.report import outputs
    from forerun.report.countdown import countdown

    check_output("json_file")
    with ExitStack() as planning:
        if arguments["deadline"] is not None:
            from forerun.report.progress import live_progress
            from forerun.requests.piped_input import refuse_piped_input

            refuse_piped_input()
            arguments["on_progress"] = planning.enter_context(live_progress(sys.stderr))

        def on_plan(found: Plan) -> None:
            from forerun.cli.planning import show_plan_briefly

            planning.close()
            show_plan_briefly(found)

        for measurement in local.runs(arguments, countdown, on_plan):
            outputs.report_run(measurement, json_file)
    return measurement.exit_code


@forerun.command(short_help="Show what works on this machine.")
@shared.as_json
def doctor(as_json: bool) -> int:
    """Show what works on this machine, and the remedy for what doesn't.

    Exits with 1 if no job can be probed safely here.
    """
    from forerun.doctor import examine
    from forerun.report.as_json import result_json
    from forerun.report.checkup import checkup_text

    checkup = examine()
    print(result_json(checkup) if as_json else checkup_text(checkup, sys.stdout), flush=True)
    return 0 if checkup.can_probe else 1
