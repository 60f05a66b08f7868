"""The history, for people and as JSON."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, TextIO

from rich.table import Table
from rich.text import Text

from forerun.domain.history import LISTED, Accuracy, Entry, Imported
from forerun.domain.plain import as_plain
from forerun.domain.units import format_bytes, format_duration
from forerun.report.forecast import forecast_text
from forerun.report.terminal import console_for, labelled_rows, rendered
from forerun.report.text import cores, counted, one_line

_METHODS = {"runs": "earlier runs", "scaled": "other sizes"}


def list_json(found: Sequence[Entry]) -> str:
    rows = [
        {key: getattr(e, key) for key in LISTED} | {"shape": e.shape and as_plain(e.shape)}
        for e in found
    ]
    return json.dumps({"schema": 1, "entries": rows}, indent=2)


def entry_json(entry: Entry) -> str:
    return json.dumps(entry.as_dict(), indent=2)


def list_text(found: Sequence[Entry]) -> str:
    if not found:
        return "No entries. `forerun predict`, `run` and `history import` make them."
    rows = [("id", "when", "what", "time", "RAM")]
    rows += [(one_line(e.id[:12]), _when(e, "%Y-%m-%d %H:%M"), _what(e), *_needs(e)) for e in found]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    jobs = ["job", *map(_job, found)]
    # Never cut, since two settings of a job often differ only at the end. A terminal wraps it.
    return "\n".join(
        "  ".join([*map(str.ljust, row, widths), job]).rstrip()
        for row, job in zip(rows, jobs, strict=True)
    )


def _job(entry: Entry) -> str:
    name, command = entry.name or "", _short(entry)
    return one_line(
        command if command.startswith(name) else f"{name}: {command}".removesuffix(": ")
    )


def entry_text(entry: Entry, stream: TextIO) -> str:
    table = labelled_rows()
    for label, text in _facts(entry):
        if text and text != "-":
            table.add_row(one_line(label), Text(one_line(text)))
    text = rendered(console_for(stream), table)
    if entry.forecast and entry.kind not in ("run", "import"):
        return f"{text}\n\n{forecast_text(entry.forecast, stream, now=None, explain=True)}"
    return text


def imported_text(done: Sequence[Imported]) -> str:
    lines = []
    for file in done:
        counts = [f"{counted(file.added, 'run')} added"]
        counts += [f"{file.known:,} known already"] * bool(file.known)
        counts += [f"{file.unfinished:,} left out as not started, not ended or not timed"] * bool(
            file.unfinished
        )
        counts += [f"{file.planned:,} matched to a plan"] * bool(file.planned)
        lines.append(f"{one_line(file.file)} ({file.format}): {', '.join(counts)}")
        lines += [f"  {note}" for note in file.notes]
    return "\n".join(lines)


def accuracy_text(found: Sequence[Accuracy], stream: TextIO) -> str:
    if not found:
        return "No real run has followed a forecast yet. Run a forecast job with `forerun run`."
    table = _table(
        "forecast from", "runs", "time error", "bias", "in range", "RAM error", "RAM safe"
    )
    for row in found:
        shares = (row.wall_in_range, row.ram_error, row.ram_limit_held)
        table.add_row(
            one_line(_METHODS.get(row.method, row.method)),
            f"{row.runs:,}",
            f"{row.wall_error:.1%}",
            f"{row.wall_bias:+.1%}",
            *(_or_dash(share, "{:.0%}".format) for share in shares),
        )
    note = "Errors are medians. A bias above zero means that the forecasts were too long."
    return rendered(console_for(stream), table, "", note)


def _table(*headings: str) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, no_wrap=True)
    return table


def _short(entry: Entry) -> str:
    """The program without its folder, which would fill the line."""
    command = entry.command or ""
    return command.removeprefix(entry.words[0].rpartition("/")[0] + "/") if entry.words else command


def _facts(entry: Entry) -> Iterator[tuple[str, str | None]]:
    yield "Entry", f"{entry.id}: {_what(entry)}"
    yield "When", _when(entry, "%Y-%m-%d %H:%M")
    yield from (("Name", entry.name), ("Command", entry.command), ("Folder", entry.cwd))
    yield from (("Machine", entry.machine), ("From", entry.source))
    if entry.kind in ("run", "import"):
        yield from zip(("Time", "RAM"), _needs(entry), strict=True)
        yield "CPU", _or_dash(entry.cpu_cores, cores)
        asked = (
            _or_dash(entry.requested_cpus, cores),
            _or_dash(entry.requested_bytes, format_bytes),
            _or_dash(entry.requested_s, format_duration),
        )
        yield "Asked for", ", ".join(text for text in asked if text != "-")
        yield from _layout(entry)
    if entry.kind in ("run", "import") and entry.forecast and (wall := entry.forecast.wall_s).value:
        span = f"{format_duration(wall.low)} to {_or_dash(wall.high, format_duration)}"
        yield "Forecast", f"{format_duration(wall.value)} ({span})"
    yield from entry.features.items()


def _layout(entry: Entry) -> Iterator[tuple[str, str]]:
    if shape := entry.shape:
        gpus = f", {counted(shape.gpus, 'GPU')} {shape.gpu_type or ''}" if shape.gpus else ""
        yield "Shape", f"{counted(shape.tasks, 'task')} on {counted(shape.nodes, 'node')}{gpus}"
    yield "RAM of a node", _or_dash(entry.node_bytes, format_bytes)
    yield "GPU memory", _or_dash(entry.vram_bytes, format_bytes)
    yield "Input", _or_dash(entry.input_bytes, format_bytes)


def _what(entry: Entry) -> str:
    notes = {"out_of_memory": "OOM", "lower_bound": "", "finished": ""}
    note = notes.get(entry.status, entry.status) or (
        "drift" if entry.drift else "outdated" * entry.outdated
    )
    kind = "plan" if entry.source == "plan" else entry.kind
    return f"{kind}, {note}" if note else kind


def _needs(entry: Entry) -> tuple[str, str]:
    time_s, size = _or_dash(entry.wall_s, format_duration), _or_dash(entry.ram_bytes, format_bytes)
    cut_short = entry.status in ("timeout", "out_of_memory", "lower_bound")
    return (
        f">{time_s}" if cut_short and entry.wall_s else time_s,
        f">{size}" if cut_short and entry.ram_bytes else size,
    )


def _when(entry: Entry, form: str) -> str:
    return datetime.fromtimestamp(entry.at_s).strftime(form) if entry.at_s else "-"


def _or_dash(figure: Any, write: Callable[[Any], str]) -> str:
    return "-" if figure is None else write(figure)
