"""Read what the guest wrote: one file of JSON lines for each Python process.

Every event has `event`, `at_s` (the shared monotonic clock) and `own_s` (the guest's overhead so
far). A file's first event also has `process`, which names its parent's file.

| event | meaning |
|---|---|
| start | the interpreter was entered; `own_bytes` is the guest's memory, loaded from `began_s` |
| loop | a loop has proved long; `parent` is the loop around it |
| span | iterations that ran |
| warm | the loop's caches are full from iteration `start` on |
| gap | iterations that were skipped, with the loop's shape as known then |
| batch | what a pool's tasks would have cost in all |
| stack | the library lines that the job is in, when the host has asked |
| held, freed | memory that a filled container stands for, and when it would be free |
| end | the loop is over |
| note | something that bears on confidence |
| exit | the interpreter is ending |
"""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from forerun.domain.errors import ForerunError
from forerun.domain.files import FileUse
from forerun.estimators.probing.untrusted import trace_lines
from forerun.guest.costs import Gap, PeriodicBranch, Shape
from forerun.guest.loop import ENGAGE_S
from forerun.guest.opened import OPENED_FILE

Event = dict[str, Any]


class SourceLine(NamedTuple):
    file: str
    line: int


class Stride(NamedTuple):
    """A span as measured. `net_s` leaves out the guest's own work."""

    start: int
    size: int
    from_s: float
    to_s: float
    net_s: float
    ram_bytes: int = 0
    tensor_bytes: int = 0
    miss_s: float = 0.0  # spent on cache misses


class Jump(NamedTuple):
    gap: Gap
    at_s: float
    optional: bool = False  # the real job may stop before it
    filler_bytes: int = 0


class PoolRun(NamedTuple):
    """A pool's tasks. `busy_s`, `ran_s` and `total_s` are summed over its workers."""

    work_s: float  # from the start of the first to the end of the last
    extra_s: float  # beyond what the probe spent
    error_s: float
    busy_s: float  # in the probe
    ran_s: float  # for the tasks that ran, with what their own loops skipped
    total_s: float
    room_bytes: int | None  # the most that the workers can grow, where they fill what they have


@dataclass
class Filling:
    from_s: float
    held_bytes: int
    asked_bytes: int
    freed_s: float = math.inf


@dataclass(eq=False)
class LoopRun:
    """One entry into a loop."""

    place: SourceLine
    from_s: float
    to_s: float = math.inf
    own_s: float = 0.0  # the guest's overhead within it
    sliced: bool = False  # its iterations are slices of ours, not the job's
    pooled: bool = False  # they are a pool's tasks
    in_task: bool = False  # it runs in such a task, whose pool accounts for its time
    follows: bool = False  # it jumps when another rank does
    foreign: bool = False  # a library or a loader sets its length
    refilled: bool = False  # at its end it really takes the memory that it skipped
    batch: PoolRun | None = None
    iterations: int = 0
    bound: int | None = None
    warm_from: int = 0
    shape: Shape = field(default_factory=Shape)
    clock_s: float | None = None  # what the gaps cost, where the loop ends on a time limit
    strides: list[Stride] = field(default_factory=list)
    jumps: list[Jump] = field(default_factory=list)
    fillings: list[Filling] = field(default_factory=list)
    inner: list["LoopRun"] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.to_s < math.inf

    @property
    def counted(self) -> bool:
        """A pool's brief call is a detail of whatever else runs on its line."""
        brief = self.pooled and not self.jumps and self.to_s - self.from_s < 2 * ENGAGE_S
        return not self.sliced and not brief


@dataclass(eq=False)
class ProcessRun:
    from_s: float = 0.0
    to_s: float = 0.0
    answered_s: float = 0.0  # when it last told where it was
    own_s: float = 0.0
    own_bytes: int = 0
    own_from_s: float = 0.0  # when the guest began to load
    runs_tasks: bool = False  # for a pool
    peak_tensor_bytes: int = 0
    peak_reserved_bytes: int = 0
    loops: list[LoopRun] = field(default_factory=list)  # the outermost ones
    children: list["ProcessRun"] = field(default_factory=list)

    def all_loops(self) -> Iterator[LoopRun]:
        pending = list(self.loops)
        while pending:
            yield (loop := pending.pop())
            pending += loop.inner


@dataclass
class Trace:
    roots: list[ProcessRun] = field(default_factory=list)
    notes: list[tuple[str, SourceLine]] = field(default_factory=list)
    faults: dict[SourceLine, str] = field(default_factory=dict)  # the guest's own errors
    stacks: list[tuple[float, list[SourceLine]]] = field(default_factory=list)

    def processes(self) -> Iterator[ProcessRun]:
        pending = list(self.roots)
        while pending:
            yield (process := pending.pop())
            pending += process.children

    def loops(self) -> Iterator[LoopRun]:
        return (loop for process in self.processes() for loop in process.all_loops())

    def leapt(self) -> list[LoopRun]:
        return sorted((loop for loop in self.loops() if loop.jumps), key=lambda loop: loop.from_s)


