"""When the LLM is asked, and for how long. It is never asked unless the user named a server."""

import threading
import time

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast
from forerun.domain.notices import Notice
from forerun.engine.session import Session


class Guesser:
    def __init__(self, session: Session, route: list[str]) -> None:
        self.notices: list[Notice] = []
        self._session, self._route, self._server = session, route, session.policy.llm
        self._deadline_s = time.monotonic() + session.policy.total_budget_s
        self._thread: threading.Thread | None = None
        self._outcome: Forecast | ForerunError | None = None

    def guess(self, *, retrieves: bool) -> Forecast | None:
        self._outcome = self._ask(retrieves=retrieves)
        return self._take()

    def begin(self) -> None:
        """Ask beside the probe, unless the server would compete with it for this machine."""
        if not self._server or self._outcome:
            return
        from forerun.estimators.llm.client import is_here

        if not is_here(self._server.url):
            self._thread = threading.Thread(target=self._beside, name="forerun-llm", daemon=True)
            self._thread.start()

    def finish(self) -> Forecast | None:
        """The guess, now that the probe has no figure."""
        if not self._server or (self._outcome and not self._thread):
            return None
        if self._thread:
            self._thread.join()
            self._thread = None
            return self._take()
        return self.guess(retrieves=True)

    def dismiss(self) -> None:
        """The probe has answered, so nobody waits for the LLM."""
        if self._thread and isinstance(self._outcome, ForerunError):
            self._take()
        elif self._thread:
            self._route.append("The LLM was asked meanwhile, but a probe outranks its guess.")

    def wants_probe(self, scaled: Forecast) -> bool:
        """The LLM can only make the route stricter, so no reply widens the policy."""
        if not self._server or not self._server.routes:
            return False
        from forerun.estimators.llm.estimator import prefers_probe

        try:
            return prefers_probe(self._server, self._session.identity, scaled, self._deadline_s)
        except ForerunError as error:
            self.notices.append(Notice(error.code, error.message))
            return False

    def _beside(self) -> None:
        self._outcome = self._ask(retrieves=False)

    def _ask(self, *, retrieves: bool) -> Forecast | ForerunError:
        from forerun.estimators.llm.estimator import estimate
        from forerun.estimators.llm.retrieval import similar_entries

        session, server = self._session, self._server
        assert server
        deadline_s = min(self._deadline_s, time.monotonic() + server.timeout_s)
        try:
            similar = []
            if retrieves and session.store:
                with session.forgiving():
                    found = similar_entries(server, session.store, session.identity, deadline_s)
                    similar, self.notices = found.entries, [*self.notices, *found.notices]
            job = (session.workload, session.limits, session.identity)
            return estimate(server, *job, similar, deadline_s)
        except ForerunError as error:
            return error

    def _take(self) -> Forecast | None:
        if isinstance(outcome := self._outcome, ForerunError):
            self.notices.append(Notice(outcome.code, outcome.message))
            self._route.append("The LLM gave no usable answer.")
            return None
        if outcome:
            self._route.append(f"Asked the LLM, with {outcome.evidence.basis}.")
        return outcome
