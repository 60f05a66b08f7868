"""Write a file so that it appears whole or not at all."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from forerun.domain.errors import ForerunError

_MOST_LINKS_FOLLOWED = 40


@contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """A link is followed. A pipe, a device or an open descriptor is written to, never replaced."""
    try:
        if _is_stream(path):
            with path.open("ab") as file:
                yield file
        else:
            with _draft_of(Path(os.path.realpath(path))) as file:
                yield file
    except OSError as error:
        message = f"Can't write {str(path)!r}: {error.strerror}."
        raise ForerunError("cannot_write", message) from None


def _is_stream(path: Path) -> bool:
    if path.exists() and not path.is_file():
        return True
    for _ in range(_MOST_LINKS_FOLLOWED):  # /dev/stdout may lead to a file that the shell has open.
        if not path.is_symlink():
            break
        if os.path.realpath(path.parent).startswith(("/proc/", "/dev/fd")):
            return True
        path = path.parent / path.readlink()
    return False


@contextmanager
def _draft_of(path: Path) -> Iterator[BinaryIO]:
    draft = Path(f"{path}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            with suppress(OSError):  # A private file stays private.
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
        draft.replace(path)
    finally:
        if os.path.exists(draft):
            draft.unlink()
