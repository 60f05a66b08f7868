"""Log what the job asks of the card, and keep the clock that it would read beside a real one.

Each process that uses the card writes one file of JSON lines, a line for each `timing.Burst`:

| key | meaning |
|---|---|
| at_s, real_s | the monotonic clock at its end, and the time used so far without the guest's own |
| lead_s, waits, joins, batch_s | as in `Burst` |
| new, kernels | the kernels first seen in it, and how often each ran, by its index |
| memory | the allocator's events |
| places, holders | source lines by the first request made there; requests by what holds them |
| notes | code, detail, file and line of each thing that bears on confidence |
| totals | named amounts, such as the bytes of weights that the host was spared |
"""

from __future__ import annotations

import json
import os
import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic
from types import FrameType
from typing import Any

from .allocator import EMPTY_CACHE, MIB, Allocator, rounded
from .timing import Hardware, Kernel, Timeline, burst_of, kernel_s

SUFFIX = ".card"
SHORT_S = 3e-4  # a shorter gap between launches is part of what a launch costs
FLUSH_S = 0.02
MOST_NOTES = 200
_HOME = os.path.dirname(os.path.dirname(__file__)) + os.sep + "_forerun"
_STANDARD = os.path.dirname(os.__file__) + os.sep


class Recorder:
    card: Hardware
    count: int  # of cards

    def start(self, folder: str, card: Hardware, count: int, cores: float, clock: Any) -> None:
        """`clock` is the guest's."""
        self.cores = cores  # that the job's workers may use
        self.folder, self.card, self.count, self.clock = folder, card, count, clock
        self.host_call_s = 0.0  # what we add to each of PyTorch's calls on the host
        self.kernels: list[Kernel] = []
        self._indices: dict[Kernel, int] = {}
        self._times_s: list[float] = []
        self.begin_process()

    def begin_process(self) -> None:
        self.used = False
        self.timeline = Timeline()
        self.host_calls = self.requests = self.tensor_bytes = self._depth = 0
        self.totals: defaultdict[str, float] = defaultdict(float)
        self._path = os.path.join(self.folder, f"{self.clock.started_s!r}{SUFFIX}")
        self.launched: Counter[int] = Counter()
        self._counts: defaultdict[int, int] = defaultdict(int)
        self._events = array("q")  # not yet written: kept, they would pass for the job's growth
        self._allocator: Allocator | None = None
        self._replayed = self._written_kernels = 0
        self._places: dict[int, tuple[str, int]] = {}
        self._place = ("", 0)
        self._holders: defaultdict[str, list[int]] = defaultdict(list)
        self._notes: list[tuple[str, str, str, int]] = []
        self._said: set[tuple[str, str, str, int]] = set()
        self._lead_s = self._ahead_s = self._paused_s = 0.0
        self._started_s = self._lap_s = self._flushed_s = self._real_s()
        self._queued_s = queued_s()

    # The host's time. Whatever passes between `enter` and `leave` is ours, not the job's.

    def enter(self) -> None:
        self._depth += 1
        if self._depth == 1:
            gap_s = max(self._lap() - self.host_calls * self.host_call_s, 0.0)
            self.host_calls = 0
            if self._counts and gap_s > SHORT_S:
                self.flush(before_s=gap_s)
            if not self._counts:
                self._lead_s += gap_s

    def leave(self) -> None:
        if self._depth == 1:
            if self._counts and self._lap_s - self._flushed_s > FLUSH_S:
                self.flush()
            self._lap()
        self._depth -= 1

    __enter__ = enter

    def __exit__(self, *_: object) -> None:
        self.leave()

    def pause(self) -> None:
        """Unlike `enter`, this may come in the middle of any other method."""
        self._paused_s = monotonic()

    def resume(self) -> None:
        self._lap_s += monotonic() - self._paused_s

    def spend(self, host_s: float) -> None:
        """Work on the host that we left out."""
        if self._counts:
            self.flush()
        self._lead_s += host_s

    def _real_s(self) -> float:
        return monotonic() - float(self.clock.overhead.now_s())

    def _lap(self) -> float:
        """The time since the last lap, less any wait for a core: that is this machine's alone."""
        before_s, self._lap_s = self._lap_s, self._real_s()
        took_s = self._lap_s - before_s
        if took_s > SHORT_S:
            before_s, self._queued_s = self._queued_s, queued_s()
            took_s -= self._queued_s - before_s
        return took_s

    # The card's time

    def indices(self, kernels: Iterable[Kernel]) -> tuple[int, ...]:
        kernels = list(kernels)
        for kernel in kernels:
            if kernel not in self._indices:
                self._indices[kernel] = len(self.kernels)
                self.kernels.append(kernel)
                self._times_s.append(kernel_s(kernel, self.card))
        return tuple(self._indices[kernel] for kernel in kernels)

    def launch(self, indices: tuple[int, ...]) -> None:
        for index in indices:
            self._counts[index] += 1

    def run(self, *kernels: Kernel) -> None:
        self.launch(self.indices(kernels))

    def wait(self) -> None:
        if self._counts or self.timeline.now_s > self.timeline.host_s:
            self.flush(waits=True)

    def mark(self) -> None:
        """Bring the log and the job's clock up to date, without making the job wait."""
        with self:
            self.flush()

    def flush(self, *, before_s: float = 0.0, **ending: Any) -> None:
        """End the burst, `before_s` ago. `ending` holds fields of `Burst`."""
        counts, self._counts = self._counts, defaultdict(int)
        host: dict[str, Any] = {"lead_s": self._lead_s, **ending}
        self._lead_s = 0.0
        self.launched.update(counts)
        self.timeline.add(burst_of(counts, self.kernels, self._times_s)._replace(**host))
        self._flushed_s = self._real_s()
        real_s = self._flushed_s - self._started_s - before_s
        ahead_s = self.timeline.now_s - real_s
        self.clock.skipped_s += ahead_s - self._ahead_s
        self._ahead_s = ahead_s
        if self.used:
            self._write({"at_s": monotonic() - before_s, "real_s": real_s, **host}, counts)
        else:  # The first line has to hold all that came before it.
            self._lead_s, self.timeline = self.timeline.now_s, Timeline()

    def _write(self, line: dict[str, Any], counts: dict[int, int]) -> None:
        try:
            descriptor = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        except OSError:  # The job has used up its descriptors; it must not fail for us.
            return
        if self._allocator:
            self._replay(self._allocator)
        # A collection may free a tensor at any moment, and so add an event.
        events = self._events[: self._replayed if self._allocator else None]
        del self._events[: len(events)]
        new = self.kernels[self._written_kernels :]
        self._replayed, self._written_kernels = 0, self._written_kernels + len(new)
        line.update(new=new, kernels=counts, memory=events.tolist(), totals=self.totals)
        line.update(places=self._places, holders=self._holders, notes=self._notes)
        self._places, self._holders, self._notes = {}, defaultdict(list), []
        text = json.dumps({key: value for key, value in line.items() if value}) + "\n"
        os.write(descriptor, text.encode())
        os.close(descriptor)

    # The card's memory

    def allocate(self, size_bytes: int) -> int:
        self.used = True
        self.requests += 1
        self.tensor_bytes += rounded(size_bytes)
        self._events.append(size_bytes)
        if (size_bytes >= MIB or self.requests == 1) and (place := job_place()) != self._place:
            self._places[self.requests] = self._place = place
        return self.requests

    def free(self, request: int, size_bytes: int) -> None:
        self.tensor_bytes -= rounded(size_bytes)
        self._events.append(-request)

    def scratch(self, size_bytes: float) -> None:
        """Memory that a kernel takes while it runs."""
        if size_bytes >= 1:
            self.free(self.allocate(int(size_bytes)), int(size_bytes))

    def empty_cache(self) -> None:
        self._events.append(EMPTY_CACHE)

    def hold(self, request: int, holder: str) -> None:
        self._holders[holder].append(request)

    def allocator(self) -> Allocator:
        """Brought up to date only for a job that asks about its memory."""
        with self:
            if self._allocator is None:
                self._allocator = Allocator()
                with suppress(FileNotFoundError), open(self._path, "rb") as log:
                    for line in log:
                        for event in json.loads(line).get("memory", ()):
                            self._allocator.apply(event)
            self._replay(self._allocator)
            return self._allocator

    def _replay(self, allocator: Allocator) -> None:
        while self._replayed < len(self._events):
            allocator.apply(self._events[self._replayed])
            self._replayed += 1

    def note(self, code: str, detail: str = "") -> None:
        note = (code, detail, *job_place())
        if note not in self._said and len(self._said) < MOST_NOTES:
            self._said.add(note)
            self._notes.append(note)


def job_place() -> tuple[str, int]:
    """The innermost line of the job's own code, or else the outermost of a library."""
    frame: FrameType | None = sys._getframe(2)
    place = ("", 0)
    while frame:
        file = frame.f_code.co_filename
        if "-packages/" in file:
            place = file, frame.f_lineno
        elif not file.startswith((_HOME, _STANDARD, "<frozen", os.path.dirname(__file__))):
            return file, frame.f_lineno
        frame = frame.f_back
    return place


def queued_s() -> float:
    """How long this process's main thread has waited for a core."""
    try:
        descriptor = os.open("/proc/self/schedstat", os.O_RDONLY)
    except OSError:
        return 0.0
    try:
        return int(os.read(descriptor, 128).split()[1]) / 1e9
    finally:
        os.close(descriptor)


def ours(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose time is the stand-in's."""

    def timed(*args: Any, **kwargs: Any) -> Any:
        with recorder:
            return function(*args, **kwargs)

    return timed


recorder = Recorder()
