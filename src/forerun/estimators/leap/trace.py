"""Read the events that the guest wrote into a tree of processes and loops."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from forerun.domain.errors import ForerunError
from forerun.domain.files import FileUse
from forerun.estimators.probing.untrusted import trace_lines
from forerun.guest import events
from forerun.guest.costs import Gap, PeriodicBranch, Shape
from forerun.guest.events import PoolRun, Stride
from forerun.guest.loop import ENGAGE_S
from forerun.guest.opened import OPENED_FILE
from forerun.guest.size_law import ItemSizes

NO_AUDIT = events.Audit([], [], [], None)


class SourceLine(NamedTuple):
    file: str
    line: int


class Jump(NamedTuple):
    gap: Gap
    at_s: float
    optional: bool = False  # the real job may stop before it
    filler_bytes: int = 0


class Marked(NamedTuple):
    """When the job began a statement. `own_s` is the guest's overhead until then."""

    place: SourceLine
    at_s: float
    own_s: float
    mark: events.Mark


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
    foreign: bool = False  # a library or a loader sets its length
    refilled: bool = False  # at its end it really takes the memory that it skipped
    batch: PoolRun | None = None
    iterations: int = 0
    bound: int | None = None
    left_bound: int | None = None  # the bound that it stopped short of, on its data
    audit: events.Audit = NO_AUDIT
    sizes: ItemSizes | None = None
    warm_from: int = 0
    shape: Shape = field(default_factory=Shape)
    clock_s: float | None = None  # what the gaps cost, where the loop ends on a time limit
    spread: events.Spread | None = None
    candidates: list[tuple[str, int, float]] = field(default_factory=list)
    strides: list[Stride] = field(default_factory=list)
    jumps: list[Jump] = field(default_factory=list)
    fillings: list[Filling] = field(default_factory=list)
    inner: list["LoopRun"] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.to_s < math.inf

    @property
    def has_own_trend(self) -> bool:
        """The guest has extended a booster's falling cost already."""
        return self.spread is not None and self.spread.factor != 1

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
    follows: bool = False  # it jumps when another rank does
    peak_tensor_bytes: int = 0
    peak_reserved_bytes: int = 0
    added: list[tuple[float, events.Added]] = field(default_factory=list)
    loops: list[LoopRun] = field(default_factory=list)  # the outermost ones
    marks: list[Marked] = field(default_factory=list)
    tables: list[tuple[float, events.Table]] = field(default_factory=list)  # and when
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
    """Follows the files as they grow."""

    def __init__(self, folder: Path) -> None:
        self.trace = Trace()
        self._folder = folder
        self._files: dict[str, _ProcessReader] = {}

    def read(self) -> Trace:
        # A parent starts before its children, and its name ends in that time.
        for path in sorted(self._folder.glob("*.jsonl"), key=lambda p: p.stem.partition("-")[2]):
            reader = self._files.setdefault(path.stem, _ProcessReader(self.trace))
            lines = trace_lines(path, reader.offset)
            reader.offset += sum(map(len, lines))
            try:
                for kind, at_s, own_s, loop, fields in map(json.loads, lines):
                    event = events.KINDS[kind](*fields)
                    if isinstance(event, events.ProcessStart):
                        reader.process.from_s, parent = event.from_s, self._files.get(event.parent)
                        siblings = parent.process.children if parent else self.trace.roots
                        siblings.append(reader.process)
                    reader.take(event, at_s, own_s, loop)
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                message = "The job wrote over the probe's trace, so nothing can be made of it."
                raise ForerunError("bad_trace", message) from None
        return self.trace

    def file_use(self) -> FileUse:
        use = FileUse()
        for how, path in map(json.loads, trace_lines(self._folder / OPENED_FILE)):
            if how != "read" or path not in use.written:
                getattr(use, how).add(path)
        return use


