"""A rich console that treats all text as text."""

from typing import TextIO

from rich.console import Console
from rich.table import Table

_WIDEST_COLUMNS = 100


def console_for(stream: TextIO) -> Console:
    console = Console(file=stream, markup=False, emoji=False, highlight=False, force_jupyter=False)
    console.width = max(20, min(console.width, _WIDEST_COLUMNS))
    return console


def labelled_rows() -> Table:
    """Two columns: a short label, and text that wraps beside it."""
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, style="bold")
    table.add_column(overflow="fold")
    return table


def rendered(console: Console, *parts: object) -> str:
    """The parts as text, without the spaces that rich pads table rows with."""
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())
