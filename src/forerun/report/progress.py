"""One live line while a probe runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from forerun.domain.forecast import Progress
from forerun.domain.units import format_bytes, format_duration
from forerun.report.text import one_line

if TYPE_CHECKING:
    from rich.text import Text

_REDRAW_EVERY_S = 0.2  # Drawing more often would take CPU from the job that is being timed.


@contextmanager
def live_progress(stream: TextIO) -> Iterator[Callable[[Progress], None] | None]:
    """A function that shows progress, or None where nobody is watching. The line leaves no mark."""
    if not stream.isatty():  # Asked first, since rich is slow to import.
        yield None
        return
    from rich.live import Live
    from rich.text import Text

    from forerun.report.terminal import console_for

    if (console := console_for(stream)).is_dumb_terminal:
        yield None
        return
    frames = "|/-\\" if console.options.ascii_only else "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
    drawn = -1

    def show(progress: Progress) -> None:
        nonlocal drawn
        if (tick := int(progress.elapsed_s / _REDRAW_EVERY_S)) != drawn:
            drawn = tick
            live.update(_line(frames[tick % len(frames)], progress), refresh=True)

    with Live(
        Text(f"{frames[0]} starting"),
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as live:
        yield show


@contextmanager
def progress_bar(stream: TextIO) -> Iterator[Callable[[str, int, int], None]]:
    """A function to tell what comes next, and how many steps are done of how many."""
    from rich import progress

    from forerun.report.terminal import console_for

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    label = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(
        *columns, label, console=console_for(stream), transient=True, disable=not stream.isatty()
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda next_, done, total: bar.update(
            task, description=one_line(next_)[:40], completed=done, total=total
        )


def _line(frame: str, progress: Progress) -> "Text":
    from rich.text import Text

    expected = (
        f" of {format_duration(progress.expected_s)} or more"
        if progress.expected_s
        else " of the job"
    )
    return Text.assemble(
        (frame, "cyan"),
        (f" {progress.elapsed_s:.0f} s  ", "dim"),
        one_line(progress.activity),
        (
            f"  {format_duration(progress.covered_s)}{expected} covered,"
            f" RAM {format_bytes(progress.ram_bytes)}",
            "dim",
        ),
        no_wrap=True,
        overflow="crop",
    )
