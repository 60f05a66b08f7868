"""What one process of the job knows during a probe, and the trace that it writes."""

from __future__ import annotations

import json
import os
import sys
from _thread import get_ident
from collections import defaultdict
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from .cache_misses import Misses
from .writes import Program

if TYPE_CHECKING:
    from .growth import Padding
    from .leaper import Leaper
    from .loop import Loop
    from .pools.deferred import Deferred
    from .sites import LoopSite, Test
    from .stopwatch import Stopwatch
    from .threshold_branches import ThresholdBranch

CHANNEL_VARIABLE = "FORERUN_GUEST_CHANNEL"
PARENT_VARIABLE = "FORERUN_GUEST_PARENT"
SETTINGS_FILE = "settings.json"

# The job may patch these, or close descriptors that it doesn't know.
_open, _read, _write, _close = os.open, os.read, os.write, os.close
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


class Overhead:
    """A stopwatch for our own work, which the job would not do."""

    def __init__(self) -> None:
        self.total_s = 0.0
        self._depth = 0
        self._started_s = 0.0

    def __enter__(self) -> None:
        if not self._depth:
            self._started_s = monotonic()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.total_s += monotonic() - self._started_s

    def now_s(self) -> float:
        return self.total_s + (monotonic() - self._started_s if self._depth else 0.0)


class RunningTask(NamedTuple):
    """One of a pool's tasks that is running here. Whoever sent it accounts for its loops."""

    cap_s: float
    depth: int  # the loops that were running before it
    from_s: float


class Runtime:
    def __init__(self, channel: str) -> None:
        with open(os.path.join(channel, SETTINGS_FILE), encoding="utf-8") as file:
            settings = json.load(file)
        self.channel = channel
        self.deadline_s: float = settings["deadline_s"]
        self.may_leap: bool = settings["leap"]
        self._held: list[tuple[str, int]] = settings["held"]
        self._untouched: list[tuple[str, int]] = settings["untouched"]
        self.opened: tuple[str, ...] = tuple(settings["opened"])  # libraries treated as the user's
        self.stopwatch: Stopwatch | None = None
        if settings["timed"] is not None:
            from . import stopwatch

            self.stopwatch = stopwatch.Stopwatch(channel, settings["timed"])
        self.adapted_files: set[str] = set()
        self.program = Program()
        self.sites: dict[str, LoopSite] = {}
        self.tests: dict[str, Test] = {}
        self.seen: dict[str, tuple[Any, Any]] = {}  # the sides of tests made in other frames
        self.fired: defaultdict[str, int] = defaultdict(int)  # by `branches.Branch.key`
        self.thresholds: dict[str, ThresholdBranch] = {}
        self.buffers: set[str] = set()  # names that a threshold's branch empties
        self.reread: tuple[str, int] | None = (
            None  # the loop behind a small file that was read back
        )
        self.quiet: set[str] = set()  # sites that run as written, for speed
        self.files = {"<string>"}  # the user's own source
        self.skipped_s = 0.0
        self.leaps = self.optional_leaps = 0
        self.begin_process()
        self.misses = Misses(self)

    def begin_process(self) -> None:
        """Also after a fork, where the parent's loops go on but are not ours to account for."""
        self.pid = os.getpid()
        self.thread = get_ident()
        self.started_s = monotonic()
        self.overhead = Overhead()
        self.stack: list[Loop] = []
        self.padded: list[Padding] = []
        self.task: RunningTask | None = None
        self.deferred: Deferred | None = None
        self.loop_count = 0
        self._said: set[tuple[str, str, int]] = set()
        name = f"{self.pid}-{self.started_s:.6f}"
        self._trace = os.path.join(self.channel, name + ".jsonl")
        self._parent: str | None = os.environ.get(PARENT_VARIABLE, "")
        os.environ[PARENT_VARIABLE] = name

    def now_s(self) -> float:
        """The clock that the real job would read."""
        return monotonic() + self.skipped_s - self.overhead.now_s()

    def innermost(self) -> Loop | None:
        return self.stack[-1] if len(self.stack) > (self.task.depth if self.task else 0) else None

    def user_place(self, frame: FrameType) -> tuple[str, int]:
        """The line of the user's code that led to this frame, or else the frame's own."""
        caller: FrameType | None = frame
        while caller and caller.f_code.co_filename not in self.files:
            caller = caller.f_back
        return (caller or frame).f_code.co_filename, (caller or frame).f_lineno

    def announce(
        self, site: LoopSite, parent: Leaper | None, from_s: float, own_s: float, **traits: bool
    ) -> int:
        """Tell the host of a loop, and return its number."""
        self.loop_count += 1
        self.emit(
            "loop",
            id=self.loop_count,
            parent=parent and parent.id,
            from_s=from_s,
            file=site.file,
            line=site.line,
            own_before_s=own_s,
            traits=traits,
        )
        return self.loop_count

    def is_held(self, file: str, line: int) -> bool:
        """A sandbox may show the job its files under a prefix, so only the end is compared."""
        return any(file.endswith(path) and line == at for path, at in self._held)

    def is_untouched(self, file: str, lines: range) -> bool:
        return any(file.endswith(path) and at in lines for path, at in self._untouched)

    def fault(self, file: str, line: int) -> None:
        self.emit("note", code="guest_fault", file=file, line=line, error=repr(sys.exc_info()[1]))

    @property
    def budget_left_s(self) -> float:
        return max(self.deadline_s - monotonic(), 0.0)

    def emit(self, event: str, **fields: object) -> None:
        record = {"event": event, "at_s": monotonic(), "own_s": self.overhead.total_s, **fields}
        if self._parent is not None:
            record["process"] = {"parent": self._parent, "from_s": self.started_s}
            self._parent = None
        append_line(self._trace, json.dumps(record))

    def note(self, code: str, file: str = "", line: int = 0) -> None:
        """Tell the host something that bears on its confidence, once."""
        if (code, file, line) not in self._said:
            self._said.add((code, file, line))
            self.emit("note", code=code, file=file, line=line)


def append_line(path: str, line: str) -> None:
    try:
        descriptor = _open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    except OSError:  # The job has used up its descriptors or changed user; it must not fail for us.
        return
    try:
        _write(descriptor, line.encode() + b"\n")
    finally:
        _close(descriptor)


def private_ram_bytes() -> int:
    return memory_bytes("self")[0]


def memory_bytes(pid: int | str) -> tuple[int, int]:
    """A process's private memory: what it has touched, and what it has asked for."""
    try:
        descriptor = _open(f"/proc/{pid}/statm", os.O_RDONLY)
    except OSError:
        return 0, 0
    try:
        _, resident, shared, _, _, data = map(int, _read(descriptor, 256).split()[:6])
    except OSError:  # It has just ended.
        return 0, 0
    finally:
        _close(descriptor)
    return (resident - shared) * _PAGE_BYTES, data * _PAGE_BYTES
