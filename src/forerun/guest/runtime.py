"""The parts that one process of the job shares during a probe, and the loops it is in."""

from __future__ import annotations

import os
from _thread import get_ident
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, Protocol

from . import loop_budget
from .cache_misses import Misses
from .clock import Clock
from .events import LoopStart, Settings, TraceWriter
from .files import ShortFiles
from .padding import Paddings
from .running import RunningLoop
from .sites import LoopSite
from .threshold_branches import Thresholds
from .user_code import UserCode


class RunningTask(NamedTuple):
    """One of a pool's tasks that is running here. Whoever sent it accounts for its loops."""

    cap_s: float
    depth: int  # the loops that were running before it
    from_s: float


class HeldWork(Protocol):
    """A pool's tasks, kept back until the job waits for them."""

    def release(self) -> None: ...
    def settle(self) -> None: ...


class WorkQueues(Protocol):
    """The queues from which the job's own threads take their work."""

    def is_fed_too_fast(self) -> bool: ...
    def consumers(self) -> list[Any]: ...


class Runtime:
    def __init__(self, channel: str, settings: Settings, read_clock: Callable[[], float]) -> None:
        self.settings, self.code = settings, UserCode()
        self.clock = Clock(read_clock, settings.deadline_s)
        self.trace = TraceWriter(channel, self.clock)
        self.paddings, self.misses = Paddings(self.trace), Misses(self.clock)
        self.thresholds = Thresholds(self.clock, self.paddings)
        self.short_files = ShortFiles(self.trace)
        self.queues: WorkQueues | None = None
        self._leave_loops()

    def forked(self) -> None:
        """The parent's loops go on in a fork, but are not ours to account for."""
        self.clock.begin_process()
        self.trace.begin_process()
        self.paddings.kept.clear()
        self._leave_loops()

    def _leave_loops(self) -> None:
        self.pid = os.getpid()
        self.thread = self.misses.thread = get_ident()
        self.stack: list[RunningLoop] = []
        self.task: RunningTask | None = None
        self.deferred: HeldWork | None = None

    def site(self, key: str, place: tuple[str, int]) -> LoopSite:
        """For a loop that is not in the user's source."""
        if key not in self.code.sites:
            self.code.sites[key] = LoopSite(*place)
            self.code.sites[key].held = self.settings.holds(*place)
        return self.code.sites[key]

    def innermost(self) -> RunningLoop | None:
        return self.stack[-1] if len(self.stack) > (self.task.depth if self.task else 0) else None

    def user_place(self, frame: FrameType) -> tuple[str, int]:
        """The line of the user's code that led to this frame, or else the frame's own."""
        caller: FrameType | None = frame
        while caller and caller.f_code.co_filename not in self.code.files:
            caller = caller.f_back
        return (caller or frame).f_code.co_filename, (caller or frame).f_lineno

    def cap_s(self, parent: RunningLoop | None, from_s: float) -> float:
        """The most real time for a loop or a pool that starts at `from_s`."""
        if parent:
            return loop_budget.part_s(parent.iteration_cap_s(), from_s - parent.stride_started_s)
        most_s = loop_budget.MOST_S
        if self.task:
            most_s = loop_budget.part_s(self.task.cap_s, self.clock.read() - self.task.from_s)
        return min(most_s, loop_budget.SHARE_OF_BUDGET * self.clock.budget_left_s)

    def engage(self, loop: RunningLoop | None) -> int:
        """Tell the host of a loop that has proved long, and of those around it. Its number."""
        if loop and not loop.id:
            with self.clock.overhead:
                parent, source, site = self.engage(loop.parent), loop.source, loop.site
                loop.cap_s = self.cap_s(loop.parent, loop.started_s)
                loop.bound = None if (left := source.left()) is None else left + 1
                traits = {
                    "sliced": source.sliced,
                    "in_task": self.task is not None,
                    "foreign": source.adapted or source.loads,
                    "refilled": source.refills,
                }
                loop.id = self.trace.announce(
                    LoopStart(site.file, site.line, parent, loop.started_s, loop.own_s, traits)
                )
        return loop.id if loop else 0