class _ProcessReader:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.process = ProcessRun()
        self.offset = 0
        self.loops: dict[int, LoopRun] = {}
        self.own_before_s: dict[int, float] = {}
        self.fillings: dict[int, Filling] = {}

    def take(self, event: tuple[Any, ...], at_s: float, own_s: float, number: int) -> None:
        process = self.process
        if isinstance(event, events.Stack):  # It is no sign of progress.
            self.trace.stacks.append((at_s, [self._place(*frame) for frame in event.frames]))
            process.answered_s = at_s
            return
        process.to_s, process.own_s = at_s, own_s
        match event:
            case events.GuestLoaded():
                process.own_from_s, process.own_bytes = event.from_s, max(event.own_bytes, 0)
            case events.Peaks():
                process.peak_tensor_bytes = max(process.peak_tensor_bytes, event.tensor_bytes)
                process.peak_reserved_bytes = max(process.peak_reserved_bytes, event.reserved_bytes)
            case events.Note(code="runs_tasks"):
                process.runs_tasks = True
            case events.Note(code="follows_rank"):
                process.follows = True
            case events.Note():
                self.trace.notes.append((event.code, place := self._place(event.file, event.line)))
                if event.error:
                    self.trace.faults[place] = event.error[:200]
            case events.Mark():
                process.marks.append(Marked(self._place(*event[:2]), at_s, own_s, event))
            case events.Table():
                process.tables.append((at_s, event))
            case events.Added():
                process.added.append((at_s, event))
            case events.Held():
                self.fillings[event.name] = Filling(at_s, event.held_bytes, event.asked_bytes)
                self.loops[number].fillings.append(self.fillings[event.name])
            case events.Freed():
                self.fillings[event.name].freed_s = event.at_s
            case events.LoopStart():
                traits: dict[str, Any] = event.traits
                loop = LoopRun(self._place(event.file, event.line), event.from_s, **traits)
                self.loops[number], self.own_before_s[number] = loop, event.own_before_s
                outer = self.loops.get(event.parent)
                (outer.inner if outer else process.loops).append(loop)
            case _ if number in self.loops:
                self.loops[number].own_s = own_s - self.own_before_s[number]
                _update(self.loops[number], event, at_s)

    def _place(self, file: str, line: int) -> SourceLine:
        return SourceLine(file, line)


def _update(loop: LoopRun, event: tuple[Any, ...], at_s: float) -> None:
    match event:
        case Stride():
            loop.strides.append(event)
            loop.bound, loop.iterations = event.bound, event.start + event.size
        case events.WarmedUp():
            loop.warm_from = event.start
        case events.Skip():
            gap = Gap(event.start, event.size)
            loop.jumps.append(Jump(gap, at_s, event.optional, event.filler_bytes))
            periodics, flips, ragged_at, largest = event.shape
            periodics = tuple(map(PeriodicBranch._make, periodics))
            loop.shape = Shape(periodics, tuple(flips), ragged_at, tuple(largest))
            loop.clock_s, loop.iterations = event.clock_s, sum(gap)
        case events.Audit():
            loop.audit, loop.sizes = event, ItemSizes(*event.sizes) if event.sizes else None
            # What is padded last has been growing all along, and the job may end before a sample.
            most = max((jump.gap.size for jump in loop.jumps), default=0)
            large = [jump.at_s for jump in loop.jumps if 2 * jump.gap.size >= most]
            for filling in loop.fillings:
                if large and loop.strides and filling.from_s >= loop.strides[-1].to_s:
                    filling.from_s = large[-1]
        case events.LeftEarly():
            loop.left_bound = event.bound
        case PoolRun():
            loop.batch = event
            if event.skipped is not None:
                # It counts from the last wave, as the workers may be gone just after.
                gap = Gap(loop.iterations, event.skipped)
                loop.jumps.append(Jump(gap, loop.strides[-1].from_s, event.optional))
        case events.Spread():
            loop.spread = event
        case events.Candidates():
            loop.candidates = event.shares
        case events.LoopEnd():
            loop.to_s, loop.iterations = at_s, event.iterations
