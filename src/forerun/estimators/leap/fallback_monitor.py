"""Watch a leap probe for signs that another method would do better."""

import time

from forerun.domain.forecast import Forecast
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.injection import probe_variables
from forerun.estimators.leap.trace import LoopRun, Trace
from forerun.estimators.probing.context import Probe
from forerun.estimators.progress.forecast import Watched, forecast
from forerun.estimators.progress.pace import Pace
from forerun.estimators.progress.watch import GaugeWatch
from forerun.sandbox.session import Job

PYTHON_START_S = 1.0
LOOP_START_SHARE = 0.25  # of the budget
FINISH_SHARE = 0.7  # of the budget left, for a step that a Python may follow with loops


class FallbackMonitor:
    """Where it is `impatient`, smaller runs are waiting for the rest of the budget."""

    def __init__(self, probe: Probe, *, impatient: bool) -> None:
        self._probe = probe
        self._impatient = impatient
        self._watch: GaugeWatch | None = None
        self._pace: Pace | None = None

    def is_enough(self, job: Job, trace: Trace) -> bool:
        probe = self._probe
        self._pace = None
        if trace.leapt():
            return False
        if self._impatient:
            waited_s = time.monotonic() - job.started_at_s
            patience_s = LOOP_START_SHARE * probe.policy.budget_s if trace.roots else PYTHON_START_S
            return waited_s > patience_s
        if self._watch is None or self._watch.job is not job:
            self._watch = GaugeWatch(probe.workload.at(probe.workload.knobs), job)
        self._watch.look()
        self._pace = pace = self._watch.pace()
        if pace is None or not self._watch.is_settled(pace):
            return False
        waits = all(("pool_backlog", loop.place) in trace.notes for loop in _running(trace))
        return not trace.roots or (waits and pace.left_s > FINISH_SHARE * probe.left_s)

    def forecast(self, last: Attempt) -> Forecast | None:
        """By the job's progress, if the leap got nowhere."""
        unfinished = last.cut or last.outcome.stopped == "timeout"
        # A gauge within one iteration says nothing of the loop around it.
        within = any(len(loop.strides) < 2 for loop in _running(last.trace))
        if self._pace is None or not unfinished or within or last.trace.leapt():
            return None
        watched = Watched(
            outcome=last.outcome,
            started_s=last.started_s,
            pace=self._pace,
            streams=False,
            environment=probe_variables(self._probe.workload.env),
        )
        return forecast(watched, self._probe.context())


def _running(trace: Trace) -> list[LoopRun]:
    return [loop for root in trace.roots for loop in root.loops if not loop.finished]
