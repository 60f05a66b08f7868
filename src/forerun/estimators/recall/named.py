"""Forecast a job from the real runs that the history has under its name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, median, quantiles

from forerun.domain.errors import ForerunError
from forerun.domain.estimates import RAM_MARGIN, START_NOISE_S, Z_90, safe
from forerun.domain.forecast import Estimate, Evidence, Forecast, Shape, doubted, new_id
from forerun.domain.history import Entry, node_need_bytes, node_request_bytes
from forerun.domain.notices import Code, Confidence
from forerun.domain.units import format_bytes, format_duration
from forerun.domain.workload import Limits
from forerun.estimators.recall.needs import (
    WORKFLOWS,
    exceeded_bytes,
    missed_memory,
    saw_only_launcher,
    task_limit_bytes,
    whole_runs,
)
from forerun.history.interface import REAL_RUNS, HistoryStore, Selection

MOST_RUNS = 200
ENOUGH_RUNS = 5
RARE = 0.05  # Fewer lower bounds than this lie outside a 90% range anyway.
USUAL_SPREAD = 0.15  # of runs that share only a name
STOPPED = ("timeout", "out_of_memory", "lower_bound")
PAST_A_KILL = 1.5  # how far the safe limit lies above one that a rare run died at
CACHE_FULL = 0.98  # of the request


def forecast_named(
    store: HistoryStore, name: str, on: str | None, here: str, limits: Limits
) -> Forecast:
    machine = _machine(store, name, on, here)
    runs = store.select(Selection(name=name, machine=machine, kind=REAL_RUNS), MOST_RUNS)
    return from_runs(runs, name, machine, limits)


def from_runs(runs: list[Entry], name: str, machine: str, limits: Limits) -> Forecast:
    """`runs` has the newest first."""
    alike = [run for run in runs if run.requested_cpus == limits.cpus] if limits.cpus else runs
    every = whole_runs(alike or runs)
    if all(run.status == "failed" for run in every):
        raise ForerunError("not_known", _none_finished(name, every))
    runs, shape = _of_one_shape(every)
    seen = [run for run in runs if not saw_only_launcher(run)]
    done = [run for run in seen if run.status == "finished"]
    telling = done or [run for run in seen if run.status in STOPPED]
    forecast = Forecast(
        id=new_id(),
        machine=machine,
        method="recall",
        confidence="high",
        wall_s=_wall(runs),
        cpu_cores=_range([run.cpu_cores for run in telling if run.cpu_cores], 0),
        ram_bytes=_ram([run for run in seen if not missed_memory(run)]),
        gpu_fraction=_extent([run.gpu_fraction for run in telling if run.gpu_fraction]),
        vram_bytes=_limit([run.vram_bytes for run in telling if run.vram_bytes], 0),
        shape=shape,
        limits=limits,
        evidence=Evidence(
            basis=f"{len(runs)} run{'s' * (len(runs) > 1)} of that name",
            entries=tuple(run.id for run in runs[:20]),
            route=(f"Recalled {name!r} by its name, on {machine}.",),
        ),
    )
    doubts = [*_doubts(forecast, runs, sized=bool(alike)), *_shape_doubts(forecast, runs, every)]
    for level, code, message in doubts:
        forecast = doubted(forecast, code, message, level)
    return forecast


def _none_finished(name: str, runs: Sequence[Entry]) -> str:
    longest_s = max(run.wall_s or 0 for run in runs)
    held_bytes = max(node_need_bytes(run) or 0 for run in runs)
    return (
        f"No run of {name!r} finished, so its needs are not known. One failed or was cancelled "
        f"after {format_duration(longest_s)}"
        + (f", and one held {format_bytes(held_bytes)}." if held_bytes else ".")
    )


def _of_one_shape(runs: list[Entry]) -> tuple[list[Entry], Shape | None]:
    """The runs that were laid out as the newest that did not fail. Others' figures don't carry."""
    shapes = (run.shape for run in runs if run.shape and run.status != "failed")
    if (shape := next(shapes, None)) is None:
        return runs, None

    def layout(of: Shape) -> tuple[int, int]:
        return of.nodes, of.gpus

    alike = [run for run in runs if not run.shape or layout(run.shape) == layout(shape)]
    # A run that was stopped early may not have reached its widest step.
    finished = (run.shape for run in alike if run.shape and run.status == "finished")
    shape = next(finished, shape)
    return alike, shape if shape.nodes > 1 or shape.tasks > 1 or shape.gpus else None


def _wall(runs: Sequence[Entry]) -> Estimate:
    times_s = [run.wall_s for run in runs if run.status == "finished" and run.wall_s is not None]
    # An interruption says less than a limit does: it may be one leg of a chain of checkpoints.
    limited = STOPPED[:2] if times_s else STOPPED
    bounds_s = [run.wall_s or 0 for run in runs if run.status in limited]
    wall = _censored(_range(times_s, START_NOISE_S), times_s, bounds_s)
    if wall is None:
        return Estimate(value=None, low=0, high=None)
    others_s = [run.wall_s or 0 for run in runs if run.status != "finished"]
    if wall.high is None or not (beyond_s := [each for each in others_s if each > wall.high]):
        return wall
    return replace(wall, high=max(beyond_s)) if len(beyond_s) >= RARE * len(runs) else wall


def _ram(runs: Sequence[Entry]) -> Estimate | None:
    """Whatever became of a run, the job needs what that run held."""
    sizes = [size for run in runs if run.status == "finished" and (size := node_need_bytes(run))]
    held_bytes = max((node_need_bytes(run) or 0 for run in runs), default=0)
    exceeded = [exceeded_bytes(run) for run in runs if run.status == "out_of_memory"]
    ram = _censored(_limit(sizes, held_bytes), sizes, [x for x in exceeded if x])
    if ram is None or ram.high is None:
        least_bytes = max([held_bytes, *exceeded])
        return Estimate(value=None, low=least_bytes, high=None) if least_bytes else None
    high_bytes = ram.high
    if all(run.source in WORKFLOWS for run in runs):
        done = [run for run in runs if run.status == "finished" and run.ram_bytes]
        high_bytes = max(task_limit_bytes(done), 1.05 * held_bytes)
    return replace(ram, high=math.ceil(max(high_bytes, PAST_A_KILL * max(exceeded, default=0))))


def _machine(store: HistoryStore, name: str, on: str | None, here: str) -> str:
    if not (machines := store.machines_of(name)):
        like = store.names_like(name, 5) or store.names_like(name[:3], 5)
        advice = f"Near names: {', '.join(map(repr, like))}." if like else "See `forerun history`."
        raise ForerunError("not_known", f"The history has no real run named {name!r}. {advice}")
    machine = on or (here if here in machines or len(machines) > 1 else machines[0])
    if machine not in machines:
        listed = ", ".join(map(repr, machines[:8])) + ", ..." * (len(machines) > 8)
        raise ForerunError("not_known", f"{name!r} has run on {listed}. Choose one with --on.")
    return machine


def _range(figures: Sequence[float], slack: float) -> Estimate | None:
    if not figures:
        return None
    middle, count = median(figures), len(figures)
    if count >= 20:
        low, *_, high = quantiles(figures, n=20)
        return Estimate(value=middle, low=max(min(low, middle), 0), high=max(high, middle) + slack)
    logs = [math.log(figure + (slack or 1e-9)) for figure in figures]
    squares = sum((log - fmean(logs)) ** 2 for log in logs)
    reach = math.exp(Z_90 * math.sqrt((USUAL_SPREAD**2 + squares) / count * (1 + 1 / count)))
    low, high = min(middle / reach, *figures), max(middle * reach, *figures)
    return Estimate(value=middle, low=low, high=high + slack)


def _extent(figures: Sequence[float]) -> Estimate | None:
    return Estimate(value=median(figures), low=min(figures), high=max(figures)) if figures else None


def _limit(sizes: Sequence[int], also_bytes: int) -> Estimate | None:
    if not sizes:
        return None
    high = safe(max(*sizes, also_bytes), 0, RAM_MARGIN).high
    return Estimate(value=median(sizes), low=min(sizes), high=high)


def _censored(
    estimate: Estimate | None, known: Sequence[float], bounds: Sequence[float]
) -> Estimate | None:
    """A run that was stopped beyond all that finished leaves only a lower bound, unless rare."""
    beyond = [bound for bound in bounds if not known or bound > max(known)]
    if beyond and len(beyond) >= RARE * (len(known) + len(bounds)):
        return Estimate(value=None, low=max(beyond), high=None)
    return estimate


Doubt = tuple[Confidence, str, str]


def _doubts(forecast: Forecast, runs: list[Entry], *, sized: bool) -> list[Doubt]:
    found: list[Doubt] = []
    done = [run for run in runs if run.status == "finished"]
    killed = [run for run in runs if run.status == "out_of_memory"]
    wall, ram = forecast.wall_s, forecast.ram_bytes
    bounds: tuple[tuple[Estimate | None, Callable[[float], str], str], ...] = (
        (wall, format_duration, "was stopped after"),
        (ram, format_bytes, "ran out of memory at" if killed else "was stopped while it held"),
    )
    for estimate, write, what in bounds:
        if estimate and estimate.value is None:
            message = f"A run {what} {write(estimate.low)}, beyond any that finished. Ask for more."
            found.append(("low", Code.KNOWN_BOUND, message))
    if killed and ram and ram.value is not None:
        message = f"{len(killed)} of its runs ran out of memory, so some need more than this."
        found.append(("medium", Code.KNOWN_BOUND, message))
    if wall.high and wall.high > 1.7 * wall.low and len(done) > 1:
        message = (
            "Runs of this name differ widely, perhaps by their input. Size limits by the upper "
            "end, or probe the job itself."
        )
        found.append(("low" if wall.high > 3 * wall.low else "medium", Code.VARIES, message))
    if 0 < len(done) < ENOUGH_RUNS:
        message = f"Only {len(done)} of its runs finished, and their inputs are not known."
        found.append(("medium", Code.FEW_RUNS, message))
    longest_s = max((run.wall_s or 0 for run in done), default=0)
    if wall.high and any(longest_s < (run.wall_s or 0) == wall.high for run in runs):
        message = (
            f"A run was stopped or failed after {format_duration(wall.high)}. The range covers "
            "that."
        )
        found.append(("medium", Code.KNOWN_BOUND, message))
    if launchers := sum(map(saw_only_launcher, runs)):
        message = (
            f"{launchers} of its runs did next to no work, so only a launcher such as docker or "
            "ssh was measured, and their memory and CPU use are left out. Measure the job where "
            "it runs, as with `forerun run` inside the container."
        )
        found.append(("low" if launchers == len(runs) else "medium", Code.ONLY_LAUNCHER, message))
    if not sized:
        message = f"No run had {forecast.limits.cpus:g} cores, so these figures are for others."
        found.append(("low", Code.OTHER_CORES, message))
    if any(
        (node_need_bytes(r) or 0) > CACHE_FULL * (node_request_bytes(r) or math.inf) for r in done
    ):
        message = (
            "A run finished with its memory request all but full. That may be file cache, which "
            "some schedulers count, and is by itself no reason to ask for more."
        )
        found.append(("medium", Code.MAYBE_CACHE, message))
    if ram is None and any(map(missed_memory, runs)):
        message = (
            "Its runs ended within a minute, before the scheduler is sure to look at their "
            "memory. Probe the job itself."
        )
        found.append(("medium", Code.NOT_RECORDED, message))
    for figure, what in ((ram, "memory"), (forecast.cpu_cores, "CPU use")):
        if figure is None:
            found.append(("high", Code.NOT_RECORDED, f"The records have no figure for {what}."))
    return found


def _shape_doubts(forecast: Forecast, runs: list[Entry], every: list[Entry]) -> list[Doubt]:
    found: list[Doubt] = []
    shape, again = forecast.shape, "Import them again with `forerun history import --slurm`."
    if shape and (shape.nodes > 1 or shape.tasks > 1):
        message = (
            f"It ran as {shape.tasks:,} tasks on {shape.nodes:,} node{'s' * (shape.nodes > 1)}. "
            "RAM is for one node, and CPU use for the whole job."
        )
        if shape.tasks == shape.nodes and shape.cpus_per_task > 1:
            message += " The records don't count the ranks that mpirun starts by itself."
        found.append(("medium", Code.SEVERAL_TASKS, message))
    elif all(run.source == "sacct" and not run.shape for run in runs):
        if any((run.node_bytes or 0) > (run.ram_bytes or 0) for run in runs):
            message = (
                "It had several tasks, and its records don't show on how many nodes. RAM is for "
                f"all of them. {again}"
            )
            found.append(("medium", Code.SEVERAL_TASKS, message))
        message = f"Its records don't show whether it had GPUs. {again}"
        found.append(("high", Code.NOT_RECORDED, message))
    if others := len(every) - len(runs):
        message = (
            f"{others} of its runs had other numbers of nodes or GPUs than the newest, and are "
            "left out."
        )
        found.append(("medium", Code.VARIES, message))
    return found
