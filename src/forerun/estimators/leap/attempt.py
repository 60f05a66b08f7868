"""Run the job once under the guest, and watch it."""

import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from forerun.domain.measurement import Sample
from forerun.estimators.leap.discovery import Discovery
from forerun.estimators.leap.injection import PYTHON_NAME, GuestConfig, inject
from forerun.estimators.leap.phases import where
from forerun.estimators.leap.timeline import tally
from forerun.estimators.leap.trace import Trace, TraceReader
from forerun.estimators.leap.truncated_loops import echoed
from forerun.estimators.probing.context import Probe
from forerun.sandbox.session import Job, Outcome

LOOK_S = 0.5
MOST_DISCOVERIES = 3
IDLE_CORES = 0.02
HANG_S = 10.0  # idle for this long after a leap, and far longer than any stride so far


@dataclass(frozen=True, kw_only=True)
class Attempt:
    orders: GuestConfig
    outcome: Outcome
    trace: Trace
    started_s: float
    hung: bool  # it waited for something that a leap took away
    cut: bool  # it was ended for another method
    discovered: frozenset[str] = frozenset()  # it was ended to have these files rewritten
    interrupted: bool = False
    asleep: bool = False  # at the last look
    idle_s: float  # at its end, without work or progress
    unentered: tuple[str, ...]  # Pythons that ran without the guest

    @property
    def finished(self) -> bool:
        return not self.outcome.stopped and self.outcome.measurement.exit_code == 0


def attempt(probe: Probe, orders: GuestConfig, is_enough: Callable[[Job, Trace], bool]) -> Attempt:
    """`is_enough` looks on, and may end the attempt for the sake of another method."""
    workload = probe.workload.at(probe.workload.knobs)
    probe.runs += 1
    folder = probe.sandbox.channel / f"attempt-{probe.runs}"
    job = probe.sandbox.start(
        inject(workload, folder, orders, probe.deadline_s), timeout_s=max(probe.left_s, 0.1)
    )
    reader = TraceReader(folder)
    idleness, census = Idleness(job.started_at_s), _Census(folder)
    discovery = Discovery(probe.policy.budget_s)
    hung = cut = interrupted = asleep = False
    try:
        while not (hung or cut or discovery.files) and not job.wait(LOOK_S):
            trace = reader.read()
            census.look(job)
            if sample := job.latest():
                idleness.look(sample, trace)
                hung = _hangs(trace, idleness.idle_s)
                asleep = (
                    any(map(_sleeps, job.pids()))
                    if idleness.idle_s > 1 and not asleep
                    else idleness.idle_s > 1
                )
                if probe.on_progress:
                    _tell(probe, trace, job, sample)
                cut = is_enough(job, trace)
                if orders.leap and not cut and not orders.held and probe.runs < MOST_DISCOVERIES:
                    discovery.look(job, trace, probe.left_s)
    except KeyboardInterrupt as stop:
        interrupted = stop.args in ((), (signal.SIGINT,)) and any(reader.trace.loops())
        if not interrupted:
            raise
    outcome, trace = job.finish(), reader.read()
    probe.sandbox.files.add(reader.file_use())
    probe.distorted |= bool(trace.leapt())
    trace.notes += [("short_result", place) for place in echoed(trace)]
    return Attempt(
        orders=orders,
        outcome=outcome,
        trace=trace,
        started_s=job.started_at_s,
        hung=hung,
        interrupted=interrupted,
        asleep=asleep,
        cut=cut and outcome.measurement.exit_code != 0,
        discovered=discovery.files if outcome.measurement.exit_code else frozenset(),
        idle_s=idleness.idle_s,
        unentered=census.unentered() if orders.enter else (),
    )


def _sleeps(pid: int) -> bool:
    """It waits for a time to pass, and not for input. Some kernels don't tell, and say 0."""
    with suppress(OSError):
        place = Path(f"/proc/{pid}/wchan").read_text()
        return "nanosleep" in place or place == "0"
    return False


def _hangs(trace: Trace, idle_s: float) -> bool:
    """Only work shared with others can hang for a leap; a job on its own is just asleep."""
    shared = sum(1 for _ in trace.processes()) > 1 or any(
        c == "parallel_work" for c, _ in trace.notes
    )
    return shared and idle_s > HANG_S and bool(trace.leapt())


def _tell(probe: Probe, trace: Trace, job: Job, sample: Sample) -> None:
    now_s = time.monotonic()
    running = [loop for loop in trace.loops() if not loop.finished]
    innermost = max(running, key=lambda loop: loop.from_s, default=None)
    idle = "running" if any(trace.loops()) else "starting"
    skipped_s = tally(trace, (), now_s, with_pending=False).extra.wall_s
    ahead_s = tally(trace, (), now_s).extra.wall_s
    probe.tell(
        f"timing {where(innermost.place, probe.workload.cwd)}" if innermost else idle,
        covered_s=now_s - job.started_at_s + skipped_s,
        ram_bytes=sample.ram_bytes,
        expected_s=now_s - job.started_at_s + ahead_s if ahead_s > 0 else None,
    )


class Idleness:
    """How long the job has used no CPU or GPU and finished no iteration."""

    def __init__(self, started_s: float) -> None:
        self.idle_s = 0.0
        self._busy_s = started_s
        self._recent: deque[Sample] = deque(maxlen=4)

    def look(self, sample: Sample, trace: Trace) -> None:
        self._recent.append(sample)
        first = self._recent[0]
        worked_s = sample.cpu_s - first.cpu_s + (sample.gpu_busy_s or 0) - (first.gpu_busy_s or 0)
        if worked_s > IDLE_CORES * (sample.at_s - first.at_s):
            self._busy_s = first.at_s
        self._busy_s = max([self._busy_s, *(process.to_s for process in trace.processes())])
        self.idle_s = sample.at_s - self._busy_s


class _Census:
    """Finds the job's Python processes that never checked in."""

    def __init__(self, folder: Path) -> None:
        self._commands: dict[str, str] = {}  # by the pid that the job sees
        self._folder = folder
        self._looks: dict[int, int] = {}

    def look(self, job: Job) -> None:
        for pid in job.pids():
            self._looks[pid] = self._looks.get(pid, 0) + 1
            if self._looks[pid] == 3:  # By now it has started, or it is no Python.
                with suppress(psutil.Error, OSError):
                    self._check(psutil.Process(pid))

    def _check(self, process: psutil.Process) -> None:
        words = process.cmdline()
        if not words or not PYTHON_NAME.fullmatch(Path(process.exe()).name):
            return
        parent = process.parent()
        if parent and parent.cmdline() == words:  # A fork has the guest if its parent does.
            return
        status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        inner_pid = next((line.split()[-1] for line in status if line.startswith("NSpid")), None)
        command = " ".join([Path(words[0]).name, *words[1:4]])[:80]
        self._commands[inner_pid or str(process.pid)] = command

    def unentered(self) -> tuple[str, ...]:
        """Asked at the end, since under a small CPU limit a Python takes long to check in."""
        entered = {path.name.partition("-")[0] for path in self._folder.glob("*.jsonl")}
        return tuple({words: None for pid, words in self._commands.items() if pid not in entered})
