"""Keras's `fit`, `evaluate` and `predict`."""

from __future__ import annotations

from typing import Any

from ..costs import PeriodicBranch
from ..iterator_kinds import find_source
from ..sources import consume
from .adapter import LoopAdapter, every, room_in


class KerasEpochs(LoopAdapter):
    def begin(self) -> None:
        self.callbacks = self.local("callbacks").callbacks
        self.optional = self.is_stopped_by(self.callbacks, "stop_training")

    def periodics(self, position: int) -> list[PeriodicBranch]:
        return every([self.local("validation_freq")], self.local("epoch") + 1, position)

    def roots(self) -> dict[str, Any]:
        history = self.owner.history
        callbacks = {f"callback{n}": each for n, each in enumerate(self.callbacks)}
        return {"history": history.history, "epochs": history.epoch, **callbacks}


class KerasSteps(LoopAdapter):
    """The epoch's iterator is a generator over a range of steps, beside the data's iterator."""

    ragged = True

    def begin(self) -> None:
        self.epoch = self.local("epoch_iterator")
        self.group = self.epoch.steps_per_execution
        self.items = find_source(self.epoch._epoch_iterator, None)
        self.batches = find_source(self.epoch._current_iterator, None)
        self.position = 0

    def look(self, position: int) -> None:
        super().look(position)
        self.batches.look(position * self.group)  # A generator's pace has to be watched.
        self.position = position

    def left(self) -> int | None:
        batches = self.epoch.num_batches
        return -(-batches // self.group) - self.position if batches else None

    def room(self) -> float:
        if self.items.left() is None:
            return 0
        return min(super().room(), room_in(self.epoch._current_iterator) / self.group)

    def skip(self, count: int) -> None:
        super().skip(count)
        self.position += count
        self.epoch._steps_seen += count * self.group
        batches = count * self.group
        if self.batches.movable and min(self.batches.left() or 0, self.batches.room()) >= batches:
            self.batches.skip(batches)
        else:
            self.miss(batches)

    def miss(self, batches: int) -> None:
        """The data could not be moved."""


class Predictions(KerasSteps):
    def miss(self, batches: int) -> None:
        """The last batch has to be the real one, or the result has too many rows."""
        consume(self.epoch._current_iterator, batches)


class EnumeratedSteps(LoopAdapter):
    """Before 3.7 the epoch is a generator that walks the data itself."""

    ragged = True

    def begin(self) -> None:
        self.epoch, self.position = self.local("epoch_iterator"), 0

    def look(self, position: int) -> None:
        super().look(position)
        self.position = position
        self.movable = self.items.movable and self.items.left() is not None

    def left(self) -> int | None:
        batches = self.epoch.num_batches
        return -(-batches // self.epoch.steps_per_execution) - self.position if batches else None

    def room(self) -> float:
        return min(super().room(), self.items.room())

    def skip(self, count: int) -> None:
        super().skip(count)
        self.position += count


class EnumeratedPredictions(EnumeratedSteps):
    def skip(self, count: int) -> None:
        if self.movable:
            super().skip(count)
        else:  # The last batch has to be the real one, or the result has too many rows.
            consume(self.items.inner.iterator, count * self.epoch.steps_per_execution)  # type: ignore[attr-defined]
            self.position += count
