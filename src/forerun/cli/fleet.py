"""`forerun fleet` and its commands."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import click

from forerun.cli import options as shared
from forerun.cli.outputs import check_output
from forerun.cli.planning import sweep_and_show, sweep_options
from forerun.cli.signals import unwind_on_termination

if TYPE_CHECKING:
    from forerun.domain.fleet import Node
    from forerun.remote.fleet_nodes import Fleet

_cluster = shared.together(
    click.option("--address", metavar="HOST:PORT", help="Ray's, or auto (default: RAY_ADDRESS)."),
    click.option("--node", "only", metavar="NAME", multiple=True, help="Only these nodes."),
    click.option("--wait", default="60s", metavar="TIME", help="For a busy node (default 60s)."),
)
_probing = shared.flags(
    *("cpus", "memory", "gpus", "name", "history"),
    *("budget", "fresh", "network", "leap_with_network", "sandbox"),
)
_goal = shared.together(shared.flags("deadline", "risk", "prices"), _probing, shared.command)
_sizes_and_method = shared.flags("workload", "knobs", "dataset", "method")


def _joined(options: dict[str, Any]) -> "AbstractContextManager[Fleet]":
    from forerun.remote.fleet_nodes import joined

    unwind_on_termination()
    return joined(options.pop("address"), options.pop("only"), options.pop("wait"))


def _status(nodes: "Sequence[Node]") -> int:
    from forerun.report.text import many_lines

    failures = [f"forerun: {node.name}: {node.error.message}" for node in nodes if node.error]
    for failure in failures:
        click.echo(many_lines(failure), err=True)
    return int(bool(failures))


def _profiles(words: Sequence[str], as_json: bool, options: dict[str, Any]) -> int:
    from forerun.remote.fleet import profiles
    from forerun.report.as_json import items_json
    from forerun.report.fleet import nodes_text

    with _joined(options) as cluster:
        found = profiles(cluster, words)
    print(items_json("nodes", found) if as_json else nodes_text(found, sys.stdout), flush=True)
    return _status(found)


@click.group(short_help="Probe and place jobs on a Ray cluster.")
def fleet() -> None:
    """Probe and place jobs on a Ray cluster. Each node needs forerun and the job's folder."""


@fleet.command()
@_cluster
@shared.as_json
def nodes(as_json: bool, **options: Any) -> int:
    """List the nodes, and add their profiles here."""
    return _profiles(["show"], as_json, options)


@fleet.command(context_settings=shared.TAKES_A_JOB)
@_cluster
@click.option("--name", metavar="NAME", help="The job's name.")
@shared.command
@shared.as_json
def calibrate(command: tuple[str, ...], name: str | None, as_json: bool, **options: Any) -> int:
    """Make calibration runs on every node. A COMMAND runs for real."""
    words = ["calibrate", *([f"--name={name}"] if name else []), *["--"] * bool(command), *command]
    return _profiles(words, as_json, options)


@fleet.command(context_settings=shared.TAKES_A_JOB)
@_cluster
@_probing
@shared.command
@_sizes_and_method
@shared.as_json
def predict(as_json: bool, **options: Any) -> int:
    """Forecast COMMAND on one node of each kind of hardware."""
    from forerun.remote.fleet import forecasts
    from forerun.report.as_json import items_json
    from forerun.report.forecast import forecast_text
    from forerun.report.text import one_line

    with _joined(options) as cluster:
        found, failed = forecasts(cluster, options)
    texts = (f"On {one_line(f.machine)}\n{forecast_text(f, sys.stdout, now=None)}" for f in found)
    print(items_json("forecasts", found) if as_json else "\n\n".join(texts), flush=True)
    return _status(failed)


@fleet.command(context_settings=shared.TAKES_A_JOB)
@_cluster
@_goal
@_sizes_and_method
@shared.as_json
def plan(as_json: bool, **options: Any) -> None:
    """Find the node on which COMMAND meets its deadline at least cost."""
    from forerun.remote.fleet import place
    from forerun.report.as_json import result_json
    from forerun.report.fleet import placement_text

    with _joined(options) as cluster:
        found = place(cluster, options)
    print(result_json(found) if as_json else placement_text(found, sys.stdout), flush=True)


@fleet.command(context_settings=shared.TAKES_A_JOB)
@_cluster
@_goal
def run(**options: Any) -> int:
    """Plan COMMAND, and run it on the chosen node under the plan's limits."""
    from forerun.remote import fleet
    from forerun.report.fleet import placement_text

    with _joined(options) as cluster:
        found = fleet.place(cluster, options)
        click.echo(placement_text(found, sys.stderr), err=True)
        return fleet.run(cluster, found, options["command"], options["name"])


@fleet.command()
@_cluster
@sweep_options
def sweep(**options: Any) -> None:
    """Forecast a sweep, with its probes spread over like nodes."""
    from functools import partial

    from forerun.remote import fleet

    with _joined(options) as cluster:
        sweep_and_show(partial(fleet.sweep, cluster), **options)


@fleet.command(context_settings={"ignore_unknown_options": True, **shared.TAKES_A_JOB})
@_cluster
@click.option("-o", "--output", required=True, metavar="RECORDS", help="The table to add to.")
@click.option("--name", metavar="NAME", help="The task's name in the table (default: COMMAND).")
@shared.resource_levels
@shared.command
def collect(command: tuple[str, ...], output: str, **options: Any) -> int:
    """Run `model collect` on every node, into one table."""
    from forerun.remote import fleet
    from forerun.report.text import one_line

    check_output("output")
    with _joined(options) as cluster:
        words = [*(f"--{k}={v}" for k, v in options.items() if v is not None), "--", *command]
        failed = fleet.collect(cluster, output, words, lambda x: click.echo(one_line(x), err=True))
    return _status(failed)


@fleet.command()
@_cluster
def pool(**options: Any) -> int:
    """Give this machine and every node each other's history."""
    from forerun.remote import fleet

    with _joined(options) as cluster:
        added, failed = fleet.pool(cluster)
    print(f"Pooled the history of {len(cluster.nodes) - len(failed)} nodes; new here: {added:,}.")
    return _status(failed)
