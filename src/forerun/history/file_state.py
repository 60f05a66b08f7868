"""Read the present state of a file, a folder or a variable, and tell whether it has changed."""

import os
import stat
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from operator import attrgetter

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
        self._known: dict[object, Mark] = {}

    def changes(self, marks: Fingerprint) -> list[tuple[Mark, Mark]]:
        """Each mark that no longer holds, with what is there now."""
        return [(mark, now) for mark in marks if (now := self.of(mark)) != mark]

    def of(self, mark: Mark) -> Mark:
        if (what := (mark.role, mark.path, mark[4:])) not in self._known:
            self._known[what] = Mark(mark.role, mark.path, *self._state(mark), *mark[4:])
        return self._known[what]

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
            for member in sorted(found, key=attrgetter("name")):
                try:  # `suppress` would cost as much as the system call.
                    if not member.is_dir():
                        yield member.path, member.stat()
                    elif deep and member.name not in ("__pycache__", ".git"):
                        pending.append(member.path)
                except OSError:
                    continue


def suffix_of(path: str) -> str:
    suffix = os.path.splitext(path)[1]
    return "" if suffix[1:].isdigit() else suffix  # as in part.001


def _folder_state(mark: Mark) -> tuple[int, int]:
    found = list(members(mark.path, deep=mark.suffix is None, most=MOST_IN_FOLDER))
    if (suffix := mark.suffix) is not None:
        found = [
            (path, status)
            for path, status in found
            if (path.endswith(suffix) and suffix_of(path) == suffix) or stat.S_ISDIR(status.st_mode)
        ]
    if skip := set(mark.skip):
        found = [each for each in found if each[0].rpartition("/")[2] not in skip]
    text = "".join([f"({path!a}, {s.st_size}, {s.st_mtime_ns})" for path, s in found])
    return sum(status.st_size for _, status in found), zlib.crc32(text.encode())
