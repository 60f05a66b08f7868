"""Flags: those of requests, made from their declarations, and others that commands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from forerun.requests.options import SPECS

Command = TypeVar("Command", bound=Callable[..., Any])

# Everything from the job's first word on is the job's, with or without `--`.
TAKES_A_JOB = {"allow_interspersed_args": False}


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(function: Command) -> Command:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def flags_of(command: str, without: Sequence[str] = ()) -> Callable[[Command], Command]:
    """They pass text on unchecked, and None or nothing where they are not given."""
    return flags(*(n for n, spec in SPECS.items() if command in spec.commands and n not in without))


def flags(*names: str) -> Callable[[Command], Command]:
    return together(*map(_flag, names))


def _flag(name: str) -> Callable[[Command], Command]:
    spec = SPECS[name]
    flag, _, metavar = spec.usage.partition(" ")
    if not metavar:
        return click.option(flag, name, is_flag=True, default=None, help=spec.help)
    callback = by_name if spec.repeats == "pairs" else None
    return click.option(
        flag, name, metavar=metavar, multiple=bool(spec.repeats), callback=callback, help=spec.help
    )


def by_name(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> object:
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = (part.strip() for part in pair.partition("="))
        if not (name and equals) or name in values:
            raise click.BadParameter(f"Name each knob once, as in epochs=30, not {pair!r}.")
        values[name] = value
    return values


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
command = click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
resource_levels = together(
    click.option(
        "--cpus",
        metavar="LEVELS",
        help="Such as 0.5,1,2 or 10%,50% or 1%:100%:1% (default: 12 from 1% to 100%).",
    ),
    click.option("--memory", metavar="SIZES", help="Memory limits, such as 512M,2G."),
    click.option("--io", metavar="SIZES", help="Disk limits a second, such as 5M,50M."),
    click.option(
        "--repeats", default=1, type=click.IntRange(1, 1000), metavar="N", help="Default 1."
    ),
    click.option("--timeout", default="1d", metavar="TIME", help="For one run (default 1d)."),
)
report = click.option("--report", metavar="FILE.html", help="Also write a page with charts.")
