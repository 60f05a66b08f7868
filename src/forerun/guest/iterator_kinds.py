"""Look inside a running iterator, to tell what kind of source it is."""

from __future__ import annotations

import collections
import gc
import io
import itertools
import math
import os
import stat
from collections.abc import Iterator
from operator import length_hint
from time import monotonic
from types import GeneratorType
from typing import Any

from . import indexed, readers
from .lines import LEAST_FILE_BYTES, FileItems
from .native import islice_left
from .sources import (
    SEEKABLE,
    Counted,
    File,
    Files,
    InMemory,
    Loader,
    Offset,
    Opaque,
    PoolResults,
    RatioSource,
    Remaining,
    Slice,
    Source,
    Walk,
    ZipSource,
)

MOST_DEPTH = 8
LEAST_FILTERED = 200  # items, before the share that passes a filter is trusted
MOST_LISTING_S = 5.0
_CONTAINERS = (list, tuple, range, set, dict, str)
_ONE_FOR_SOME = {"filter", "filterfalse", "groupby"}
_AT_A_FIXED_RATE = {"batched", "starmap", "accumulate", "pairwise"}
_IN_MEMORY = ("list_", "tuple_", "str_", "bytes", "dict_", "set_", "odict_", "_deque", "reversed")


def find_source(iterator: Any, length: int | None, depth: int = 0) -> Source:
    """Look inside an iterator that has started. `length` is what its maker said it holds."""
    source = _inspect(iterator, depth + 1) if depth < MOST_DEPTH else None
    if length is None and source is None:
        length = length_of(iterator)
    if length is None:
        return source or Source()
    if source is None:
        return Opaque(iterator, length)
    # A generator's inside may say nothing of its length, as under a bar that was given a total.
    by_ratio = isinstance(source, RatioSource)
    return ZipSource(iterator, [source, Opaque(iterator, length)]) if by_ratio else source


def length_of(items: Any) -> int | None:
    try:
        return len(items)
    except Exception:  # A bar or a loader over a stream has the method, and raises.
        return None


def _inspect(iterator: Any, depth: int) -> Source | None:
    kind = type(iterator)
    if kind.__name__ == "Stream" and hasattr(iterator, "__forerun_items__"):
        return PoolResults(iterator)
    if kind.__module__ in ("builtins", "collections", "_collections") and (
        kind.__name__ in SEEKABLE or kind.__name__.startswith(_IN_MEMORY)
    ):
        return InMemory(iterator)
    if kind in (enumerate, zip, map):
        parts = [p for p in iterator.__reduce__()[1] if isinstance(p, Iterator)]
        if len(parts) > 1 and all(part is parts[0] for part in parts):  # `zip(file, file)`
            return ZipSource(iterator, [RatioSource(find_source(parts[0], None, depth))])
        return ZipSource(iterator, [find_source(part, None, depth - 1) for part in parts])
    if kind is GeneratorType:
        return _listing(iterator) or _generator(iterator, depth)
    if kind.__module__ in ("builtins", "itertools") and (
        kind.__name__ in _ONE_FOR_SOME | _AT_A_FIXED_RATE
    ):
        inner = [part for part in gc.get_referents(iterator) if isinstance(part, Iterator)]
        least = LEAST_FILTERED if kind.__name__ in _ONE_FOR_SOME else 1
        return RatioSource(find_source(inner[0], None, depth), least)
    if kind.__module__ == "itertools":
        return _itertool(iterator, depth)
    if _is_loader(iterator):
        return Loader(iterator)
    if stream := getattr(getattr(iterator, "_dataset_fetcher", None), "dataset_iter", None):
        batches = RatioSource(find_source(stream, None, depth))  # A loader over an IterableDataset.
        batches.loads = True
        return batches
    if kind.__module__ in ("_csv", "csv"):
        reader = getattr(iterator, "reader", iterator)
        iterator = next((r for r in gc.get_referents(reader) if isinstance(r, io.IOBase)), None)
    if kind.__module__ == "fileinput" and _is_plain_file(iterator._file) and not iterator._inplace:
        is_on_disk = not iterator._openhook and all(map(os.path.isfile, iterator._files))
        return RatioSource(Files(iterator), LEAST_FILE_BYTES) if is_on_disk else None
    if _is_plain_file(iterator):
        return FileItems(iterator, is_direct=depth == 1)
    if (chunks := readers.chunks_in(iterator)) is not None:
        return Opaque(iterator, chunks)
    return in_pieces(readers.file_behind(iterator)) or _wrapper(iterator, depth)


def _wrapper(iterator: Any, depth: int) -> Source | None:
    """An object that counts an index, or passes on the items of its one iterator."""
    code = getattr(getattr(type(iterator), "__next__", None), "__code__", None)
    # A library's may work ahead in threads, and one with a length has told its end.
    if code is None or "-packages/" in code.co_filename or length_of(iterator) is not None:
        return None
    if index := indexed.in_object(iterator):
        return RatioSource(index)
    held = [getattr(iterator, "__dict__", {}).get(name) for name in code.co_names]
    inner = [part for part in held if isinstance(part, Iterator)]
    if len(inner) != 1 or {"StopIteration", "iter"} & set(code.co_names):  # It may start again.
        return None
    return RatioSource(find_source(inner[0], None, depth), 2)


