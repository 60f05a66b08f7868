"""One job's dealings with the knowledge base, whose failure costs a warning and not the answer."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from shlex import join
from typing import Self

from forerun.domain.errors import ForerunError
from forerun.domain.files import FileUse, Fingerprint
from forerun.domain.forecast import Forecast, new_id
from forerun.domain.history import Entry, Kind, Status
from forerun.domain.notices import Notice
from forerun.domain.workload import Limits, Policy, Workload
from forerun.estimators.recall.calibration import calibrated
from forerun.estimators.recall.lookup import Recall
from forerun.history.file_state import ABSENT
from forerun.history.identity import identify
from forerun.history.interface import Selection
from forerun.history.store import Store

MOST_OUTCOMES = 100


class Session:
    """`store` and `recall` are None where the history is off or can't be used."""

    def __init__(
        self,
        workload: Workload,
        limits: Limits,
        policy: Policy,
        home: Path,
        name: str | None,
        open_store: Callable[[Path], Store] = Store,
    ) -> None:
        self.workload, self.limits, self.policy, self.home = workload, limits, policy, home
        self.name, self._open_store = name, open_store
        self.identity = identify(workload, limits)
        self.notices: list[Notice] = []
        self.store: Store | None = None
        self.recall: Recall | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self.policy.history:
            with self.forgiving():
                self.store = self._stack.enter_context(self._open_store(self.home))
                self.recall = Recall(self.store, self.identity, self.workload)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def under(self, limits: Limits) -> "Session":
        return Session(self.workload, limits, self.policy, self.home, self.name, self._open_store)

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        try:
            yield
        except ForerunError as error:
            if error.code != "history_unavailable":
                raise
            self.notices = [Notice(error.code, error.message)]

    def calibrate(self, forecast: Forecast, method: str) -> tuple[Forecast, str]:
        if self.store:
            with self.forgiving():
                runs = self.store.select(
                    Selection(host=self.identity.host, kind="run"), MOST_OUTCOMES
                )
                return calibrated(forecast, method, runs)
        return forecast, ""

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
            job=identity.job,
            family=identity.family,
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

            found = fingerprint(self.workload, files, since_s=since_s, ours=str(self.home))
            # A secret in the source can pass for the name of a file or a variable.
            scrub = self.identity.scrubber.text
            marks = tuple(m for m in found if m.size_bytes != ABSENT or scrub(m.path) == m.path)
        self.keep_marked(entry, marks)

    def keep_marked(self, entry: Entry, marks: Fingerprint | None) -> None:
        assert self.store
        with self.forgiving():
            self.store.add(entry, marks, self.identity.scrubber, self.policy.history_limit)
