"""How much slower one machine's cores are than another's, and how surely that is known."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import numpy as np

from forerun.domain.estimates import Z_90
from forerun.domain.machines import CalibrationRun, Profile
from forerun.machines.default.model import DefaultModel
from forerun.machines.interface import predict
from forerun.machines.profile_rows import hardware_cells, run_rows
from forerun.machines.records import from_mappings

# Deviations of log time. These are judgements: no two real machines have tested them.
BY_INDICES = 0.55
BY_BUILT_IN_TASKS = 0.25
BY_OTHER_JOBS = 0.15
BY_THE_JOB = 0.08
OWN_JOB_WEIGHT = 3  # against a built-in task
MOST_TASKS = 100


@dataclass(frozen=True)
class SpeedRatio:
    ratio: float
    deviation: float  # of its logarithm
    basis: str
    whole: bool = False  # it is for the job's whole time, and not just its CPU's


def cpu_pace(here: Profile, there: Profile, task: str) -> SpeedRatio:
    if same := _ratios(here, there, lambda run: run.wall_s * (run.task == task)):
        return SpeedRatio(
            math.exp(same[task]), BY_THE_JOB, "this job's runs on both machines", True
        )
    ours, theirs = here.indices, there.indices
    by_indices = 0.75 * math.log(ours.cpu / theirs.cpu) + 0.25 * math.log(
        ours.memory / theirs.memory
    )
    if not (ratios := _ratios(here, there, lambda run: 0 if run.gpu_s else run.cpu_s)):
        return SpeedRatio(math.exp(by_indices), BY_INDICES, "the machines' indices alone")
    built_in = {run.task for run in there.runs if run.built_in}
    logs = [
        x for name, x in ratios.items() for _ in range(1 if name in built_in else OWN_JOB_WEIGHT)
    ]
    middle = median([*logs, by_indices])
    spread = 1.25 * median(abs(x - middle) for x in [*logs, by_indices])
    least = BY_OTHER_JOBS if ratios.keys() - built_in else BY_BUILT_IN_TASKS
    deviation = math.hypot(least, spread, BY_INDICES / (1 + len(ratios)))
    basis = f"{len(ratios)} calibration task{'s' * (len(ratios) > 1)} timed on both machines"
    return SpeedRatio(math.exp(middle), deviation, basis)


def gpu_pace(here: Profile, there: Profile) -> SpeedRatio | None:
    if ratios := _ratios(here, there, lambda run: run.gpu_s or 0):
        basis = "GPU jobs timed on both machines"
        return SpeedRatio(math.exp(median(ratios.values())), BY_INDICES / len(ratios) ** 0.5, basis)
    ours, theirs = ([card.name for card in p.hardware.gpus] for p in (here, there))
    return SpeedRatio(1.0, BY_OTHER_JOBS, "the same GPU") if ours and ours == theirs else None


def model_pace(model: DefaultModel, here: Profile, there: Profile, task: str) -> SpeedRatio:
    """By this job if the model knows it, and else by the run of the tasks that it does know."""
    layout, space = model.layout, model.known.atlas.space
    tasks = [dict(zip(layout.tasks, key, strict=True)) for key in space.kinds[-1].labels]
    own = [cells for cells in tasks if cells.get("task_name") == task]
    tasks = own or tasks
    tasks = tasks[:: len(tasks) // MOST_TASKS + 1]
    rows = from_mappings([hardware_cells(p) | cells for p in (here, there) for cells in tasks])
    runs = run_rows(here) + run_rows(there)
    value_s, _, high_s = predict(model, rows, from_mappings(runs) if runs else None)
    ours, theirs = np.log(value_s).reshape(2, -1)
    unsure = np.median(np.hypot(*np.log(high_s / value_s).reshape(2, -1))) / Z_90
    deviation = math.hypot(unsure, np.std(theirs - ours), 0 if own else BY_OTHER_JOBS)
    basis = f"the model's times for {'this job' if own else 'other tasks'}"
    return SpeedRatio(math.exp(np.median(theirs - ours)), deviation, basis, bool(own))


def _ratios(
    here: Profile, there: Profile, read: Callable[[CalibrationRun], float]
) -> dict[str, float]:
    """The logarithm of there over here, for each task that both have a figure for."""
    sides: list[dict[str, list[float]]] = [defaultdict(list), defaultdict(list)]
    for side, profile in zip(sides, (here, there), strict=True):
        for run in (run for run in profile.runs if read(run) > 0):
            side[run.task].append(math.log(read(run)))
    ours, theirs = sides
    return {task: median(theirs[task]) - median(ours[task]) for task in ours if task in theirs}
