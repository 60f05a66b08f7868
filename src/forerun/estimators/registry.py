"""The estimators. Each module is imported only when its turn comes, so that recall stays fast."""

from typing import NamedTuple


class Registration(NamedTuple):
    module: str  # under forerun.estimators; it has the function `estimate`
    automatic: bool = False  # `--method auto` tries it
    probes: bool = False  # It runs the job, so it gets a sandbox and its answer is kept as a probe.
    budget_s: float = 60.0  # where it is asked for by name, with no --budget
    needs_size: bool = False  # a knob or a dataset
    needs_llm: bool = False


# `auto` goes down the list, first through those that don't probe, until one gives a figure.
ESTIMATORS = {
    "recall": Registration("recall.estimator", automatic=True),
    "shell": Registration("shell.estimator", automatic=True, probes=True),
    "progress": Registration("progress.estimator", automatic=True, probes=True),
    "leap": Registration("leap.estimator", automatic=True, probes=True),
    "ladder": Registration("ladder.estimator", automatic=True, probes=True, needs_size=True),
    "rag": Registration("llm.estimator", needs_llm=True),
    "zero-shot": Registration("llm.estimator", needs_llm=True),
    "ecvss": Registration("paper.ecvss.search", probes=True, budget_s=600.0, needs_size=True),
    "knn": Registration("paper.knn"),
}
METHODS = ("auto", *ESTIMATORS)


def candidates(method: str, *, probes: bool) -> list[str]:
    return [
        name
        for name, row in ESTIMATORS.items()
        if row.probes == probes and (row.automatic if method == "auto" else name == method)
    ]
