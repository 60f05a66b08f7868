"""An LLM's guess, for a job that a probe may not answer. It needs a server that the user named."""

import threading

from forerun.domain.forecast import Forecast, doubted
from forerun.domain.notices import Code
from forerun.domain.units import format_duration
from forerun.estimators.interface import Context, first_answer
from forerun.requests.request import ForecastRequest


class FallbackGuess:
    """It asks beside the probe, unless the server would compete with that for this machine."""

    def __init__(self, request: ForecastRequest, context: Context) -> None:
        self._request, self._context = request, context
        self._own = Context(history=context.history)  # A late reply must not change the answer.
        self._guess: Forecast | None = None
        self._thread: threading.Thread | None = None
        self._server = request.policy.llm if request.is_automatic else None
        if self._server:
            from forerun.estimators.llm.client import is_here

            if not is_here(self._server.url):
                self._thread = threading.Thread(target=self._ask, args=["zero-shot"], daemon=True)
                self._thread.start()

    def wait(self) -> Forecast | None:
        if self._thread:
            self._thread.join()
        elif self._server:
            self._ask("rag")
        self._context.route.extend(self._own.route)
        self._context.notices.extend(self._own.notices)
        return self._guess

    def beside(self, probed: Forecast) -> Forecast:
        """Even a partial probe outranks a guess, so the guess is only mentioned."""
        route = self._context.route
        if probed.wall_s.value is not None:
            if self._own.notices:
                self.wait()
            elif self._thread:
                route.append("The LLM was asked meanwhile, but a probe outranks its guess.")
        elif guess := self.wait():
            if (guess_s := guess.wall_s.value or 0) >= probed.wall_s.low:
                message = f"An LLM guesses {format_duration(guess_s)}. Nothing confirms that."
                return doubted(probed, Code.LLM_GUESS, message)
            route.append("The LLM's guess is below what the probe saw, and was dropped.")
        return probed

    def _ask(self, method: str) -> None:
        answer = first_answer([method], self._request.with_options(method=method), self._own)
        self._guess = answer if isinstance(answer, Forecast) else None
