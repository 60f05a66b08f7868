"""One job's dealings with the history, whose failure costs a warning and not the answer."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from shlex import join

from forerun.config import home
from forerun.domain.errors import ForerunError
from forerun.domain.files import FileUse, Fingerprint
from forerun.domain.forecast import Forecast, new_id
from forerun.domain.history import Entry, Kind, Status
from forerun.domain.notices import Notice
from forerun.estimators.recall.calibration import calibrated
from forerun.estimators.recall.lookup import Recall, Recalled
from forerun.history.file_state import ABSENT
from forerun.history.identity import identify
from forerun.history.interface import HistoryStore, Selection
from forerun.requests.request import ForecastRequest

MOST_OUTCOMES = 100


class JobHistory:
    """`store` and `recall` are None where the history is off or can't be used."""

    def __init__(self, request: ForecastRequest, open_store: Callable[[], HistoryStore]) -> None:
        self.workload, self.limits, self.policy = request.workload, request.limits, request.policy
        self.name = request.options.name
        self.identity = identify(self.workload, self.limits)
        self._is_piped = bool(self.workload.piped_argument)  # No other run is known to be like it.
        self.notices: list[Notice] = []
        self.store: HistoryStore | None = None
        self.recall: Recall | None = None
        if self.policy.history:
            with self.forgiving():
                self.store = open_store()
                if not self._is_piped:
                    self.recall = Recall(self.store, self.identity, self.workload)

    @cached_property
    def recalled(self) -> Recalled | None:
        """The history's best answer, as it was before this request."""
        with self.forgiving():
            return self.recall.best(self.limits, self.policy) if self.recall else None
        return None

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        try:
            yield
        except ForerunError as error:
            if error.code != "history_unavailable":
                raise
            self.notices = [Notice(error.code, error.message)]

    def calibrated(self, forecast: Forecast, method: str, route: list[str]) -> Forecast:
        if self.store:
            with self.forgiving():
                selection = Selection(host=self.identity.host, kind="run")
                runs = self.store.select(selection, MOST_OUTCOMES)
                forecast, change = calibrated(forecast, method, runs)
                route += [f"Calibration {change}."] if change else []
        return forecast

    def entry(self, kind: Kind, status: Status) -> Entry:
        identity = self.identity
        return Entry(
            id=new_id(),
            kind=kind,
            status=status,
            machine=identity.machine,
            at_s=time.time(),
            name=self.name,
            command=join(identity.words),
            requested_cpus=self.limits.cpus,
            requested_bytes=self.limits.memory_bytes,
            host=identity.host,
            job=None if self._is_piped else identity.job,
            family=None if self._is_piped else identity.family,
            words=identity.words,
            cwd=str(self.workload.cwd),
        )

    def entry_for(self, kind: Kind, forecast: Forecast) -> Entry:
        cpu, ram = forecast.cpu_cores, forecast.ram_bytes
        return replace(
            self.entry(kind, "lower_bound" if forecast.wall_s.value is None else "finished"),
            id=forecast.id,
            wall_s=forecast.wall_s.value or forecast.wall_s.low,
            cpu_cores=cpu.value if cpu else None,
            ram_bytes=round(ram.value or ram.low) if ram else None,
            forecast=forecast,
        )

    def keep(self, entry: Entry, files: FileUse | None = None, since_s: float = 0.0) -> None:
        """`files` are those that the job used, from `since_s` on."""
        if not self.store:
            return
        marks = None
        if files is not None:
            from forerun.history.fingerprint import fingerprint

            found = fingerprint(self.workload, files, since_s=since_s, ours=str(home()))
            # A secret in the source can pass for the name of a file or a variable.
            scrub = self.identity.scrubber.text
            marks = tuple(m for m in found if m.size_bytes != ABSENT or scrub(m.path) == m.path)
        self.keep_marked(entry, marks)

    def keep_marked(self, entry: Entry, marks: Fingerprint | None) -> None:
        assert self.store
        with self.forgiving():
            self.store.add(entry, marks, self.identity.scrubber, self.policy.history_limit)
