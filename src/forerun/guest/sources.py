"""The kinds of iterator: how many items each has left, and how to pass over them."""

from __future__ import annotations

import io
import itertools
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from operator import length_hint
from typing import Any

from .costs import PeriodicBranch
from .native import set_enumerate_count

LEAST_ONE_FOR_ONE = 12  # items that all pass a filter, before the rest are taken to
FEW_ITEMS = 64
LEAST_BUFFERS = 6  # read before an offset's pace is trusted
MOST_CONSUMED = 200_000_000  # about two seconds of counting

SEEKABLE = {"range_iterator", "longrange_iterator", "iterator"}


class Source:
    """An iterator of unknown length that can't be moved."""

    endless = False  # known to have no end of its own
    listed = False  # its items were written down, so they may be quite unlike each other
    movable = False
    paced = False  # `left` is estimated from the loop's pace, so it counts the loop's own items
    loads = False  # it hands out batches of a data set
    sliced = False  # its iterations are our own division of the work, so their number is not shown
    # What a library's adapter may know:
    adapted = False
    optional = False  # the loop may stop early
    ragged = False  # its last iteration is unlike the others
    drifts = False  # its cost follows the work done so far, which a jump does not add to
    refills = False  # `finish` really allocates what the skipped iterations would have
    feeds_pool = False  # it keeps pace with its pool's workers

    def left(self) -> int | None:
        return None

    def room(self) -> float:
        """How many items can be skipped now."""
        left = self.left()
        return math.inf if left is None else left

    def look(self, position: int) -> None:
        """Called between iterations, with the number that are behind us."""

    def skip(self, count: int) -> None:
        """Pass over `count` items, or leave them where that can't be done."""

    def sizes(self) -> Sequence[float] | None:
        """The size of every item from the first on, where the source knows better than `sizes`."""
        return None

    def seconds_left(self) -> float | None:
        """Until a time limit ends the loop."""
        return None

    def periodics(self, position: int) -> list[PeriodicBranch]:
        """Periodic work that the loop's own source does not show."""
        return []

    def roots(self) -> dict[str, Any]:
        """What the loop may fill or count in, beyond the reach of its variables."""
        return {}

    def finish(self, skipped: int) -> None:
        """Called at the end of a loop that jumped."""


class InMemory(Source):
    movable = True

    def __init__(self, iterator: Any) -> None:
        self.iterator = iterator
        self.seekable = type(iterator).__name__ in SEEKABLE
        if not self.seekable and (self.left() or 0) <= FEW_ITEMS:
            items = iterator.__reduce__()[1][0]
            self.listed = not all(map(_is_batch, itertools.islice(items, FEW_ITEMS)))

    def left(self) -> int | None:
        try:
            left = length_hint(self.iterator, -1)
        except OverflowError:
            return None
        return left if left >= 0 else None

    def skip(self, count: int) -> None:
        if not self.seekable:
            consume(self.iterator, count)
        else:  # A range's state is its index before Python 3.12, and None since.
            self.iterator.__setstate__((self.iterator.__reduce__()[2] or 0) + count)


class Counted(Source):
    """An iterator that is cheap to use up, with a length worked out from its arguments."""

    movable = listed = True

    def __init__(self, iterator: Any, total: int | None) -> None:
        self.iterator, self.total, self.position = iterator, total, 0
        self.endless = total is None

    def look(self, position: int) -> None:
        self.position = position

    def left(self) -> int | None:
        return None if self.total is None else self.total - self.position

    def room(self) -> float:
        return min(super().room(), MOST_CONSUMED)

    def skip(self, count: int) -> None:
        consume(self.iterator, count)
        self.position += count


class Walk(Counted):
    """`os.walk`, with the number of files in each folder."""

    def __init__(self, iterator: Any, counts: list[int]) -> None:
        super().__init__(iterator, len(counts))
        self.counts = counts

    def sizes(self) -> Sequence[float]:
        return self.counts


