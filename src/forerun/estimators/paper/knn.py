"""The paper's k-NN, as published. It looks at no file, so it can't tell that a job has changed."""

import os
from pathlib import Path
from statistics import fmean

from forerun.domain.forecast import Estimate, Evidence, Forecast, doubted
from forerun.domain.history import Entry
from forerun.domain.notices import Code
from forerun.estimators.interface import Context, Declined
from forerun.history.identity import arguments
from forerun.history.interface import EVIDENCE, Selection
from forerun.requests.request import ForecastRequest

K = 3
LEAST_MATCHES = 2
THRESHOLD = 2.0
MISMATCH = 2.0  # the Manhattan distance between two one-hot values
MOST_ENTRIES = 500


def estimate(request: ForecastRequest, context: Context) -> Forecast | Declined:
    store, asked = context.history.store, context.history.entry("answer", "finished")
    finished = Selection(kind=EVIDENCE, status="finished")
    entries = store.select(finished, MOST_ENTRIES) if store else []
    features = [_features(entry, request.workload.cwd) for entry in (asked, *entries)]
    names = {name for _, numbers in features for name in numbers}
    columns = {name: [numbers.get(name, 0.0) for _, numbers in features] for name in names}

    def distance(at: int) -> float:
        kinds = sum(a != b for a, b in zip(features[0][0], features[at][0], strict=True))
        sizes = (abs(c[at] - c[0]) / ((max(c) - min(c)) or 1) for c in columns.values())
        return MISMATCH * kinds + sum(sizes)

    ranked = sorted((distance(at), at) for at in range(1, len(features)))[:K]
    if len(ranked) < LEAST_MATCHES or ranked[0][0] > THRESHOLD:
        return Declined("The history has no two entries, or none near this job.")
    context.route.append(f"The history's nearest entry lies at a distance of {ranked[0][0]:.2f}.")
    near = [entries[at - 1] for _, at in ranked]
    forecast = Forecast(
        id=asked.id,
        machine=asked.machine,
        method="knn",
        confidence="low",
        wall_s=_spread([entry.wall_s for entry in near]) or Estimate(value=None, low=0, high=None),
        cpu_cores=_spread([entry.cpu_cores for entry in near]),
        ram_bytes=_spread([entry.ram_bytes for entry in near]),
        evidence=Evidence(basis=f"{len(near)} neighbours", entries=tuple(e.id for e in near)),
    )
    message = (
        "This is the mean of the nearest entries, which may be other jobs, sizes or machines, or "
        "from before a change. Use the default method for limits."
    )
    return doubted(forecast, Code.KNN, message)


def _features(entry: Entry, cwd: Path) -> tuple[tuple[object, ...], dict[str, float]]:
    """The algorithm, the dataset and the device; and the numbers, by their flags."""
    numbers = arguments(entry.words, cwd)
    words = [w for at, w in enumerate(entry.words) if at not in numbers and not w.startswith("-")]
    algorithm = [os.path.basename(word) for word in words[:2]]
    sizes = {number.name or str(at): number.value for at, number in numbers.items()}
    return (algorithm, words[2:], entry.host), sizes


def _spread(figures: list[float | None]) -> Estimate | None:
    if not (known := [figure for figure in figures if figure is not None]):
        return None
    low, high = min(known), max(known)
    return Estimate(value=min(max(fmean(known), low), high), low=low, high=high)
