"""Tell the host about the memory that filled containers stand for, and when it would be freed."""

from __future__ import annotations

from collections import Counter

from .events import Freed, Held, TraceWriter
from .growth import Padding


class Paddings:
    def __init__(self, trace: TraceWriter) -> None:
        self.kept: list[Padding] = []
        self._trace, self._count = trace, 0

    def keep(self, loop: int, fillings: list[Padding]) -> None:
        for filling in fillings:
            if filling.asked_bytes:
                self._count += 1
                filling.loop, filling.name = loop, self._count
                self.kept.append(filling)
                self._trace.emit(Held(filling.name, filling.held_bytes, filling.asked_bytes), loop)

    def review(self, closing: bool = False, trimmed_by: int = 0) -> None:
        """A filling that the next ordinary iteration of its loop throws out would never be."""
        watchers = Counter(p.identity for p in self.kept if p.container is not None)
        for filling in self.kept:
            filling.look(watchers[filling.identity], filling.loop == trimmed_by)
        for filling in self.kept:
            if filling.freed_at_s:
                void = filling.loop == trimmed_by
                self._trace.emit(Freed(filling.name, 0.0 if void else filling.freed_at_s))
                filling.container = None  # Or we would keep its real items alive.
            elif closing and filling.container is not None:
                filling.let_go()
        self.kept = [filling for filling in self.kept if not filling.freed_at_s]