class Remaining(Counted):
    """As `Counted`, where only the number of items from here on is known."""

    def __init__(self, iterator: Any, left: int) -> None:
        super().__init__(iterator, left)
        self._is_placed = False

    def look(self, position: int) -> None:
        if not self._is_placed:
            self._is_placed, self.total = True, position + (self.total or 0)
        super().look(position)


class Opaque(Counted):
    """Only its length is known, so the loop is cut short by the items that it should skip."""

    movable = listed = False

    def skip(self, count: int) -> None:
        self.position += count


class PoolResults(Source):
    """What a pool's lazy map hands out. They can be counted once a batch has stood in for it."""

    movable = loads = True

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def left(self) -> int | None:
        return length_hint(self.stream.__forerun_items__) if self.stream.batch else None

    def skip(self, count: int) -> None:
        consume(self.stream.__forerun_items__, count)


class Loader(Source):
    """A PyTorch DataLoader's iterator: its sampler hands out the indices of each batch."""

    movable = loads = True

    def __init__(self, iterator: Any, ahead: int = 0) -> None:
        self.iterator, self.ahead = iterator, ahead  # batches that a wrapper has taken early

    def left(self) -> int:
        return int(len(self.iterator) - self.iterator._num_yielded + self.ahead)

    def room(self) -> float:
        fetching = getattr(self.iterator, "_send_idx", 0) - getattr(self.iterator, "_rcvd_idx", 0)
        # The sampler keeps its last batch, which may be partial, for after those being fetched.
        return self.left() - int(fetching) - bool(fetching) - 2 * self.ahead

    def skip(self, count: int) -> None:
        consume(self.iterator._sampler_iter, count)
        self.iterator._num_yielded += count


class ZipSource(Source):
    """`zip`, `map` and `enumerate` take one item from each of their parts."""

    def __init__(self, iterator: Any, parts: list[Source]) -> None:
        self.iterator, self.parts = iterator, parts
        self.endless = all(part.endless for part in parts)
        self.listed = any(part.listed for part in parts)
        self.loads = any(part.loads for part in parts)

    def look(self, position: int) -> None:
        for part in self.parts:
            part.look(position)
        # A strict `zip` fails where its parts end apart, so that loop is cut before they do.
        is_strict = type(self.iterator) in (zip, map) and len(self.iterator.__reduce__()) > 2
        self.movable = not is_strict and any(p.movable and not p.endless for p in self.parts)
        self.paced = any(part.paced and part.left() == self.left() for part in self.parts)

    def left(self) -> int | None:
        return min((n for part in self.parts if (n := part.left()) is not None), default=None)

    def room(self) -> float:
        return min(part.room() for part in self.parts)

    def skip(self, count: int) -> None:
        for part in self.parts:
            part.skip(count)
        if isinstance(self.iterator, enumerate):
            set_enumerate_count(self.iterator, self.iterator.__reduce__()[1][1] + count)  # type: ignore[operator]


class Slice(ZipSource):
    """`islice(items, n)` ends after n items, whatever happens to `items`."""

    def __init__(self, iterator: Any, inner: Source, left: int) -> None:
        super().__init__(iterator, [inner])
        self.endless, self.unskipped, self.total = False, left, -1

    def look(self, position: int) -> None:
        if self.total < 0:
            self.total = position + self.unskipped
            self.parts.append(Opaque(self.iterator, self.total))
        super().look(position)
        self.movable = False


class File(Source):
    """A file on disk, counted in bytes. Only `RatioSource` makes items of them."""

    movable = True

    def __init__(self, file: Any, by_line: bool = True) -> None:
        self.file, self.by_line = file, by_line or isinstance(file, io.TextIOBase)

    def left(self) -> int:
        binary = getattr(self.file, "buffer", self.file)
        return int(os.fstat(self.file.fileno()).st_size - binary.tell())

    def skip(self, count: int) -> None:
        binary = getattr(self.file, "buffer", self.file)
        binary.seek(count, os.SEEK_CUR)
        if self.by_line:
            binary.readline()
        self.file.seek(binary.tell())  # Drops the text that was decoded ahead.


