"""Fill the groups of a large table, as in `by_user[user].append(row)`, for later code."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from itertools import cycle
from typing import Any

from . import growth
from .scope import MOST_KEYS, Place
from .trends import Trend

MOST_GROUPS = 500_000
LEAST_FACTOR = 1.1
SLOWED = 0.7  # the later pace over the mean
_GROUPS = (list, deque, set, dict)


class Groups:
    """How many members the groups of each table hold in all. Smaller tables are looked into."""

    def __init__(self) -> None:
        self._members: dict[tuple[Any, ...], Trend] = {}

    def read(self, place: Place, ran: int) -> None:
        with suppress(TypeError):  # Not all of them have a length.
            if groups := _groups(place.value):
                self._members.setdefault(place.path, Trend()).add(ran, sum(map(len, groups)))

    def fill(self, place: Place, skipped: int, owed_keys: int) -> bool:
        """False where they fell short. New keys will share these groups, and take their part."""
        trend, groups = self._members.get(place.path), _groups(place.value)
        if trend is None or not groups or trend.total_change <= 0:
            return True
        (start, _), (stop, members) = trend.readings[0], trend.readings[-1]
        middle, half = trend.readings[len(trend.readings) // 2]
        if (members - half) * (stop - start) < SLOWED * trend.total_change * (stop - middle):
            more = trend.slowing_change(skipped) or 0.0  # Sets fill up.
        else:
            more = trend.total_change / (stop - start) * skipped
        factor = (members + more) / members * len(groups) / (len(groups) + owed_keys)
        if factor < LEAST_FACTOR:
            return True
        if members * factor > growth.MOST_FILLER:
            return False
        real = list({id(x): x for x in groups if isinstance(x, _GROUPS) and x}.values())
        seen = members
        members += _fill_empty(groups, real, (wanted := members * factor) - members)
        owed, is_whole = 0.0, True
        for group in real:
            owed += len(group) * (wanted - members) / seen
            is_whole &= growth.filled(group, max(int(owed), 0), len(group)) is not None
            owed %= 1
        return is_whole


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
