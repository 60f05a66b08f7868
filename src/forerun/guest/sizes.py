"""The sizes of the items that a loop walks, where they can be had cheaply.

An item may have several: a file's bytes, a length, a number, or those of a record's fields. Which
of them its cost follows is left to `size_law.levelled`.
"""

from __future__ import annotations

import ast
import math
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from numbers import Real
from operator import attrgetter, itemgetter, mul
from time import monotonic
from typing import Any

from . import files
from .costs import Span
from .sites import LoopSite
from .size_law import ItemSizes
from .sources import InMemory, RatioSource, Source, ZipSource
from .syntax import called, is_pure, name_of, names_in, walk
from .user_code import LoopBody

MOST_ITEMS = 500_000
MOST_COPIED = 50_000  # of a dict, a set or an array, whose copy would add to the job's peak
MOST_FIELDS = 8
MOST_COLUMNS = 4
MOST_MEASURING_S = 2.0
UNEVEN = 1.5  # the largest over the mean
BULKY = 4.0  # the size that holds half of the total, over the mean

_PLAIN_METHODS = {"get", "startswith", "endswith", "lower", "upper"}
_SIZED = (str, bytes, bytearray, list, tuple, dict, set, frozenset, range)


class FileSizes(array):  # type: ignore[type-arg]
    """A column of the bytes in files."""


class SizeTable:
    """Each column has a size for every iteration of one run of a loop."""

    def __init__(self, columns: list[Sequence[float]]) -> None:
        self.columns = sorted(filter(_varies, columns), key=_mean_over_most)[:MOST_COLUMNS]
        self.largest = tuple(sorted({at for column in self.columns for at in _telling(column)}))
        self.file_bytes = max((sum(x) for x in columns if isinstance(x, FileSizes)), default=0)
        self._totals = self._sums(0, None)

    def of(self, spans: Sequence[Span], known: ItemSizes | None) -> ItemSizes | None:
        """Mean sizes, and mean squares, in these spans and in all the other iterations."""
        if not self.columns:
            return None
        ran, rest, count = dict(known.ran if known else ()), self._totals, len(self.columns[0])
        for start, size, _ in spans:
            if start not in ran:
                ran[start] = [total / size for total in self._sums(start, start + size)]
            rest, count = [a - size * b for a, b in zip(rest, ran[start])], count - size
        return ItemSizes(list(ran.items()), [total / max(count, 1) for total in rest])

    def row(self, position: int) -> list[float]:
        return self._sums(position, position + 1)

    def _sums(self, start: int, stop: int | None) -> list[float]:
        parts = [column[start:stop] for column in self.columns]
        return [*map(sum, parts), *(sum(map(mul, part, part)) for part in parts)]


def walked(source: Source, position: int, bound: int) -> Iterator[Sequence[Any]]:
    """The lists that a loop takes an item from at each iteration."""
    if isinstance(source, ZipSource):
        for part in source.parts:
            yield from walked(part, position, bound)
    elif isinstance(source, RatioSource) and source.units_per_item == 1:
        yield from walked(source.inner, position, bound)
    elif isinstance(source, InMemory) and bound - position <= (source.left() or 0) <= MOST_ITEMS:
        if (
            not source.seekable
            and not type(source.iterator).__name__.startswith(("list", "tuple"))
            and bound > MOST_COPIED
        ):
            return
        with suppress(TypeError, IndexError):
            maker, (items, *_), *_ = source.iterator.__reduce__()
            items = _as_list(items)
            if maker is iter and type(items) in (list, tuple):
                # A dict's or a set's iterator gives only what is left, so those stand in too.
                first = len(items) - (source.left() or 0) - position
                whole = first == 0 and len(items) == bound
                yield items if whole else (items[: max(-first, 0)] + items[max(first, 0) :])[:bound]


def _as_list(items: Any) -> Any:
    is_column = type(items).__name__ == "ndarray" and items.ndim == 1 and len(items) <= MOST_COPIED
    return items.tolist() if is_column else items


def indexed(
    body: LoopBody,
    module: dict[str, Any],
    scope: dict[str, Any],
    bound: int,
    lists: list[Sequence[Any]],
) -> list[Sequence[Any]]:
    """The lists that `for n in range(len(items))` takes `items[n]` from, or a key does."""
    if body.header is None:
        return []
    counts = called(body.header.iter) in ("range", "trange")
    found = {}
    for node in walk(body.statements):
        if (
            isinstance(node, ast.Subscript)
            and name_of(node.slice) == name_of(body.header.target)
            and is_pure(node.value)
        ):
            with suppress(Exception):
                items = _as_list(eval(ast.unparse(node.value), module, scope))
                if not counts:
                    is_table = type(items) is dict and len(lists) == 1
                    items = [items[key] for key in lists[0]] if is_table else None
                if (
                    type(items) in (list, tuple)
                    and len(items) == bound
                    and isinstance(node.ctx, ast.Load)
                ):
                    found[id(items)] = items
    return list(found.values())


