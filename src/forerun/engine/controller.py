"""Route one request: recall it, probe it or ask an LLM, and then verify the answer."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast, Progress, codes, doubted, has_trait, new_id
from forerun.domain.history import Entry
from forerun.domain.notices import Code, Trait
from forerun.domain.units import format_duration
from forerun.domain.workload import Method
from forerun.engine import verification
from forerun.engine.guesses import Guesser
from forerun.engine.peaks import with_memory_at_other_quotas
from forerun.engine.probe_locks import ProbeLocks
from forerun.engine.session import Session
from forerun.estimators.recall.lookup import Recalled
from forerun.telemetry.machine import capacity

SMALL_QUOTA = 0.5


class Controller:
    def __init__(
        self, session: Session, method: Method, on_progress: Callable[[Progress], None] | None
    ) -> None:
        self._session, self._method, self._on_progress = session, method, on_progress
        self._policy = session.policy
        self._route: list[str] = []
        self._turns = ProbeLocks(session.home, session.identity.host)
        self._guesser = Guesser(session, self._route)

    def answer(self, began_s: float) -> Forecast:
        session = self._session
        forecast, probed = self._estimate()
        if session.recall:
            forecast = verification.with_failures(forecast, session.recall.valid)
            forecast = with_memory_at_other_quotas(session, forecast)
        forecast = verification.with_breaches(forecast, session.workload.constraints)
        if verification.falls_short(forecast, self._policy):
            message = (
                f"Confidence stayed below {self._policy.min_confidence} within its limits. "
                "Measure the job with `forerun run`."
            )
            forecast = doubted(forecast, Code.BELOW_MIN_CONFIDENCE, message)
        forecast = replace(
            forecast,
            id=forecast.id if probed else new_id(),
            machine=session.identity.machine,
            limits=session.limits,
            cost_s=time.monotonic() - began_s,
            evidence=replace(forecast.evidence, route=tuple(self._route)),
        )
        if not probed:
            session.keep(session.entry_for("answer", forecast))
        notices = (*self._guesser.notices, *session.notices)
        return replace(forecast, warnings=(*forecast.warnings, *notices))

    def _estimate(self) -> tuple[Forecast, bool]:
        """The forecast, and whether the history has it as a probe already."""
        session, method = self._session, self._method
        if method.name in ("rag", "zero-shot"):
            self._route.append(f"--method {method.name} was asked for.")
            if guess := self._guesser.guess(retrieves=method.name == "rag"):
                return guess, False
            self._method = method = replace(method, name="auto")
        if method.name == "knn":
            from forerun.estimators.paper.knn import nearest_three

            return nearest_three(session, self._route), False
        recalled = None
        if session.recall:
            with session.forgiving():
                recalled = session.recall.best(session.limits, self._policy)
        if method.name not in ("auto", "recall") or method.fresh:
            self._route.append("A probe was asked for.")
        elif recalled and self._accepts(recalled):
            return self._calibrated(recalled.forecast, recalled.basis.method), False
        elif not recalled:
            self._route.append(session.recall.why_unknown() if session.recall else _NO_HISTORY)
        wants_recall = method.name in ("auto", "recall") and not (method.fresh or method.exact)
        if wants_recall and not recalled and (derived := self._from_no_quota()):
            return derived, False
        if method.name == "recall":
            raise ForerunError("not_known", f"{self._route[-1]} Drop --method recall to probe it.")
        return self._pending() or self._probe(recalled)

    def _from_no_quota(self) -> Forecast | None:
        """Under a small quota a probe would see too little, so that one is made without it."""
        session, cpus = self._session, self._session.limits.cpus
        if not cpus or cpus > capacity().cores or self._policy.min_confidence == "high":
            return None
        from forerun.engine.quotas import at_quota

        method = self._method if cpus < SMALL_QUOTA else replace(self._method, name="recall")
        limits = replace(session.limits, cpus=None)
        with session.under(limits) as free:
            other = Controller(free, method, self._on_progress)
            try:
                forecast, _ = other._estimate()
            except ForerunError as error:
                if error.code != "not_known":
                    raise
                return None
            if free.recall:
                forecast = verification.with_failures(forecast, free.recall.valid)
        self._route += other._route
        session.notices += free.notices * (not session.notices)
        return at_quota(session, forecast, self._route)

    def _accepts(self, recalled: Recalled) -> bool:
        forecast, distance = recalled.forecast, recalled.basis.distance
        objection = recalled.objection
        if not objection and verification.falls_short(forecast, self._policy):
            objection = (
                f"The history's answer has less than {self._policy.min_confidence} confidence."
            )
        if not objection and distance and self._method.exact:
            objection = "The job has not been tried at this very size."
        if not objection and distance and self._guesser.wants_probe(forecast):
            objection = "The LLM chose a probe over scaling from other sizes."
        if objection:
            self._route.append(objection)
        elif distance:
            basis = forecast.evidence.basis
            self._route.append(f"Scaled from {basis}, which should err by about {distance:.0%}.")
        else:
            self._route.append(f"Recalled from {forecast.evidence.basis}; nothing has changed.")
        return not objection

    def _pending(self) -> tuple[Forecast, bool] | None:
        """Another probe would only restart the one in the background."""
        recall = self._session.recall
        bounds = [e.forecast for e in recall.valid if e.kind == "probe"] if recall else []
        if self._method.fresh or not bounds or not bounds[0]:
            return None
        if not self._turns.is_held(self._session.identity.job):
            return None
        self._route.append("A longer probe is under way, so this is the best answer so far.")
        known = replace(bounds[0], evidence=replace(bounds[0].evidence, probes=0))
        return doubted(known, Code.IN_BACKGROUND, _IN_BACKGROUND), False

    def _probe(self, recalled: Recalled | None) -> tuple[Forecast, bool]:
        from forerun.engine.profiling import profile

        session, method = self._session, self._method
        automatic = method.name == "auto"
        if automatic:
            self._guesser.begin()
        try:
            with self._turns.in_front() if session.store else nullcontext():
                forecast, entry = profile(session, method, self._on_progress, recalled, self._route)
        except ForerunError as error:
            if not automatic or error.code != "no_sandbox" or not (guess := self._guesser.finish()):
                raise
            return doubted(guess, error.code, error.message, "low"), False
        if forecast.wall_s.value is None and automatic and (guess := self._guesser.finish()):
            forecast = self._with_guess(forecast, guess)
        self._guesser.dismiss()
        if self._policy.background and Code.BUDGET_SPENT in codes(forecast):
            forecast = self._go_on(forecast)
        if automatic and not method.fresh and (outranking := self._real_runs(forecast, entry)):
            return self._calibrated(outranking, "runs"), False
        return self._calibrated(forecast, forecast.method), True

    def _real_runs(self, probed: Forecast, entry: Entry) -> Forecast | None:
        """Those that the probe has shown to hold still. They outrank it."""
        recall = self._session.recall
        known = recall.with_entries([entry]) if recall else None
        if not known or known.method != "runs" or has_trait(probed, Trait.OUTRANKS_RUNS):
            return None
        forecast = known.forecast
        self._route.append(f"The figures are from {forecast.evidence.basis}.")
        if known.stale:
            message = "This machine's speed may have changed, and a probe could not confirm this."
            forecast = doubted(forecast, Code.DRIFT, message)
        told = (notice for notice in probed.warnings if notice.has(Trait.ONE_REQUEST))
        evidence = replace(forecast.evidence, probes=probed.evidence.probes)
        return replace(forecast, evidence=evidence, warnings=(*forecast.warnings, *told))

    def _with_guess(self, bound: Forecast, guess: Forecast) -> Forecast:
        """A partial probe outranks a guess, so the guess is only mentioned."""
        if not guess.wall_s.value or guess.wall_s.value < bound.wall_s.low:
            self._route.append("The LLM's guess is below what the probe saw, and was dropped.")
            return bound
        message = f"An LLM guesses {format_duration(guess.wall_s.value)}. Nothing confirms that."
        return doubted(bound, Code.LLM_GUESS, message)

    def _go_on(self, forecast: Forecast) -> Forecast:
        from forerun.engine import background

        if not self._session.store or not background.start(self._session, self._method):
            self._route.append("No probe can go on in the background without a history.")
            return forecast
        self._route.append("Started a longer probe in the background.")
        return doubted(forecast, Code.IN_BACKGROUND, _IN_BACKGROUND)

    def _calibrated(self, forecast: Forecast, method: str) -> Forecast:
        forecast, change = self._session.calibrate(forecast, method)
        if change:
            self._route.append(f"Calibration {change}.")
        return forecast


_NO_HISTORY = "The history is not in use."
_IN_BACKGROUND = "A longer probe goes on in the background. Ask again later for its answer."