class Files(Source):
    """The files that `fileinput` reads in turn, counted in bytes."""

    movable = True

    def __init__(self, reader: Any) -> None:
        self.reader = reader

    def left(self) -> int:
        return int(self.room()) + sum(map(os.path.getsize, self.reader._files))

    def room(self) -> float:
        return File(self.reader._file).left() if self.reader._file else 0

    def skip(self, count: int) -> None:
        File(self.reader._file).skip(count)


class Offset(Source):
    """A file behind a reader with buffers of its own. It can't be moved, so the loop is cut."""

    paced = True

    def __init__(self, file: Any) -> None:
        self.descriptor = file.fileno()
        self.size_bytes = os.fstat(self.descriptor).st_size
        self.readings: list[tuple[int, int]] = []
        self.position = 0
        self.total: int | None = None

    def look(self, position: int) -> None:
        self.position = position
        with suppress(OSError):  # A reader closes its file at the end.
            offset = os.lseek(self.descriptor, 0, os.SEEK_CUR)
            if not self.readings or offset > self.readings[-1][1]:
                self.readings.append((position, offset))
        steps = [b[1] - a[1] for a, b in zip(self.readings, self.readings[1:])]
        if steps and sum(steps) >= LEAST_BUFFERS * min(steps):
            (start, first), (stop, last) = self.readings[0], self.readings[-1]
            self.total = math.ceil(
                stop + (self.size_bytes - last) * (stop - start) / (last - first)
            )

    def left(self) -> int | None:
        return None if self.total is None else max(self.total - self.position, 0)

    def skip(self, count: int) -> None:
        self.descriptor = -1  # From here on the offset lags behind.
        self.position += count


class RatioSource(Source):
    """A generator or a file, which uses up an inner source at a rate that has to be observed."""

    paced = True

    def __init__(self, inner: Source, least_units: int = 1) -> None:
        self.inner, self.least_units = inner, least_units
        self.endless, self.loads = inner.endless, inner.loads
        self.first: tuple[int, int] | None = None
        self.units_per_item, self.has_skipped = 0.0, False

    def look(self, position: int) -> None:
        self.inner.look(position)
        self.movable = self.inner.movable
        left = self.inner.left()
        if left is not None and self.inner.paced:  # An estimate wobbles too much to show a rate.
            self.units_per_item = 1.0
        elif left is not None:
            self.first = self.first or (position, left)
            items, units = position - self.first[0], self.first[1] - left
            is_one_for_one = units == items >= min(self.least_units, LEAST_ONE_FOR_ONE)
            if items and (is_one_for_one or units >= self.least_units or self.has_skipped):
                self.units_per_item = units / items
            elif items:
                self.units_per_item = 0.0  # A filter let its first items through by chance.

    def left(self) -> int | None:
        left = self.inner.left()
        return (
            math.ceil(left / self.units_per_item)
            if self.units_per_item and left is not None
            else None
        )

    def room(self) -> float:
        return self.inner.room() / (self.units_per_item or 1)

    def skip(self, count: int) -> None:
        if self.units_per_item or self.endless:
            self.has_skipped = True
            self.inner.skip(int(count * (self.units_per_item or 1) + 1e-6))


def _is_batch(item: Any) -> bool:
    first = item[0] if type(item) in (tuple, list) and item else item
    return type(first).__name__ in ("ndarray", "Tensor")


def consume(iterator: Any, count: int) -> None:
    if type(iterator).__module__ not in ("builtins", "itertools"):
        iterator = map(next, itertools.repeat(iterator))  # Its `__iter__` may start it again.
    next(itertools.islice(iterator, count, count), None)
