"""The time left, while a real run goes on. Plain text: importing rich would add to every job."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from forerun.domain.forecast import Estimate
from forerun.domain.units import format_duration
from forerun.engine.live_forecast import RunStatus

LEAST_S = 2.0  # A shorter job is over before the line is read.
EVERY_S = 2.0
LINES = 10  # in a log, over the whole run
LINE_APART_S = 30.0
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;2t", "\x1b[23;2t"


@contextmanager
def countdown(status: Callable[[], RunStatus]) -> Iterator[None]:
    """On a terminal it goes on in the window's title, since the screen is the job's."""
    in_title = os.isatty(2) and os.environ.get("TERM", "dumb") not in ("dumb", "linux")
    over, first, titled = threading.Event(), status(), False
    if (wall := first.wall_s) and wall.value and wall.value >= LEAST_S:
        end = time.localtime(time.time() + min(wall.value, 1e9))
        until = time.strftime(", until about %H:%M", end) * (60 <= wall.value < 86400)
        _write(f"forerun: {time_left(wall, 0)}{until}\n")
    _warn(first)

    def tick() -> None:
        nonlocal titled
        next_line_s = max(((wall and wall.value) or 0) / LINES, LINE_APART_S)
        while not over.wait(EVERY_S):
            _warn(now := status())
            if not now.wall_s:
                continue
            text = f"forerun: {progress(now.wall_s, now.elapsed_s)}"
            if in_title:
                _write(f"{_SAVE_TITLE * (not titled)}\x1b]2;{text}\x07")
                titled = True
            elif now.elapsed_s >= next_line_s:
                _write(f"{text}\n")
                apart_s = max((now.wall_s.value or now.wall_s.low) / LINES, LINE_APART_S)
                is_past = now.elapsed_s > (now.wall_s.high or math.inf)
                next_line_s = math.inf if is_past else now.elapsed_s + apart_s

    thread = threading.Thread(target=tick, name="forerun-countdown", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        _write(_RESTORE_TITLE * titled)


def progress(wall: Estimate, elapsed_s: float) -> str:
    done = (
        f"{math.floor(100 * elapsed_s / wall.value)}%, "
        if (wall.value or 0) > elapsed_s and wall.value
        else ""
    )
    return done + time_left(wall, elapsed_s)


def time_left(wall: Estimate, elapsed_s: float) -> str:
    if wall.value is None:
        return f"{format_duration(wall.low - elapsed_s)} left to read its input"
    value_s, high_s = wall.value - elapsed_s, (wall.high or 0) - elapsed_s
    if high_s <= 0:
        return "past its forecast; the time left is not known"
    if value_s <= 0:
        return f"up to {format_duration(high_s)} left"
    return f"about {format_duration(value_s)} left (up to {format_duration(high_s)})"


def _warn(status: RunStatus) -> None:
    _write("".join(f"forerun: {warning}\n" for warning in status.warnings))


def _write(text: str) -> None:
    if text:
        with suppress(OSError):  # A closed terminal must not cost the job anything.
            os.write(2, text.encode())
