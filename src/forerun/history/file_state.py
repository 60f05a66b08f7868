"""Read the present state of a file, a folder or a variable, and tell whether it has changed."""

import os
import stat
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from forerun.domain.files import Fingerprint, Mark
from forerun.domain.secrets import is_secret_name
from forerun.domain.units import MIB

ABSENT = -1
IN_FLUX = -2  # It changed while the job ran, so nothing matches it.
MOST_CHECKSUM_BYTES = MIB  # A larger file is known by its size and time.
MOST_IN_FOLDER = 20_000  # Beyond this many files, only the folders' own times count.


class Present:
    """The current state of files, folders and variables, each read once."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._known: dict[Mark, Mark] = {}

    def changes(self, marks: Fingerprint) -> list[tuple[Mark, Mark]]:
        """Each mark that no longer holds, with what is there now."""
        return [(mark, now) for mark in marks if (now := self.of(mark)) != mark]

    def of(self, mark: Mark) -> Mark:
        if mark not in self._known:
            size_bytes, stamp = self._state(mark)
            self._known[mark] = Mark(mark.role, mark.path, size_bytes, stamp, *mark[4:])
        return self._known[mark]

    def _state(self, mark: Mark) -> tuple[int, int]:
        if mark.role == "variable" and mark.path.endswith("*"):
            names = sorted(name for name in self._env if name.startswith(mark.path[:-1]))
            states = [
                (name, self._state(mark._replace(path=name))) for name in names if "*" not in name
            ]
            return 0, zlib.crc32(ascii(states).encode())
        if mark.role == "variable":
            if (value := self._env.get(mark.path)) is None:
                return ABSENT, 0
            return 0, 0 if is_secret_name(mark.path) else zlib.crc32(os.fsencode(value)) & 0xFFFFFF
        try:
            status = os.stat(mark.path)
            if mark.role == "folder":
                return _folder_state(mark)
            if not stat.S_ISREG(status.st_mode):
                return 0, 0
            if mark.role == "library" or status.st_size > MOST_CHECKSUM_BYTES:
                return status.st_size, status.st_mtime_ns
            with open(mark.path, "rb") as file:
                return status.st_size, zlib.crc32(file.read(MOST_CHECKSUM_BYTES))
        except (OSError, ValueError):
            return ABSENT, 0


def members(folder: str, *, deep: bool, most: int) -> Iterator[tuple[str, os.stat_result]]:
    """A folder's files, breadth first. Past `most` files, a folder is yielded in place of them."""
    pending = deque([folder])
    while pending:
        path = pending.popleft()
        with suppress(OSError), os.scandir(path) as listing:
            found = list(islice(listing, most + 1))
            if len(found) > most:
                yield path, os.stat(path)
            most = max(most - len(found), 0)
            for member in sorted(found, key=lambda member: member.name):
                with suppress(OSError):
                    if not member.is_dir():
                        yield member.path, member.stat()
                    elif deep and member.name not in ("__pycache__", ".git"):
                        pending.append(member.path)


def suffix_of(path: str) -> str:
    suffix = os.path.splitext(path)[1]
    return "" if suffix[1:].isdigit() else suffix  # as in part.001


def _folder_state(mark: Mark) -> tuple[int, int]:
    size_bytes = stamp = 0
    for path, status in members(mark.path, deep=mark.suffix is None, most=MOST_IN_FOLDER):
        wanted = mark.suffix in (None, suffix_of(path)) or stat.S_ISDIR(status.st_mode)
        if wanted and os.path.basename(path) not in mark.skip:
            size_bytes += status.st_size
            stamp = zlib.crc32(ascii((path, status.st_size, status.st_mtime_ns)).encode(), stamp)
    return size_bytes, stamp
