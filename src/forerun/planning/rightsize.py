"""Hold what jobs asked for against what they used."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Estimate, Forecast, codes
from forerun.domain.history import Entry, node_need_bytes, node_request_bytes
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Resources, Rightsized
from forerun.domain.units import GIB, MIB
from forerun.domain.workload import Limits
from forerun.estimators.recall.named import CACHE_FULL, MOST_RUNS, from_runs
from forerun.estimators.recall.needs import saw_only_launcher, whole_runs
from forerun.schedulers import sizing
from forerun.schedulers.registry import scheduler_named

CPU_ROOM = 1.1
FEWEST_CORES = 0.01
_GUESS = "Twice the bound is suggested, which is a guess. Probe the job to know."


@dataclass
class _Job:
    runs: list[Entry] = field(default_factory=list)
    count: int = 0
    core_hours: float | None = None
    gib_hours: float | None = None

    def add(self, run: Entry) -> None:
        self.count += 1
        self.runs.append(run)
        if len(self.runs) > 2 * MOST_RUNS:
            self.runs = self.newest()
        if saw_only_launcher(run):
            return
        hours = (run.wall_s or 0) / 3600
        if run.requested_cpus and run.cpu_cores is not None:
            idle = max(run.requested_cpus - run.cpu_cores, 0)
            self.core_hours = (self.core_hours or 0) + idle * hours
        if run.requested_bytes and run.ram_bytes and run.status != "out_of_memory":
            held_bytes = (node_need_bytes(run) or 0) * (run.shape.nodes if run.shape else 1)
            unused_gib = max(run.requested_bytes - held_bytes, 0) / GIB
            self.gib_hours = (self.gib_hours or 0) + unused_gib * hours

    def newest(self) -> list[Entry]:
        return sorted(self.runs, key=lambda run: run.at_s or 0)[::-1][:MOST_RUNS]


def rightsized(entries: Iterable[Entry]) -> list[Rightsized]:
    """The most wasteful first. Runs are of one job if they share a name, or else a command."""
    jobs: dict[tuple[str, str], _Job] = defaultdict(_Job)
    for entry in entries:
        if entry.kind in ("run", "import"):
            jobs[entry.name or entry.command or "", entry.machine].add(entry)
    found = [_one(name, machine, job) for (name, machine), job in jobs.items()]
    # A node has about 4 GiB for each core.
    return sorted(found, key=lambda x: -(x.wasted_core_hours or 0) - (x.wasted_gib_hours or 0) / 4)


def _one(name: str, machine: str, job: _Job) -> Rightsized:
    runs = job.newest()
    requested = Resources(
        cpus=next((run.requested_cpus / _tasks(run) for run in runs if run.requested_cpus), None),
        memory_bytes=next(filter(None, map(node_request_bytes, runs)), None),
        time_s=next((run.requested_s for run in runs if run.requested_s), None),
    )
    try:
        forecast = from_runs(runs, name, machine, Limits())
        needed, suggested, notices = _needs(forecast, whole_runs(runs), requested)
        shape = forecast.shape
    except ForerunError as error:
        shape = None
        needed, suggested, notices = Resources(), Resources(), [Notice(error.code, error.message)]
    return Rightsized(
        name=name,
        machine=machine,
        runs=job.count,
        shape=shape,
        requested=requested,
        needed=needed,
        suggested=suggested,
        wasted_core_hours=job.core_hours,
        wasted_gib_hours=job.gib_hours,
        warnings=tuple(notices),
    )


def _tasks(run: Entry) -> int:
    return run.shape.tasks if run.shape else 1


def _needs(
    forecast: Forecast, runs: list[Entry], requested: Resources
) -> tuple[Resources, Resources, list[Notice]]:
    done = [run for run in runs if run.status == "finished"]
    wall, ram = forecast.wall_s, forecast.ram_bytes
    seen = done or [run for run in runs if run.status == "timeout"]
    cores = [max(run.cpu_cores / _tasks(run), FEWEST_CORES) for run in seen if run.cpu_cores]
    needed = Resources(
        cpus=max(cores, default=None) if forecast.cpu_cores else None,
        memory_bytes=_most([node_need_bytes(run) or 0 for run in done], ram),
        time_s=max([wall.low, *(run.wall_s or 0 for run in done)]),
    )
    cpus = needed.cpus and max(math.ceil(needed.cpus * CPU_ROOM - 0.15), 1)
    cpus = cpus and min(cpus, requested.cpus or cpus)
    if forecast.shape and forecast.shape.tasks > 1:  # The mean hides the busiest task.
        cpus = forecast.shape.cpus_per_task
    # The idle cores may have served short bursts, which then take longer.
    bursts = 1 + 0.5 * (1 - cpus / requested.cpus) if cpus and requested.cpus else 1
    longest_s = max(wall.high or 0, needed.time_s or 0) * (
        bursts if (needed.cpus or 0) > 1.1 else 1
    )
    time_s = sizing.time_limit_s(forecast, longest_s) if wall.high else 2 * wall.low
    if not wall.high:  # A run that died early says nothing against the time that was asked for.
        time_s = max(time_s, requested.time_s or 0)
    notices = list(forecast.warnings)
    if wall.value is None or (ram and ram.value is None):
        notices.append(Notice(Code.OWN_LIMIT, _GUESS))
    memory_bytes = _memory_bytes(ram, forecast, runs, requested) if ram else None
    return needed, Resources(cpus=cpus, memory_bytes=memory_bytes, time_s=time_s), notices


def _most(sizes: list[int], ram: Estimate | None) -> int | None:
    return max([*sizes, math.ceil(ram.low)]) if ram else None


def _memory_bytes(
    ram: Estimate, forecast: Forecast, runs: list[Entry], requested: Resources
) -> int:
    if ram.high is None:
        twice_bytes = sizing.whole_mib(2 * ram.low) * MIB
        was_killed = any(run.status == "out_of_memory" for run in runs)
        return (
            twice_bytes if was_killed else min(twice_bytes, requested.memory_bytes or twice_bytes)
        )
    done = [run for run in runs if run.status == "finished"]
    slurm = any(run.source == "sacct" for run in done)
    safe_bytes = sizing.memory_limit_bytes(ram.high, scheduler_named("slurm" if slurm else None))
    asked_bytes = requested.memory_bytes
    if not asked_bytes or Code.KNOWN_BOUND in codes(forecast):
        return safe_bytes
    if Code.SEVERAL_TASKS in codes(forecast):  # The record does not say how they share the nodes.
        return min(safe_bytes, asked_bytes)
    peak_bytes = max(node_need_bytes(run) or 0 for run in done)
    filled = Code.MAYBE_CACHE in codes(forecast) and CACHE_FULL * peak_bytes <= asked_bytes
    return min(safe_bytes, asked_bytes) if filled else safe_bytes
