"""`forerun machine` and its commands."""

import sys
from typing import TYPE_CHECKING

import click

from forerun.cli.options import as_json
from forerun.cli.outputs import check_output

if TYPE_CHECKING:
    from forerun.domain.machines import Profile

_output = click.option("-o", "--output", metavar="FILE", help="Also write the profile to FILE.")


@click.group(invoke_without_command=True, short_help="Describe and compare machines.")
@as_json
@click.pass_context
def machine(context: click.Context, as_json: bool) -> None:
    """Describe and compare machines. With no command, show this one."""
    if context.invoked_subcommand is None:
        context.invoke(show, as_json=as_json)


@machine.command()
@click.argument("name", required=False)
@click.option("--fresh", is_flag=True, help="Measure this machine's indices again.")
@_output
@as_json
def show(name: str | None, fresh: bool, output: str | None, as_json: bool) -> None:
    """Show a machine's profile. The first look at this one takes about 8 s."""
    from forerun.machines import registry

    check_output("output")
    if name and fresh:
        raise click.UsageError("Only this machine can be measured. Drop the name or --fresh.")
    _show(registry.machine(name) if name else registry.this_machine(fresh=fresh), output, as_json)


@machine.command("list")
@as_json
def list_(as_json: bool) -> None:
    """List the known machines, and the GPU cards that --on accepts."""
    from forerun.cards import catalogue
    from forerun.machines import registry
    from forerun.report import machines as report
    from forerun.report.cards import cards_text

    found, cards = registry.every(), catalogue.every().values()
    if as_json:
        print(report.list_json(found, cards), flush=True)
    else:
        print(report.list_text(found, sys.stdout), cards_text(cards, sys.stdout), sep="\n\n")


@machine.command("add-card")
@click.argument("card")
@click.option("--like", metavar="CARD", help="A known card of its design, for figures not given.")
@click.option("--price", type=float, metavar="AMOUNT", help="For one card and hour.")
@click.option("--name", metavar="NAME", help="As nvidia-smi prints it, such as 'NVIDIA A10G'.")
@click.option("--scheduler-name", metavar="TYPE", help="Your site's name for it, as in --gres.")
@click.option("--memory-gib", type=float, metavar="N", help="What CUDA offers a program.")
@click.option("--bandwidth-gb-s", type=float, metavar="N", help="Of its memory.")
@click.option("--fp32-tflops", type=float, metavar="N", help="Without tensor cores.")
@click.option("--tf32-tflops", type=float, metavar="N", help="Dense.")
@click.option("--fp16-tflops", type=float, metavar="N", help="Dense, with fp32 accumulation.")
@click.option("--l2-mib", type=float, metavar="N", help="Its L2 cache.")
@click.option("--watts", type=float, metavar="N", help="Its power limit.")
@click.option("--peer-gb-s", type=float, metavar="N", help="One way, to another card.")
def add_card(card: str, like: str | None, **changes: str | float | None) -> None:
    """Add a GPU card, or change a known one's price or figures."""
    from forerun.cards import catalogue
    from forerun.report.cards import cards_text

    print(cards_text([catalogue.add(card, like, changes)], sys.stdout), flush=True)


@machine.command()
@click.argument("file")
@click.option("--name", metavar="NAME", help="What to call it, for the name in the file.")
@as_json
def add(file: str, name: str | None, as_json: bool) -> None:
    """Add another machine's profile. One of the same name is replaced."""
    from forerun.machines import registry

    _show(registry.add(file, name), None, as_json)


@machine.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a machine's profile, or what you gave of a card."""
    from forerun.cards import catalogue
    from forerun.machines import registry

    if any(profile.name == name for profile in registry.every()) or not catalogue.remove(name):
        registry.remove(name)


@machine.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
@click.option("--name", metavar="NAME", help="The job's name; the same on every machine.")
@_output
@as_json
def calibrate(
    command: tuple[str, ...], name: str | None, output: str | None, as_json: bool
) -> None:
    """Make calibration runs here, and add them to this machine's profile.

    With no COMMAND, five built-in tasks are timed. A COMMAND runs for real; calibrate with the
    same job on both machines.
    """
    from forerun.machines import registry

    check_output("output")
    _show(registry.calibrate(command, name), output, as_json)


def _show(profile: "Profile", output: str | None, as_json: bool) -> None:
    from forerun.machines import registry
    from forerun.report.as_json import result_json
    from forerun.report.machines import profile_text

    if output:
        registry.save(profile, output)
    print(result_json(profile) if as_json else profile_text(profile, sys.stdout), flush=True)
