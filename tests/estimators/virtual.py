"""Probe a job in this process, on a clock that only its sleeps move.

The guest, the trace and the forecast are the real ones. Running the same source with no guest on
the same clock gives the truth, so a forecast can be held to a few per cent in milliseconds.
"""

import builtins
import json
import mmap
import os
import random
import sys
import time
import tracemalloc
from contextlib import contextmanager, suppress
from unittest import mock

from forerun.domain.measurement import Measurement, Sample
from forerun.domain.workload import Limits, Workload
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.forecast import forecast
from forerun.estimators.leap.injection import GuestConfig, write_settings
from forerun.estimators.leap.retries import next_orders
from forerun.estimators.leap.trace import TraceReader
from forerun.estimators.leap.truncated_loops import echoed
from forerun.estimators.probing.context import ProbeSummary
from forerun.guest import events, files, job_time, usage
from forerun.guest.hooks import Hooks
from forerun.guest.loop import HandoutCosts
from forerun.guest.rewrite import compile_source
from forerun.guest.runtime import Runtime
from forerun.sandbox.job import Outcome

_running = []
sys.addaudithook(
    lambda event, arguments: (
        _running and _running[0].short_files.audit(event, arguments, _running[0].stack)
    )
)


class Killed(BaseException):
    pass


class VirtualClock:
    """With `noise`, each sleep is off by about that share, and the machine's speed wanders."""

    def __init__(self, noise=0.0, seed=0):
        self.now_s, self.deadline_s = 1.0, float("inf")
        self.levels = []  # of memory, where the test traces it
        self._noise, self._random, self._wander = noise, random.Random(seed), 0.0

    def sleep(self, seconds):
        if self._noise:
            kept = 0.5 ** (seconds / 2)
            self._wander = kept * self._wander + (1 - kept**2) ** 0.5 * self._random.gauss(0, 0.5)
            seconds *= max(1 + self._noise * (self._wander + self._random.gauss(0, 1)), 0.1)
        self.now_s = min(self.now_s + seconds, self.deadline_s)
        if self.now_s == self.deadline_s:
            _running[0].trace.emit = lambda *_: None
            raise Killed

    def ask_kernel(self, path, count):
        """The guest's own work takes time too, which no forecast may count or take off twice."""
        self.now_s += 0.002
        if not path.endswith("statm") or not tracemalloc.is_tracing():
            return [0] * count
        self.levels.append((self.now_s, tracemalloc.get_traced_memory()[0]))
        return [0, self.levels[-1][1] // mmap.PAGESIZE, 0, 0, 0, 0]

    @contextmanager
    def installed(self):
        names = ("time", "monotonic", "perf_counter")
        readers = {name: lambda: self.now_s for name in names}
        readers |= {f"{name}_ns": lambda: int(self.now_s * 1e9) for name in names}
        with mock.patch.multiple(time, sleep=self.sleep, **readers):
            yield


def true_s(path):
    clock = VirtualClock()
    with clock.installed():
        exec(compile(path.read_text(), str(path), "exec"), {"__name__": "job"})
    return clock.now_s - 1


def probe(path, budget_s, **noise):
    clock, orders, count = VirtualClock(**noise), GuestConfig(), 0
    clock.deadline_s = clock.now_s + budget_s
    while orders:
        count += 1
        attempt = _attempt(path, path.parent.parent / f"{path.parent.name}-{count}", orders, clock)
        orders = next_orders(attempt, clock.deadline_s - clock.now_s)
    summary = ProbeSummary(
        id="virtual",
        machine="virtual",
        workload=Workload(command=("python", path.name), cwd=path.parent, env={}),
        limits=Limits(),
        budget_s=budget_s,
        sandbox="none",
        probes=count,
        cost_s=clock.now_s - 1,
        ram_capacity_bytes=2**50,
        cpu_capacity_cores=1,
    )
    return forecast(attempt, summary)


def _attempt(path, channel, orders, clock):
    channel.mkdir()
    write_settings(channel, orders, clock.deadline_s)
    settings = events.Settings(*json.loads((channel / events.SETTINGS_FILE).read_text()))
    started_s, stopped = clock.now_s, "timeout"
    with (
        clock.installed(),
        mock.patch.dict(os.environ),
        mock.patch.dict(vars(builtins)),
        mock.patch.dict(files._written, clear=True),
        mock.patch.object(files, "_read_back", set()),
        mock.patch.object(job_time, "has_company", bool),  # The test runner's are not the job's.
        mock.patch.object(usage, "_numbers", clock.ask_kernel),
    ):
        runtime = Runtime(str(channel), settings, time.monotonic)
        Hooks(runtime, HandoutCosts(0, 0)).install()
        runtime.code.files.add(str(path))
        code = compile_source(path.read_bytes(), str(path), runtime)
        _running.append(runtime)
        try:
            with suppress(Killed):
                exec(code, {"__name__": "job"})
                stopped = None
                runtime.trace.emit(events.Peaks(0, 0))
        finally:
            _running.clear()
    trace = TraceReader(channel).read()
    assert not trace.faults
    trace.notes += [("short_result", place) for place in echoed(trace)]
    return Attempt(
        orders=orders,
        outcome=_outcome(started_s, clock, stopped),
        trace=trace,
        started_s=started_s,
        hung=False,
        cut=False,
        idle_s=0,
        unentered=(),
    )


def _outcome(from_s, clock, stopped):
    to_s = clock.now_s
    levels = [(from_s, 1), *(x for x in clock.levels if x[0] > from_s), (to_s + 1e-3, 1)]
    unused = (
        "disk_read_bytes",
        "disk_written_bytes",
        "gpu_fraction",
        "vram_bytes",
        "unified_bytes",
    )
    seen = Measurement(
        exit_code=137 if stopped else 0,
        wall_s=to_s - from_s,
        cpu_cores=0,
        peak_cpu_cores=0,
        ram_bytes=1,
        shared_memory_bytes=0,
        gpus=(),
        out_of_memory=False,
        warnings=(),
        **dict.fromkeys(unused),
    )
    totals = dict.fromkeys(("cpu_s", "cpu_wait_s", "copy_on_write_bytes", "written_bytes"), 0)
    samples = tuple(Sample(at_s=at_s, ram_bytes=size, **totals) for at_s, size in levels)
    return Outcome(
        measurement=seen, samples=samples, output="", stopped=stopped, memory_limit_bytes=None
    )
