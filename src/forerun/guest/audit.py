"""Notice the stores that a loop changes and no jump can: databases and libraries' objects."""

from __future__ import annotations

import gc
import io
import itertools
import sys
from collections import deque
from contextlib import suppress
from types import ModuleType
from typing import Any

from .scope import Place
from .trends import Trend

LEAST_PACE = 0.02  # items an iteration
MOST_ELEMENTS = 1_000_000
MOST_PARTS = 200
_CONTAINERS = (list, dict, set, deque, bytearray)


class StoreWatch:
    def __init__(self) -> None:
        self._trends: dict[tuple[Any, ...], tuple[str, Trend]] = {}
        self.databases: set[str] = set()
        self.arrays: set[str] = set()  # that are filled in place
        self._counts: dict[tuple[Any, ...], tuple[str, Trend]] = {}

    def read(self, place: Place, ran: int) -> None:
        """`ran` iterations have really run."""
        value, sqlite = place.value, sys.modules.get("_sqlite3")
        size = None
        with suppress(Exception):  # It is closed, or belongs to another thread.
            if sqlite and issubclass(type(value), (sqlite.Connection, sqlite.Cursor)):
                self.databases.add(place.name)
                size = getattr(value, "connection", value).total_changes
            elif issubclass(type(value), (io.StringIO, io.BytesIO)):
                size = value.tell()
            elif not place.is_own:
                size = _items_inside(value)
        if size is not None:
            self._trends.setdefault(place.path, (place.name, Trend()))[1].add(ran, size)

    def read_array(self, place: Place, ran: int) -> None:
        if type(place.value).__name__ == "ndarray" and place.value.size <= MOST_ELEMENTS:
            with suppress(Exception):  # Its items have no truth value.
                filled = int(sys.modules["numpy"].count_nonzero(place.value))
                self._trends.setdefault(place.path, (place.name, Trend()))[1].add(ran, filled)
                self.arrays.add(place.name)

    def read_count(self, place: Place, ran: int) -> None:
        value = place.value
        if type(value) is itertools.count:
            with suppress(ValueError):
                value = int(repr(value)[len("count(") : -1])
        if type(value) is int:
            self._counts.setdefault(place.path, (place.name, Trend()))[1].add(ran, value)

    def left_behind(self) -> set[str]:
        """Numbers that keep step with the iterations that ran. After a jump, that shows a store."""
        counts = self._counts.values()
        return {name for name, trend in counts if len(trend.readings) > 2 and trend.exact_slope()}

    def changed(self) -> set[str]:
        return {
            name
            for name, trend in self._trends.values()
            if (name in self.databases and trend.total_change)
            or (
                len(trend.readings) > 2
                and abs((trend.exact_slope() if name in self.arrays else trend.slope()) or 0)
                >= LEAST_PACE
            )
        }


def _items_inside(value: Any) -> int | None:
    """Asked of the collector, since a library's `len` may set off any amount of work."""
    kind = type(value)
    if not kind.__dictoffset__ or callable(value) or issubclass(kind, (ModuleType, *_CONTAINERS)):
        return None
    parts = gc.get_referents(value)[:MOST_PARTS]
    parts += [x for p in parts if type(p) is dict and len(p) < MOST_PARTS for x in list(p.values())]
    return sum(len(part) for part in parts if type(part) in _CONTAINERS)
