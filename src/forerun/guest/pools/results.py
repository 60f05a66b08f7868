"""Stand real results in for those of skipped tasks, and size the memory that this hides."""

from __future__ import annotations

import pickle
import sys
import weakref
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from itertools import compress, islice
from typing import Any

from .. import growth
from . import labels

SIZED = 6
MOST_RELABELLED = 100_000


class ResultSlots:
    """A slot for each task, as the real call would have."""

    def __init__(self, count: int) -> None:
        self.values: list[Any] = [None] * count
        self.known = bytearray(count)
        self.count = 0
        self.labels: dict[labels.Path, labels.Path] = {}

    def put(self, place: int, value: Any) -> None:
        self.count += not self.known[place]
        self.values[place], self.known[place] = value, 1

    def missing(self, start: int = 0, stop: int = sys.maxsize) -> list[int]:
        return [n for n in range(start, min(stop, len(self.known))) if not self.known[n]]

    def take(
        self, tasks: Sequence[Any], unlike: Container[int] = ()
    ) -> tuple[list[Any], list[Any]]:
        """Every result, each gap filled with the real one beside it; and some that fill gaps.

        Those in `unlike` fill none.
        """
        usual = next(n for n in compress(range(len(self.known)), self.known) if n not in unlike)
        values, self.values, stand_ins, stop = self.values, [], [], 0
        if self.count < len(values) <= MOST_RELABELLED:
            real = islice(compress(range(len(values)), self.known), 4 * SIZED)
            self.labels = labels.find([(tasks[n], values[n]) for n in real])
        while (start := self.known.find(0, stop)) >= 0:
            stop = found if (found := self.known.find(1, start)) >= 0 else len(values)
            usual = start - 1 if start and start - 1 not in unlike else usual
            stand_ins.append(values[usual])
            values[start:stop] = [stand_ins[-1]] * (stop - start)
            for n in range(start, stop) if self.labels else ():
                with suppress(LookupError, TypeError):  # A result of another form stays as it is.
                    values[n] = labels.relabelled(values[n], tasks[n], self.labels)
        return values, stand_ins

    def shared(self, stand_in: Any, unwrap: Callable[[Any], Any]) -> Any:
        """What the results made from it have in common: all of it, or else its largest part."""
        if not self.labels:
            return unwrap(stand_in)
        parts = [leaf for path, leaf in labels.leaves(stand_in) if path not in self.labels]
        return max(parts, key=lambda part: growth.deep_bytes([part], set()), default=None)


def each_bytes(results: list[Any]) -> float:
    """What one more result takes. A pickle shows what native code holds, as a tree's nodes."""
    sample = results[:: max(len(results) // SIZED, 1)][:SIZED]
    seen_bytes = growth.item_bytes(sample, len(sample))
    if len(sample) < 2 or type(sample[0]).__module__.startswith(("builtins", "numpy", "torch")):
        return seen_bytes
    sink = _Sink()
    try:
        pickler = pickle.Pickler(sink, 5)
        pickler.dump(sample[0])
        sink.size_bytes = 0  # What they share has been written now.
        pickler.dump(sample[1:])
    except Exception:  # Threads can return anything.
        return seen_bytes
    return max(seen_bytes, sink.size_bytes / (len(sample) - 1))


class Repeated(growth.Padding):
    """A result that stands for many. They are held for as long as it is."""

    def __init__(self, item: Any, size_bytes: int) -> None:
        super().__init__([], None, 0, 0, 0)
        self.container, self.identity = None, id(item)
        self.asked_bytes = self.held_bytes = size_bytes
        self._kept = [item]
        if (reference := growth.weakly(item)) is not None:
            self.item, self._kept = weakref.ref(reference(), self._freed), []

    def look(self, watchers: int, is_fresh: bool = False) -> None:
        # Ours, the argument's, and a loop variable that lingers.
        if self._kept and sys.getrefcount(self._kept[0]) <= 3:
            self._freed(None)


class _Sink:
    size_bytes = 0

    def write(self, data: Any) -> None:
        self.size_bytes += memoryview(data).nbytes
