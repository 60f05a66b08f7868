"""A file's lines, with errors that name the file and the line."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO, TypeVar

import msgspec

from forerun.domain.errors import BadFile
from forerun.domain.text_files import open_text
from forerun.domain.units import MIB

T = TypeVar("T")

MOST_JSON_CHARACTERS = 64 * MIB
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


def json_in(lines: Iterable[str], form: type[T], whose: str) -> T:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MOST_JSON_CHARACTERS:
            raise ValueError("JSON of over 64 MiB is not read.")
    text = "".join(kept)
    try:
        return msgspec.json.decode(text, type=form)
    except msgspec.ValidationError as error:
        raise ValueError(f"this JSON is not {whose}: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"byte ([0-9]+)", str(error))
        before = text.encode()[: int(byte[1]) if byte else None]
        raise BadLine(before.count(b"\n") + 1, f"this is not valid JSON: {error}.") from None


def is_json_with(head: list[str], *keys: str) -> bool:
    text = "".join(line[:10_000] for line in head).lstrip()
    return text.startswith("{") and (not keys or any(f'"{key}"' in text for key in keys))


def field(fields: Mapping[str, object], name: str, parse: Callable[[str], T | None]) -> T | None:
    """A named value of a record that is no row of a table."""
    if (given := fields.get(name)) is None or not (text := str(given).strip()):
        return None
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{name} {text[:40]!r} {error}.") from None


@contextmanager
def at_line(line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadLine(line, str(error)) from None


def _bounded(file: TextIO) -> Iterator[str]:
    for line, text in enumerate(iter(partial(file.readline, MOST_LINE_CHARACTERS), ""), 1):
        if len(text) == MOST_LINE_CHARACTERS:
            raise BadLine(line, "it is over 16 MiB long.")
        if "\0" in text:
            raise UnicodeError
        yield text
