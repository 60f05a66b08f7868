"""Stages that can skip ahead by themselves: a Python by the leap, or an R script."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Protocol

from forerun.domain.forecast import Forecast
from forerun.domain.workload import Workload
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.forecast import forecast
from forerun.estimators.leap.injection import GuestConfig, inject
from forerun.estimators.leap.retries import next_orders
from forerun.estimators.leap.trace import TraceReader
from forerun.estimators.leap.truncated_loops import echoed
from forerun.estimators.probing import untrusted
from forerun.estimators.probing.context import Probe
from forerun.estimators.shell.channel import quote
from forerun.guest.files import SHORT_FILES
from forerun.sandbox.session import Outcome


class Shortfall(NamedTuple):
    """What a stage that skipped work left unwritten."""

    times: float  # its iterations over those that ran
    grown: set[str]  # files that would be that many times as long
    made: set[str]  # files of which there would be that many times as many


class Guest(Protocol):
    def has_started(self) -> bool: ...

    def has_skipped(self) -> bool: ...

    def forecast(self, outcome: Outcome, started_s: float) -> Forecast:
        """`outcome` is the stage's part of the trial."""


class PythonGuest:
    def __init__(self, probe: Probe, folder: Path, orders: GuestConfig, deadline_s: float) -> None:
        self._probe, self._folder, self._orders = probe, folder, orders
        self._reader = TraceReader(folder)
        self.retry: GuestConfig | None = None  # what another trial should do differently
        quiet = {k: v for k, v in probe.workload.env.items() if k == "WANDB_MODE"}
        bare = Workload(command=("python",), cwd=probe.workload.cwd, env=quiet)
        variables = dict(inject(bare, folder, orders, deadline_s).env)
        path = variables.pop("PYTHONPATH", None)
        self.code = f"export {quote(*(f'{name}={value}' for name, value in variables.items()))}"
        if path:
            self.code += f' PYTHONPATH={quote(path)}"${{PYTHONPATH:+:$PYTHONPATH}}"'

    def has_started(self) -> bool:
        return bool(self._reader.read().roots)

    def has_skipped(self) -> bool:
        return bool(self._reader.read().leapt())

    def read_files(self) -> set[str]:
        return self._reader.file_use().read

    def shortfall(self) -> Shortfall:
        loops = self._reader.read().leapt()
        grown: set[str] = set()
        made: set[str] = set()
        for line in untrusted.trace_lines(self._folder / SHORT_FILES):
            with suppress(ValueError, LookupError, TypeError):
                record = json.loads(line)
                grown.update(record["growing"], record["small"])
                made.update(record["made"])
        times = 1.0
        for place in {loop.place for loop in loops}:
            ran = sum(s.size for loop in loops if loop.place == place for s in loop.strides)
            skipped = sum(j.gap.size for loop in loops if loop.place == place for j in loop.jumps)
            times = max(times, 1 + skipped / max(ran, 1))
        return Shortfall(times, grown, made - grown)

    def forecast(self, outcome: Outcome, started_s: float) -> Forecast:
        trace = self._reader.read()
        self._probe.sandbox.files.add(self._reader.file_use())
        trace.notes += [("short_result", place) for place in echoed(trace)]
        attempt = Attempt(
            orders=self._orders,
            outcome=outcome,
            trace=trace,
            started_s=started_s,
            hung=False,
            cut=False,
            idle_s=0.0,
            unentered=(),
        )
        retry = next_orders(attempt, self._probe.left_s)
        # A slow start is not worth running all the other stages again.
        self.retry = retry if retry and retry.is_repeat == self._orders.is_repeat else None
        answer = forecast(attempt, self._probe.context())
        return answer if trace.leapt() else replace(answer, warnings=())
