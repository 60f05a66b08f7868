"""Markdown tables, and the files under results/ that keep them."""

import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

RESULTS = Path(__file__).resolve().with_name("results")


def machine() -> dict:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return {"processor": processor, "cpus": len(os.sched_getaffinity(0))}


def table(title: str, header: str, rows: Iterable[Sequence[str]]) -> str:
    """Empty if there is no row. The header's names are separated by `|`."""
    names = header.split("|")
    lines = [f"| {' | '.join(row)} |\n" for row in (names, ["---"] * len(names), *rows)]
    return f"## {title}\n\n{''.join(lines)}" if len(lines) > 2 else ""


@contextmanager
def saved_output(name: str) -> Iterator[None]:
    """What is printed also goes to results/NAME.md, line by line."""
    terminal = sys.stdout
    with (RESULTS / f"{name}.md").open("w", buffering=1) as file:

        def write(text: str) -> int:
            terminal.write(text)
            return file.write(text)

        with redirect_stdout(SimpleNamespace(write=write, flush=terminal.flush)):
            print("Measured on {cpus} cores of {processor}.\n".format(**machine()))
            yield
