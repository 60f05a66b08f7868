"""Plans for people to read."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import TextIO

from rich.table import Table
from rich.text import Text

from forerun.domain.forecast import Estimate
from forerun.domain.plans import Plan, ScriptChange, StepTimes
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.report.cards import FITS
from forerun.report.forecast import noted, warning_rows
from forerun.report.terminal import console_for, labelled_rows, rendered
from forerun.report.text import counted, one_line
from forerun.schedulers.registry import scheduler_named
from forerun.schedulers.sizing import memory_of


def plan_text(plan: Plan, stream: TextIO, system: str | None = None) -> str:
    figures = labelled_rows()
    for label, figure in _figures(plan):
        figures.add_row(label, figure)
    forecast = plan.forecast
    tried = "checked under this CPU limit" if plan.checked else "not checked"
    if any(o.follows and (o.machine, o.cpus) == (plan.machine, plan.cpus) for o in plan.options):
        tried = tried if plan.checked else "worked out from a probe with as many threads"
    table = _cards(plan) if plan.cards else _steps(plan.steps) if plan.steps else _trade_off(plan)
    parts = [figures, "", table, ""]
    parts += [Text(f"Price of {x.card}: {x.price_source}.") for x in plan.cards if x.price_source]
    if plan.script:
        parts[2:] = _script_change(plan, plan.script)
    parts.append(f"Confidence {forecast.confidence}, {tried}. {scheduler_named(system).note}")
    if notices := (*plan.warnings, *forecast.warnings):
        parts.append(warning_rows(notices))
    return rendered(console_for(stream), *parts)


def plan_line(plan: Plan) -> str:
    limits = f"{counted(plan.cpus, 'core')} and {plan.memory_bytes // MIB} MiB"
    return f"running on {limits}, for about {span(plan.forecast.wall_s)}"


def span(wall: Estimate) -> str:
    if wall.value is None or wall.high is None:
        return f"at least {format_duration(wall.low)}"
    value, low, high = map(format_duration, (wall.value, wall.low, wall.high))
    return f"{value} ({low} to {high})"


def money(amount: float | None) -> str:
    if amount is None:
        return ""
    return f"{amount:,.2f}" if amount >= 1 else f"{Decimal(f'{amount:.3g}'):f}"


def table_of(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _figures(plan: Plan) -> Iterator[tuple[str, Text]]:
    need, wall = memory_of(plan.forecast), plan.forecast.wall_s
    yield "Machine", noted(one_line(plan.machine), "its speed is assumed")
    threads = next((f"{name}={count}" for name, count in plan.environment.items()), None)
    if plan.tasks > 1:
        yield (
            "Layout",
            noted(f"{counted(plan.tasks, 'task')} on {counted(plan.nodes, 'node')}", None),
        )
    yield "CPU", noted(counted(plan.cpus, "core") + " a task" * (plan.tasks > 1), threads)
    needed = f"needs {format_bytes(need.value)}" if need and need.value else None
    yield (
        "Memory",
        noted(f"{-(-plan.memory_bytes // MIB)} MiB" + " a node" * (plan.nodes > 1), needed),
    )
    if plan.shared_memory_bytes:
        yield "/dev/shm", noted(f"{plan.shared_memory_bytes // MIB} MiB", "part of the memory")
    if plan.gpus:
        vram = plan.forecast.vram_bytes
        room = f"with {format_bytes(vram.high)} in all" if vram and vram.high else None
        yield "GPU", noted(f"{plan.gpus} {one_line(plan.gpu_type or '')}".strip(), room)
    if plan.time_limit_s:
        takes = None if plan.steps else f"takes {span(wall)}".replace(" (", ", ").rstrip(")")
        yield "Time limit", noted(format_duration(plan.time_limit_s), takes)
    if plan.deadline_s:
        rule = (
            f"risk of a miss at most {plan.risk * 100:g}%" if plan.risk else f"{plan.margin} margin"
        )
        yield "Deadline", noted(format_duration(plan.deadline_s), rule)
    if plan.step_deadline_s:
        pacing = ", without its pacing sleep" * plan.steps[0].paced
        loop = f"for the loop at {one_line(plan.steps[0].where)}{pacing}"
        yield "Step", noted(_ms(plan.step_deadline_s), loop)
    if plan.cost is not None:
        yield "Cost", noted(money(plan.cost), "an hour" if plan.steps else None)


def _script_change(plan: Plan, change: ScriptChange) -> list[Table | str]:
    asked, table = change.asked, table_of("", "asked", "planned")
    for label, write, old, new in (
        ("cores", "{:g}".format, asked.cpus, plan.cpus),
        ("memory", format_bytes, asked.memory_bytes, plan.memory_bytes),
        ("time", format_duration, asked.time_s, plan.time_limit_s),
    ):
        table.add_row(label, write(old) if old else "not set", write(new or 0))
    parts: list[Table | str] = [table, ""]
    if change.probed:
        tasks = table_of("task", "time", "memory")
        for task in change.probed:
            ram = task.ram_bytes and (task.ram_bytes.value or task.ram_bytes.low)
            tasks.add_row(str(task.index), span(task.wall_s), format_bytes(ram) if ram else "")
        parts += [tasks, ""]
    amounts = {"core-hours": change.saved_core_hours, "GiB-hours": change.saved_gib_hours or 0}
    if saved := [f"{money(amount)} {unit}" for unit, amount in amounts.items() if amount > 0]:
        parts.append(f"Each submission saves about {' and '.join(saved)}.")
    return parts


def _trade_off(plan: Plan) -> Table:
    table = table_of("", "machine", "cores", "time", "cost" * (plan.cost is not None), "")
    for option in plan.options:
        chosen = (option.machine, option.cpus) == (plan.machine, plan.cpus)
        late = "too slow" if not plan.deadline_s or option.wall_s.low > plan.deadline_s else "risky"
        remarks = [late] * (not option.fits) + ["checked"] * option.checked
        table.add_row(
            ">" * chosen,
            Text(one_line(option.machine)),
            f"{option.cpus:g}",
            span(option.wall_s),
            money(option.cost),
            ", ".join(remarks),
            style="bold" if chosen else None if option.fits else "dim",
        )
    return table


def _cards(plan: Plan) -> Table:
    batches = any(option.largest_batch is not None for option in plan.cards)
    table = table_of("", "card", "memory", "time", "cost", "largest batch" * batches, "")
    for option in plan.cards:
        chosen, late = option.card == plan.machine, not option.in_time
        slow = "too slow" if option.wall_s.low > (plan.deadline_s or 0) else "risky"
        table.add_row(
            ">" * chosen,
            option.card,
            f"{option.vram_bytes / option.capacity_bytes:.0%}",
            span(option.wall_s),
            money(option.cost),
            "" if option.largest_batch is None else str(option.largest_batch or "none"),
            slow if late and option.fit != "no" else FITS[option.fit],
            style="bold" if chosen else "dim" if late or option.fit == "no" else None,
        )
    return table


def _steps(tried: Sequence[StepTimes]) -> Table:
    table = table_of("", "cores", "iterations", "median", "99th percentile", "at most")
    for steps in sorted(tried, key=lambda steps: steps.cpus or 0):
        times = map(_ms, (steps.median_s, steps.p99_s, steps.p99_high_s))
        table.add_row(">" * (steps is tried[0]), f"{steps.cpus:g}", f"{steps.iterations:,}", *times)
    return table


def _ms(duration_s: float) -> str:
    return f"{1000 * duration_s:.3g} ms" if duration_s < 1 else format_duration(duration_s)
