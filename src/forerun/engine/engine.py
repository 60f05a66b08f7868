"""The engine: forecasts and real runs, with one open history among them."""

import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError, require_linux
from forerun.domain.estimates import with_cap_to_scale
from forerun.domain.forecast import Forecast
from forerun.domain.measurement import Measurement
from forerun.domain.secrets import Scrubber
from forerun.estimators.job_history import JobHistory
from forerun.history.interface import HistoryStore
from forerun.history.store import Store
from forerun.requests.request import ForecastRequest

if TYPE_CHECKING:
    from forerun.engine.learning import Countdown

MOST_RERUNS = 3


class Engine(AbstractContextManager["Engine"]):
    """With no `store`, it opens the user's history when that is first needed."""

    def __init__(self, store: HistoryStore | None = None) -> None:
        self._store, self._opened = store, ExitStack()

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def store(self) -> HistoryStore:
        self._store = self._store or self._opened.enter_context(Store(home()))
        return self._store

    def history(self, request: ForecastRequest) -> JobHistory:
        return JobHistory(request, self.store)

    def predict(self, request: ForecastRequest) -> Forecast:
        machine, *others = request.options.on or (None,)
        if others:
            raise UsageError("on: a forecast is for one machine. `plan` compares several.")
        return replace(with_cap_to_scale(self.forecast(request, machine)), cost_s=request.elapsed_s)

    def forecast(self, request: ForecastRequest, machine: str | None = None) -> Forecast:
        """By default for this machine; for a name alone, for the one that has its runs."""
        if machine and request.workload.command:
            from forerun.engine.on_cards import cards_among, forecasts_on

            if cards := cards_among([machine]):
                return forecasts_on(cards, request, self.history)[0]
        if not request.workload.command:
            from forerun.estimators.recall.named import forecast_named

            name = Scrubber().text(request.options.name or "")
            return forecast_named(self.store(), name, machine, platform.node(), request.limits)
        require_linux("Probing a job")
        if pipe := request.workload.piped_argument:
            raise ForerunError(
                "piped_input",
                f"The job is given the pipe {pipe}, which a probe can't use and a plan can't name. "
                "Save its data to a file, or put the whole line in `bash -c '...'`.",
            )
        if machine is None or machine == platform.node():
            from forerun.engine.router import Router

            return Router(request, self.history).answer()
        from forerun.engine.cross_machine import forecast_on

        return forecast_on(machine, request, self.forecast)

    def runs(
        self, request: ForecastRequest, countdown: "Countdown | None"
    ) -> Iterator[Measurement]:
        """The real run, and with `rerun_on_oom` those that follow it."""
        require_linux("Measuring a job")
        from forerun.engine.learning import more_memory_bytes, run_and_learn

        offset = os.lseek(0, 0, os.SEEK_CUR) if request.workload.stdin else None
        for _ in range(1 + MOST_RERUNS * request.options.rerun_on_oom):
            if offset is not None:
                os.lseek(0, offset, os.SEEK_SET)
            yield (measurement := run_and_learn(request, self.history(request), countdown))
            if not (larger_bytes := more_memory_bytes(measurement, request.limits)):
                return
            request = request.with_limits(memory_bytes=larger_bytes)