def _listing(generator: Any) -> Source | None:
    """A lazy search for files is counted by making it once more."""
    frame = generator.gi_frame
    if frame is None or not frame.f_globals.get("__name__", "").startswith(("pathlib", "glob")):
        return None
    given, name = dict(frame.f_locals), generator.gi_code.co_name
    if name in ("glob", "rglob") and "pattern" in given:
        again = getattr(given["self"], name)(given["pattern"])
    elif name == "_iglob":
        code = generator.gi_code
        again = frame.f_globals[name](*(given[n] for n in code.co_varnames[: code.co_argcount]))
    else:
        return None
    until_s = monotonic() + MOST_LISTING_S
    count = sum(1 for _ in itertools.takewhile(lambda _: monotonic() < until_s, again))
    return Counted(generator, count) if monotonic() < until_s else Source()


def walk_arguments(iterator: Any) -> list[Any] | None:
    """Those of an `os.walk` that has yet to start. Later on it overwrites them."""
    frame = iterator.gi_frame if type(iterator) is GeneratorType else None
    if (
        frame is None
        or frame.f_globals is not vars(os)
        or frame.f_code.co_name.strip("_") != "walk"
    ):
        return None
    given = frame.f_locals
    has_started = "dirs" in given
    return None if has_started else [given["top"], given["topdown"], None, given["followlinks"]]


def walked_again(iterator: Any, arguments: list[Any]) -> Source:
    until_s = monotonic() + MOST_LISTING_S
    folders = itertools.takewhile(lambda _: monotonic() < until_s, os.walk(*arguments))
    counts = [len(names) for _, _, names in folders]
    return Walk(iterator, counts) if monotonic() < until_s else Source()


def taken_from(items: Any) -> Source | None:
    """For a `while` that reads a file, or calls `next` or `islice` on an iterator."""
    if isinstance(items, Iterator) and not isinstance(items, io.IOBase):
        source = find_source(items, None)
        # Others count the loop's own turns, which may take several items each.
        return RatioSource(source) if isinstance(source, InMemory) else None
    return in_pieces(items)


def in_pieces(file: Any) -> Source | None:
    return Offset(file) if readers.is_on_disk(file) else None


def _is_loader(iterator: Any) -> bool:
    known = type(iterator).__name__.endswith("DataLoaderIter")
    return known and getattr(iterator, "_dataset_kind", None) == 0


def _is_plain_file(file: Any) -> bool:
    plain = isinstance(getattr(file, "buffer", file), io.BufferedReader)
    return plain and stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def _generator(generator: Any, depth: int) -> Source | None:
    """A suspended generator keeps the iterators of its `for` loops on its stack."""
    frame = generator.gi_frame
    if frame is None:
        return None
    variables = dict(frame.f_locals)
    held = gc.get_referents(generator)
    if any(referent is frame for referent in held):  # Before 3.11 the frame has the stack.
        held += gc.get_referents(frame)
    named = collections.Counter(map(id, variables.values()))
    walking = []
    for referent in held:
        named[id(referent)] -= 1
        if named[id(referent)] < 0 and isinstance(referent, Iterator):
            walking.append(referent)
    owner = variables.get("self") if generator.__name__ == "__iter__" else None
    length = length_of(owner)
    if not walking and length is not None:  # Accelerate's loaders stay one batch ahead.
        loaders = [v for v in variables.values() if _is_loader(v) and len(v) == length]
        if len(loaders) == 1 and "next_batch" in variables:
            return Loader(loaders[0], ahead=1)
        return Opaque(generator, length)
    if not walking and (index := indexed.in_generator(generator)):
        return RatioSource(index)
    if not walking:
        file, names = readers.only_file(variables.values()), generator.gi_code.co_names
        if not _is_plain_file(file) or not {"read", "readline", "readlines"} & set(names):
            return None
        return RatioSource(File(file, by_line="read" not in names), LEAST_FILE_BYTES)
    # With loops in loops, one step of the outer is too little to learn its rate from.
    inner = RatioSource(find_source(walking[0], None, depth), 2 if len(walking) == 1 else 8)
    return inner if length is None else ZipSource(generator, [inner, Opaque(generator, length)])


def _itertool(iterator: Any, depth: int) -> Source | None:
    kind = type(iterator)
    held = [r for r in gc.get_referents(iterator) if not isinstance(r, type)]
    if kind is itertools.count:
        return Counted(iterator, None)
    if kind is itertools.cycle:
        return Opaque(iterator, None)
    if kind is itertools.repeat:
        return Opaque(iterator, None) if length_hint(iterator, -1) < 0 else InMemory(iterator)
    if kind is itertools.islice and held and (slice_left := islice_left(iterator)) is not None:
        inner = find_source(held[0], None, depth)
        return Slice(iterator, inner, slice_left)
    if kind is itertools.chain and len(held) == 2 and type(held[0]).__name__.startswith(_IN_MEMORY):
        (parts,), at = held[0].__reduce__()[1], held[0].__reduce__()[2:]
        rest, active = list(parts)[at[0] if at else 0 :], _inspect(held[1], depth)
        if isinstance(active, InMemory) and all(type(part) in _CONTAINERS for part in rest):
            return Remaining(iterator, (active.left() or 0) + sum(map(len, rest)))
    if kind is itertools.product:
        return Counted(iterator, math.prod(map(len, held[0])))
    if kind in (itertools.combinations, itertools.permutations) and len(held) == 2:
        count = math.comb if kind is itertools.combinations else math.perm
        return Counted(iterator, count(len(held[0]), len(held[1])))
    return None
