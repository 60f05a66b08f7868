"""See which files a job opens, from outside it and at next to no cost to it.

inotify tells of the folders that the job is likely to use, whoever opens a file there. Scans of
/proc find the files that it holds for a while anywhere else.
"""

import os
import stat
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from inotify_simple import Event, INotify, flags

from forerun.domain.files import FileUse
from forerun.domain.workload import Workload
from forerun.telemetry.connections import is_connected
from forerun.telemetry.kernel_files import read_text
from forerun.telemetry.watch_roots import watch_roots

_EVENTS = flags.CLOSE_NOWRITE | flags.CLOSE_WRITE | flags.CREATE | flags.MOVED_TO | flags.ONLYDIR
_MOST_EVENTS = 2000  # in one folder, which from then on counts as a whole
_MOST_PATHS = 30_000
_MOST_PROCESSES = 16


class FileWatch:
    """Make it before the job starts.

    A sandboxed job's files lie at `root` + their path, or once it has changed them at `copies` +
    their path.
    """

    def __init__(self, workload: Workload, *, root: str = "", copies: str = "") -> None:
        self._use = FileUse()
        self._copies = copies
        self._view = root
        self._folders: dict[int, str] = {}
        self._counts: Counter[int] = Counter()
        self._cwd = os.path.realpath(workload.cwd)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._inotify: INotify | None = None
        self._cwd_fd: int | None = None
        folders = watch_roots(workload)
        with suppress(OSError):  # Out of watches: the scans of /proc remain.
            # The view goes when the job ends, and its last events are read after that.
            self._cwd_fd = os.open(self._view + self._cwd, os.O_PATH | os.O_CLOEXEC)
            self._inotify = INotify(nonblocking=True)
            for folder in folders:
                with suppress(FileNotFoundError, PermissionError, NotADirectoryError):
                    self._folders[self._inotify.add_watch(self._view + folder, _EVENTS)] = folder
        self._since_ns = time.time_ns()

    def start(self, pids: Callable[[], Iterable[int]]) -> None:
        self._thread = threading.Thread(
            target=self._watch, args=(pids,), name="forerun-files", daemon=True
        )
        self._thread.start()

    def stop(self) -> FileUse:
        """Safe to call twice."""
        self._stopping.set()
        if self._thread:
            self._thread.join()
        self._drain()
        self._note_copies()
        if self._inotify:
            self._inotify.close()
        if self._cwd_fd is not None:
            os.close(self._cwd_fd)
        self._inotify = self._cwd_fd = None
        return self._use

    def _note_copies(self) -> None:
        walk = os.walk(self._copies) if self._copies else ()
        made = (
            os.path.join(folder, name) for folder, inner, files in walk for name in inner + files
        )
        for copy in islice(made, _MOST_PATHS):
            path = copy.removeprefix(self._copies)
            with suppress(OSError):
                status = os.lstat(copy)
                changed = not stat.S_ISDIR(status.st_mode) and status.st_mtime_ns >= self._since_ns
                if changed or not os.path.lexists(path):
                    self._use.written.add(path)

    def _watch(self, pids: Callable[[], Iterable[int]]) -> None:
        began_s, look_s, age_s = time.monotonic(), 0.0, 0.0
        while not self._stopping.wait(min(0.05 + age_s / 10, 1.0)):
            age_s = time.monotonic() - began_s
            self._drain()
            if age_s >= look_s and len(self._use.seen) < _MOST_PATHS:
                look_s = min(1.6 * age_s, age_s + 60)
                for pid in islice(pids(), _MOST_PROCESSES):
                    self._look(pid)
                self._use.connected = self._use.connected or is_connected([*pids()][:256])

    def _drain(self) -> None:
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            if event.wd in self._folders:
                self._take(event, self._folders[event.wd])

    def _take(self, event: Event, folder: str) -> None:
        use, path = self._use, os.path.join(folder, event.name).rstrip("/")
        self._counts[event.wd] += 1
        full = len(use.read) + len(use.written) > _MOST_PATHS
        if full or (self._counts[event.wd] > _MOST_EVENTS and folder != self._cwd):
            use.listed.add(self._folders.pop(event.wd))
            with suppress(OSError):
                assert self._inotify
                self._inotify.rm_watch(event.wd)
        elif event.mask & (flags.CREATE | flags.MOVED_TO):
            use.written.add(path)
            use.created.add(path)
        elif event.mask & flags.ISDIR:
            use.listed.add(path)
        elif path in use.written:
            return
        elif event.mask & flags.CLOSE_WRITE and self._is_modified(path):
            use.written.add(path)
        else:  # A database is opened for writing even to be read.
            use.read.add(path)

    def _is_modified(self, path: str) -> bool:
        inside = path.startswith(self._cwd + "/")
        try:
            name = path[len(self._cwd) + 1 :] if inside else self._view + path
            return os.stat(name, dir_fd=self._cwd_fd).st_mtime_ns >= self._since_ns
        except OSError:
            return True

    def _look(self, pid: int) -> None:
        paths = {line.split(maxsplit=5)[-1] for line in read_text(f"/proc/{pid}/maps").splitlines()}
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
            for link in islice(links, 256):
                with suppress(OSError):
                    path = os.readlink(link).removeprefix(self._copies)
                    readable = link.stat(follow_symlinks=False).st_mode & stat.S_IRUSR
                    (paths if readable else self._use.written).add(path)
        self._use.seen |= {p.removeprefix(self._copies) for p in paths if p.startswith("/")}
