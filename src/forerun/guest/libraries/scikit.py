"""scikit-learn's own loops. Its forests and searches go through joblib."""

from __future__ import annotations

from typing import Any

from .adapter import LoopAdapter
from .rounds import Rounds


class Perceptron(LoopAdapter):
    def begin(self) -> None:
        self.optional = self.owner.n_iter_no_change < self.owner.max_iter

    def roots(self) -> dict[str, Any]:
        return {"losses": self.owner.loss_curve_, "scores": self.owner.validation_scores_}

    def skip(self, count: int) -> None:
        super().skip(count)
        self.owner.n_iter_ += count


class Stages(Rounds):
    """Gradient boosting. A later `predict` walks every stage, so the skipped ones are filled."""

    def begin(self) -> None:
        self.optional = self.owner.n_iter_no_change is not None or bool(self.local("monitor"))

    def skip(self, count: int) -> None:
        stages, done = self.owner.estimators_, self.local("i") + 1
        super().skip(count)
        for stage in range(done, done + count):
            stages[stage] = stages[stage - max(done // 2, 1)]


class HistogramStages(Rounds):
    def begin(self) -> None:
        self.optional = self.owner.do_early_stopping_

    def roots(self) -> dict[str, Any]:
        return {"stages": self.owner._predictors}
