"""Where a job's time and memory go, by stage, rule, cell or source line."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from rich.console import Console
from rich.table import Table
from rich.text import Text

from forerun.domain.forecast import Phase
from forerun.domain.units import format_bytes, format_duration
from forerun.report.text import one_line

_SMALLEST_SHARE = 0.01
_MOST_ROWS = 12
_BAR_COLUMNS = 10
_GAP_COLUMNS = 2
_LEAST_SOURCE_COLUMNS = 12
# A narrow terminal loses the bars first, then the counts, then the shares.
_COLUMNS_FOR_BARS = 90
_COLUMNS_FOR_COUNTS = 60
_COLUMNS_FOR_SHARES = 40


def phase_table(phases: Sequence[Phase], console: Console, *, every_phase: bool) -> Table:
    total_s = sum(phase.wall_s for phase in phases)
    rows = list(flattened(phases))
    if not every_phase:
        rows = _largest(rows, total_s)
    plain = console.options.ascii_only
    shares = [min(1.0, phase.wall_s / total_s) if total_s else 0.0 for _, phase in rows]
    times = [Text(format_duration(phase.wall_s), justify="right") for _, phase in rows]
    figures = [times]
    if console.width >= _COLUMNS_FOR_SHARES:
        figures.append([Text(f"{share:.0%}", justify="right") for share in shares])
    if console.width >= _COLUMNS_FOR_BARS:
        figures.append([Text(_bar(share, plain), "cyan") for share in shares])
    if console.width >= _COLUMNS_FOR_COUNTS and any(phase.iterations for _, phase in rows):
        figures.append([_iterations(phase, plain) for _, phase in rows])
    if console.width >= _COLUMNS_FOR_COUNTS and any(phase.ram_bytes for _, phase in rows):
        sizes = [format_bytes(phase.ram_bytes) if phase.ram_bytes else "" for _, phase in rows]
        figures.append([Text(size, justify="right") for size in sizes])

    room = console.width - sum(_width(column) + _GAP_COLUMNS for column in figures)
    folder = "" if every_phase else _shared_folder([phase.where for _, phase in rows])
    places = [Text(_place(phase.where.removeprefix(folder), depth, room)) for depth, phase in rows]
    columns = [places, *figures]
    room -= _width(places) + _GAP_COLUMNS
    if room >= _LEAST_SOURCE_COLUMNS:
        columns.append([_source(phase, room) for _, phase in rows])

    table = Table.grid(padding=(0, _GAP_COLUMNS))
    for _ in columns:
        table.add_column(overflow="fold")
    for cells in zip(*columns, strict=True):
        table.add_row(*cells)
    return table


def peak_sentence(phases: Sequence[Phase]) -> str | None:
    """Names the innermost phase that sets the peak, where there is more than one to choose from."""
    rows = list(flattened(phases))
    found = max((row for row in rows if row[1].sets_peak), key=lambda row: row[0], default=None)
    return f"RAM peaks in {one_line(found[1].where)}." if found and len(rows) > 1 else None


def flattened(phases: Sequence[Phase], depth: int = 0) -> Iterator[tuple[int, Phase]]:
    for phase in phases:
        yield depth, phase
        yield from flattened(phase.parts, depth + 1)


def _largest(rows: list[tuple[int, Phase]], total_s: float) -> list[tuple[int, Phase]]:
    """The rows that matter, in the job's order. A loop takes no less time than its parts."""
    ranked = sorted(range(len(rows)), key=lambda index: -rows[index][1].wall_s)[:_MOST_ROWS]
    kept = [i for i in ranked if rows[i][1].wall_s >= total_s * _SMALLEST_SHARE] or ranked
    for index in (index for index, (_, phase) in enumerate(rows) if phase.sets_peak):
        depth = rows[index][0] + 1
        for above in range(index, -1, -1):  # It is shown however brief, below what it is part of.
            if rows[above][0] < depth:
                kept.append(above)
                depth = rows[above][0]
    return [rows[index] for index in sorted(set(kept))]


def _shared_folder(places: list[str]) -> str:
    """A folder that holds every file says nothing, and takes the source lines' room."""
    folders = [place.split("/")[:-1] for place in places if ":" in place]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return "".join(f"{names[0]}/" for names in shared)


def _place(place: str, depth: int, room: int) -> str:
    indent, where = "  " * (depth + 1), one_line(place)
    fits = max(room - len(indent), 12)
    # The file's name and line are at the end, so a long path loses its start.
    return indent + (where if len(where) <= fits else "..." + where[3 - fits :])


def _bar(share: float, plain: bool) -> str:
    return ("#" if plain else "█") * round(share * _BAR_COLUMNS)


def _iterations(phase: Phase, plain: bool) -> Text:
    times = "x" if plain else "\N{MULTIPLICATION SIGN}"
    count = "" if phase.iterations is None else f"{phase.iterations:,}{times}"
    return Text(count, justify="right")


def _source(phase: Phase, room: int) -> Text:
    source = Text(one_line(" ".join((phase.source or "").split())), "dim")
    if source.cell_len > room:
        source.truncate(room - 3, overflow="crop")
        source.append("...")
    return source


def _width(cells: list[Text]) -> int:
    return max(cell.cell_len for cell in cells)
