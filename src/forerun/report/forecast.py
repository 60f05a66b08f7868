"""A forecast for people to read."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import TextIO

from rich.table import Table
from rich.text import Text

from forerun.domain.forecast import Estimate, Forecast, codes
from forerun.domain.notices import Code, Notice
from forerun.domain.units import MIB, format_bytes, format_duration, parse_bytes
from forerun.domain.workload import Limits
from forerun.report.cards import fit_rows
from forerun.report.evidence import evidence_rows
from forerun.report.phases import peak_sentence, phase_table
from forerun.report.terminal import console_for, labelled_rows, rendered
from forerun.report.text import cores, counted, many_lines, one_line

_CONFIDENCE_STYLES = {"high": "bold green", "medium": "bold yellow", "low": "bold red"}
# Less than this fits anywhere, so it is shown only under --explain.
_NOTABLE_SHARED_BYTES = 16 * MIB
_NOTABLE_DISK_BYTES = 100 * MIB
_DAY_S = 86400


def forecast_text(
    forecast: Forecast, stream: TextIO, *, now: datetime | None, explain: bool = False
) -> str:
    """The summary, in the width, colours and characters that `stream` can show."""
    console = console_for(stream)
    figures = labelled_rows()
    for label, figure in _figures(forecast, now):
        figures.add_row(label, figure)
    parts: list[object] = [figures]
    if forecast.phases:
        heading = "Where the time goes" if forecast.wall_s.value is not None else "Time seen so far"
        phases = phase_table(forecast.phases, console, every_phase=explain)
        parts += ["", Text(heading, "bold"), phases]
        if peak := peak_sentence(forecast.phases):
            parts.append(Text(peak))
    parts += ["", _confidence(forecast)]
    if forecast.warnings:
        parts.append(warning_rows(forecast.warnings))
    if explain:
        parts += ["", evidence_rows(forecast)]
    return rendered(console, *parts)


def _figures(forecast: Forecast, now: datetime | None) -> Iterator[tuple[str, Text]]:
    if Code.CARRIED in codes(forecast) or forecast.card:
        yield "On", Text(one_line(forecast.machine))
    yield "Time", _time(forecast)
    if now and (finish := _finish(forecast, now)):
        yield "Ends", Text(finish)
    busiest = None if forecast.peak_cpu_cores is None else f"peak {forecast.peak_cpu_cores:.1f}"
    limit = "perhaps up to" if forecast.method in ("zero-shot", "rag", "knn") else "safe limit"
    cpu, ram = forecast.cpu_cores, forecast.ram_bytes
    yield "CPU", _figure(cpu, cores, busiest) if cpu else Text("unknown")
    yield "RAM", _memory(ram, limit) if ram else Text("unknown")
    if forecast.gpu_fraction is not None:
        yield "GPU", _figure(forecast.gpu_fraction, lambda share: f"{share:.0%} busy", None)
    if forecast.vram_bytes is not None:
        yield "VRAM", _memory(forecast.vram_bytes, limit)
    yield from fit_rows(forecast)
    if forecast.unified_bytes is not None:
        yield "Unified", _memory(forecast.unified_bytes, limit)
    if (shared_bytes := forecast.shared_memory_bytes or 0) >= _NOTABLE_SHARED_BYTES:
        yield "Shared", noted(format_bytes(shared_bytes), "part of the RAM")
    if (written_bytes := forecast.disk_written_bytes or 0) >= _NOTABLE_DISK_BYTES:
        yield "Disk", noted(f"{format_bytes(written_bytes)} written", None)
    if limits := _limits(forecast.limits):
        yield "Given", Text(limits)


def _time(forecast: Forecast) -> Text:
    wall_s = forecast.wall_s
    if wall_s.value is not None and _may_end_early(forecast):
        return noted(f"up to about {format_duration(wall_s.value)}", _range(wall_s))
    return _figure(wall_s, format_duration, _range(wall_s))


def _range(wall_s: Estimate) -> str | None:
    if wall_s.high is None:
        return None
    low, high = format_duration(wall_s.low), format_duration(wall_s.high)
    return None if low == high else f"{low} to {high}"


def _finish(forecast: Forecast, now: datetime) -> str | None:
    wall_s = forecast.wall_s
    # The clock time of a job that takes seconds tells nothing, nor that of one that takes ages.
    if not 60 <= (duration_s := wall_s.value or wall_s.low) <= 3650 * _DAY_S:
        return None
    # Counting in real seconds keeps the clock right across a change to or from summer time.
    end = datetime.fromtimestamp(now.timestamp() + duration_s + 30, now.tzinfo)
    days = (end.date() - now.date()).days
    day = "" if days == 0 else " tomorrow" if days == 1 else f" on {end:%Y-%m-%d}"
    when = "after" if wall_s.value is None else "by about" if _may_end_early(forecast) else "about"
    return f"{when} {end:%H:%M}{day}, if started now"


def _may_end_early(forecast: Forecast) -> bool:
    return any(notice.code == Code.EARLY_EXIT for notice in forecast.warnings)


def _memory(size_bytes: Estimate, limit: str) -> Text:
    safe = None if size_bytes.high is None else f"{limit} {rounded_up(size_bytes.high)}"
    return _figure(size_bytes, format_bytes, safe)


def rounded_up(size_bytes: float) -> str:
    """People copy a limit as it is printed, so rounding must not lower it."""
    shown_bytes = size_bytes
    while size_bytes >= 1 and parse_bytes(format_bytes(shown_bytes)) < size_bytes:
        shown_bytes *= 1.0005
    return format_bytes(shown_bytes)


def _figure(estimate: Estimate, write: Callable[[float], str], note: str | None) -> Text:
    if estimate.value is None:
        return noted(f"at least {write(estimate.low)}", None)
    return noted(write(estimate.value), note)


def noted(figure: str, note: str | None) -> Text:
    return Text.assemble((figure, "bold cyan"), f"  ({note})" if note else "")


def _limits(limits: Limits) -> str:
    given = [
        None if limits.cpus is None else counted(limits.cpus, "core"),
        None if limits.memory_bytes is None else f"{format_bytes(limits.memory_bytes)} of memory",
        None if limits.gpus is None else counted(limits.gpus, "GPU"),
    ]
    return ", ".join(filter(None, given))


def _confidence(forecast: Forecast) -> Text:
    cost, basis = format_duration(forecast.cost_s), one_line(forecast.evidence.basis or "")
    origins = {
        "complete": f": the whole job ran within a probe of {cost}.",
        "recall": f", from {basis}.",
        "knn": f", from {basis}.",
        "rag": f", from an LLM with {basis}.",
        "zero-shot": ", from an LLM.",
    }
    # A probe that is still going on in the background answers with what an earlier one saw.
    unprobed = ", from an earlier probe." if forecast.evidence.observed_s else ", with no probe."
    usual = f", from a probe of {cost}." if forecast.evidence.probes else unprobed
    return Text.assemble(
        ("Confidence ", "bold"),
        (forecast.confidence, _CONFIDENCE_STYLES[forecast.confidence]),
        origins.get(forecast.method, usual),
    )


def warning_rows(notices: Iterable[Notice]) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="bold yellow")
    table.add_column(overflow="fold")
    for notice in notices:
        table.add_row("!", Text.assemble(many_lines(notice.message), (f" [{notice.code}]", "dim")))
    return table
