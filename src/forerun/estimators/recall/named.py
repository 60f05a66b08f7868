"""Forecast a job from the real runs that the history has under its name."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, median, quantiles

from forerun.domain.errors import ForerunError
from forerun.domain.estimates import RAM_MARGIN, START_NOISE_S, Z_90, safe
from forerun.domain.forecast import Estimate, Evidence, Forecast, doubted, new_id
from forerun.domain.history import ALL_TASKS_BYTES, Entry
from forerun.domain.notices import Code, Confidence
from forerun.domain.units import format_bytes, format_duration
from forerun.domain.workload import Limits
from forerun.history.interface import REAL_RUNS, HistoryStore, Selection

MOST_RUNS = 200
ENOUGH_RUNS = 5
RARE = 0.05  # Fewer lower bounds than this lie outside a 90% range anyway.
USUAL_SPREAD = 0.15  # of runs that share only a name
CACHE_FULL = 0.98  # of the request


def forecast_named(
    store: HistoryStore, name: str, on: str | None, here: str, limits: Limits
) -> Forecast:
    machine = _machine(store, name, on, here)
    runs = store.select(Selection(name=name, machine=machine, kind=REAL_RUNS), MOST_RUNS)
    return from_runs(runs, name, machine, limits)


def from_runs(runs: list[Entry], name: str, machine: str, limits: Limits) -> Forecast:
    alike = [run for run in runs if run.requested_cpus == limits.cpus] if limits.cpus else runs
    runs = alike or runs
    done = [run for run in runs if run.status == "finished"]
    killed = [run for run in runs if run.status == "out_of_memory"]
    cut_short = [run for run in runs if run.status in ("timeout", "out_of_memory")]
    stopped = [run.wall_s or 0 for run in cut_short]
    times_s = [run.wall_s for run in done if run.wall_s is not None]
    if not times_s and not stopped:
        raise ForerunError("not_known", f"No run of {name!r} finished, so its needs are not known.")
    sizes = [run.ram_bytes for run in done if run.ram_bytes]
    exceeded = [max(run.ram_bytes or 0, run.requested_bytes or 0) for run in killed]
    wall = _censored(_range(times_s, START_NOISE_S), times_s, stopped)
    held_bytes = max((run.ram_bytes or 0 for run in runs if run.status == "timeout"), default=0)
    if not sizes:
        exceeded.append(held_bytes)
    limit = _limit(sizes, max(_all_tasks_bytes(done), held_bytes))
    ram = _censored(limit, sizes, [size for size in exceeded if size])
    assert wall
    forecast = Forecast(
        id=new_id(),
        machine=machine,
        method="recall",
        confidence="high",
        wall_s=wall,
        cpu_cores=_range([run.cpu_cores for run in done or cut_short if run.cpu_cores], 0),
        ram_bytes=ram,
        limits=limits,
        evidence=Evidence(
            basis=f"{len(runs)} run{'s' * (len(runs) > 1)} of that name",
            entries=tuple(run.id for run in runs[:20]),
            route=(f"Recalled {name!r} by its name, on {machine}.",),
        ),
    )
    for level, code, message in _doubts(forecast, done, killed, sized=bool(alike)):
        forecast = doubted(forecast, code, message, level)
    return forecast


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


def _all_tasks_bytes(runs: Sequence[Entry]) -> int:
    totals = (run.features.get(ALL_TASKS_BYTES, "") for run in runs)
    return max((int(total) for total in totals if total.isdecimal()), default=0)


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


def _doubts(
    forecast: Forecast, done: list[Entry], killed: list[Entry], *, sized: bool
) -> list[tuple[Confidence, str, str]]:
    found: list[tuple[Confidence, str, str]] = []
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
    if total_bytes := _all_tasks_bytes(done):
        message = (
            "The RAM figure is that of the largest task. All the tasks, on all nodes, took up "
            f"to {format_bytes(total_bytes)}, and the safe limit is for that."
        )
        found.append(("medium", Code.SEVERAL_TASKS, message))
    if not sized:
        message = f"No run had {forecast.limits.cpus:g} cores, so these figures are for others."
        found.append(("low", Code.OTHER_CORES, message))
    if any(r.requested_bytes and (r.ram_bytes or 0) > CACHE_FULL * r.requested_bytes for r in done):
        message = (
            "A run finished with its memory request all but full. That may be file cache, which "
            "some schedulers count, and is by itself no reason to ask for more."
        )
        found.append(("medium", Code.MAYBE_CACHE, message))
    for figure, what in ((ram, "memory"), (forecast.cpu_cores, "CPU use")):
        if figure is None:
            found.append(("high", Code.NOT_RECORDED, f"The records have no figure for {what}."))
    return found
