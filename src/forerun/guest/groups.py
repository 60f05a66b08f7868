"""Fill the groups of a large table, as in `by_user[user].append(row)`."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from itertools import cycle
from typing import Any

from . import growth
from .growth import Padding
from .scope import MOST_KEYS, Place
from .trends import Trend

MOST_GROUPS = 200_000
REFERENCE_BYTES = 9  # with a list's spare room
LEAST_FACTOR = 1.1
SLOWED = 0.7  # the later pace over the mean
_GROUPS = (list, deque, set, dict)


class Groups:
    """How many members the groups of each table hold in all. Smaller tables are looked into."""

    def __init__(self) -> None:
        self._members: dict[tuple[Any, ...], Trend] = {}
        self.fell_short = False

    def read(self, place: Place, ran: int) -> None:
        with suppress(TypeError):  # Not all of them have a length.
            if groups := _groups(place.value):
                self._members.setdefault(place.path, Trend()).add(ran, sum(map(len, groups)))

    def is_shrinking(self, place: Place) -> bool:
        """No jump carries that."""
        readings = self._members.get(place.path, Trend()).readings
        sizes = [size for _, size in readings]
        return len(sizes) > 2 and sizes[-1] < sizes[0] and sizes == sorted(sizes, reverse=True)

    def fill(self, place: Place, skipped: int, owed_keys: int) -> Padding | None:
        """New keys will share these groups, and take their part."""
        trend, groups = self._members.get(place.path), _groups(place.value)
        if trend is None or not groups or trend.total_change <= 0:
            return None
        (start, _), (stop, members) = trend.readings[0], trend.readings[-1]
        middle, half = trend.readings[len(trend.readings) // 2]
        if (members - half) * (stop - start) < SLOWED * trend.total_change * (stop - middle):
            more = trend.slowing_change(skipped) or 0.0  # Sets fill up.
        else:
            more = trend.total_change / (stop - start) * skipped
        factor = (members + more) / members * len(groups) / (len(groups) + owed_keys)
        if factor < LEAST_FACTOR:
            return None
        if members * factor > growth.MOST_FILLER:
            self.fell_short = True
            return None
        real = list({id(x): x for x in groups if isinstance(x, _GROUPS) and x}.values())
        each_bytes = growth.item_bytes(
            [x for g in real[:50] for x in growth.recent_items(g, 4)], 200
        )
        seen = members
        members += _fill_empty(groups, real, (wanted := members * factor) - members)
        owed = 0.0
        for group in real:
            owed += len(group) * (wanted - members) / seen
            self.fell_short |= growth.filled(group, max(int(owed), 0), len(group)) is None
            owed %= 1
        padding = Padding(place.value, None, each_bytes * (wanted - seen), 1, len(groups) - 1)
        padding.asked_bytes += int(REFERENCE_BYTES * (wanted - seen))  # Those are real by now.
        return padding


def _fill_empty(groups: Any, real: list[Any], most: float) -> int:
    """Groups that the loop fills in turn get the members of those that it came to."""
    added = 0
    empty = (group for group in groups if isinstance(group, _GROUPS) and not group)
    for group, model in zip(empty, cycle(real)):
        if added + len(model) <= most and type(group) is type(model):
            (group.update if isinstance(group, (set, dict)) else group.extend)(model)
            added += len(model)
    return added


def _groups(table: Any) -> Any:
    if not isinstance(table, (dict, list)) or not MOST_KEYS < len(table) <= MOST_GROUPS:
        return ()
    groups = table.values() if isinstance(table, dict) else table
    return groups if isinstance(next(iter(groups)), _GROUPS) else ()
