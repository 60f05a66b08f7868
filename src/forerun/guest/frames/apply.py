"""Leap through the functions that pandas calls for each row, value, group or window.

pandas still walks every item and puts the result together, so that has its true size and cost. For
a skipped item it is handed the result of a real one.
"""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from time import monotonic
from types import FrameType
from typing import Any

from ..callback_loop import CallbackLoop, user_frame
from ..pools.results import Repeated, each_bytes
from ..runtime import Runtime
from ..sources import Source
from ..usage import private_ram_bytes

LEAST_ITEMS = 8
SHORT_CALLS = 3  # after this many, calls from that line run as they are while they stay short
SHORT_S = 0.05
MOST_KEPT = 200_000  # real results, to stand in for the others
NEW_VALUES = 0.05  # of the real results, seen only once; more, and skipped items would add others
KEYS_SEEN = 30

Count = Callable[..., int]


class _Items(Source):
    movable = True

    def __init__(self, total: int, groups: Any = None) -> None:
        self.total, self.position, self.to_skip = total, 0, 0
        self.groups = groups

    def sizes(self) -> list[float] | None:
        found: Any = None if self.groups is None else self.groups.size()
        found = found["size"] if getattr(found, "ndim", 1) > 1 else found
        return None if found is None or len(found) != self.total else list(found.tolist())

    def look(self, position: int) -> None:
        self.position = position

    def left(self) -> int:
        return max(self.total - self.position, 0)

    def skip(self, count: int) -> None:
        self.position += count
        self.to_skip += count


class _Applied:
    """One call of a method such as `apply`."""

    def __init__(self, runtime: Runtime, frame: FrameType, name: str, items: _Items) -> None:
        self.runtime, self.items = runtime, items
        self.calls = CallbackLoop(runtime, frame, name, items, _call_cost_s())
        self.results: list[Any] = []
        self.keeps_shape = name.startswith("group")  # each result has a row for each of its group's
        self.leapt = False
        self._piece = 0

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        calls, items, results = self.calls, self.items, self.results

        @functools.wraps(function)
        def call(item: Any, *arguments: Any, **keywords: Any) -> Any:
            if not calls.due and (items.to_skip or self._refill()):
                return self._stand_in(item)
            calls.due -= 1
            results.append(result := function(item, *arguments, **keywords))
            if self.keeps_shape:
                self.keeps_shape = _has_shape_of(result, item)
            return result

        call.__forerun_wrapped__ = True  # type: ignore[attr-defined]
        return call

    def _refill(self) -> bool:
        """True where items are to be skipped now."""
        calls, skipped = self.calls, self.items
        del self.results[:-MOST_KEPT]
        if not calls.refill():
            calls.due = sys.maxsize
        if not skipped.to_skip:
            return False
        self._piece, calls.due, self.leapt = calls.due, 0, True
        self._gap = skipped.to_skip, private_ram_bytes()
        self._stand_ins = cycle(self.results[:])
        self.runtime.clock.overhead.__enter__()  # The real items' time includes pandas' own work.
        return True

    def _stand_in(self, item: Any) -> Any:
        result = next(self._stand_ins)
        if self.keeps_shape:
            result = _reshaped(result, item)
        self.items.to_skip -= 1
        if not self.items.to_skip:
            self._land()
        return result

    def _land(self) -> None:
        count, before_bytes = self._gap
        size_bytes = 0 if self.keeps_shape else each_bytes(self.results[-1000:]) * count
        filling = Repeated(self.results[-1], int(size_bytes))
        filling.asked_bytes += max(private_ram_bytes() - before_bytes, 0)  # really taken
        self.runtime.paddings.keep(self.calls.loop.id, [filling])
        self.calls.due = self._piece
        del self._stand_ins
        self.runtime.clock.overhead.__exit__()

    def close(self) -> None:
        if self.items.to_skip:  # pandas has raised an error.
            self._land()
        self.calls.close()


