"""What we know of one loop in a library."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from typing import Any

from ..costs import PeriodicBranch
from ..iterator_kinds import find_source
from ..native import read_locals, write_local
from ..runtime import Runtime
from ..sources import Source


class LoopAdapter(Source):
    """By itself, it goes by the items that the loop walks."""

    movable = adapted = True

    def __init__(self, runtime: Runtime, frame: FrameType, items: Source) -> None:
        self.runtime, self.frame, self.items = runtime, frame, items
        self.owner: Any = read_locals(frame).get("self")
        self.begin()

    def begin(self) -> None:
        """Take what is needed from the frame. An error here means an unknown version."""

    def look(self, position: int) -> None:
        self.items.look(position)

    def left(self) -> int | None:
        return self.items.left()

    def skip(self, count: int) -> None:
        self.items.skip(count)

    def local(self, name: str) -> Any:
        return read_locals(self.frame)[name]

    def add_to_local(self, name: str, count: int) -> None:
        write_local(self.frame, name, self.local(name) + count)

    def is_stopped_by(self, callbacks: Iterable[object], flag: str = "") -> bool:
        """True with an early-stopping callback, or where the user's code sets the stop flag."""
        kinds = (kind.__name__ for each in callbacks for kind in type(each).__mro__)
        return f".{flag}" in self.runtime.code.program.changed or any(
            "EarlyStop" in k for k in kinds
        )


def every(periods: Iterable[Any], count: int, position: int, step: int = 1) -> list[PeriodicBranch]:
    """Work done whenever a counter reaches a multiple of a period.

    The counter is at `count` after `position` iterations, and each adds `step`. Where one holds
    several firings, only the odd one sets it apart.
    """
    return [
        PeriodicBranch((count + (1 - position) * (step % period)) % period, step % period, period)
        for period in periods
        if isinstance(period, int) and period > 0 and step % period
    ]


def pass_over(batches: Any, count: int) -> bool:
    """Move an iterator that the library holds, so that its last batch is the real one."""
    source = find_source(batches, None)
    source.look(0)
    if not source.movable or (source.left() or 0) < count or source.room() < count:
        return False
    source.skip(count)
    return True


def room_in(batches: Any) -> float:
    """Batches that workers have begun can't be skipped."""
    source = find_source(batches, None)
    source.look(0)
    return source.room() if source.movable and source.left() else float("inf")
