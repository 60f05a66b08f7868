"""Watch the commands that are running: note their memory, and deal with those that take long."""

import signal
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from forerun.domain.workload import Workload
from forerun.estimators.progress.pace import Pace
from forerun.estimators.progress.watch import GaugeWatch
from forerun.estimators.shell.guests import PythonGuest
from forerun.estimators.shell.orders import Allowances, Orders
from forerun.estimators.shell.shortening import data_files
from forerun.estimators.shell.spans import Run, Span
from forerun.estimators.shell.view import Process, View, stop
from forerun.sandbox.session import Job

WATCH_AFTER_S = 0.3
STEADY = 0.12  # a pace's error, as a share of the time still to come
PATIENCE = 3  # times the allowance, for a pace that is not steady
KILL_AFTER_S = 3.0
NEARLY_DONE = 1.5  # times the allowance


class TooLong(NamedTuple):
    """A stage that calls for another trial, on shorter inputs."""

    keys: frozenset[str]
    input_bytes: int  # 0 where its inputs are short already
    unnamed: dict[str, list[str]]  # by command, the inputs that its words don't name


@dataclass
class _Part:
    """What a `GaugeWatch` needs of a job, for one stage of it."""

    job: Job
    started_at_s: float
    processes: list[int] = field(default_factory=list)
    output: str = ""

    def pids(self) -> list[int]:
        return self.processes

    def fresh_output(self) -> str:
        fresh, self.output = self.output, ""
        return fresh

    def __getattr__(self, name: str) -> object:
        return getattr(self.job, name)


@dataclass
class _Watched:
    part: _Part
    gauges: GaugeWatch | None = None
    stopped_s: float | None = None
    memory: list[tuple[float, int]] = field(default_factory=list)  # the peak so far, by time
    reserved_bytes: int = 0
    read: set[str] = field(default_factory=set)


