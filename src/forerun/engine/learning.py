"""Run a job for real, hold it against its forecast, and remember it."""

import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.forecast import Forecast
from forerun.domain.history import Basis, Entry, Status
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Code, Notice
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.domain.workload import Limits
from forerun.engine.live_forecast import RunStatus
from forerun.engine.probe_locks import ProbeLocks
from forerun.engine.run_monitor import RunMonitor
from forerun.engine.verification import with_failures
from forerun.estimators.job_history import JobHistory
from forerun.estimators.recall.blend import DISAGREE, differ, is_erratic
from forerun.history.interface import Selection
from forerun.requests.request import ForecastRequest
from forerun.sandbox.direct import run_direct
from forerun.telemetry.machine import capacity
from forerun.telemetry.meter import Meter
from forerun.telemetry.opens import FileWatch

Countdown = Callable[[Callable[[], RunStatus]], AbstractContextManager[None]]
Expectation = tuple[Forecast | None, Basis | None, bool]
MOST_DELAY_S = 0.3  # for a probe in the background to step aside
LEAST_DRIFT_S = 1.0
LONE_DISAGREE = 1.5  # One probe or run is itself noisy.
_TIMED_OUT = (124, 128 + signal.SIGXCPU, 128 + signal.SIGALRM)


def run_and_learn(
    request: ForecastRequest, history: JobHistory, countdown: Countdown | None
) -> Measurement:
    """`countdown` is entered while the job runs, and can ask how that goes."""
    expectation: Expectation = (None, None, False)
    with suppress(Exception):  # Whatever a damaged history holds, the job must start.
        expectation = _expectation(history)
    forecast = expectation[0]
    if history.store:
        history.notices.clear()  # What matters now is whether the run's own record is kept.
    with ExitStack() as stack:
        watch = FileWatch(history.workload) if history.store else None
        if watch:
            stack.callback(watch.stop)
            stack.enter_context(ProbeLocks(history.identity.host).in_front(MOST_DELAY_S))

        def started(meter: Meter) -> None:
            if watch:
                watch.start(meter.pids)  # Not sooner: a fork is safest with one thread.
            if countdown:
                stack.enter_context(countdown(RunMonitor(request, forecast, meter).status))

        since_s = time.time()
        measurement = run_direct(history.workload, history.limits, started)
    if not watch:
        notices = _memory_advice(measurement, history.limits)
        return replace(measurement, warnings=(*measurement.warnings, *notices, *history.notices))
    entry = _held_against(history, measurement, expectation)
    history.keep(entry, watch.stop(), since_s)
    return _told(history, measurement, entry)


def learn_reported(
    history: JobHistory, measurement: Measurement, machine: str | None
) -> Measurement:
    """Nobody watched this run's files, so they are taken to be those of its probe."""
    store, recall, here = history.store, history.recall, history.identity.machine
    if not store or not recall:
        raise ForerunError("history_unavailable", history.notices[0].message)
    if machine not in (None, here) or not history.workload.command:
        if not history.name:
            raise UsageError("A run on another machine is known by its name. Give one.")
        entry = _held_against(history, measurement, (None, None, False))
        entry = replace(entry, kind="import", source="report", machine=machine or here)
        history.keep_marked(entry := replace(entry, host=None, job=None, family=None), None)
        return _told(history, measurement, entry)
    entry = _held_against(history, measurement, _expectation(history))
    marks = store.marks(recall.valid[0].fingerprint) if recall.valid else None
    history.keep_marked(entry, marks)
    message = "No probe has seen this job's files, so the run is found only by a name, if any."
    unseen = () if marks else (Notice(Code.NOT_PROBED, message),)
    return _told(history, replace(measurement, warnings=unseen), entry)


def _held_against(history: JobHistory, measurement: Measurement, expectation: Expectation) -> Entry:
    (forecast, basis, trusted), status = expectation, _status(measurement)
    return replace(
        history.entry("run", status),
        wall_s=measurement.wall_s,
        cpu_cores=measurement.cpu_cores,
        ram_bytes=measurement.ram_bytes,
        drift=_drift(measurement, forecast) if trusted and status == "finished" else None,
        forecast=forecast and replace(forecast, phases=()),
        basis=basis,
        measurement=measurement,
    )


def _told(history: JobHistory, measurement: Measurement, entry: Entry) -> Measurement:
    drift, forecast = entry.drift, entry.forecast
    notices = [_drifted(drift, forecast)] if drift and forecast else []
    notices += _memory_advice(measurement, history.limits)
    return replace(
        measurement,
        id=None if history.notices else entry.id,
        forecast_wall_s=forecast.wall_s.value if forecast else None,
        warnings=(*measurement.warnings, *notices, *history.notices),
    )


def more_memory_bytes(measurement: Measurement, limits: Limits) -> int | None:
    """The limit to try next, if the job ran out at its own and the machine has more."""
    if not measurement.out_of_memory or not measurement.exit_code or not limits.memory_bytes:
        return None
    larger_bytes = min(2 * limits.memory_bytes, capacity().memory_bytes)
    return larger_bytes if larger_bytes > limits.memory_bytes else None


def _memory_advice(measurement: Measurement, limits: Limits) -> list[Notice]:
    if not measurement.out_of_memory:
        return []
    least_bytes = limits.memory_bytes or measurement.ram_bytes
    message = (
        f"The job needs more than {format_bytes(least_bytes)}, by how much is not known. "
        f"Ask for --memory {-(-2 * least_bytes // MIB)}M."
    )
    return [Notice(Code.OUT_OF_MEMORY, message)]


def _expectation(history: JobHistory) -> Expectation:
    """The forecast, what it was before calibration, and whether a miss would mean drift."""
    with history.forgiving():
        recall = history.recall
        if recall and (recalled := history.recalled):
            basis = recalled.basis
            if basis.distance and recalled.objection:
                return None, basis, False
            forecast = history.calibrated(recalled.forecast, basis.method, [])
            erratic = is_erratic([entry for entry in recall.valid if entry.kind == "run"])
            trusted = (basis.method == "runs" or forecast.confidence == "high") and not erratic
            return with_failures(forecast, recall.valid), basis, trusted and not recalled.outdated
        selection = Selection(job=history.identity.job, kind="answer")
        for answer in history.store.select(selection, 1) if history.store else ():
            if answer.forecast and answer.forecast.method != "recall":
                return answer.forecast, None, False
    return None, None, False


def _status(measurement: Measurement) -> Status:
    if measurement.out_of_memory:
        return "out_of_memory"
    if measurement.exit_code in _TIMED_OUT:
        return "timeout"
    return "failed" if measurement.exit_code else "finished"


def _drift(measurement: Measurement, forecast: Forecast | None) -> float | None:
    if not forecast or not (wall := forecast.wall_s).value or not wall.high:
        return None
    true_s = measurement.wall_s
    ratio = DISAGREE if len(forecast.evidence.entries) > 1 else LONE_DISAGREE
    surprising = differ(true_s, wall.value, ratio) and not wall.low <= true_s <= wall.high
    return true_s / wall.value if surprising and abs(true_s - wall.value) > LEAST_DRIFT_S else None


def _drifted(ratio: float, forecast: Forecast) -> Notice:
    return Notice(
        Code.DRIFT,
        f"The job took {ratio:.2g} times the {format_duration(forecast.wall_s.value or 0)} that "
        "were forecast, so it or this machine has changed. It will be probed again.",
    )
