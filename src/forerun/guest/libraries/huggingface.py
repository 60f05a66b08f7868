"""The Hugging Face Trainer, whose schedule of evaluations and saves is kept in its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .. import growth
from ..costs import PeriodicBranch
from ..native import read_locals
from .adapter import LoopAdapter, every, pass_over, room_in


class _TrainerLoop(LoopAdapter):
    ragged = True  # The last step evaluates and saves, whatever the schedule.

    def roots(self) -> dict[str, Any]:
        callbacks = self.owner.callback_handler.callbacks
        return {f"callback{n}": each for n, each in enumerate(callbacks)}

    def _schedule(self, position: int, steps_each: int) -> list[PeriodicBranch]:
        return every(self._periods(), self.owner.state.global_step, position, steps_each)

    def _periods(self) -> list[Any]:
        arguments, state = self.owner.args, self.owner.state
        return [
            getattr(state, f"{work}_steps")
            for work in ("eval", "save")
            if getattr(arguments, f"{work}_strategy") == "steps"
        ]

    def _may_stop(self) -> bool:
        return self.is_stopped_by(self.owner.callback_handler.callbacks, "should_training_stop")


class TrainerEpochs(_TrainerLoop):
    def begin(self) -> None:
        self.steps_each = self.local("num_update_steps_per_epoch")
        self.optional = self._may_stop()

    def left(self) -> int | None:
        state = self.owner.state
        by_steps = -((state.global_step - state.max_steps) // self.steps_each)
        return int(min(super().left() or 0, by_steps))

    def periodics(self, position: int) -> list[PeriodicBranch]:
        return self._schedule(position, self.steps_each)

    def skip(self, count: int) -> None:
        super().skip(count)
        self.owner.state.global_step += count * self.steps_each


class TrainerSteps(_TrainerLoop):
    def begin(self) -> None:
        self.batches = self.local("epoch_iterator")
        self.group = self.owner.args.gradient_accumulation_steps
        self.optional = self._may_stop() and self.owner.state.num_train_epochs == 1

    def left(self) -> int | None:
        state = self.owner.state
        return int(min(super().left() or 0, state.max_steps - state.global_step))

    def room(self) -> float:
        return min(super().room(), room_in(self.batches) / self.group)

    def periodics(self, position: int) -> list[PeriodicBranch]:
        return self._schedule(position, 1)

    def skip(self, count: int) -> None:
        super().skip(count)
        self.add_to_local("step", count * self.group)
        self.add_to_local("update_step", count)
        self.owner.state.global_step += count
        pass_over(self.batches, count * self.group)


class TrainerMicroSteps(_TrainerLoop):
    """Before 4.46 the loop goes over batches, of which each few make a step."""

    def begin(self) -> None:
        self.group = self.owner.args.gradient_accumulation_steps
        self.optional = self._may_stop() and self.owner.state.num_train_epochs == 1

    def look(self, position: int) -> None:
        super().look(position)
        self.movable = self.items.movable

    def left(self) -> int | None:
        by_steps = self.owner.state.max_steps * self.group - self._batches_done()
        return int(by_steps if (left := super().left()) is None else min(left, by_steps))

    def room(self) -> float:
        return min(super().room(), self.items.room())

    def periodics(self, position: int) -> list[PeriodicBranch]:
        periods = [steps * self.group for steps in (1, *self._periods())]
        return every(periods, self._batches_done(), position)

    def skip(self, count: int) -> None:
        super().skip(count)
        self.owner.state.global_step += (self._batches_done() % self.group + count) // self.group
        self.add_to_local("total_batched_samples", count)

    def _batches_done(self) -> int:
        begun = self.local("total_batched_samples") % self.group
        return int(self.owner.state.global_step * self.group + begun)


class TrainerBatches(LoopAdapter):
    """Evaluation and prediction. What they gather is filled in, as metrics need every row."""

    ragged = True

    def begin(self) -> None:
        self.stores = [
            store
            for store in read_locals(self.frame).values()
            if type(store).__name__ == "EvalLoopContainer"
        ]

    def look(self, position: int) -> None:
        super().look(position)
        self.movable = self.items.movable

    def room(self) -> float:
        return self.items.room()

    def skip(self, count: int) -> None:
        super().skip(count)
        rows = count * self.local("observed_batch_size")
        self.add_to_local("observed_num_examples", rows)
        for store in self.stores:
            name = "arrays" if store.tensors is None else "tensors"
            if (kept := getattr(store, name)) is not None:
                joined = store.do_nested_concat
                setattr(store, name, _longer(kept, rows) if joined else kept + kept[-1:] * count)


def _longer(nest: Any, rows: int) -> Any:
    if isinstance(nest, (list, tuple)):
        return type(nest)(_longer(part, rows) for part in nest)
    if isinstance(nest, Mapping):
        return {name: _longer(part, rows) for name, part in nest.items()}
    return growth.filled(nest, rows, len(nest))
