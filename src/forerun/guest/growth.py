"""Fill a container to the size that the skipped iterations would have given it.

The filler is references to real items, so that later loops see the true length. The memory
that distinct items would take is reported to the host rather than spent.
"""

from __future__ import annotations

import gc
import io
import itertools
import math
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from time import monotonic
from types import FunctionType, ModuleType
from typing import Any

MOST_FILLER = 100_000_000  # 800 MB of references
SAMPLE_ITEMS = 200
ITEMS_GROW = 1.05  # a smaller change in their size is chance
HUGE = 10  # times the size of any other item
MOST_PARTS = 20_000  # objects looked at to size the sample

_GROWS_IN_PLACE = (list, deque, dict, set, bytearray)
_REBUILT = {"ndarray", "Tensor", "DataFrame", "Series"}


def size_of(value: Any) -> int | None:
    """The length of something that a loop may be filling."""
    kind = type(value)
    # A Polars frame has the name of one of these, but no `ndim`, and can't be padded.
    rebuilt = kind.__name__ in _REBUILT and getattr(value, "ndim", 0) > 0
    if issubclass(kind, _GROWS_IN_PLACE) or rebuilt:
        return len(value)
    return None


def written_size(value: Any) -> int | None:
    """How far a file in memory has been written."""
    return value.tell() if type(value) in (io.StringIO, io.BytesIO) and not value.closed else None


