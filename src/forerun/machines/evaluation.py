"""The paper's protocol: leave a machine out, calibrate on k of its runs, and score the rest."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from forerun.domain.errors import ForerunError
from forerun.domain.scores import Evaluation, Protocol, Score, Standing
from forerun.machines.default.model import DefaultOutlook
from forerun.machines.interface import NO_RUNS, Predictor, Ranges, Trainer
from forerun.machines.records import Floats, Ints, Records

CHOSEN = ", chosen runs"
LEAST_CONFIGURATIONS = 4
PLOTTED_A_FOLD = 150


@dataclass
class _Tally:
    figures: dict[int, dict[str, list[Floats]]] = field(default_factory=lambda: defaultdict(dict))
    train_s: list[float] = field(default_factory=list)
    points: list[tuple[float, float]] = field(default_factory=list)


def folds(records: Records, protocol: Protocol) -> list[tuple[str, Ints, Ints]]:
    """Each held-out machine with its rows, and the rows to train on. Kin come together."""
    families = {str(key[0]): str(key[-1] or key[0]) for key in records.machines.keys}
    of_row = np.array([families[str(key[0])] for key in records.machines.keys])[
        records.machines.codes
    ]
    at = records.configurations()[1]
    able = [
        (n, rows) for n, rows in records.by_machine() if len(set(at[rows])) >= LEAST_CONFIGURATIONS
    ]
    if len(set(families.values())) < 2 or not able:
        raise ForerunError(
            "too_few_machines",
            "To leave a machine out, the records need two environments of different families, "
            f"one of them with {LEAST_CONFIGURATIONS} configurations.",
        )
    able.sort(key=lambda pair: pair[0])
    order = np.random.default_rng(protocol.seed).permutation(len(able))[: protocol.folds]
    picked = sorted((able[n] for n in order), key=lambda pair: families[pair[0]])
    return [(name, rows, np.flatnonzero(of_row != families[name])) for name, rows in picked]


def evaluate(
    records: Records,
    trainers: Mapping[str, Trainer],
    protocol: Protocol,
    on_step: Callable[[str, int, int], None],
) -> Evaluation:
    """`on_step` is told what comes next, and how many steps are done of how many."""
    held_out, tallies = folds(records, protocol), defaultdict[str, _Tally](_Tally)
    for turn, (method, trainer) in enumerate(trainers.items()):
        trained_on, model = NO_RUNS, None
        for n, (machine, rows, others) in enumerate(held_out):
            on_step(
                f"{method} on {machine}", turn * len(held_out) + n, len(trainers) * len(held_out)
            )
            if model is None or not np.array_equal(others, trained_on):
                began_s, trained_on = time.monotonic(), others
                model = trainer(records.take(others), protocol.seed)
                tallies[method].train_s.append(time.monotonic() - began_s)
            own = records.take(rows).laid_out(model.layout)
            rng = np.random.default_rng([protocol.seed, n])  # Every method gets the same draws.
            for arm, count, test, ranges in trials(model.outlook(own), own, protocol, rng):
                tally, true_s = tallies[method + arm], own.times_s[test]
                scored = _figures(true_s, Ranges(*(figure[test] for figure in ranges)))
                seen = tally.figures[count].setdefault(machine, [])
                if not seen and count == protocol.plotted_runs:
                    pairs = zip(true_s.tolist(), ranges.value_s[test].tolist(), strict=True)
                    tally.points += list(pairs)[:: len(test) // PLOTTED_A_FOLD + 1]
                seen.append(scored)
    return Evaluation(
        protocol=protocol,
        machines=tuple(name for name, *_ in held_out),
        methods=tuple(_standing(name, tallies) for name in tallies),
    )


def trials(
    outlook: Predictor, own: Records, protocol: Protocol, rng: np.random.Generator
) -> Iterator[tuple[str, int, Ints, Ranges]]:
    """Calibration and test share no configuration."""
    at = own.configurations()[1]
    for _ in range(protocol.draws):
        tested = rng.permutation(int(at.max()) + 1)[at] <= at.max() // 2
        shuffled = rng.permutation(np.flatnonzero(~tested))
        pool = shuffled[np.sort(np.unique(at[shuffled], return_index=True)[1])]
        test, arms = np.flatnonzero(tested), {"": pool}
        if isinstance(outlook, DefaultOutlook):
            arms[CHOSEN] = outlook.choose(max(protocol.runs), pool, test, NO_RUNS)
        for arm, order in arms.items():
            for count in protocol.runs:
                yield arm, count, test, outlook.given(order[:count], own.times_s[order[:count]])


def _figures(true_s: Floats, ranges: Ranges) -> Floats:
    errors_s = ranges.value_s - true_s
    within = np.mean(np.abs(errors_s) <= 0.1 * true_s)
    r2 = 1 - np.mean(errors_s**2) / true_s.var() if true_s.var() else np.nan
    held = np.where(
        np.isnan(ranges.low_s), np.nan, (ranges.low_s <= true_s) & (true_s <= ranges.high_s)
    )
    return np.array([within, np.abs(errors_s).mean(), r2, held.mean()])


def _standing(name: str, tallies: Mapping[str, _Tally]) -> Standing:
    scores = []
    for count, machines in tallies[name].figures.items():
        by_machine = np.array([np.mean(draws, axis=0) for draws in machines.values()])
        within, mae_s, _, held = by_machine.mean(axis=0).tolist()
        r2 = float(np.median(by_machine[:, 2]))  # One machine's can be minus thousands.
        scores.append(Score(runs=count, within_10=within, mae_s=mae_s, r2=r2, coverage=held))
    start, best = scores[0].within_10, max(score.within_10 for score in scores)
    return Standing(
        name=name,
        scores=tuple(scores),
        mesr=next(s.runs for s in scores if s.within_10 - start >= 0.9 * (best - start)),
        train_s=fmean(tallies[name.removesuffix(CHOSEN)].train_s),
        points=tuple(tallies[name].points),
    )
