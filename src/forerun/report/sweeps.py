"""A sweep's forecast, and jobs' right sizes, for people and spreadsheets."""

import shlex
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.text import Text

from forerun.domain.forecast import Shape
from forerun.domain.notices import Code
from forerun.domain.plans import Resources, Rightsized, Sweep, SweptJob
from forerun.domain.units import format_bytes, format_duration
from forerun.report.forecast import noted, warning_rows
from forerun.report.plans import money, span
from forerun.report.predictions import write_rows
from forerun.report.terminal import console_for, labelled_rows, rendered
from forerun.report.text import counted, one_line
from forerun.schedulers.slurm import shape_options, slurm_options

_FIGURES = ("predicted_s", "low_s", "high_s", "cpu_cores", "ram_bytes", "safe_ram_bytes", "cost")


def sweep_text(sweep: Sweep, stream: TextIO) -> str:
    table = labelled_rows()
    probed = (
        f"{sweep.probes} probed on {one_line(sweep.machine)} in {format_duration(sweep.cost_s)}"
    )
    table.add_row("Jobs", noted(f"{len(sweep.jobs):,}", probed))
    table.add_row("Total time", noted(span(sweep.total_s), "one after another"))
    table.add_row("CPU", noted(f"{money(sweep.total_core_s / 3600)} core-hours", "at work"))
    if cost := sweep.total_cost:
        reach = f"{money(cost.low)} to {money(cost.high)}; idle cores are paid for too"
        table.add_row("Cost", noted(money(cost.value), reach))
    timed = [(job.wall_s, job) for job in sweep.jobs if job.wall_s]
    wall, longest = max(timed, key=lambda pair: pair[0].value or pair[0].low)
    table.add_row("Longest", noted(span(wall), one_line(shlex.join(longest.command))[:200]))
    limits = [job.ram_bytes.high for job in sweep.jobs if job.ram_bytes]
    if limits and None not in limits:
        table.add_row(
            "Memory", noted(format_bytes(max(filter(None, limits))), "safe for the largest")
        )
    parts = [table, "", warning_rows(sweep.warnings)] if sweep.warnings else [table]
    return rendered(console_for(stream), *parts)


def write_sweep(stream: TextIO, sweep: Sweep) -> None:
    ours = ("command", "source", *_FIGURES)
    names = [*("grid_" * (name in ours) + name for name in sweep.jobs[0].values), *ours]
    write_rows(stream, names, map(_cells, sweep.jobs))


def _cells(job: SweptJob) -> list[str]:
    wall, ram = job.wall_s, job.ram_bytes
    figures = (wall and wall.value, wall and wall.low, wall and wall.high, job.cpu_cores)
    sizes = (ram and ram.value, ram and ram.high)
    return [
        *(*job.values.values(), shlex.join(job.command), job.source),
        *("" if figure is None else f"{figure:.6g}" for figure in figures),
        *("" if size is None else f"{size:.0f}" for size in sizes),
        "" if job.cost is None else f"{job.cost:.6g}",
    ]


def rightsize_text(jobs: Sequence[Rightsized], most: int, stream: TextIO) -> str:
    if not jobs:
        return "No real runs. `forerun run` and `forerun history import` record them."
    parts: list[object] = [part for job in jobs[:most] for part in _one(job)]
    wasted = _waste(*(sum(x or 0 for x in xs) for xs in zip(*map(_wasted, jobs), strict=True)))
    more = f" These are the {most} most wasteful; --limit shows more." * (len(jobs) > most)
    parts.append(f"In all, {counted(len(jobs), 'job')} left {wasted} unused.{more}")
    return rendered(console_for(stream), *parts)


def _one(job: Rightsized) -> Iterator[object]:
    where = f"  {counted(job.runs, 'run')} on {one_line(job.machine)}"
    yield Text.assemble((one_line(job.name[:200]), "bold"), (where, "dim"))
    table, next_ = labelled_rows(), job.suggested
    table.add_row("  requested", _resources(job.requested, job.shape or Shape()) or "not recorded")
    table.add_row("  needed", _resources(job.needed, job.shape or Shape()) or "not known")
    if wasted := _waste(*_wasted(job)):
        table.add_row("  unused", wasted)
    if options := slurm_options(next_.cpus, next_.memory_bytes, next_.time_s):
        kept = shape_options(job.shape) if job.shape else []
        table.add_row("  next time", noted(" ".join([*kept, *options]), None))
    yield table
    if notices := [notice for notice in job.warnings if notice.code != Code.NOT_RECORDED]:
        yield warning_rows(notices)
    yield ""


def _wasted(job: Rightsized) -> tuple[float | None, float | None]:
    return job.wasted_core_hours, job.wasted_gib_hours


def _waste(core_hours: float | None, gib_hours: float | None) -> str:
    amounts = {"core-hours": core_hours, "GiB-hours": gib_hours}
    return " and ".join(f"{money(x)} {unit}" for unit, x in amounts.items() if x is not None)


def _resources(amounts: Resources, shape: Shape) -> str:
    parts = (
        amounts.cpus and counted(round(amounts.cpus, 2), "core") + " a task" * (shape.tasks > 1),
        amounts.memory_bytes and format_bytes(amounts.memory_bytes) + " a node" * (shape.nodes > 1),
        amounts.time_s and format_duration(amounts.time_s),
    )
    return ", ".join(str(part) for part in parts if part)
