"""What the host tells the guest, and what the guest tells the host.

The host leaves `Settings` in a folder, the channel. Each process appends to a file of its own
there, one line of JSON for each event: its kind, the time on the shared monotonic clock, the
guest's overhead so far, the number of the loop that it is about (or 0), and its fields.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .clock import Clock

CHANNEL_VARIABLE = "FORERUN_GUEST_CHANNEL"
PARENT_VARIABLE = "FORERUN_GUEST_PARENT"
SETTINGS_FILE = "settings.json"
CELLS_FOLDER = "notebook-cells"

# The job may patch these, or close descriptors that it doesn't know.
_open, _write, _close = os.open, os.write, os.close


class Settings(NamedTuple):
    deadline_s: float
    may_leap: bool = True
    held: Sequence[tuple[str, int]] = ()  # loops that must run whole
    untouched: Sequence[tuple[str, int]] = ()  # lines whose function must not be rewritten
    opened: Sequence[str] = ()  # libraries' files, to be treated as the user's own
    timed: tuple[str, int] | tuple[()] | None = None  # for `stopwatch.Stopwatch`
    card: str | None = None  # JSON for the stand-in of a GPU, which lies beside the guest
    table_sample: tuple[float, int] | None = None  # the share of tables with so many bytes

    def holds(self, file: str, line: int) -> bool:
        """A sandbox may show the job its files under a prefix, so only the end is compared."""
        return any(file.endswith(path) and line == at for path, at in self.held)

    def leaves(self, file: str, lines: range) -> bool:
        return any(file.endswith(path) and at in lines for path, at in self.untouched)

    def opens(self, file: str) -> bool:
        return file.endswith(tuple(self.opened))


class ProcessStart(NamedTuple):
    """The first event of each file."""

    parent: str  # the name of its parent's file
    from_s: float


class GuestLoaded(NamedTuple):
    from_s: float
    own_bytes: int


class LoopStart(NamedTuple):
    """A loop has proved long."""

    file: str
    line: int
    parent: int
    from_s: float
    own_before_s: float
    traits: dict[str, bool]  # fields of the host's `LoopRun`


class Stride(NamedTuple):
    """Iterations that ran. `net_s` leaves out the guest's own work."""

    start: int
    size: int
    from_s: float
    to_s: float
    net_s: float
    ram_bytes: int = 0
    tensor_bytes: int = 0
    miss_s: float = 0.0  # spent on cache misses
    bound: int | None = None  # the loop's length, where it is certain
    wait_s: float = 0.0  # for a core


class WarmedUp(NamedTuple):
    start: int  # strides before this iteration are no samples of the rest


class Skip(NamedTuple):
    """Iterations that were skipped."""

    start: int
    size: int
    shape: Sequence[Any]  # a `costs.Shape`, as known then
    optional: bool  # the real job may stop before them
    filler_bytes: int
    clock_s: float | None  # what all the loop's gaps cost, where it ends on a time limit


class Audit(NamedTuple):
    """What a loop that jumped has changed, and the jumps did not reproduce."""

    changed: list[str]  # the variables' names
    read_back: list[str]  # those that the loop itself goes through
    read_later: list[str]  # those that the job uses after it
    sizes: Sequence[Any] | None  # a `size_law.ItemSizes`
    later_error: float = 0.0  # of the size of what later code uses, as a share


class Added(NamedTuple):
    """Work outside any loop's gaps that the real job does here, and the probe did not."""

    wall_s: float
    cpu_s: float = 0.0
    held_bytes: int = 0


class LeftEarly(NamedTuple):
    """A loop has stopped on its data, short of its bound."""

    bound: int


class PoolRun(NamedTuple):
    """A pool's tasks. `busy_s`, `ran_s` and `total_s` are summed over its workers."""

    skipped: int | None  # None where nothing leapt
    optional: bool
    work_s: float  # from the start of the first to the end of the last
    extra_s: float  # beyond what the probe spent
    error_s: float
    busy_s: float  # in the probe
    ran_s: float  # for the tasks that ran, with what their own loops skipped
    total_s: float
    room_bytes: int | None  # the most that the workers can grow, where they fill what they have


class Spread(NamedTuple):
    """How far the cost of what was skipped may be too high and too low, relative to it."""

    under: float
    over: float
    factor: float = 1.0  # what the skipped iterations cost, over what the latest suggest


class Candidates(NamedTuple):
    """The settings that a search tries in its pool: name, tasks, and share of the work."""

    shares: list[tuple[str, int, float]]


class Mark(NamedTuple):
    """The job begins this statement, or leaves the last. What was made is the last one's."""

    file: str
    line: int
    job_s: float  # on the real job's clock
    cpu_s: float
    rows_read: int
    rows_made: int
    groups: int


class Table(NamedTuple):
    """The job reads a table that was there before it."""

    path: str
    size_bytes: int
    library: str
    can_sample: bool
    share: float  # that it was given
    trains: bool  # a training library is loaded


class Held(NamedTuple):
    """Memory that a padded container stands for."""

    name: int
    held_bytes: int
    asked_bytes: int


class Freed(NamedTuple):
    name: int
    at_s: float


class LoopEnd(NamedTuple):
    iterations: int


class Peaks(NamedTuple):
    """GPU memory by the framework's count. It is sent at the exit too, to mark the time."""

    tensor_bytes: int
    reserved_bytes: int


class Note(NamedTuple):
    """Something that bears on confidence."""

    code: str
    file: str
    line: int
    error: str = ""


class Stack(NamedTuple):
    """The library lines that the job is in, when the host has asked."""

    frames: list[tuple[str, int]]


KINDS = {name: kind for name, kind in globals().items() if hasattr(kind, "_fields")}


class TraceWriter:
    def __init__(self, channel: str, clock: Clock) -> None:
        self.channel, self._clock = channel, clock
        self.begin_process()

    def begin_process(self) -> None:
        name = f"{os.getpid()}-{self._clock.started_s:.6f}"
        self._path = os.path.join(self.channel, name + ".jsonl")
        # Held back, so that a fork with nothing to tell leaves no file.
        self._first = [ProcessStart(os.environ.get(PARENT_VARIABLE, ""), self._clock.started_s)]
        os.environ[PARENT_VARIABLE] = name
        self._said: set[Note] = set()
        self.loop_count = 0

    def emit(self, event: tuple[Any, ...], loop: int = 0) -> None:
        events, self._first = [*self._first, event], []
        stamp = self._clock.read(), self._clock.overhead.total_s, loop
        for each in events:
            append_line(self._path, json.dumps([type(each).__name__, *stamp, each]))

    def announce(self, loop: LoopStart) -> int:
        """Returns the loop's number."""
        self.loop_count += 1
        self.emit(loop, self.loop_count)
        return self.loop_count

    def note(self, code: str, file: str = "", line: int = 0) -> None:
        """Each is said once."""
        if (note := Note(code, file, line)) not in self._said:
            self._said.add(note)
            self.emit(note)

    def fault(self, file: str, line: int) -> None:
        self.emit(Note("guest_fault", file, line, repr(sys.exc_info()[1])))


def append_line(path: str, line: str) -> None:
    try:
        descriptor = _open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    except OSError:  # The job has used up its descriptors or changed user; it must not fail for us.
        return
    try:
        _write(descriptor, line.encode() + b"\n")
    finally:
        _close(descriptor)