class StageWatch:
    def __init__(
        self, job: Job, view: View, workload: Workload, orders: Orders, allowances: Allowances
    ) -> None:
        self.partial: dict[str, float] = {}  # files whose writer was stopped, and their share
        self._job, self._view, self._workload = job, view, workload
        self._orders, self._allowances = orders, allowances
        self._watched: dict[Span, _Watched] = {}

    def look(self, commands: list[Span]) -> TooLong | None:
        """`commands` are the programs that are running."""
        owned = self._note_memory(commands)
        stages = defaultdict(list)
        for span in commands:
            stages[span.parent, span.site.pipeline or span.id].append(span)
        output = self._job.fresh_output()
        for members in stages.values():
            first = members[0]
            watched = self._watched.setdefault(first, _Watched(_Part(self._job, first.from_s)))
            watched.memory.append((time.monotonic(), sum(_run(s).ram_bytes for s in members)))
            watched.reserved_bytes = sum(p.reserved_bytes for s in members for p in owned[s])
            watched.part.processes = [p.pid for span in members for p in owned[span]]
            # Where stages run side by side, nothing tells whose counter is printed.
            watched.part.output = (watched.part.output + output)[-(2**16) :] * (len(stages) == 1)
            if too_long := self._judge(members, watched):
                return too_long
        self._watched = {span: found for span, found in self._watched.items() if span.to_s is None}
        return None

    def _note_memory(self, commands: list[Span]) -> dict[Span, list[Process]]:
        owned: dict[Span, list[Process]] = defaultdict(list)
        if not commands:
            return owned
        processes = {process.pid: process for process in self._view.processes()}
        askers = {span.pid: span for span in commands}
        for process in processes.values():
            above = processes.get(process.parent)
            while above and above.inner_pid not in askers:
                above = processes.get(above.parent)
            if above and process.inner_pid not in askers:
                owned[askers[above.inner_pid]].append(process)
        for span, found in owned.items():
            run = _run(span)
            now_bytes = sum(process.ram_bytes for process in found)
            run.ram_bytes = max(run.ram_bytes, now_bytes, *(p.peak_bytes for p in found))
        return owned

    def _judge(self, members: list[Span], watched: _Watched) -> TooLong | None:
        now_s, first = time.monotonic(), members[0]
        if watched.stopped_s is not None:
            if now_s > watched.stopped_s + KILL_AFTER_S:
                stop(watched.part.processes, signal.SIGKILL)
            return None
        if (ran_s := now_s - first.from_s) < WATCH_AFTER_S:
            return None
        if watched.gauges is None:
            words = max((_run(span).words for span in members), key=lambda w: "ffmpeg" in w[0])
            stage = replace(self._workload, command=tuple(words))
            watched.gauges = GaugeWatch(stage, cast(Job, watched.part))
        watched.gauges.look()
        watched.read |= {
            file.path.removeprefix(self._job.copies) for file in watched.gauges.offsets.reading
        }
        guests = [guest for span in members if (guest := _run(span).guest) and guest.has_started()]
        allowed_s = self._allowances.guest_s if guests else self._allowances.stage_s
        allowed_s *= 1.5 if first.shortened_ns and not guests else 1
        if ran_s < allowed_s or first.site.key in self._orders.known_to_end:
            return None
        if any(guest.has_skipped() for guest in guests):
            return None
        pace = watched.gauges.pace()
        if pace and not pace.gauge.partial and pace.left_s < NEARLY_DONE * allowed_s:
            return None
        if too_long := self._to_shorten(members, watched.read):
            return too_long
        if pace and self._tells_all(pace, members, overdue=ran_s > PATIENCE * allowed_s):
            self._stop(members, watched, pace)
        return None

    def _to_shorten(self, members: list[Span], read: set[str]) -> TooLong | None:
        siblings = members[0].parent.children if members[0].parent else members
        pipeline = members[
            0
        ].site.pipeline  # Its reader may have ended, with the rest still at work.
        stage = [s for s in siblings[-20:] if s.run and pipeline and s.site.pipeline == pipeline]
        stage = stage or members
        if any(span.site.key in self._orders.whole for span in stage):
            return None
        sizes_bytes, unnamed = {}, {}
        for span in stage:
            run = _run(span)
            inputs = {path: run.inputs[path] for path in run.unshortened}
            if not data_files(inputs, self._view) and not span.shortened_ns and span in members:
                opened = run.guest.read_files() if isinstance(run.guest, PythonGuest) else read
                inputs = {path: self._view.file_bytes(path) or 0 for path in opened}
            if paths := data_files(inputs, self._view):
                sizes_bytes[span.site.key] = sum(inputs[path] for path in paths)
                unnamed[span.site.key] = [path for path in paths if path not in run.inputs]
        # A file that only one task reads can't be found for the others.
        if any(unnamed.values()) and members[0].tasks_around:
            return None
        if fresh := sizes_bytes.keys() - self._orders.shortened:
            return TooLong(frozenset(fresh), max(sizes_bytes[key] for key in fresh), unnamed)
        if own := {span.site.key for span in stage} & self._orders.shortened:
            return TooLong(frozenset(own), 0, {})
        return None

    def _tells_all(self, pace: Pace, members: list[Span], *, overdue: bool) -> bool:
        gathers = any(_run(span).words[0] in ("sort", "shuf", "tac") for span in members)
        if pace.gauge.partial or pace.slowing or gathers or any(s.site.feeds for s in members):
            return False
        return overdue or pace.error_s <= STEADY * pace.left_s

    def _stop(self, members: list[Span], watched: _Watched, pace: Pace) -> None:
        assert watched.gauges is not None
        share = (pace.to_s - members[0].from_s) / (pace.to_s - members[0].from_s + pace.left_s)
        for path in watched.gauges.offsets.writing:
            self.partial[path.removeprefix(self._job.copies)] = share * min(
                _run(span).input_share for span in members
            )
        for span in members:
            _run(span).pace = pace
        largest = max(map(_run, members), key=lambda run: run.ram_bytes)
        largest.unseen_bytes = _growth_bytes(watched, pace.left_s)
        watched.stopped_s = time.monotonic()
        stop(watched.part.processes, signal.SIGTERM)


def _growth_bytes(watched: _Watched, left_s: float) -> float:
    """What a stopped stage would still gain, if it gained in both of the last two thirds."""
    memory = watched.memory
    (from_s, first), (_, middle), (to_s, last) = (
        memory[n * (len(memory) - 1) // 3] for n in (1, 2, 3)
    )
    if not first < middle < last:
        return 0.0
    grown_bytes = (last - first) / (to_s - from_s) * left_s
    # A compressor asks for all its memory at once, and then fills it.
    compresses = watched.gauges is not None and watched.gauges.programs.compresses
    return min(grown_bytes, max(watched.reserved_bytes - last, 0)) if compresses else grown_bytes


def _run(span: Span) -> Run:
    assert span.run is not None
    return span.run
