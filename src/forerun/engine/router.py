"""Choose the method for one forecast, and verify its answer."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast, codes, doubted, has_trait, is_below, new_id
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Trait
from forerun.engine import verification
from forerun.engine.fallback_guess import FallbackGuess
from forerun.engine.peaks import with_memory_at_other_quotas
from forerun.engine.probe_locks import ProbeLocks
from forerun.estimators.interface import Context, first_answer
from forerun.estimators.job_history import JobHistory
from forerun.estimators.registry import ESTIMATORS, candidates
from forerun.requests.request import ForecastRequest
from forerun.telemetry.machine import capacity

SMALL_QUOTA = 0.5
_IN_BACKGROUND = "A longer probe goes on in the background. Ask again later for its answer."


class Router:
    def __init__(
        self, request: ForecastRequest, history_of: Callable[[ForecastRequest], JobHistory]
    ) -> None:
        self._began_s = time.monotonic()
        self._request, self._history_of = request, history_of
        self._history = history_of(request)
        self._context = Context(history=self._history)
        self._route = self._context.route
        self._locks = ProbeLocks(self._history.identity.host)
        self._is_kept = False  # The history has the answer already, as a probe.

    def answer(self) -> Forecast:
        request, history, forecast = self._request, self._history, self._with_failures()
        if history.recall:
            forecast = with_memory_at_other_quotas(history, forecast)
        forecast = verification.with_promise_kept(forecast)
        forecast = verification.with_breaches(forecast, request.workload.constraints)
        if is_below(forecast, least := request.policy.min_confidence):
            message = (
                f"Confidence stayed below {least} within its limits. "
                "Measure the job with `forerun run`."
            )
            forecast = doubted(forecast, Code.BELOW_MIN_CONFIDENCE, message)
        forecast = replace(
            forecast,
            id=forecast.id if self._is_kept else new_id(),
            machine=history.identity.machine,
            limits=request.limits,
            cost_s=time.monotonic() - self._began_s,
            evidence=replace(forecast.evidence, route=tuple(self._route)),
        )
        if not self._is_kept:
            history.keep(history.entry_for("answer", forecast))
        notices = dict.fromkeys((*self._context.notices, *history.notices))
        return replace(forecast, warnings=(*forecast.warnings, *notices))

    def _with_failures(self) -> Forecast:
        forecast, recall = self._estimate(), self._history.recall
        return verification.with_failures(forecast, recall.valid) if recall else forecast

    def _estimate(self) -> Forecast:
        request, method = self._request, self._request.options.method
        if not request.is_automatic and method != "recall":
            self._route.append(f"--method {method} was asked for.")
        answer = first_answer(candidates(method, probes=False), request, self._context)
        if isinstance(answer, Forecast):
            return answer
        if not request.is_automatic and ESTIMATORS[method].needs_llm:
            self._request = request.with_options(method="auto").with_policy(llm=None)
            return self._estimate()
        if derived := self._from_no_quota():
            return derived
        if not candidates(method, probes=True):
            reason = answer.reason or "The job is not of a kind that this method reads."
            raise ForerunError("not_known", f"{reason} Drop --method {method} to probe it.")
        return self._pending() or self._probe()

    def _from_no_quota(self) -> Forecast | None:
        """Under a small quota a probe would see too little, so that one is made without it."""
        request, cpus = self._request, self._request.limits.cpus
        if request.options.method not in ("auto", "recall") or request.options.fresh:
            return None
        if not cpus or cpus > capacity().cores or request.policy.min_confidence == "high":
            return None
        if request.exact or self._history.recalled:
            return None
        from forerun.engine.quotas import at_quota, may_spin

        free = request if cpus < SMALL_QUOTA else request.with_options(method="recall")
        other = Router(free.with_limits(cpus=None), self._history_of)
        try:
            forecast = other._with_failures()
        except ForerunError as error:
            if error.code != "not_known":
                raise
            return None
        if request.is_automatic and cpus >= SMALL_QUOTA and may_spin(forecast, cpus):
            return None
        self._route += other._route
        self._context.notices.extend((*other._context.notices, *other._history.notices))
        return at_quota(self._history, forecast, self._route)

    def _pending(self) -> Forecast | None:
        """Another probe would only restart the one in the background."""
        recall = self._history.recall
        bounds = [e.forecast for e in recall.valid if e.kind == "probe"] if recall else []
        if self._request.options.fresh or not bounds or not bounds[0]:
            return None
        if not self._locks.is_held(self._history.identity.job):
            return None
        self._route.append("A longer probe is under way, so this is the best answer so far.")
        known = replace(bounds[0], evidence=replace(bounds[0].evidence, probes=0))
        return doubted(known, Code.IN_BACKGROUND, _IN_BACKGROUND)

    def _probe(self) -> Forecast:
        from forerun.engine.probing import best_probe

        request, history = self._request, self._history
        fallback = FallbackGuess(request, self._context)
        try:
            with self._locks.in_front() if history.store else nullcontext():
                forecast, entry = best_probe(request, self._context)
        except ForerunError as error:
            if error.code != "no_sandbox" or not (guess := fallback.wait()):
                raise
            return doubted(guess, error.code, error.message, "low")
        forecast = fallback.beside(forecast)
        if request.policy.background and Code.BUDGET_SPENT in codes(forecast):
            forecast = self._go_on(forecast)
        may_recall = request.is_automatic and not request.options.fresh
        if may_recall and (outranking := self._real_runs(forecast, entry)):
            return history.calibrated(outranking, "runs", self._route)
        self._is_kept = True
        return history.calibrated(forecast, forecast.method, self._route)

    def _real_runs(self, probed: Forecast, entry: Entry) -> Forecast | None:
        """Those that the probe has shown to hold still. They outrank it."""
        recall = self._history.recall
        known = recall.with_entries([entry]) if recall else None
        if not known or known.method != "runs" or has_trait(probed, Trait.OUTRANKS_RUNS):
            return None
        forecast = known.forecast
        self._route.append(f"The figures are from {forecast.evidence.basis}.")
        if known.stale:
            message = "The job's speed may have changed, and a probe could not confirm this."
            forecast = doubted(forecast, Code.DRIFT, message)
        told = (notice for notice in probed.warnings if notice.has(Trait.ONE_REQUEST))
        evidence = replace(forecast.evidence, probes=probed.evidence.probes)
        return replace(forecast, evidence=evidence, warnings=(*forecast.warnings, *told))

    def _go_on(self, forecast: Forecast) -> Forecast:
        from forerun.engine import background

        if not self._history.store or not background.start(self._request, self._history.identity):
            self._route.append("No probe can go on in the background without a history.")
            return forecast
        self._route.append("Started a longer probe in the background.")
        return doubted(forecast, Code.IN_BACKGROUND, _IN_BACKGROUND)
