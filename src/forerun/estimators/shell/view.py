"""Look at a running job's files and processes from outside. Nothing here writes."""

import os
import signal
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from forerun.domain.units import KIB
from forerun.sandbox.session import Job

_MOST_FOLDER_ENTRIES = 500_000
_MOST_SIZED_ENTRIES = 200
_DEEPEST = 4


class Process(NamedTuple):
    pid: int
    parent: int
    inner_pid: int  # as the job sees it
    ram_bytes: int
    peak_bytes: int
    reserved_bytes: int  # all that it has asked for so far


class Stream(NamedTuple):
    path: str | None  # where it is a regular file
    identity: tuple[int, int]
    size_bytes: int
    appends: bool


class View:
    """Paths are as the job sees them."""

    def __init__(self, job: Job, channel: str) -> None:
        self._channel = channel
        self._job = job
        self._root_fd: int | None = None

    def outside(self, path: str) -> str:
        """The path by which forerun reaches one of the job's files."""
        if (copies := self._job.copies) and os.path.isfile(copies + path):
            return copies + path
        while self._root_fd is None and not self._job.wait(0.002):
            for pid in self._job.pids()[:1]:
                with suppress(OSError):
                    self._root_fd = os.open(f"/proc/{pid}/root", os.O_PATH)
        real = f"/proc/self/fd/{self._root_fd}{path}"
        return copies + path if copies and not os.path.exists(real) else real

    def close(self) -> None:
        if self._root_fd is not None:
            os.close(self._root_fd)

    def cwd(self, pid: int) -> str:
        with suppress(OSError):
            return os.readlink(self.outside(f"/proc/{pid}/cwd")).removeprefix(self._job.copies)
        return "/"

    def status(self, path: str) -> os.stat_result | None:
        with suppress(OSError, ValueError):
            return os.stat(self.outside(path))
        return None

    def file_bytes(self, path: str) -> int | None:
        found = self.status(path)
        return found.st_size if found and stat.S_ISREG(found.st_mode) else None

    def size_bytes(self, path: str) -> int | None:
        """Of a file, or of the files directly in a folder."""
        if (found := self.status(path)) is None or not stat.S_ISDIR(found.st_mode):
            return found.st_size if found else None
        with suppress(OSError), os.scandir(self.outside(path)) as entries:
            files = list(islice(entries, 50 * _MOST_SIZED_ENTRIES))
            sized = [entry.stat().st_size for entry in files[:_MOST_SIZED_ENTRIES]]
            return sum(sized) * len(files) // max(len(sized), 1)
        return None

    def first_line(self, path: str) -> str:
        if self.file_bytes(path):
            with suppress(OSError), open(self.outside(path), "rb") as file:
                line = file.readline(256)
                return os.fsdecode(line).strip() if line.startswith(b"#!") else ""
        return ""

    def locate(self, name: str, cwd: str, search: str) -> str | None:
        folders = [cwd] if "/" in name else [os.path.join(cwd, f) for f in search.split(":")]
        paths = (os.path.join(folder, name) for folder in folders)
        return next((path for path in paths if self.file_bytes(path) is not None), None)

    def stream(self, pid: int, fd: int) -> Stream | None:
        with suppress(OSError, IndexError):
            link = self.outside(f"/proc/{pid}/fd/{fd}")
            found = os.stat(link)
            identity = (found.st_dev, found.st_ino)
            if not stat.S_ISREG(found.st_mode):
                return Stream(None, identity, 0, False)
            with open(self.outside(f"/proc/{pid}/fdinfo/{fd}"), "rb") as info:
                appends = bool(int(info.read(256).split()[3], 8) & os.O_APPEND)
            return Stream(
                os.readlink(link).removeprefix(self._job.copies), identity, found.st_size, appends
            )
        return None

    def changed_files(self, folders: Iterable[str], since_ns: int) -> Iterator[str]:
        """In those folders, and in any folder below them that has changed too."""
        pending = [(folder, 0) for folder in folders if not folder.startswith(self._channel)]
        seen = {self._channel}
        while pending:
            folder, depth = pending.pop()
            found = self.status(self._job.copies + folder)
            if folder in seen or depth > _DEEPEST or not found or found.st_ctime_ns < since_ns:
                continue
            seen.add(folder)
            with suppress(OSError), os.scandir(self.outside(self._job.copies + folder)) as entries:
                for entry in islice(entries, _MOST_FOLDER_ENTRIES):
                    path = os.path.join(folder, entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((path, depth + 1))
                    elif not entry.is_symlink() and entry.stat().st_ctime_ns >= since_ns:
                        yield path

    def processes(self) -> list[Process]:
        return [found for pid in self._job.pids() if (found := _process(pid))]


def stop(pids: Iterable[int], how: signal.Signals) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, how)


def _process(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            rows = dict(line.split(b":", 1) for line in file.read().splitlines())
        anonymous, shared, mapped, peak, data = (
            int(rows[name].split()[0]) * KIB
            for name in (b"RssAnon", b"RssShmem", b"RssFile", b"VmHWM", b"VmData")
        )
        inner_pid = int(rows.get(b"NSpid", b"%d" % pid).split()[-1])
        return Process(pid, int(rows[b"PPid"]), inner_pid, anonymous + shared, peak - mapped, data)
    except (OSError, KeyError, ValueError):  # It has ended.
        return None