def branch_columns(
    site: LoopSite,
    body: LoopBody,
    module: dict[str, Any],
    scope: dict[str, Any],
    lists: list[Sequence[Any]],
) -> Iterator[Sequence[float]]:
    """For a costly branch that goes by the item alone, 1 where it is taken and 0 elsewhere."""
    if body.header is None or len(lists) != 1:
        return
    target, items = body.header.target, lists[0]
    if called(body.header.iter) == "enumerate" and isinstance(target, ast.Tuple):
        target = target.elts[-1]
    own = names_in(target)
    changing = {*site.writes.last_line, *site.writes.indices, *site.writes.touched} - own
    plain = isinstance(items[0], (str, bytes, tuple, dict, os.PathLike))
    for branch in (branch for branch in site.branches.values() if branch.work.costly):
        test = ast.parse(branch.condition, mode="eval").body
        names = {name.lstrip("#") for name in names_in(test)}
        calls = [node for node in ast.walk(test) if isinstance(node, ast.Call)]
        safe = all(
            called(call) == "len" or (plain and called(call) in _PLAIN_METHODS) for call in calls
        )
        if safe and names & own and not names & changing and not own & site.writes.last_line.keys():
            with suppress(Exception):
                text = f"[bool({branch.condition}) for {ast.unparse(target)} in __forerun_items__]"
                yield array("f", eval(text, {**module, **scope, "__forerun_items__": items}))


def columns_of(items: Sequence[Any]) -> list[Sequence[float]]:
    """Every size that all the items have."""
    until_s, columns = monotonic() + MOST_MEASURING_S, list[Sequence[float]]()
    for part, sample in _parts(items[0]):
        for measure in _measures(sample, items, part):
            with suppress(Exception):  # Some item is not like the first.
                sizes = map(measure, map(part, items))
                column = (FileSizes if isinstance(measure, partial) else array)("f")
                while len(column) < len(items) and monotonic() < until_s:
                    column.extend(islice(sizes, 1000))
                columns += [column] * (len(column) == len(items))
    return columns


def _parts(item: Any) -> Iterator[tuple[Callable[[Any], Any], Any]]:
    """The item, and its fields if it is a record."""
    yield (lambda whole: whole), item
    if isinstance(item, (tuple, dict)) and len(item) <= MOST_FIELDS:
        for key in item if isinstance(item, dict) else range(len(item)):
            yield itemgetter(key), item[key]
    elif not isinstance(item, os.PathLike) and not callable(item):
        fields = getattr(item, "__dict__", None) or getattr(type(item), "__slots__", ())
        for name in [name for name in fields if not name.startswith("_")][:MOST_FIELDS]:
            yield attrgetter(name), getattr(item, name, None)


def _measures(
    sample: Any, items: Sequence[Any], part: Callable[[Any], Any]
) -> Iterator[Callable[[Any], float]]:
    if isinstance(sample, (str, os.PathLike)):
        with suppress(TypeError, LookupError, AttributeError):
            names = [os.fspath(part(item)) for item in items[:50]]
            if around := files.opened_around(names):
                yield partial(_file_bytes, *around)
                return
    if isinstance(sample, _SIZED):
        yield len
    elif isinstance(sample, Real):
        yield abs
    elif type(sample).__name__ in ("ndarray", "Tensor", "DataFrame", "Series"):
        yield lambda array: math.prod(array.shape)


def _file_bytes(before: str, after: str, name: Any) -> float:
    """For a folder, the bytes of the files in it."""
    path = before + os.fspath(name) + after
    with suppress(OSError, ValueError):
        if not os.path.isdir(path):
            return os.path.getsize(path)
        with os.scandir(path) as entries:
            return sum(entry.stat().st_size for entry in entries)
    return 0


def _varies(column: Sequence[float]) -> bool:
    return 0 < UNEVEN * sum(column) < len(column) * max(column) < math.inf


def _mean_over_most(column: Sequence[float]) -> float:
    return sum(column) / max(column)


def _telling(column: Sequence[float]) -> list[int]:
    """The largest item, and one like those that make up the bulk, where such are rare."""
    total, found = sum(column), [column.index(max(column))]
    large = sorted(size for size in column if size * len(column) > BULKY * total)
    left = total / 2
    while large and (left := left - large[-1]) > 0:
        large.pop()
    return found + [column.index(size) for size in large[-1:]]
