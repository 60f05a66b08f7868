"""Tell the host about the memory that filled containers stand for, and when it would be freed."""

from __future__ import annotations

from collections import Counter

from .growth import Padding
from .runtime import Runtime


def keep(runtime: Runtime, loop: int, fillings: list[Padding]) -> None:
    for filling in fillings:
        if filling.asked_bytes:
            filling.name = f"{loop}.{runtime.leaps}.{filling.identity}"
            runtime.padded.append(filling)
            sizes = {"held_bytes": filling.held_bytes, "asked_bytes": filling.asked_bytes}
            runtime.emit("held", id=loop, name=filling.name, **sizes)


def review(runtime: Runtime, closing: bool = False, trimmed_by: int | None = None) -> None:
    """A filling that the next ordinary iteration of its loop throws out would never have been."""
    watchers = Counter(p.identity for p in runtime.padded if p.container is not None)
    for filling in runtime.padded:
        filling.look(watchers[filling.identity])
    for filling in runtime.padded:
        if filling.freed_at_s:
            void = filling.name.startswith(f"{trimmed_by}.")
            runtime.emit("freed", name=filling.name, freed_s=0.0 if void else filling.freed_at_s)
            filling.container = None  # Or we would keep its real items alive.
        elif closing and filling.container is not None:
            filling.let_go()
    runtime.padded = [filling for filling in runtime.padded if not filling.freed_at_s]