class _Leaps:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.short_calls: Counter[tuple[Any, int]] = Counter()
        self.repeated: dict[tuple[str, int], frozenset[Any]] = {}  # the real results, by line

    def through(self, kind: type, method: str, name: str, count: Count) -> None:
        """`count` gets the method's arguments, and says how often the function will be called."""
        plain, runtime = getattr(kind, method), self.runtime

        @functools.wraps(plain)
        def leaping(owner: Any, *arguments: Any, **keywords: Any) -> Any:
            if not arguments and "func" in keywords:
                arguments = (keywords.pop("func"),)
            chosen = arguments and _is_python(arguments[0]) and not keywords.get("engine")
            frame = user_frame(runtime, sys._getframe(1)) if chosen else None
            if frame is None:
                return plain(owner, *arguments, **keywords)
            line, total = (frame.f_code, frame.f_lineno), 0
            if self.short_calls[line] < SHORT_CALLS:
                with suppress(Exception):  # pandas will say what is wrong with the arguments.
                    total = count(owner, *arguments[1:], **keywords)
            started_s = monotonic()
            if total < LEAST_ITEMS:
                result = plain(owner, *arguments, **keywords)
            else:
                applied = _Applied(
                    runtime, frame, name, _Items(total, owner if name == "groups" else None)
                )
                try:
                    result = plain(owner, applied.wrap(arguments[0]), *arguments[1:], **keywords)
                finally:
                    applied.close()
                self._remember(applied)
            short = monotonic() - started_s < SHORT_S
            self.short_calls[line] = self.short_calls[line] + 1 if short else 0
            return result

        setattr(kind, method, leaping)

    def _remember(self, applied: _Applied) -> None:
        if applied.leapt:
            with self.runtime.clock.overhead, suppress(TypeError):
                if isinstance(applied.results[0], (str, int, tuple)):
                    seen = Counter(applied.results)
                    if list(seen.values()).count(1) > NEW_VALUES * len(applied.results):
                        self.repeated[applied.calls.place] = frozenset(seen)
            applied.results.clear()
            self.runtime.paddings.review()

    def watch_keys(self, kind: type, method: str, keyword: str) -> None:
        """Stand-ins repeat, so as keys they make too few groups for whatever follows."""
        plain = getattr(kind, method)

        @functools.wraps(plain)
        def watched(owner: Any, *arguments: Any, **keywords: Any) -> Any:
            if self.repeated and sys._getframe(1).f_code.co_filename in self.runtime.code.files:
                with self.runtime.clock.overhead, suppress(Exception):
                    self._check_keys(owner, arguments[0] if arguments else keywords.get(keyword))
            return plain(owner, *arguments, **keywords)

        setattr(kind, method, watched)

    def _check_keys(self, owner: Any, by: Any) -> None:
        if by is None:  # Whole rows repeat only if no other column tells them apart.
            by = owner if owner.ndim == 1 else list(owner.columns) * (owner.shape[1] == 1)
        for key in by if isinstance(by, list) else [by]:
            column = key if hasattr(key, "iloc") else owner[key]
            values = set(column.iloc[:: max(len(column) // KEYS_SEEN, 1)])
            for place, real in self.repeated.items():
                if len(values) > 1 and values <= real:
                    self.runtime.trace.note("short_result", *place)


def adapt(pandas: dict[str, Any], runtime: Runtime) -> None:
    leaps, frame, series = _Leaps(runtime), pandas["DataFrame"], pandas["Series"]
    groups, windows = pandas["core"].groupby, pandas["core"].window
    leaps.through(frame, "apply", "rows", _count_rows)
    leaps.through(series, "apply", "values", lambda owner, *_, **__: _count_values(owner))
    leaps.through(series, "map", "values", _count_values)
    for method in ("map", "applymap"):
        if hasattr(frame, method):
            leaps.through(frame, method, "values", _count_values)
    for kind, methods in (
        (groups.DataFrameGroupBy, ("apply", "filter")),
        (groups.SeriesGroupBy, ("apply", "filter", "transform", "aggregate", "agg")),
    ):
        for method in methods:
            leaps.through(kind, method, "groups", lambda owner, *_, **__: int(owner.ngroups))
    for kind in (windows.Rolling, windows.Expanding):
        leaps.through(kind, "apply", "windows", _count_windows)
    for kind in (frame, series):
        leaps.watch_keys(kind, "groupby", "by")
        leaps.watch_keys(kind, "drop_duplicates", "subset")
    leaps.watch_keys(series, "unique", "")


def _count_rows(frame: Any, axis: Any = 0, *_: Any, **__: Any) -> int:
    return len(frame) if axis in (1, "columns") else 0  # Columns are few, and unlike each other.


def _count_values(owner: Any, na_action: Any = None, **_: Any) -> int:
    kinds = [owner.dtype] if owner.ndim == 1 else list(owner.dtypes)
    if any(kind.name == "category" or kind.name.startswith("Sparse") for kind in kinds):
        return 0  # It is called once for each distinct value.
    return int(owner.notna().to_numpy().sum() if na_action else owner.size)


def _count_windows(windows: Any, *_: Any, **__: Any) -> int:
    return int(windows.sum().notna().to_numpy().sum())


def _is_python(function: Any) -> bool:
    """pandas knows NumPy's functions and the builtins by their identity, and has faster ways."""
    inner = function.func if isinstance(function, functools.partial) else function
    if not callable(inner) or isinstance(inner, type) or hasattr(inner, "__forerun_wrapped__"):
        return False
    package = str(getattr(inner, "__module__", None)).partition(".")[0]
    is_table = hasattr(inner, "__getitem__") or hasattr(inner, "__iter__")
    return package not in ("None", "builtins", "numpy", "pandas") and not is_table


def _has_shape_of(result: Any, group: Any) -> bool:
    if hasattr(result, "iloc"):
        return bool(result.index.equals(group.index))
    return getattr(result, "ndim", 0) > 0 and len(result) == len(group)


def _reshaped(result: Any, group: Any) -> Any:
    rows = sys.modules["numpy"].arange(len(group)) % max(len(result), 1)
    if not hasattr(result, "iloc"):
        return result[rows]
    result = result.take(rows)
    result.index = group.index
    return result


@functools.cache
def _call_cost_s() -> float:
    """What our wrapper adds to each call."""
    applied: Any = object.__new__(_Applied)
    applied.calls = applied.items = applied
    applied.due, applied.results, applied.keeps_shape = sys.maxsize // 2**40, [], False

    def timed_s(function: Callable[[Any], Any]) -> float:
        started_s = monotonic()
        list(map(function, range(2000)))
        return (monotonic() - started_s) / 2000

    def plain(item: Any) -> Any:
        return item

    plain_s, wrapped_s = (min(map(timed_s, [f] * 3)) for f in (plain, applied.wrap(plain)))
    return max(wrapped_s - plain_s, 0.0)
