"""How forecasts have compared with the real runs that followed them. Pure."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean, median

from forerun.domain.history import Accuracy, Entry, node_need_bytes


def accuracy(runs: Iterable[Entry]) -> list[Accuracy]:
    """For each method, and then for all of them together."""
    groups: dict[str, list[Entry]] = defaultdict(list)
    for run in runs:
        if run.status == "finished" and run.wall_s and run.forecast and run.forecast.wall_s.value:
            groups[run.basis.method if run.basis else run.forecast.method].append(run)
    together = {"all": [run for group in groups.values() for run in group]} if groups else {}
    return [
        _of(method, group) for method, group in (dict(sorted(groups.items())) | together).items()
    ]


def _of(method: str, runs: list[Entry]) -> Accuracy:
    times = [(run.forecast.wall_s, run.wall_s) for run in runs if run.forecast and run.wall_s]
    sizes = [(run.forecast.ram_bytes, node_need_bytes(run)) for run in runs if run.forecast]
    known = [(e.value, e.high, true) for e, true in sizes if e and e.value and e.high and true]
    errors = [(estimate.value or 0) / true_s - 1 for estimate, true_s in times]
    return Accuracy(
        method=method,
        runs=len(runs),
        wall_error=median(map(abs, errors)),
        wall_bias=median(errors),
        wall_in_range=fmean(e.low <= true_s <= (e.high or 0) for e, true_s in times),
        ram_error=median(abs(value / true - 1) for value, _, true in known) if known else None,
        ram_limit_held=fmean(true <= high for _, high, true in known) if known else None,
    )
