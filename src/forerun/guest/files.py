"""Notice when the job reads back files that a leaping loop left short or too few.

The list of such files is shared by the job's processes, since one script often feeds the next.
"""

from __future__ import annotations

import glob
import json
import os
import stat
from collections import Counter, deque
from typing import Any

from .events import TraceWriter, append_line
from .running import RunningLoop
from .sites import LoopSite

SHORT_FILES = "short-files"
SMALL_BYTES = 2**20  # reading this much more takes no time worth a second probe
LONG_AFTER_S = 0.5  # unless a loop this long follows, which may be going over it
FEW_FILES = 2  # a job reads back its best or last checkpoint, and that is no data set
MOST_REMEMBERED = 10_000

# In the order of their first opening. False once written anew, as a checkpoint is.
_written: dict[str, bool] = {}
_read_back: set[str] = set()  # those that a loop has read too
_listed: deque[str] = deque(maxlen=20)  # folders
_latest: deque[str] = deque(maxlen=200)  # paths that were opened, as the job spelt them


def opened_around(names: list[str]) -> tuple[str, str] | None:
    """What the job puts before and after each of these names to open it, if they name files."""
    for folder in ("", *list(_listed)[::-1]):
        if len(set(names)) > 1 and all(
            name and os.path.exists(folder + name) for name in names[:5]
        ):
            return folder, ""
    found = Counter(
        (before, after)
        for name in filter(None, names)
        for before, _, after in {path.rpartition(name) for path in list(_latest) if name in path}
        if os.path.exists(before + name + after)
    )
    return next((around for around, count in found.most_common(1) if count > 1), None)


def latest_opened() -> tuple[str, ...]:
    return tuple(_latest)[-8:]


def add_opened(paths: tuple[str, ...]) -> None:
    """Files that a worker opened for this process."""
    _latest.extend(paths)


def count_written() -> int:
    return len(_written)


def written_since(count: int) -> tuple[str, ...]:
    return tuple(_written)[count:] if len(_written) > count else ()


def add_written(paths: tuple[str, ...]) -> None:
    """Files that a worker wrote for this process."""
    for path in paths[: MOST_REMEMBERED - len(_written)]:
        _written.setdefault(path, True)


class Output:
    """The files that one run of a loop writes."""

    def __init__(self, known: int) -> None:
        self.known = known  # files written before it
        self.first: dict[str, tuple[int, int]] = {}
        self.rates: dict[str, float] = {}  # bytes an iteration

    @property
    def grows(self) -> bool:
        return any(rate > 1000 for rate in self.rates.values())

    def read_back(self) -> set[str]:
        """The names of files that grow, and that the loop reads as well."""
        return {os.path.basename(path) for path in list(_read_back) if self.rates.get(path, 0) > 0}

    def read(self, ran: int) -> None:
        for path in list(_written)[-20:]:
            try:
                status = os.stat(path)
            except OSError:
                continue
            start, size_bytes = self.first.setdefault(path, (ran, status.st_size))
            if ran > start and size_bytes and stat.S_ISREG(status.st_mode):
                self.rates[path] = (status.st_size - size_bytes) / (ran - start)
            elif not size_bytes:  # It may be a checkpoint that is about to be written whole.
                del self.first[path]

    def fall_short(self, bound: int, site: LoopSite, channel: str) -> None:
        growing = [path for path, rate in self.rates.items() if rate * bound > SMALL_BYTES]
        made = list(_written)[self.known :]
        small = [path for path, rate in self.rates.items() if rate >= 1 and _written[path]]
        small += _open_files() & _written.keys()  # A buffer may have hidden their growth.
        if growing or made or small:
            paths = {"growing": growing, "small": small, "made": made}
            record = {"file": site.file, "line": site.line, **paths}
            append_line(os.path.join(channel, SHORT_FILES), json.dumps(record))


class ShortFiles:
    """An audit hook that sees each file opened."""

    def __init__(self, trace: TraceWriter) -> None:
        self.trace = trace
        self.reread: tuple[str, int] | None = None  # the loop behind a small file that was read
        self.list = os.path.join(trace.channel, SHORT_FILES)
        self.list_bytes = 0
        self.short: dict[str, tuple[tuple[str, int], str]] = {}
        self.read: dict[tuple[str, int], set[str]] = {}

    def audit(self, event: str, arguments: tuple[Any, ...], loops: list[RunningLoop]) -> None:
        if event == "open":
            self._opened(arguments[0], arguments[2], loops)
        elif event in ("os.listdir", "os.scandir") and isinstance(arguments[0], (str, os.PathLike)):
            _listed.append(os.path.join(arguments[0], ""))

    def _opened(self, path: Any, flags: int, loops: list[RunningLoop]) -> None:
        if isinstance(path, int) or (path := os.fsdecode(path)).endswith((".py", ".pyc")):
            return
        if path.startswith((self.trace.channel, "/proc/", "/dev/", "/sys/")) or ".pyc." in path:
            return
        _latest.append(path)
        path = os.path.abspath(path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            if len(_written) < MOST_REMEMBERED:
                _written[path] = path not in _written or bool(flags & os.O_APPEND)
            return
        if path in _written and loops:
            _read_back.add(path)
        self._refresh()
        if path in self.short:
            place, kind = self.short[path]
            if any((loop.site.file, loop.site.line) == place for loop in loops):
                return
            self.read.setdefault(place, set()).add(path)
            if kind == "growing" or len(self.read[place]) > FEW_FILES:
                self.trace.note("short_file", *place)
            elif kind == "small":
                self.reread = place

    def _refresh(self) -> None:
        size_bytes = os.stat(self.list).st_size
        if size_bytes > self.list_bytes:
            with open(self.list, "rb") as file:
                file.seek(self.list_bytes)
                lines = file.readlines()
            self.list_bytes += sum(map(len, lines))
            for record in map(json.loads, lines):
                place = record["file"], record["line"]
                for kind in ("made", "small", "growing"):
                    self.short.update(dict.fromkeys(record[kind], (place, kind)))


def _open_files() -> set[str]:
    return {os.path.realpath(path) for path in glob.glob("/proc/self/fd/*")}
