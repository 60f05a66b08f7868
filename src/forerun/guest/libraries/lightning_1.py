"""Lightning 1, where every loop runs the one `Loop.run`. Each adapter has its loop's class name."""

from __future__ import annotations

from typing import Any

from .adapter import LoopAdapter, pass_over, room_in
from .lightning import LightningEpochs, LightningSteps, add_progress


class _OptimizerSteps:
    steps: Any

    def _add_steps(self, count: int) -> None:
        batch = self.steps.batch_loop
        self.steps._batches_that_stepped += count
        add_progress(batch.optimizer_loop.optim_progress.optimizer.step.total, count)
        add_progress(batch.manual_loop.optim_step_progress.total, count)


class FitLoop(_OptimizerSteps, LightningEpochs):
    pass


class TrainingEpochLoop(_OptimizerSteps, LightningSteps):
    def _fetcher(self) -> Any:
        return self.trainer.fit_loop._data_fetcher

    def _iterators(self) -> list[Any]:
        held = self.fetcher.loader_iters
        parts = held.values() if isinstance(held, dict) else held if type(held) is list else [held]
        return list(parts)

    def _pass_over(self, count: int) -> None:
        self.fetcher.fetched += count
        for batches in self._iterators():
            pass_over(batches, count)

    def roots(self) -> dict[str, Any]:
        return {**super().roots(), "outputs": self.owner._outputs}


class EvaluationEpochLoop(LoopAdapter):
    ragged = True

    def begin(self) -> None:
        self.progress, self.batches = self.owner.batch_progress, self.local("args")[0]

    def left(self) -> int | None:
        left = self.owner._dl_max_batches - self.progress.current.completed
        return None if left == float("inf") else int(left)

    def room(self) -> float:
        return min(super().room(), room_in(self._iterator()))

    def roots(self) -> dict[str, Any]:
        return {"module": self.owner.trainer.lightning_module, "outputs": self._outputs()}

    def skip(self, count: int) -> None:
        add_progress(self.progress.total, count)
        add_progress(self.progress.current, count)
        if hasattr(self.batches, "fetched"):
            self.batches.fetched += count
        pass_over(self._iterator(), count)

    def _iterator(self) -> Any:
        return self.batches.dataloader_iter

    def _outputs(self) -> Any:
        return self.owner._outputs


class PredictionEpochLoop(EvaluationEpochLoop):
    def _iterator(self) -> Any:
        return self.batches

    def _outputs(self) -> Any:
        return self.owner.predictions
