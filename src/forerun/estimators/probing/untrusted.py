"""Read what a job wrote or named. It may be a link, a pipe, a device or without end."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from forerun.domain.errors import ForerunError
from forerun.domain.units import MIB

MOST_TRACE_BYTES = 128 * MIB
MOST_SOURCE_BYTES = 8 * MIB


def trace_lines(path: Path, offset: int = 0) -> list[bytes]:
    """The whole lines from `offset` on."""
    if (content := _content(path, os.O_NOFOLLOW, offset, MOST_TRACE_BYTES)) is None:
        raise ForerunError(
            "bad_trace", "The probe's trace is over 128 MiB, which no loop explains."
        )
    return [line + b"\n" for line in content.split(b"\n")[:-1]]


def written(path: Path) -> bytes:
    """A file that the job wrote for us."""
    if (content := _content(path, os.O_NOFOLLOW, 0, MOST_TRACE_BYTES)) is None:
        raise ForerunError("bad_trace", "The job's list of tasks is over 128 MiB.")
    return content


def source(path: str) -> bytes:
    return _content(path, 0, 0, MOST_SOURCE_BYTES) or b""


def source_line(path: str, line: int) -> str:
    return b"".join(source(path).splitlines()[line - 1 : line]).decode(errors="replace").strip()


def _content(path: Path | str, flags: int, offset: int, most_bytes: int) -> bytes | None:
    with suppress(OSError, ValueError), open(os.open(path, os.O_NONBLOCK | flags), "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size > most_bytes:
            return None
        if stat.S_ISREG(status.st_mode) and status.st_size > offset:
            return os.pread(file.fileno(), status.st_size - offset, offset)
    return b""
