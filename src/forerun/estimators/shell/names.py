"""Tell from one task's files what another task's would be called. Pure."""

import os
import re
from collections.abc import Iterator, Sequence

_MOST_FIELDS = 8
_MOST_FOLDERS = 3
_MOST_COMPARED = 2000


def fields(item: str) -> list[str]:
    """The parts of an item that may be files: all of it, or the cells of a line."""
    line = item.strip()
    cells = re.split(r"[\t,;\0]" if re.search(r"[\t,;\0]", line) else r" +", line)
    return [cell.strip(" \"'") for cell in cells]


class Names:
    """An item's keys are what sets it apart, such as `S1` in `reads/S1_R1.fastq`."""

    def __init__(self, items: Sequence[str]) -> None:
        self._items = items
        step = max(len(items) // _MOST_COMPARED, 1)
        rows = [dict(_parts(item)) for item in (*items[::step], *items[-1:])]
        self._trims: dict[tuple[int, int], tuple[int, int]] = {}
        for place in {place for row in rows for place in row}:
            column = [row[place] for row in rows if place in row]
            if len(set(column)) > 1:
                reverse = [text[::-1] for text in column]
                self._trims[place] = (_shared_length(column), _shared_length(reverse))

    def keys(self, index: int) -> dict[tuple[int, int], str]:
        found = {}
        for place, text in _parts(self._items[index]):
            if place in self._trims:
                start, end = self._trims[place]
                found[place] = text[start : len(text) - end]
        return {place: key for place, key in found.items() if key}

    def patterns(self, path: str, index: int, cwd: str) -> list[list[str | tuple[int, int]]]:
        """The ways to read a path as text and keys of that item. A key may be there by chance."""
        places = {key: place for place, key in sorted(self.keys(index).items())}
        if not places:
            return []
        finder = re.compile("|".join(map(_whole, sorted(places, key=len, reverse=True))))
        hits = list(finder.finditer(path, len(cwd) if path.startswith(cwd) else 0))
        choices = [hits, *([hit] for hit in hits)] if len(hits) > 1 else [hits] if hits else []
        patterns = []
        for chosen in choices:
            pattern: list[str | tuple[int, int]] = []
            done = 0
            for hit in chosen:
                pattern += [path[done : hit.start()], places[hit[0]]]
                done = hit.end()
            patterns.append([*pattern, path[done:]])
        return patterns

    def fill(self, pattern: Sequence[str | tuple[int, int]], index: int) -> str:
        keys = self.keys(index)
        return "".join(p if isinstance(p, str) else keys.get(p, "") for p in pattern)


def _parts(item: str) -> Iterator[tuple[tuple[int, int], str]]:
    for column, cell in enumerate([item.strip(), *fields(item)[:_MOST_FIELDS]]):
        for depth, name in enumerate(cell.rstrip("/").split("/")[::-1][:_MOST_FOLDERS]):
            yield (column, depth), name


def _shared_length(texts: list[str]) -> int:
    """Of the start that all share, up to the last mark of punctuation in it."""
    return len(re.sub(r"[^\W_]*$", "", os.path.commonprefix(texts)))  # noqa: RUF071


def _whole(key: str) -> str:
    def edge(character: str) -> str:
        return r"\d" if character.isdigit() else "[A-Za-z]" if character.isalpha() else r"\0"

    return f"(?<!{edge(key[0])}){re.escape(key)}(?!{edge(key[-1])})"
