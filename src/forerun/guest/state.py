"""Bring the job's variables to where the skipped iterations would have left them."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

from . import growth
from .audit import StoreWatch
from .blank_arrays import BlankArrays
from .costs import PeriodicBranch
from .groups import Groups
from .growth import Padding
from .replay import replay
from .running import RunningLoop
from .runtime import Runtime
from .scope import Place, places
from .trends import Trend
from .user_code import QUERY, LoopBody

MOST_READINGS = 10  # to wait for
MOST_WRITTEN = 2**29  # letters, by one jump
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
        self.has_resized = False  # a jump changed a whole number that may set the cost
        self.fillings: dict[tuple[Any, ...], Padding] = {}  # each container's latest
        self.stores, self._groups, self._arrays = StoreWatch(), Groups(), BlankArrays()
        self._heads: dict[tuple[Any, ...], int] = {}  # each container's first item, at first
        self._missed: set[str] = set()  # containers that changed, and a jump left as they were
        self._ran, self._skipped, self._read_after_jump = 0, 0, False
        self._paces: dict[tuple[Any, ...], float] = {}  # items an iteration, at the latest filling
        self._keys: dict[tuple[Any, ...], Trend] = {}  # of dicts and sets, by the iterations run
        self.whole_numbers: set[str] = set()
        self._indices: dict[str, Trend] = {}  # and counters, by name

    def read(self, position: int) -> None:
        self.readings += 1
        self.produces, self._read_after_jump = False, self._skipped > 0
        self._ran = position - self._skipped
        for place in self._places():
            self._arrays.read(place, self._ran)
            if type(place.value) is int:
                self.whole_numbers.add(place.name)
                if place.name in self.site.writes.indices | self.site.writes.added:
                    self._indices.setdefault(place.name, Trend()).add(position, place.value)
            if self._is_geometric(place):
                self.trends.setdefault(place.path, Trend()).add(position, math.log(place.value))
                continue
            if (written := growth.written_size(place.value)) is not None:
                self.trends.setdefault(place.path, Trend(is_smooth=True)).add(position, written)
                continue
            size = self._size_of(place)
            if size is None:
                self.stores.read(place, self._ran)
                self.stores.read_count(place, self._ran)
            elif place.path not in self._heads:
                self._heads[place.path] = growth.first_item(place.value)
            if size and place.name in self.site.writes.last_line.keys() - self.site.writes.bound:
                self.stores.read_array(place, self._ran)
            followed = self._is_counter(place) if size is None else not self._is_made_afresh(place)
            if not followed:
                continue
            if size:
                self._groups.read(place, self._ran)
            if isinstance(place.value, (dict, set)):
                self._keys.setdefault(place.path, Trend()).add(self._ran, size or 0)
            trend = self.trends.setdefault(place.path, Trend())
            trend.add(
                position, place.value if size is None else size + self.owed_keys.get(place.path, 0)
            )
            if (
                size
                and trend.total_change > 0
                and not (self.produces or growth.is_flat(place.value))
            ):
                self.produces = growth.holds_data(place.value)

    def restart(self, position: int = 0) -> None:
        """After a flip at `position`, what grew or counted before may not any more."""
        for path, trend in list(self.trends.items()):
            self.trends[path] = Trend()
            if trend.readings[-1][0] >= position:
                self.trends[path].add(*trend.readings[-1])
            else:  # A jump lies between, so the new pace takes two more readings.
                del self.trends[path]
                self.readings = 0

    def advance(self, start: int, size: int, periodics: list[PeriodicBranch]) -> list[Padding]:
        fillings = []
        self._skipped += size
        for place in self._places():
            trend = self.trends.get(place.path)
            if self._groups.is_shrinking(place):
                self._missed.add(place.name)
            if self._replay(place, size) or trend is None or not trend.total_change:
                continue
            if self._is_geometric(place):
                if trend.exact_slope() is None and (driver := trend.driver(periodics)):
                    _scale(place, driver[1], driver[0].fires(start, size))
                else:
                    _scale(place, trend.exact_slope() or 0.0, size)
                continue
            change = trend.change(start, size, periodics)
            if growth.written_size(place.value):
                (first, _), (last, _) = trend.readings[0], trend.readings[-1]
                change = change or trend.total_change * size / (last - first)
                self.fell_short |= change > MOST_WRITTEN
                growth.write_more(place.value, round(min(change, MOST_WRITTEN)))
            elif (length := self._size_of(place)) is None:
                if change and self._is_counter(place):
                    whole = isinstance(place.value, int)
                    place.write(place.value + (round(change) if whole else change))
            elif length and change and change < 0:
                self._shrink(place, trend, round(-change))
            else:
                fillings += self._grow(place, trend, change, size)
        for place in self._places():
            value = len(place.value) if type(place.value) is list else place.value
            value = growth.written_size(value) or value
            is_number = type(value) is int or isinstance(value, float)
            if is_number and place.path in self.trends and not self._is_geometric(place):
                self.trends[place.path].land(start + size, value, size)
        return fillings

    @property
    def is_unsure(self) -> bool:
        """It has been read too seldom. What is made anew from itself may change by a factor."""
        names = self.site.writes.rebuilt
        trends = [x for path, x in self.trends.items() if path in self._heads and path[-1] in names]
        return self.readings < 2 or any(
            len(x.readings) < 4
            or (
                self.readings < MOST_READINGS
                and x.slope()
                and x.exact_slope() is None
                and not x.growth_rate()
            )
            for x in trends
            if abs(x.total_change) > 2 * self.readings
        )

    @property
    def left_behind(self) -> set[str]:
        return self.stores.left_behind() if self._read_after_jump else set()

    def uncarried(self) -> tuple[set[str], set[str], set[str]]:
        """What no jump reproduced; what of that the loop goes through; and what later code uses."""
        stores, databases = self.stores.changed(), self.stores.databases
        if self.stores.arrays & stores:  # One that only takes the results is no cause of anything.
            stores -= self.stores.arrays - self._body.scanned
        changed = stores | self._missed | self.left_behind
        if not changed:
            return changed, changed, changed
        queried, body = changed & databases, self._body
        read_back = ((self._missed | (stores & self.stores.arrays)) & body.scanned) | (
            queried if QUERY in body.scanned else set()
        )
        later = (stores - databases - self.stores.arrays) & body.used_later
        return changed, read_back, later | (queried if QUERY in body.used_later else set())

    def later_error(self) -> float:
        """The largest share by which a count or a list that later code uses may be wrong."""
        shares = [
            trend.error / max(trend.readings[-1][1], trend.error)
            for path, trend in self.trends.items()
            if trend.error and isinstance(trend.readings[-1][1], int)
            if {path[-1], f".{path[-1]}"} & self._body.used_later
        ]
        return max(shares, default=0.0)

    @property
    def _body(self) -> LoopBody:
        return self.runtime.code.body(self.site)

    def settle(self) -> list[Padding]:
        """A dict or set that is used only by key is filled last, as it may be a cache."""
        for path, keys in self._keys.items():
            if (
                path not in self.fillings
                and (more := keys.slowing_change(self._skipped)) is not None
            ):
                self.owed_keys[path] = round(more)
        found = self._places()
        fillings: list[Padding | None] = []
        for place in (x for x in found if x.path not in self.fillings):
            fillings.append(self._arrays.unfilled(place, self._ran, self._skipped))
            fillings.append(
                self._groups.fill(place, self._skipped, self.owed_keys.get(place.path, 0))
            )
        self.fell_short |= self._groups.fell_short
        fillings += [self._left_of_filler(place) for place in found]
        for place in found:
            if self.owed_keys.get(place.path) and growth.size_of(place.value):
                fillings += self._fill(place, self.owed_keys[place.path], len(place.value))
        return [filling for filling in fillings if filling]

    def _left_of_filler(self, place: Place) -> Padding | None:
        """A buffer that the loop trims has lost its padding, but for what fits in it."""
        last, items = self.fillings.get(place.path), place.value
        if not last or type(items) not in (list, deque):
            return None
        distinct = len(set(map(id, items)))
        counted = sum(p.held_bytes for p in self.runtime.paddings.kept if p.identity == id(items))
        left = len(items) - distinct - round(counted / max(last.each_bytes, 1))
        return (
            Padding(items, None, last.each_bytes, left, len(items) - left)
            if left > 0 and last.freed_at_s
            else None
        )

    def _places(self) -> list[Place]:
        return list(places(self.loop.frame, self.runtime.code, self.loop.source.roots()))

    def _size_of(self, place: Place) -> int | None:
        """Text counts only where it is added to: a name may get longer as well."""
        writes, name = self.site.writes, place.name
        if not growth.is_flat(place.value):
            return growth.size_of(place.value)
        adds = (
            name in writes.added
            or name in writes.rebuilt
            or name in self.runtime.code.program.counters
        )
        return len(place.value) if adds else None

    def _replay(self, place: Place, size: int) -> bool:
        is_number = type(place.value) in (int, float) and place.name in self.site.writes.last_line
        # A `continue` may pass over its statement.
        if not is_number or self.site.passes_over or self.site.writes.is_geometric(place.name):
            return False
        is_size = type(place.value) is int and place.name not in self.site.writes.added
        is_moved = replay(place, size, self.loop, self._body.statements, self._indices)
        self.has_resized |= is_moved and is_size
        return is_moved

    def _shrink(self, place: Place, trend: Trend, count: int) -> None:
        value = place.value
        # Which members of a set would have gone is known only where they go in their own order.
        unknown = (
            isinstance(value, set) and not self._body.pops and type(next(iter(value))) is not int
        )
        if unknown or (trend.exact_slope() is None and not trend.growth_rate()):
            self._missed.add(place.name)
            return
        rest = growth.drained(value, count, growth.first_item(value) != self._heads.get(place.path))
        if rest is not value:
            place.write(rest)

    def _grow(self, place: Place, trend: Trend, change: float | None, size: int) -> list[Padding]:
        last = self.fillings.get(place.path)
        if last and type(place.value) in (list, deque) and len(place.value) < last.size:
            # It is full. Real items push filler out, which must not be taken for other growth.
            count = round(self._paces[place.path] * size)
            return [Padding(place.value, None, last.each_bytes, count, len(place.value))]
        sizes = [value for _, value in trend.readings]
        keyed = isinstance(place.value, (dict, set))
        if (
            change is None
            and not keyed
            and sizes == sorted(sizes)
            and sizes[-1] > sizes[len(sizes) // 2]
        ):
            change = trend.total_change * size / (trend.readings[-1][0] - trend.readings[0][0])
        if (
            change is None
            and sizes[-1] != sizes[len(sizes) // 2]
            and sizes in (sorted(sizes), sorted(sizes)[::-1])
        ):
            self._missed.add(place.name)
        if change is None or round(change) <= 0:
            return []
        if growth.is_flat(place.value):
            if place.value and change < growth.MOST_FILLER:
                place.write(growth.lengthened(place.value, round(change), int(trend.total_change)))
            else:
                self._missed.add(place.name)
            return []
        if keyed and (self.runtime.misses.total_s or place.name not in self._body.measured):
            self.owed_keys[place.path] = self.owed_keys.get(place.path, 0) + round(change)
            return []
        self._paces[place.path] = change / size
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
        afresh = writes.indices | (writes.bound - writes.rebuilt)
        return place.name in afresh | self.runtime.thresholds.buffers

    def _is_geometric(self, place: Place) -> bool:
        is_number = isinstance(place.value, (int, float))
        writes, name = self.site.writes, place.name
        scaled = (
            writes.is_geometric(name)
            if name in writes.last_line
            else name in self.runtime.code.program.scaled
        )
        return is_number and scaled and place.value > 0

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