class TraceReader:
    """Follows the files as they grow. `prefix` is taken off the paths that the job saw."""

    def __init__(self, folder: Path, prefix: str = "") -> None:
        self.trace = Trace()
        self._folder, self._prefix = folder, prefix
        self._files: dict[str, _ProcessReader] = {}

    def read(self) -> Trace:
        # A parent starts before its children, and its name ends in that time.
        for path in sorted(self._folder.glob("*.jsonl"), key=lambda p: p.stem.partition("-")[2]):
            reader = self._files.setdefault(path.stem, _ProcessReader(self.trace, self._prefix))
            lines = trace_lines(path, reader.offset)
            reader.offset += sum(map(len, lines))
            try:
                self.feed(path.stem, map(json.loads, lines))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                message = "The job wrote over the probe's trace, so nothing can be made of it."
                raise ForerunError("bad_trace", message) from None
        return self.trace

    def file_use(self) -> FileUse:
        use = FileUse()
        for how, path in map(json.loads, trace_lines(self._folder / OPENED_FILE)):
            path = path.removeprefix(self._prefix)
            if how != "read" or path not in use.written:
                getattr(use, how).add(path)
        return use

    def feed(self, name: str, events: Iterable[Event]) -> None:
        reader = self._files.setdefault(name, _ProcessReader(self.trace, self._prefix))
        for event in events:
            if header := event.get("process"):
                reader.process.from_s = header["from_s"]
                parent = self._files.get(header["parent"])
                (parent.process.children if parent else self.trace.roots).append(reader.process)
            reader.take(event)


class _ProcessReader:
    def __init__(self, trace: Trace, prefix: str) -> None:
        self.trace, self.prefix = trace, prefix
        self.process = ProcessRun()
        self.offset = 0
        self.loops: dict[int, LoopRun] = {}
        self.own_before_s: dict[int, float] = {}
        self.fillings: dict[str, Filling] = {}

    def take(self, event: Event) -> None:
        process = self.process
        if event["event"] == "stack":  # It is no sign of progress.
            places = [
                SourceLine(file.removeprefix(self.prefix), line) for file, line in event["frames"]
            ]
            self.trace.stacks.append((event["at_s"], places))
            process.answered_s = event["at_s"]
            return
        process.to_s, process.own_s = event["at_s"], event["own_s"]
        for name in ("peak_tensor_bytes", "peak_reserved_bytes", "own_bytes"):
            setattr(process, name, max(getattr(process, name), event.get(name, 0)))
        match event["event"]:
            case "start":
                process.own_from_s = event["began_s"]
            case "note" if event["code"] == "runs_tasks":
                process.runs_tasks = True
            case "note":
                self.trace.notes.append((event["code"], self._place(event)))
                if "error" in event:
                    self.trace.faults[self._place(event)] = event["error"][:200]
            case "freed":
                self.fillings[event["name"]].freed_s = event["freed_s"]
            case "loop":
                loop = LoopRun(self._place(event), event["from_s"], **event["traits"])
                self.loops[event["id"]] = loop
                self.own_before_s[event["id"]] = event["own_before_s"]
                outer = self.loops.get(event["parent"])
                (outer.inner if outer else process.loops).append(loop)
            case "span" | "warm" | "gap" | "batch" | "held" | "end":
                self._update(self.loops[event["id"]], event)

    def _update(self, loop: LoopRun, event: Event) -> None:
        match event["event"]:
            case "span":
                stride = Stride(*(event.get(name, 0) for name in Stride._fields))
                loop.strides.append(stride)
                loop.bound, loop.iterations = event["bound"], stride.start + stride.size
            case "warm":
                loop.warm_from = event["start"]
            case "gap":
                gap = Gap(event["start"], event["size"])
                loop.jumps.append(
                    Jump(gap, event["at_s"], event["optional"], event["filler_bytes"])
                )
                periodics, flips, ragged_at = event["shape"]
                loop.shape = Shape(
                    tuple(PeriodicBranch(*periodic) for periodic in periodics),
                    tuple(flips),
                    ragged_at,
                )
                loop.clock_s, loop.iterations = event["clock_s"], sum(gap)
            case "batch":
                loop.batch = PoolRun(*(event[name] for name in PoolRun._fields))
                if event["skipped"] is not None:
                    gap = Gap(loop.iterations, event["skipped"])
                    # It counts from the last wave, as the workers may be gone just after.
                    loop.jumps.append(Jump(gap, loop.strides[-1].from_s, event["optional"]))
            case "held":
                filling = Filling(event["at_s"], event["held_bytes"], event["asked_bytes"])
                loop.fillings.append(self.fillings.setdefault(event["name"], filling))
                return
            case "end":
                loop.to_s, loop.iterations = event["at_s"], event["iterations"]
        loop.own_s = event["own_s"] - self.own_before_s[event["id"]]

    def _place(self, event: Event) -> SourceLine:
        return SourceLine(event["file"].removeprefix(self.prefix), event["line"])
