"""LightGBM and XGBoost. The model is given its true number of trees, for a later `predict`."""

from __future__ import annotations

import sys
from itertools import cycle, islice
from typing import Any

from . import ubjson
from .rounds import Rounds


class LightGbmFolds(Rounds):
    def begin(self) -> None:
        self.callbacks = self.local("callbacks_after_iter")
        self.optional = self.is_stopped_by(self.callbacks)

    def roots(self) -> dict[str, Any]:
        logs = (getattr(each, "eval_result", None) for each in self.callbacks)
        return {f"log{n}": log for n, log in enumerate(logs)}


class LightGbm(LightGbmFolds):
    refills = True

    def finish(self, skipped: int) -> None:
        super().finish(skipped)
        booster, basic = self.local("booster"), sys.modules["lightgbm.basic"]
        grown = booster.current_iteration()
        late = max(grown // 2, 1)
        whole, rest = divmod(skipped, late)
        for size, times in ((late, whole), (rest, bool(rest))):
            if times:
                text = booster.model_to_string(size, grown - late)
                copies = basic.Booster(model_str=text)
                for _ in range(times):
                    basic._safe_call(basic._LIB.LGBM_BoosterMerge(*map(_handle, (booster, copies))))


def _handle(booster: Any) -> Any:
    return booster._handle if hasattr(booster, "_handle") else booster.handle  # before 4.0


class XgBoostFolds(Rounds):
    container = "callbacks_container"

    def begin(self) -> None:
        self.callbacks = self.local(self.container)
        self.optional = self.is_stopped_by(self.callbacks.callbacks)

    def roots(self) -> dict[str, Any]:
        return {"history": self.callbacks.history}


class XgBoost(XgBoostFolds):
    container = "cb_container"
    refills = True

    def finish(self, skipped: int) -> None:
        super().finish(skipped)
        booster = self.local("bst")
        saved = ubjson.load(bytes(booster.save_raw("ubj")))
        kind = saved["learner"]["gradient_booster"]
        model = kind.get("gbtree", kind)["model"]
        if "trees" not in model:  # A linear model is the same size after any number of rounds.
            return
        trees, rounds = model["trees"], booster.num_boosted_rounds()
        each = len(trees) // rounds
        late = range(rounds // 2 * each, len(trees))
        picks = [*range(len(trees)), *islice(cycle(late), skipped * each)]
        model["trees"] = [{**trees[pick], "id": n} for n, pick in enumerate(picks)]
        model["tree_info"] = [model["tree_info"][pick] for pick in picks]
        model["iteration_indptr"] = list(range(0, len(picks) + 1, each))
        model["gbtree_model_param"]["num_trees"] = str(len(picks))
        for holder in (kind, model):
            if "weight_drop" in holder:
                holder["weight_drop"] = [holder["weight_drop"][pick] for pick in picks]
        booster.load_model(ubjson.dump(saved, bytearray()))
