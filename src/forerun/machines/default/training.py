"""Train the default model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from forerun.domain.errors import ForerunError
from forerun.domain.estimates import Z_90
from forerun.machines.default.cross_validation import Trial, fit_reaches, fit_simple, fit_variances
from forerun.machines.default.hardware_prior import Kinship, clans
from forerun.machines.default.model import DefaultModel, ErrorScales, KnownMachines, hardware_of
from forerun.machines.default.prior import Prior
from forerun.machines.default.time_matrix import Atlas
from forerun.machines.records import Floats, Group, Ints, Layout, Records, members, numbered

MOST_MACHINES = 2000
MOST_FOLDS = 6
TRIALS_A_FOLD = 8
TRIAL_ROWS = 200
COMPARED_ROWS = 1500
HELD_OUT = 0.15
SETTINGS_A_TASK = 4  # With fewer, a new setting counts as a new task.
USUAL = ErrorScales(repeat=0.06, configuration=0.4, task=1.5)  # where the records can't tell


def train(records: Records, seed: int = 0) -> DefaultModel:
    if len(records.environments()[0]) > MOST_MACHINES:
        raise ForerunError("bad_file", f"A model can hold {MOST_MACHINES:,} environments.")
    rng = np.random.default_rng(seed)
    records = records.laid_out(_layout(records))
    known, logs = _known(records, rng)
    trials = list(_trials(records, known, logs, rng))
    usual = np.full(len(known.prior(records.take(np.arange(1))).parts), 0.004)
    usual[[0, 1, 5, 6, -1]] = 0.3, 0.2, 0.1, 0.3, 0.1
    if len(known.names) < 4:  # So few show little of how machines differ.
        usual[[2, 3, 4, -4, -2]] = 0.03
    variances = fit_variances(trials, usual, rng)
    simple = fit_simple(trials, variances, np.random.default_rng(seed))
    reaches = fit_reaches(trials, variances, simple, rng)
    return DefaultModel(records.layout, known, variances, reaches, _misses(records, rng), simple)


def _layout(records: Records) -> Layout:
    """Hardware that varies within an environment is a setting, like its resource level."""
    hardware, (_, machines) = records.hardware, records.environments()
    pairs = np.unique(machines * len(hardware.keys) + hardware.codes)
    seen = [divmod(int(pair), len(hardware.keys)) for pair in pairs]
    varying = []
    for at, name in enumerate(hardware.names):
        cells = {(m, cell) for m, code in seen if (cell := hardware.keys[code][at]) is not None}
        varying += [name] * (len(cells) > len({machine for machine, _ in cells}))
    steady = tuple(name for name in hardware.names if name not in varying)
    return Layout(steady, (*records.resources.names, *varying), records.tasks.names)


def _known(records: Records, rng: np.random.Generator) -> tuple[KnownMachines, Floats]:
    """Also each machine's log times for a sample of rows."""
    names, machines = records.environments()
    atlas = Atlas.of(records, machines, rng)
    logs = atlas.chart(records.take(rng.permutation(len(records))[:COMPARED_ROWS])).logs
    hardware = (hardware_of(records.hardware.take(rows).keys) for rows in members(machines))
    kinship = Kinship.of(Group(records.hardware.names, *numbered(hardware)), logs)
    return KnownMachines(names, atlas, kinship), logs


def _trials(
    records: Records, known: KnownMachines, logs: Floats, rng: np.random.Generator
) -> Iterator[Trial]:
    """A machine's near twins leave with it, as they would flatter the model."""
    _, machines = records.environments()
    folds, rows_of = clans(logs, MOST_FOLDS), members(machines)
    for fold in range(int(folds.max()) + 1 if folds.max() else 0):
        others, _ = _known(records.take(np.flatnonzero(folds[machines] != fold)), rng)
        for machine in rng.permutation(np.flatnonzero(folds == fold))[:TRIALS_A_FOLD]:
            rows = records.take(rng.permutation(rows_of[machine])[:TRIAL_ROWS])
            rows = rows.take(rows.configurations()[0])
            chart = others.atlas.chart(rows)
            alike = known.atlas.space.place(rows).alike  # by the whole model's kinds
            chart = replace(chart, placed=replace(chart.placed, alike=alike))
            yield Trial(
                Prior.of(chart, others.kinship.speeds, others.expect(rows)), np.log(rows.times_s)
            )


def _misses(records: Records, rng: np.random.Generator) -> ErrorScales:
    cells = np.unique(
        records.environments()[1] * len(records) + records.configurations()[1], return_inverse=True
    )[1]
    logs, counts = np.log(records.times_s), np.bincount(cells)[cells]
    left = (logs - np.bincount(cells, logs)[cells] / counts)[counts > 1]
    repeats = counts[counts > 1]
    repeat = _deviation(left * np.sqrt((repeats + 1) / (repeats - 1)), USUAL.repeat)
    configuration = _deviation(_errors_without(records, cells, rng), USUAL.configuration)
    names, setting = _names(records), None
    task = max(_deviation(_errors_without(records, names, rng), USUAL.task), configuration)
    if len(np.unique(records.tasks.codes)) >= SETTINGS_A_TASK * len(np.unique(names)):
        errors = _errors_without(records, records.tasks.codes, rng)
        setting = min(max(_deviation(errors, task), configuration), task)
    return ErrorScales(repeat, max(configuration, repeat), task, setting)


def _names(records: Records) -> Ints:
    """An unseen task has a new name, and not just a new size."""
    tasks = records.tasks
    at = tasks.names.index("task_name") if "task_name" in tasks.names else None
    return tasks.codes if at is None else numbered(key[at] for key in tasks.keys)[1][tasks.codes]


def _errors_without(records: Records, units: Ints, rng: np.random.Generator) -> Floats:
    """Of a fit that lacks some of these units, on one machine's row of each."""
    count = int(units.max()) + 1
    if count < 8:
        return np.zeros(0)
    held = np.isin(units, rng.permutation(count)[: max(int(HELD_OUT * count), 3)])
    rest = records.take(np.flatnonzero(~held))
    names, machines = rest.environments()
    rows = records.take(rng.permutation(np.flatnonzero(held))[: min(COMPARED_ROWS, 10 * count)])
    asked, codes = rows.environments()
    owners = np.array([names.index(name) if name in names else -1 for name in asked])[codes]
    logs = Atlas.of(rest, machines, rng).chart(rows).logs[owners, np.arange(len(rows))]
    return np.asarray((np.log(rows.times_s) - logs)[owners >= 0])


def _deviation(errors: Floats, usual: float) -> float:
    share = 3 / (3 + len(errors))
    seen = float(np.quantile(np.abs(errors), 0.9)) / Z_90 if len(errors) else usual
    return (1 - share) * seen + share * usual
