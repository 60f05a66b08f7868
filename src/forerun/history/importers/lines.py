"""A file's lines, with errors that name the file and the line."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from forerun.domain.errors import BadFile
from forerun.domain.text_files import open_text
from forerun.domain.units import MIB

HEAD_LINES = 40  # A title may stand above the header.
MOST_LINE_CHARACTERS = 16 * MIB


class BadLine(Exception):
    def __init__(self, line: int, complaint: str) -> None:
        super().__init__(f"line {line}: {complaint}")


@contextmanager
def lines_of(path: Path, outcome: str = "") -> Iterator[Iterator[str]]:
    try:
        with open_text(path) as file:
            yield _bounded(file)
    except (BadLine, ValueError) as error:
        raise BadFile(f"{path}: {error}{outcome}") from None


def _bounded(file: TextIO) -> Iterator[str]:
    for line, text in enumerate(iter(partial(file.readline, MOST_LINE_CHARACTERS), ""), 1):
        if len(text) == MOST_LINE_CHARACTERS:
            raise BadLine(line, "it is over 16 MiB long.")
        if "\0" in text:
            raise UnicodeError
        yield text
