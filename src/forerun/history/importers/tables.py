"""Find a table's header and separator, and read its rows by the names of their columns."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import TypeVar

from forerun.history.importers.lines import HEAD_LINES, BadLine

T = TypeVar("T")

SEPARATORS = ("|", "\t", ",", ";")
_RULE = re.compile(r" *-{2,}(?: +-+)* *")


@dataclass(frozen=True)
class Header:
    at: int  # among the lines, from 0
    names: list[str]  # in lower case
    separator: str | None  # None: columns of fixed width
    edges: tuple[int, ...] = ()


def headers(lines: Sequence[str]) -> Iterator[Header]:
    """Every way to read one of these lines as a header, the likeliest first."""
    for at, line in enumerate(lines):
        below = next((text.rstrip("\r\n") for text in lines[at + 1 :] if text.strip()), "")
        if _RULE.fullmatch(below):
            edges = (0, *(dashes.end() + 1 for dashes in re.finditer("-+", below)))
            yield Header(at, _names(_cut(line, edges)), None, edges)
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            if separator in line and len(line) < csv.field_size_limit():
                yield Header(at, _names(next(csv.reader([line], delimiter=separator))), separator)


def header_in(head: Sequence[str], fits: Callable[[list[str]], bool]) -> Header | None:
    return next((header for header in headers(head) if fits(header.names)), None)


def table_in(lines: Iterable[str], fits: Callable[[list[str]], bool]) -> "Table":
    head = list(islice(rest := iter(lines), HEAD_LINES))
    if (header := header_in(head, fits)) is None:
        raise ValueError("it has no header.")
    return Table(header, chain(head[header.at + 1 :], rest))


class Table:
    """A cursor: iterating moves it from row to row."""

    def __init__(self, header: Header, lines: Iterable[str]) -> None:
        self.header = header
        self.line = header.at + 1
        self._lines = lines  # those after the header
        self._places = {name: at for at, name in enumerate(header.names) if name}
        self.cells: list[str] = []
        self._width = max(self._places.values()) + 1
        if len(self._places) < sum(map(bool, header.names)):
            twice = next(n for n in self._places if header.names.count(n) > 1)
            raise BadLine(self.line, f"the column {twice} is there twice.")
        # "Max RSS" may stand for max_rss or for MaxRSS.
        self._places = {
            name.replace("_", ""): at for name, at in self._places.items()
        } | self._places

    def __iter__(self) -> Iterator["Table"]:
        first = self.header.names[0]
        for line, cells in self._numbered_rows():
            self.line = line
            lead = cells[0].strip() if cells else ""
            if not lead and not "".join(cells).strip():
                continue
            if lead[:1].lower() == first[:1] and _names(cells) == self.header.names:
                continue  # Files that were joined repeat their header.
            if len(cells) < self._width or "".join(cells[self._width :]).strip():
                complaint = f"it has {len(cells)} cells, and the header has {self._width}."
                raise BadLine(self.line, complaint)
            self.cells = cells
            yield self

    def has(self, name: str) -> bool:
        return name in self._places

    def text(self, name: str) -> str:
        at = self._places.get(name)
        return "" if at is None else self.cells[at].strip()

    def read(self, name: str, parse: Callable[[str], T | None]) -> T | None:
        if (at := self._places.get(name)) is None or not (text := self.cells[at].strip()):
            return None
        try:
            return parse(text)
        except ValueError as error:
            raise BadLine(self.line, f"{name} {text[:40]!r} {error}.") from None

    def _numbered_rows(self) -> Iterator[tuple[int, list[str]]]:
        header, first = self.header, self.header.at + 2
        if header.separator is None:
            rows = enumerate(self._lines, first)
            return ((n, _cut(t, header.edges)) for n, t in rows if not _RULE.fullmatch(t.rstrip()))
        if header.separator == "|":  # sacct quotes nothing, so a quote in a name is just that.
            return ((n, _unquoted(text)) for n, text in enumerate(self._lines, first))
        return self._quoted_rows(header.separator)

    def _quoted_rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._lines, delimiter=separator, skipinitialspace=separator != "\t")
        try:
            for cells in reader:
                yield self.header.at + 1 + reader.line_num, cells
        except csv.Error as error:
            raise BadLine(self.line + 1, f"{error}. Is a quote left open?") from None


def _unquoted(text: str) -> list[str]:
    text = text.rstrip("\r\n")
    return next(csv.reader([text[:100_000]], delimiter="|")) if text[:1] == '"' else text.split("|")


def _cut(line: str, edges: tuple[int, ...]) -> list[str]:
    return [line[a:b] for a, b in pairwise(edges)]


def _names(cells: Iterable[str]) -> list[str]:
    return ["_".join(cell.lower().split()) for cell in cells]