def write_more(file: Any, count: int) -> None:
    """Repeat its latest part, unless it is being read. That takes real memory."""
    whole = file.getvalue()  # After a `read`, it would keep four bytes for each letter.
    tail, is_written = whole[-(2**16) :], len(whole) == file.tell()
    del whole
    for _ in range(count // len(tail) if is_written and tail else 0):
        file.write(tail)


def is_flat(value: Any) -> bool:
    """It can only be replaced by a longer one."""
    return type(value) in (str, bytes, tuple)


def lengthened(value: Any, count: int, added: int) -> Any:
    """Text or a tuple, with `count` more items like its last `added`. They take real memory."""
    tail = value[-max(added, 1) :]
    return value + tail * (count // len(tail)) + tail[len(tail) - count % len(tail) :]


def first_item(container: Any) -> int:
    return id(next(iter(container), None)) if isinstance(container, (list, deque, dict)) else 0


def recent_items(container: Any, count: int = SAMPLE_ITEMS) -> list[Any]:
    if isinstance(container, dict):
        return list(itertools.islice(reversed(container.values()), count))[::-1]
    if isinstance(container, (list, deque)):
        return list(itertools.islice(reversed(container), count))[::-1]
    return list(itertools.islice(container, count)) if isinstance(container, set) else []


def holds_data(container: Any) -> bool:
    """False for a log of numbers, such as losses, which is as good filled as earned."""
    items = recent_items(container, 1)
    return not items or deep_bytes(items, set()) > 1000 or isinstance(items[0], (str, list))


def _usual(items: list[Any]) -> list[Any]:
    """Without what came of the loop's largest item, which the probe sought out and is no sample."""
    sizes = [sys.getsizeof(item, 0) for item in items]
    rest = sorted(set(sizes))[-2:-1]
    most = (
        HUGE * max(rest[0], sorted(sizes)[len(sizes) // 2]) if rest and len(items) > 4 else math.inf
    )
    return [item for item, size in zip(items, sizes) if size <= most]


def item_bytes(container: Any, added: int) -> float:
    """What each further item takes, leaving out whatever the items share."""
    items = _usual(recent_items(container, min(max(added, 2), SAMPLE_ITEMS)))
    if len(items) < 2:
        return 0.0
    counted: set[int] = set()
    half = len(items) // 2
    deep_bytes(items[:half], counted)
    total_bytes = sized = 0
    for item in items[half:]:
        total_bytes += deep_bytes([item], counted)
        sized += 1
        if len(counted) > 2 * MOST_PARTS:
            break
    return total_bytes / sized


def filled(container: Any, count: int, added: int) -> Any:
    """The container with `count` more items like its last `added`; None where that can't be."""
    if count > MOST_FILLER or not len(container):
        return None
    if type(container).__name__ in _REBUILT:
        rows = sys.modules["numpy"].arange(len(container) + count) % len(container)
        if hasattr(container, "iloc"):
            return container.iloc[rows].reset_index(drop=True)
        return container[rows]
    if isinstance(container, bytearray):
        container += bytes(count)
        return container
    filler = itertools.islice(
        itertools.cycle(_usual(recent_items(container, max(added, 1)))), count
    )
    if isinstance(container, (list, deque)):
        container.extend(filler)
    elif (keys := _new_keys(container)) is None:
        return None
    elif isinstance(container, set):
        container.update(itertools.islice(keys, count))
    else:
        dict.update(container, zip(keys, filler))
    return container


def drained(container: Any, count: int, from_front: bool) -> Any:
    """Without the items that skipped iterations would have taken, but for one."""
    count = min(count, len(container) - 1)
    if isinstance(container, (list, bytearray)):
        del container[slice(count) if from_front else slice(len(container) - count, None)]
    elif isinstance(container, dict):
        for key in list(itertools.islice(container if from_front else reversed(container), count)):
            del container[key]
    elif isinstance(container, (deque, set)):
        for _ in range(count):
            container.popleft() if from_front and isinstance(container, deque) else container.pop()
    else:
        return container[count:]
    return container


def _new_keys(container: Any) -> Iterator[Any] | None:
    key = next(iter(container))
    fresh: Iterator[Any]
    if hasattr(key, "__index__"):  # The holes first, as a cache by index would fill them.
        fresh = itertools.count(min(container))
    elif isinstance(key, str):
        fresh = (f"{key}{n}" for n in itertools.count())
    elif isinstance(key, bytes):
        fresh = (key + b"%d" % n for n in itertools.count())
    elif type(key) is tuple and key:
        fresh = ((*key[:-1], n) for n in itertools.count())
    else:
        return None
    return (key for key in fresh if key not in container)


class Padding:
    """One filling: the memory that it stands for, and whether that would be free again."""

    def __init__(
        self, container: Any, real_item: Any, each_bytes: float, asked: int, before: int
    ) -> None:
        self.container, self.identity, self.size = container, id(container), len(container)
        self.each_bytes, self.asked = each_bytes, asked
        self.asked_bytes = int(each_bytes * asked)
        self.held_bytes = int(each_bytes * (self.size - before))  # less where it has a `maxlen`
        self.item = weakly(real_item)
        self.name = self.loop = 0  # in the trace
        self.freed_at_s: float | None = None

    def let_go(self) -> None:
        """Lists allow no weak reference, so an item stands in where it can."""
        if (item := self.item and self.item()) is not None:
            self.container = None
            self.item = weakref.ref(item, self._freed)

    def look(self, watchers: int, is_fresh: bool = False) -> None:
        """`watchers` fillings hold this container; if nothing else does, the job has dropped it."""
        least = self.size if is_fresh else self.size / 2
        if self.container is not None and (
            len(self.container) < least or sys.getrefcount(self.container) <= watchers + 1
        ):
            self._freed(None)

    def _freed(self, _: object) -> None:
        self.freed_at_s = monotonic()


def pad(
    container: Any, count: int, added: int, earlier: list[Padding], last: Padding | None = None
) -> Padding | None:
    """Filler looks shared, so only real items are sized. `last` is this loop's latest filling."""
    known = next((p for p in earlier if p.identity == id(container) and not p.freed_at_s), None)
    each_bytes = known.each_bytes if known else item_bytes(container, added)
    owed_bytes = 0.0
    if last and last.identity == id(container) and len(container) - last.size >= 2:
        now_bytes = item_bytes(container, len(container) - last.size)
        if now_bytes > ITEMS_GROW * last.each_bytes:  # So did those of the last gap.
            each_bytes, owed_bytes = now_bytes, (now_bytes - last.each_bytes) / 2 * last.asked
    items = recent_items(container, min(max(added, 1), SAMPLE_ITEMS))
    before = len(container)
    grown = filled(container, count, min(added, MOST_PARTS))
    if grown is None:
        return None
    filling = Padding(grown, items[0] if items else None, each_bytes, count, before)
    if len(grown) == before + count:
        filling.asked_bytes += int(owed_bytes)
        filling.held_bytes += int(owed_bytes)
    return filling


def weakly(item: Any) -> weakref.ref[Any] | None:
    parts = item.values() if isinstance(item, dict) else item if type(item) in (list, tuple) else ()
    for candidate in (item, *itertools.islice(parts, 8)):
        if type(candidate).__weakrefoffset__ and not callable(candidate):
            return weakref.ref(candidate)
    return None


def deep_bytes(items: Iterable[Any], counted: set[int]) -> int:
    total_bytes, pending = 0, list(items)
    for _ in range(MOST_PARTS):
        if not pending:
            break
        item = pending.pop()
        if id(item) in counted or issubclass(type(item), (type, ModuleType, FunctionType)):
            continue
        counted.add(id(item))
        total_bytes += -(-sys.getsizeof(item, 0) // 16) * 16
        kind = type(item).__name__
        if kind == "ndarray":  # Its size includes the data only where it owns them.
            pending += [item.base] * (item.base is not None)
        elif kind == "Tensor" and hasattr(item, "untyped_storage"):
            if item.device.type == "cpu" and not item.is_sparse:
                storage = item.untyped_storage()
                total_bytes += storage.nbytes() * (storage.data_ptr() not in counted)
                counted.add(storage.data_ptr())
        elif kind not in _REBUILT:
            pending += gc.get_referents(item)
    return total_bytes
