"""How much slower one machine's cores are than another's, and how surely that is known."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from forerun.domain.estimates import Z_90
from forerun.domain.machines import CalibrationRun, Profile
from forerun.domain.work_kinds import BLAS, COMPILED, INTERPRETER, MEMORY
from forerun.machines.default.model import DefaultModel
from forerun.machines.interface import predict
from forerun.machines.profile_rows import hardware_cells, run_rows
from forerun.machines.records import from_mappings

# Deviations of log time. These are judgements: no two real machines have tested them.
BY_INDICES = 0.55
BY_BUILT_IN_TASKS = 0.25
BY_OTHER_JOBS = 0.15
BY_THE_JOB = 0.08
BY_NO_DISK_INDEX = 1.0
OWN_JOB_WEIGHT = 3  # against a built-in task
MOST_TASKS = 100
MEMORY_SHARE = 0.25  # of the indices' say, for work of unknown nature
# For each kind of work, the built-in tasks that do it, and the memory index's share.
_WITNESSES = {
    INTERPRETER: (("python", "objects"), 0.0),
    BLAS: (("matrices",), 0.0),
    MEMORY: (("arrays",), 1.0),
    COMPILED: (("compress",), MEMORY_SHARE),
}


@dataclass(frozen=True)
class SpeedRatio:
    ratio: float
    deviation: float  # of its logarithm
    basis: str
    whole: bool = False  # it is for the job's whole time, and not just its CPU's
    parts: tuple[tuple[str, float, float], ...] = ()  # each kind of work, its share and its ratio


def cpu_pace(
    here: Profile, there: Profile, task: str, mix: Mapping[str, float] | None = None
) -> SpeedRatio:
    """`mix` has the share of the job's CPU time for each kind of work."""
    if same := _ratios(here, there, lambda run: run.wall_s * (run.task == task)):
        return SpeedRatio(
            math.exp(same[task]), BY_THE_JOB, "this job's runs on both machines", True
        )
    ratios = _ratios(here, there, lambda run: 0 if run.gpu_s else run.cpu_s)
    built_in = {
        run.task: ratios[run.task] for run in there.runs if run.built_in and run.task in ratios
    }
    own = [x for name, x in ratios.items() if name not in built_in]
    by_kind = {kind: _kind_log(kind, here, there, built_in) for kind in mix or ()}
    general, unsure = [*built_in.values(), _by_indices(here, there, MEMORY_SHARE)], 0.0
    if mix:
        mixed = math.log(sum(share * math.exp(by_kind[kind]) for kind, share in mix.items()))
        # The shares are rough, so kinds that disagree widen the range.
        unsure = math.sqrt(sum(share * (by_kind[kind] - mixed) ** 2 for kind, share in mix.items()))
        general = [mixed] * len(general)
    logs = [*own * OWN_JOB_WEIGHT, *general]
    middle = median(logs)
    parts = tuple((kind, share, math.exp(by_kind[kind])) for kind, share in (mix or {}).items())
    if not ratios:
        deviation = math.hypot(BY_INDICES, unsure)
        return SpeedRatio(math.exp(middle), deviation, "the machines' indices alone", parts=parts)
    spread = max(1.25 * median(abs(x - middle) for x in logs), unsure)
    least = BY_OTHER_JOBS if own else BY_BUILT_IN_TASKS
    deviation = math.hypot(least, spread, BY_INDICES / (1 + len(ratios)))
    basis = f"{len(ratios)} calibration task{'s' * (len(ratios) > 1)} timed on both machines"
    return SpeedRatio(math.exp(middle), deviation, basis, parts=() if own else parts)


def disk_pace(here: Profile, there: Profile) -> SpeedRatio:
    if not here.indices.io or not there.indices.io:
        return SpeedRatio(1.0, BY_NO_DISK_INDEX, "no disk index")
    return SpeedRatio(here.indices.io / there.indices.io, BY_INDICES, "the disk indices")


def _kind_log(kind: str, here: Profile, there: Profile, built_in: Mapping[str, float]) -> float:
    tasks, memory_share = _WITNESSES.get(kind, _WITNESSES[COMPILED])
    by_indices = _by_indices(here, there, memory_share)
    timed = [built_in[name] for task in tasks if (name := f"forerun/{task}") in built_in]
    # The CPU index knows nothing of a machine's Python or its BLAS.
    return fmean(timed if timed and kind in (INTERPRETER, BLAS) else [*timed, by_indices])


def _by_indices(here: Profile, there: Profile, memory_share: float) -> float:
    ours, theirs = here.indices, there.indices
    by_cpu, by_memory = math.log(ours.cpu / theirs.cpu), math.log(ours.memory / theirs.memory)
    return (1 - memory_share) * by_cpu + memory_share * by_memory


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
