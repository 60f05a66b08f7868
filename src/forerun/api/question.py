"""A checked request about one job, which can be put under any limits."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from forerun.domain.errors import UsageError
from forerun.domain.workload import Limits, Method, Policy, Workload
from forerun.requests.sizes import with_sizes
from forerun.requests.values import text, workload_from
from forerun.schedulers.sizing import thread_variables

if TYPE_CHECKING:
    from forerun.domain.forecast import Forecast, Progress
    from forerun.engine.session import Session
    from forerun.history.store import Store


@dataclass(frozen=True, kw_only=True)
class Question:
    job: Workload
    policy: Policy
    home: Path
    method: Method = field(default_factory=Method)
    name: str | None = None
    on_progress: Callable[[Progress], None] | None = None
    open_store: Callable[[Path], Store] | None = None

    def session(self, limits: Limits) -> Session:
        from forerun.engine.session import Session
        from forerun.history.store import Store

        return Session(
            self.job, limits, self.policy, self.home, self.name, self.open_store or Store
        )

    def forecast(self, limits: Limits, began_s: float | None = None) -> Forecast:
        from forerun.engine.controller import Controller

        began_s = began_s or time.monotonic()
        with self.session(limits) as session:
            return Controller(session, self.method, self.on_progress).answer(began_s)

    def with_threads_for(self, cpus: float) -> Question:
        env = {**self.job.env, **thread_variables(cpus, self.job.env)}
        return replace(self, job=replace(self.job, env=env))

    def exactly(self) -> Question:
        return replace(self, method=replace(self.method, exact=True))


def name_from(given: object) -> str | None:
    if given is not None and not text("name", given).strip():
        raise UsageError("The name is empty.")
    return None if given is None else text("name", given)


def job_from(
    command: object, file: object, cwd: object, env: object, knobs: object, dataset: object
) -> Workload:
    if not isinstance(knobs := {} if knobs is None else knobs, Mapping):
        raise UsageError(f"knobs must map names to full values, not be {knobs!r}.")
    if file is None:
        return with_sizes(workload_from(command, cwd, env), knobs, dataset)
    if command or cwd is not None or dataset is not None:
        raise UsageError("A workload file names the command, its folder and its dataset itself.")
    from forerun.requests.workload_file import read_workload

    return read_workload(Path(text("workload", file)), env, knobs)
