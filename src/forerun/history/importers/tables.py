"""Find a table's header and separator, and read its rows by the names of their columns."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from operator import itemgetter
from typing import TypeVar

from forerun.history.importers import cells as parsing
from forerun.history.importers.lines import HEAD_LINES, BadLine

T = TypeVar("T")

SEPARATORS = ("|", "\t", ",", ";")
MOST_CACHED = 10_000
SAMPLE_ROWS = 2000  # These show each column's decimal mark.
_DATED = ("submit", "eligible", "start", "end", "complete")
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


def table_in(
    lines: Iterable[str], fits: Callable[[list[str]], bool], *, twice: bool = False
) -> "Table":
    """With `twice`, a column may be there twice, and the last one counts."""
    head = list(islice(rest := iter(lines), HEAD_LINES))
    if (header := header_in(head, fits)) is None:
        raise ValueError("it has no header.")
    return Table(header, chain(head[header.at + 1 :], rest), twice=twice)


class Table:
    """A cursor: iterating moves it from row to row."""

    def __init__(self, header: Header, lines: Iterable[str], *, twice: bool = False) -> None:
        self.header = header
        self.line = header.at + 1
        self.cells: list[str] = []
        self.mend: Callable[[list[str]], list[str]] | None = None  # for rows with too many cells
        self._lines = lines  # those after the header
        self._places = {name: at for at, name in enumerate(header.names) if name}
        self._width = max(self._places.values()) + 1
        if not twice and len(self._places) < sum(map(bool, header.names)):
            name = next(n for n in self._places if header.names.count(n) > 1)
            raise BadLine(self.line, f"the column {name} is there twice.")
        # "Max RSS" may stand for max_rss or for MaxRSS.
        self._places = {
            name.replace("_", ""): at for name, at in self._places.items()
        } | self._places
        self._rows = self._numbered_rows()
        self._ahead = deque(islice(self._rows, SAMPLE_ROWS))
        self._sample = [cells for _, cells in self._ahead]
        self._marks: dict[str, str | None] = {}
        self._day_first: bool | None = None

    def __iter__(self) -> Iterator["Table"]:
        names, width, ahead = self.header.names, self._width, self._ahead
        initial = names[0][:1] + names[0][:1].upper()
        while numbered := ahead.popleft() if ahead else next(self._rows, None):
            self.line, cells = numbered
            lead = cells[0].lstrip() if cells else ""
            if not lead and not "".join(cells).strip():
                continue
            if lead[:1] in initial and _names(cells) == names:
                continue  # Files that were joined repeat their header.
            if len(cells) != width:
                if self.mend and len(cells) > len(names):
                    cells = self.mend(cells)
                if len(cells) < width or "".join(cells[width:]).strip():
                    complaint = f"it has {len(cells)} cells, and the header has {width}."
                    raise BadLine(self.line, complaint)
            self.cells = cells
            yield self

    def cached(self, names: Iterable[str], parse: Callable[["Table"], T]) -> Callable[[], T]:
        """`parse` reads only these columns, whose cells repeat, so each set is parsed once."""
        places = [self._places[name] for name in names if name in self._places]
        key_of = itemgetter(*places) if places else len
        known: dict[object, T] = {}

        def parsed() -> T:
            if (key := key_of(self.cells)) not in known:
                if len(known) > MOST_CACHED:
                    known.clear()
                known[key] = parse(self)
            return known[key]

        return parsed

    def place(self, name: str) -> int | None:
        return self._places.get(name)

    def number(self, name: str) -> float | None:
        """`1,250` is read as the column's other numbers show."""
        if name not in self._marks and (at := self._places.get(name)) is not None:
            self._marks[name] = parsing.decimal_mark(c[at] for c in self._sample if len(c) > at)
        return self.read(name, lambda text: parsing.number(text, self._marks[name]))

    def moment_s(self, *names: str) -> float | None:
        """The first of these columns that has a date."""
        for name in names:
            if found := self.read(name, self._moment_s):
                return found
        return None

    def _moment_s(self, text: str) -> float | None:
        if text[4:5] == "-":
            return parsing.moment_s(text)
        try:
            found = parsing.moment_s(text, self._day_first)
        except parsing.UnsettledDate:
            self._day_first = self._settled_order()
            return parsing.moment_s(text, self._day_first)
        if self._day_first is None:
            self._day_first = parsing.has_day_first(text)
        return found

    def _settled_order(self) -> bool | None:
        """Reads ahead until some date shows whether the day comes first."""

        def further() -> Iterator[list[str]]:
            for numbered in self._rows:
                self._ahead.append(numbered)
                yield numbered[1]

        dated = [at for name, at in self._places.items() if name in _DATED]
        rows = chain([self.cells], self._sample, [cells for _, cells in self._ahead], further())
        texts = (cells[at].strip() for cells in rows for at in dated if at < len(cells))
        return next((o for o in map(parsing.has_day_first, texts) if o is not None), None)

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
