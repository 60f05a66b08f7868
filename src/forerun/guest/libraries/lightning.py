"""Lightning's `while not self.done` loops, which go by the counters of its progress trackers."""

from __future__ import annotations

import math
from typing import Any

from ..costs import PeriodicBranch
from .adapter import LoopAdapter, every, pass_over, room_in


class _LightningLoop(LoopAdapter):
    def begin(self) -> None:
        self.trainer = self.owner.trainer
        self.steps = self.trainer.fit_loop.epoch_loop

    def roots(self) -> dict[str, Any]:
        callbacks = {f"callback{n}": each for n, each in enumerate(self.trainer.callbacks)}
        return {"module": self.trainer.lightning_module, **callbacks}

    def _of_callbacks(self, name: str) -> list[Any]:
        return [getattr(each, name) for each in self.trainer.callbacks if hasattr(each, name)]


class _LightningTraining(_LightningLoop):
    def seconds_left(self) -> float | None:
        times_s = (remaining() for remaining in self._of_callbacks("time_remaining"))
        return min((s for s in times_s if s is not None), default=None)

    def _steps_in(self, batches: int) -> float:
        """Optimizer steps. A module that steps by hand may take any number a batch."""
        if self.trainer.lightning_module.automatic_optimization:
            return float(batches / self.trainer.accumulate_grad_batches)
        done = max(self.steps.batch_progress.total.completed, 1)
        return float(batches * self.steps.global_step / done)

    def _steps_left(self) -> float:
        limit = self.steps.max_steps
        return math.inf if limit < 0 else max(limit - self.steps.global_step, 0)

    def _add_steps(self, count: int) -> None:
        steps = self.steps
        steps._batches_that_stepped += count
        add_progress(steps.automatic_optimization.optim_progress.optimizer.step.total, count)
        add_progress(steps.manual_optimization.optim_step_progress.total, count)


class LightningEpochs(_LightningTraining):
    def begin(self) -> None:
        super().begin()
        self.optional = self.is_stopped_by(self.trainer.callbacks, "should_stop")
        self.ragged = self.steps.max_steps >= 0

    def left(self) -> int | None:
        epochs = self.owner.max_epochs
        left = math.inf if epochs < 0 else epochs - self.owner.epoch_progress.current.processed
        if self._steps_each():
            left = min(left, self._steps_left() / self._steps_each())
        return None if left == math.inf else math.ceil(left)

    def periodics(self, position: int) -> list[PeriodicBranch]:
        trainer, rounds = self.trainer, self.trainer.check_val_every_n_epoch
        saves = self._of_callbacks("_every_n_train_steps")
        found = every(saves, self.steps.global_step, position, self._steps_each())
        periods = [rounds, *self._of_callbacks("_every_n_epochs")]
        found += every(periods, trainer.current_epoch, position)
        if rounds is None:
            done = self.steps.batch_progress.total.completed
            found += every([trainer.val_check_batch], done, position, self._batches_each())
        return found

    def skip(self, count: int) -> None:
        self._add_steps(count * self._steps_each())
        add_progress(self.steps.batch_progress.total, count * self._batches_each())
        add_progress(self.owner.epoch_progress.total, count)
        add_progress(self.owner.epoch_progress.current, count)

    def _batches_each(self) -> int:
        known = self.trainer.num_training_batches
        return int(known if known < math.inf else self.steps.batch_progress.current.completed)

    def _steps_each(self) -> int:
        return math.ceil(self._steps_in(self._batches_each()) - 1e-9)


class LightningSteps(_LightningTraining):
    ragged = True

    def begin(self) -> None:
        super().begin()
        self.fetcher, self.progress = self._fetcher(), self.steps.batch_progress
        if getattr(self.trainer, "_val_check_time_interval", None):
            self.runtime.trace.note("unplaced_branch", *self.runtime.user_place(self.frame))

    def left(self) -> int | None:
        done = self.progress.current.completed
        left = self.trainer.num_training_batches - done
        # A stream with no length may end before `max_steps`, and `max_epochs` then ends the job.
        if (left < math.inf or self.trainer.max_epochs < 0) and (each := self._steps_in(1)):
            begun = done % self.trainer.accumulate_grad_batches
            left = min(left, self._steps_left() / each - begun)
        return None if left == math.inf else max(round(left), 0)

    def room(self) -> float:
        return min([super().room(), *map(room_in, self._iterators())])

    def periodics(self, position: int) -> list[PeriodicBranch]:
        trainer, progress = self.trainer, self.progress
        group = trainer.accumulate_grad_batches
        found = every([group], progress.current.completed, position)
        if self.steps._should_check_val_epoch():
            tracker = progress.current if trainer.check_val_every_n_epoch else progress.total
            found += every([trainer.val_check_batch], tracker.completed, position)
        saves = [steps * group for steps in self._of_callbacks("_every_n_train_steps")]
        done = self.steps.global_step * group + progress.current.completed % group
        return found + every(saves, done, position)

    def skip(self, count: int) -> None:
        begun = self.progress.current.completed % self.trainer.accumulate_grad_batches
        self._add_steps(int(self._steps_in(begun + count) + 1e-9))
        add_progress(self.progress.total, count)
        add_progress(self.progress.current, count)
        self._pass_over(count)

    def _fetcher(self) -> Any:
        return self.local("data_fetcher")

    def _iterators(self) -> list[Any]:
        return list(_loaders(self.fetcher).iterators)

    def _pass_over(self, count: int) -> None:
        _skip_batches(self.fetcher, count)


class LightningBatches(_LightningLoop):
    """Validation, testing and prediction, which take their loaders in turn."""

    ragged = True

    def begin(self) -> None:
        super().begin()
        self.fetcher = self.local("data_fetcher")

    def left(self) -> int | None:
        length = self.fetcher.length
        return None if length is None else int(length - self.fetcher.fetched)

    def room(self) -> float:
        loaders = _loaders(self.fetcher)
        own = self.owner.max_batches[loaders._iterator_idx] - loaders._idx - 1
        return float(min([own, *map(room_in, loaders.iterators)]))

    def roots(self) -> dict[str, Any]:
        return {**super().roots(), "predictions": getattr(self.owner, "_predictions", None)}

    def skip(self, count: int) -> None:
        add_progress(self.owner.batch_progress.total, count)
        add_progress(self.owner.batch_progress.current, count)
        _skip_batches(self.fetcher, count)


def _loaders(fetcher: Any) -> Any:
    return fetcher.iterator._iterator


def _skip_batches(fetcher: Any, count: int) -> None:
    fetcher.fetched += count
    _loaders(fetcher)._idx += count
    for batches in _loaders(fetcher).iterators:
        pass_over(batches, count)


def add_progress(tracker: Any, count: int) -> None:
    for name, value in list(vars(tracker).items()):
        setattr(tracker, name, value + count)
