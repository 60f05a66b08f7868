"""One running job in a sandbox."""

import resource
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from forerun.domain.errors import ForerunError
from forerun.domain.files import FileUse
from forerun.domain.measurement import Measurement, Sample
from forerun.domain.notices import Code, Notice
from forerun.domain.workload import Limits, Workload
from forerun.sandbox.ceilings import Ceilings
from forerun.sandbox.cgroup import JobCgroup, limit_not_enforced
from forerun.sandbox.helper import protocol
from forerun.sandbox.helper.files import remove_tree
from forerun.sandbox.helper.protocol import JobSpec
from forerun.sandbox.launch import Supervisor
from forerun.sandbox.overhead import OverheadGauge
from forerun.sandbox.scratch import Scratch
from forerun.sandbox.watch import CeilingWatch, Stop
from forerun.telemetry.gpu import GpuWatch
from forerun.telemetry.meter import Meter
from forerun.telemetry.opens import FileWatch

_WATCH_INTERVAL_S = 0.05
_KILL_TIMEOUT_S = 5.0
_KILLED = 137
_FAULTS = {
    protocol.UNREADABLE_PROCESS: "The sandbox could not follow the job's process {!r}, which "
    "changed its user or may be run but not read. It saw no files, so there is no forecast. "
    "Probe the command that it starts, or measure a real run with `forerun run`.",
    protocol.TOO_LARGE_TO_COPY: "The job changes {}, and the scratch disk has no room for a "
    "throw-away copy of it, so there is no forecast. Set FORERUN_SCRATCH to a folder with twice "
    "its size free.",
    protocol.PROGRAM_BARRED: "The job runs {}, whose throw-away copy lies on a disk that is "
    "mounted noexec, so there is no forecast. Set FORERUN_SCRATCH to a folder on another disk.",
}


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a job went."""

    measurement: Measurement
    samples: tuple[Sample, ...]
    output: str  # the tail of its standard output and error
    stopped: Stop | None
    memory_limit_bytes: int | None  # the limit in force, asked for or protective
    guarded_share: float = 0.0  # how much of its time it waited for the sandbox, where notable


class Job:
    """Made by `Sandbox.start`. Its limits hold whether or not anyone waits for it.

    Seen from outside, as in /proc, a file that a traced job has changed lies at `copies` + its
    path. For a job on overlays, `copies` is empty.
    """

    def __init__(
        self,
        spec: JobSpec,
        scratch: Scratch,
        limits: Limits,
        ceilings: Ceilings,
        timeout_s: float,
        watched: tuple[Workload, FileUse] | None = None,
    ) -> None:
        self._ceilings = ceilings
        self._stopped: Stop | None = None
        self._outcome: Outcome | None = None
        self._end: tuple[int, float, resource.struct_rusage | None] | None = None
        self._faults: dict[str, str] = {}
        self._finishing = threading.Event()
        self._over = threading.Event()
        with ExitStack() as stack:
            stack.callback(remove_tree, spec.folder)
            stack.callback(scratch.note_cgroups, ())
            cgroup = stack.enter_context(
                JobCgroup(
                    cpus=limits.cpus,
                    memory_bytes=ceilings.memory_bytes,
                    max_processes=ceilings.tasks,
                    io_bytes_s=ceilings.io_bytes_s,
                )
            )
            scratch.note_cgroups(cgroup.folders)
            self._notices = _notices(cgroup, limits, scratch)
            spec = spec._replace(procs_files=tuple(map(str, cgroup.procs_files)))
            self._supervisor = stack.enter_context(closing(Supervisor(spec, scratch.lock_fd)))
            if gpu := GpuWatch.open():
                stack.callback(gpu.close)
            parent_pid, copies = self._supervisor.expect(protocol.READY)
            self.copies: str = copies
            self._meter = Meter(
                parent_pid, counters=cgroup.counters, include_root=False, keep_samples=True, gpu=gpu
            )
            self._watch = CeilingWatch(ceilings, cgroup, self._meter, scratch.folder)
            files = None
            if watched:
                files = opens = FileWatch(
                    watched[0], root=f"/proc/{parent_pid}/root", copies=copies
                )
                stack.callback(lambda: watched[1].add(opens.stop()))
            self._supervisor.send(protocol.GO)
            self.started_at_s: float = self._supervisor.expect(protocol.STARTED)[0]
            self._overhead = OverheadGauge(parent_pid)
            self._meter.start()
            if files:
                files.start(self._meter.pids)
            self._guard = threading.Thread(
                target=self._supervise, args=(timeout_s,), name="forerun-guard", daemon=True
            )
            self._guard.start()
            self._cleanup = stack.pop_all()

    def wait(self, timeout_s: float | None) -> bool:
        """True once the job has ended, or was stopped by a limit or its time."""
        return self._over.wait(timeout_s)

    def pids(self) -> list[int]:
        """The host's ids of the job's own processes, at the newest sample."""
        return sorted(self._meter.pids())

    def latest(self) -> Sample | None:
        return self._meter.latest()

    def fresh_output(self) -> str:
        """What the job has printed since the last call."""
        return self._supervisor.fresh_output()

    def samples(self) -> tuple[Sample, ...]:
        return tuple(self._meter.samples)

    def finish(self) -> Outcome:
        """End the job and sum up. Raises if the sandbox could not show it the truth."""
        outcome = self.close()
        for fault, subject in self._faults.items():
            raise ForerunError("sandbox_failed", _FAULTS[fault].format(subject))
        return outcome

    def close(self) -> Outcome:
        """Kill what is left, and throw away what the job wrote. Safe to call twice."""
        if self._outcome:
            return self._outcome
        with self._cleanup:
            self._finishing.set()
            self._guard.join()
            exit_code, ended_at_s, rusage = self._end or (_KILLED, time.monotonic(), None)
            measurement = self._meter.stop(exit_code, ended_at_s - self.started_at_s, rusage)
            if not self._stopped and self._watch.breach() == "memory":
                self._stopped = "memory"
        output = self._supervisor.output
        self._outcome = Outcome(
            measurement=replace(
                measurement,
                out_of_memory=self._stopped == "memory" or measurement.out_of_memory,
                warnings=(*measurement.warnings, *self._notices, *self._overhead.warnings()),
            ),
            samples=tuple(self._meter.samples),
            output=output.replace(self.copies, "") if self.copies else output,
            stopped=self._stopped,
            memory_limit_bytes=self._ceilings.memory_bytes,
            guarded_share=self._overhead.share(),
        )
        return self._outcome

    def _supervise(self, timeout_s: float) -> None:
        deadline_s = self.started_at_s + timeout_s
        ended = False
        try:
            while not (self._finishing.is_set() or self._stopped or ended):
                ended = self._await_end(min(_WATCH_INTERVAL_S, deadline_s - time.monotonic()))
                self._overhead.update()
                self._stopped = self._watch.breach()
                if not (ended or self._stopped) and time.monotonic() >= deadline_s:
                    self._stopped = "timeout"
        finally:
            self._supervisor.send(protocol.STOP)  # After a normal end too, for what it left behind.
            if not ended:
                self._await_end(_KILL_TIMEOUT_S)
            self._over.set()

    def _await_end(self, timeout_s: float) -> bool:
        report = self._supervisor.report(max(timeout_s, 0))
        if report:
            self._end = (report[1], report[2], resource.struct_rusage(report[3]))
            self._faults = report[4]
        return report is not None


def _notices(cgroup: JobCgroup, limits: Limits, scratch: Scratch) -> list[Notice]:
    notices = []
    if loose := tuple(name for name in cgroup.unenforced if name in ("cpus", "io")):
        notices.append(limit_not_enforced(loose))
    if "memory" in cgroup.unenforced and limits.memory_bytes:
        message = (
            "No cgroup could hold the memory limit here, so forerun watched the job instead. "
            "A brief spike can pass the limit, and file cache is not held to it."
        )
        notices.append(Notice(Code.LIMIT_WATCHED, message))
    if scratch.in_memory:
        message = (
            "The probe's scratch space is in memory, so files that the job wrote count as RAM. "
            "Set FORERUN_SCRATCH to a folder on a local disk."
        )
        notices.append(Notice(Code.SCRATCH_IN_MEMORY, message))
    return notices
