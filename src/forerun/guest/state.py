"""Bring the job's variables to where the skipped iterations would have left them."""

from __future__ import annotations

import math
from typing import Any

from . import growth
from .costs import PeriodicBranch
from .growth import Padding
from .running import RunningLoop
from .runtime import Runtime
from .scope import Place, places
from .trends import Trend

MOST_LOG = 700.0  # about the largest float


class State:
    """The counters and containers that one run of a loop changes."""

    def __init__(self, runtime: Runtime, loop: RunningLoop) -> None:
        self.site, self.runtime, self.loop = loop.site, runtime, loop
        self.trends: dict[tuple[Any, ...], Trend] = {}
        self.readings = 0
        self.produces = False  # it fills a container with more than a log
        self.owed_keys: dict[tuple[Any, ...], int] = {}
        self.fell_short = False
        self.fillings: dict[tuple[Any, ...], Padding] = {}  # each container's latest

    def read(self, position: int) -> None:
        self.readings += 1
        self.produces = False
        for place in self._places():
            if self._is_geometric(place):
                self.trends.setdefault(place.path, Trend()).add(position, math.log(place.value))
                continue
            size = growth.size_of(place.value)
            followed = self._is_counter(place) if size is None else not self._is_made_afresh(place)
            if not followed:
                continue
            trend = self.trends.setdefault(place.path, Trend())
            trend.add(
                position, place.value if size is None else size + self.owed_keys.get(place.path, 0)
            )
            if size and trend.total_change > 0 and not self.produces:
                self.produces = growth.holds_data(place.value)

    def restart(self) -> None:
        """After a flip, what grew or counted before may not any more."""
        for trend in self.trends.values():
            del trend.readings[:-1]

    def advance(self, start: int, size: int, periodics: list[PeriodicBranch]) -> list[Padding]:
        fillings = []
        for place in self._places():
            trend = self.trends.get(place.path)
            if trend is None or not trend.total_change:
                continue
            change = trend.change(start, size, periodics)
            if change and change < 0 and trend.exact_slope() and growth.size_of(place.value):
                growth.drain(place.value, round(-change))
            elif growth.size_of(place.value) is not None:
                fillings += self._grow(place, trend, change, size)
            elif self._is_geometric(place):
                _scale(place, trend.exact_slope() or 0.0, size)
            elif change and self._is_counter(place):
                whole = isinstance(place.value, int)
                place.write(place.value + (round(change) if whole else change))
        return fillings

    def settle(self) -> list[Padding]:
        """Dicts and sets are filled last: sooner, a cache would spare later samples their work."""
        owed = [p for p in self._places() if p.path in self.owed_keys]
        return [
            filling
            for place in owed
            if growth.size_of(place.value)
            for filling in self._fill(place, self.owed_keys[place.path], len(place.value))
        ]

    def _places(self) -> list[Place]:
        return list(places(self.loop.frame, self.runtime.code.files, self.loop.source.roots()))

    def _grow(self, place: Place, trend: Trend, change: float | None, size: int) -> list[Padding]:
        sizes = [value for _, value in trend.readings]
        keyed = isinstance(place.value, (dict, set))
        if (
            change is None
            and not keyed
            and sizes == sorted(sizes)
            and sizes[-1] > sizes[len(sizes) // 2]
        ):
            change = trend.total_change * size / (trend.readings[-1][0] - trend.readings[0][0])
        if change is None or round(change) <= 0:
            return []
        if keyed:
            self.owed_keys[place.path] = self.owed_keys.get(place.path, 0) + round(change)
            return []
        return self._fill(place, round(change), int(trend.total_change))

    def _fill(self, place: Place, count: int, added: int) -> list[Padding]:
        try:
            last = self.fillings.get(place.path)
            filling = growth.pad(place.value, count, added, self.runtime.paddings.kept, last)
        except MemoryError:
            filling = None
        if filling is None:
            self.fell_short = True
            return []
        if filling.container is not place.value:
            place.write(filling.container)
        self.fillings[place.path] = filling
        return [filling]

    def _is_made_afresh(self, place: Place) -> bool:
        writes = self.site.writes
        afresh = writes.indices | (writes.assigned.keys() - writes.rebuilt)
        return place.name in afresh | self.runtime.thresholds.buffers

    def _is_geometric(self, place: Place) -> bool:
        is_number = isinstance(place.value, (int, float))
        return is_number and self.site.writes.is_geometric(place.name) and place.value > 0

    def _is_counter(self, place: Place) -> bool:
        if isinstance(place.value, bool) or not isinstance(place.value, (int, float)):
            return False
        writes, name = self.site.writes, place.name
        if name in writes.last_line:
            return writes.is_counter(name)
        return name in self.runtime.code.program.counters


def _scale(place: Place, log_ratio: float, size: int) -> None:
    if isinstance(place.value, int):
        if log_ratio * size < MOST_LOG:
            place.write(place.value * round(math.exp(log_ratio)) ** size)
    else:
        place.write(place.value * math.exp(min(log_ratio * size, MOST_LOG)))
