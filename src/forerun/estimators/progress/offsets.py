"""Gauges from how far the job's processes have read their input files."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from forerun.estimators.progress.pace import Gauge

LEAST_INPUT_BYTES = 2**15
LEAST_SPILL_BYTES = 2**20
MOST_PROCESSES = 32
MOST_DESCRIPTORS = 64
MOST_INPUTS = 256
_COST_BY_THE_BYTE = ("sum", "/cat", "/wc")
_TAKE_ANY_FILE = ("zip", "zip2", "xz", "zstd", "lz4", "pigz", "brotli", *_COST_BY_THE_BYTE)


class OpenFile(NamedTuple):
    pid: int
    fd: int
    path: str  # as the job sees it
    identity: tuple[int, int]
    size_bytes: int
    offset_bytes: int
    writable: bool


@dataclass
class _Input:
    """Files that one process reads in turn."""

    gauge: Gauge
    starts_bytes: dict[tuple[int, int], int]  # where each file begins among them
    sizes_bytes: dict[tuple[int, int], int]


class Offsets:
    def __init__(self, temporary_folders: set[str]) -> None:
        self.spills = False  # it writes temporary files, which a later phase will read
        self.reading: list[OpenFile] = []
        self.writing: set[str] = set()
        self._temporary_folders = temporary_folders
        self._inputs: dict[tuple[int, tuple[int, int]], _Input] = {}

    def look(self, at_s: float, pids: list[int]) -> None:
        self.reading = []
        for pid in pids[:MOST_PROCESSES]:
            files = list(_open_files(pid))
            for file in files:
                if file.writable:
                    self.spills |= self._is_spill(file)
                    self.writing.add(file.path)
                elif file.size_bytes >= LEAST_INPUT_BYTES:
                    self.reading.append(file)
                    with suppress(OSError):  # The process has ended.
                        self._note(at_s, file, files)

    def gauges(self) -> Iterator[Gauge]:
        return iter({id(found): found.gauge for found in self._inputs.values()}.values())

    def _is_spill(self, file: OpenFile) -> bool:
        hidden = file.path.endswith(" (deleted)")
        temporary = hidden or os.path.dirname(file.path) in self._temporary_folders
        return temporary and file.fd > 2 and file.size_bytes >= LEAST_SPILL_BYTES

    def _note(self, at_s: float, file: OpenFile, others: list[OpenFile]) -> None:
        if (file.pid, file.identity) not in self._inputs:
            if len(self._inputs) >= MOST_INPUTS:
                return
            found = _input_of(file, {other.identity for other in others if other.writable})
            self._inputs |= {(file.pid, identity): found for identity in found.starts_bytes}
        found = self._inputs[file.pid, file.identity]
        gauge = found.gauge
        share = (found.starts_bytes[file.identity] + file.offset_bytes) / (gauge.input_bytes or 1)
        if file.size_bytes != found.sizes_bytes[file.identity]:
            gauge.partial = "the file is still growing"
        elif gauge.readings and share < gauge.readings[-1].share:
            gauge.partial = "the job goes back in the file, and may read it any number of times"
        gauge.note(at_s, share)


def offset_bytes(pid: int, fd: int) -> int:
    return _position_and_flags(pid, fd)[0]


def _position_and_flags(pid: int, fd: int) -> tuple[int, int]:
    with open(f"/proc/{pid}/fdinfo/{fd}", "rb") as info:
        fields = info.read(256).split()
    return int(fields[1]), int(fields[3], 8)


def _open_files(pid: int) -> Iterator[OpenFile]:
    with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
        for link in islice(links, MOST_DESCRIPTORS):
            with suppress(OSError, IndexError):
                if stat.S_ISREG((status := os.stat(link.path)).st_mode):
                    position, flags = _position_and_flags(pid, int(link.name))
                    yield OpenFile(
                        pid,
                        int(link.name),
                        os.readlink(link.path),
                        (status.st_dev, status.st_ino),
                        status.st_size,
                        position,
                        flags & os.O_ACCMODE != os.O_RDONLY,
                    )


def _input_of(file: OpenFile, outputs: set[tuple[int, int]]) -> _Input:
    """`gzip a.log b.log` reads every file of that kind that its command names."""
    arguments = list(_arguments(file.pid))
    program = os.readlink(f"/proc/{file.pid}/exe")
    takes_any = program.endswith(_TAKE_ANY_FILE)
    named = {
        identity: status.st_size
        for path, status in arguments
        if (identity := (status.st_dev, status.st_ino)) not in outputs
        and stat.S_ISREG(status.st_mode)
        and (takes_any or identity == file.identity or _kind(path) == _kind(file.path))
    }
    is_named = file.identity in named
    sizes_bytes = named if is_named else {file.identity: file.size_bytes}
    starts_bytes, total_bytes = {}, 0
    for identity, size_bytes in sizes_bytes.items():
        starts_bytes[identity], total_bytes = total_bytes, total_bytes + size_bytes
    more = f" and {len(sizes_bytes) - 1} more" if len(sizes_bytes) > 1 else ""
    gauge = Gauge(
        name=f"its offset in {os.path.basename(file.path)}{more}",
        input_bytes=total_bytes,
        follows_data=not program.endswith(_COST_BY_THE_BYTE),
        read_before=starts_bytes[file.identity] / total_bytes,
    )
    names_folder = any(stat.S_ISDIR(status.st_mode) for _, status in arguments)
    if not is_named and file.fd != 0 and (names_folder or _has_like_neighbours(file)):
        gauge.partial = "the job may go on to other files in that folder"
    return _Input(gauge, starts_bytes, sizes_bytes)


def _arguments(pid: int) -> Iterator[tuple[str, os.stat_result]]:
    """The words of a process's command that are paths, as it sees them."""
    with open(f"/proc/{pid}/cmdline", "rb") as command:
        words = os.fsdecode(command.read()).split("\0")[1:-1]
    for path in filter(None, (w.partition("=")[2] if w.startswith("-") else w for w in words)):
        with suppress(OSError):
            yield path, os.stat(f"/proc/{pid}/{'root' if path.startswith('/') else 'cwd'}/{path}")


def _has_like_neighbours(file: OpenFile) -> bool:
    folder, name = os.path.split(file.path)
    with os.scandir(f"/proc/{file.pid}/root{folder}") as entries:
        return any(e.name != name and _kind(e.name) == _kind(name) for e in islice(entries, 2000))


def _kind(path: str) -> str:
    """A file's ending, without the number of a shard or a rotated log."""
    return os.path.splitext(path)[1].lower().rstrip("0123456789")
