"""Answer a caller's request. This runs in a jail, and reaches the history through the server."""

import json
import math
import os
import platform
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, cast

import msgspec

from forerun.api.plans import plan_for
from forerun.api.question import Question
from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.files import Fingerprint, Mark
from forerun.domain.forecast import Progress
from forerun.domain.history import Entry
from forerun.domain.measurement import Measurement
from forerun.domain.plain import as_plain
from forerun.domain.units import format_bytes, format_duration
from forerun.domain.workload import Limits, Policy, Workload
from forerun.engine.learning import learn_reported
from forerun.estimators.recall.named import forecast_named
from forerun.history.file_state import Present
from forerun.history.store import Store
from forerun.requests.goals import goal_from
from forerun.requests.sizes import method_from
from forerun.requests.values import duration_s, limits_from, named
from forerun.requests.workload_file import workload_of
from forerun.sandbox.backends import check_backends
from forerun.schedulers.interface import SchedulerJob
from forerun.server.schema import WORKLOAD_KEYS, EncodedRequest, Job, PlanRequest, RunReport

MOST_KEPT = 256
KEPT_S = 60.0  # The cores that we may use can change too.
_UNSEEN = " The server sees only the folders that its operator allows."
STORE_CALLS = ("add", "keep_vectors", "machines_of", "marks", "select", "vectors")


@dataclass(frozen=True, kw_only=True)
class Work:
    """Without `may_probe` the answer comes from the history, or is `needs_probe`."""

    ask: EncodedRequest
    policy: Policy
    cwd: str  # for a request that names none
    may_probe: bool
    version: int  # of the history
    waited_s: float = 0.0
    asked_s: float = math.inf  # when it came in, by the monotonic clock


class _Kept(NamedTuple):
    version: int
    until_s: float
    looked_s: float  # when its files were last looked at
    seen: dict[Mark, Mark]
    plain: dict[str, Any]


class _Worker:
    """To the agent, this stands for the knowledge base."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        ours = ("PYTHONPATH", "FORERUN_SCRATCH", "FORERUN_HOME")
        self._env = {name: value for name, value in os.environ.items() if name not in ours}
        self._seen: dict[Mark, Mark] = {}
        self._kept: dict[EncodedRequest, _Kept] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self._call(name, *arguments)

    def add(self, entry: Entry, *rest: object) -> None:
        if entry.kind != "answer":  # The task is the record of that.
            self._call("add", entry, *rest)

    def names_like(self, _part: str, _most: int) -> list[str]:
        return []  # Other jobs are no business of the caller's.

    def marks(self, key: str | None) -> Fingerprint | None:
        marks: Fingerprint | None = self._call("marks", key)
        present = Present(self._env)
        self._seen |= {mark: present.of(mark) for mark in marks or () if mark not in self._seen}
        return marks

    def _call(self, name: str, *arguments: object) -> Any:
        self._connection.send(("store", name, arguments))
        if isinstance(result := self._connection.recv(), ForerunError):
            raise result
        return result

    def answer(self, work: Work) -> str:
        """An answer stands while the history and every file that it rests on are the same."""
        began_s = time.monotonic()
        if not (kept := self._standing(work, began_s)):
            self._seen = {}
            plain = self._result(work)
            kept = _Kept(work.version, began_s + KEPT_S, began_s, self._seen, plain)
            if len(self._kept) >= MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        plain = kept.plain
        if work.ask.skill != "report":
            self._kept[work.ask] = kept
            plain.get("forecast", plain)["cost_s"] = work.waited_s + time.monotonic() - began_s
        return json.dumps(plain)

    def _standing(self, work: Work, now_s: float) -> _Kept | None:
        kept = self._kept.get(work.ask)
        if not kept or kept.version != work.version or now_s > kept.until_s or work.may_probe:
            return None
        if work.asked_s < kept.looked_s:  # One look serves all who were waiting when it began.
            return kept
        present = Present(self._env)
        same = all(present.of(mark) == then for mark, then in kept.seen.items())
        return kept._replace(looked_s=now_s) if same else None

    def _result(self, work: Work) -> dict[str, Any]:
        fields, store = work.ask.fields, cast(Store, self)
        limits = limits_from(fields.cpus, fields.memory, fields.gpus)
        if (limits.memory_bytes or 0) > (work.policy.most_memory_bytes or 0) and work.may_probe:
            most = format_bytes(work.policy.most_memory_bytes or 0)
            raise ForerunError("forbidden", f"memory is more than this server's {most}.")
        by_name = fields.name and fields.command is None and fields.script is None
        if by_name and work.ask.skill == "predict":
            return as_plain(forecast_named(store, fields.name, None, platform.node(), limits))
        by_name = by_name and isinstance(fields, RunReport)
        job = Workload(command=("",), cwd=Path("/"), env={}) if by_name else self._job(fields, work)
        question = Question(
            job=job, policy=work.policy, home=home(), name=fields.name, open_store=lambda _: store
        )
        if isinstance(fields, RunReport):
            return _reported(question, limits, fields)
        question = self._bounded(question, work)
        try:
            if isinstance(fields, PlanRequest):
                return _planned(question, limits, fields)
            return as_plain(question.forecast(limits))
        except ForerunError as error:
            if error.code == "not_known" and fields.method == "auto" and not work.may_probe:
                raise ForerunError("needs_probe", "") from None
            if error.code == "command_not_found":
                raise ForerunError(error.code, error.message + _UNSEEN) from None
            raise

    def _job(self, fields: Job, work: Work) -> Workload:
        given = {key: getattr(fields, key) for key in WORKLOAD_KEYS}
        try:
            return workload_of(given, Path(work.cwd), self._env, {})
        except UsageError as error:
            unseen = "not a folder" in error.message or "does not exist" in error.message
            advice = _UNSEEN * unseen
            raise UsageError(error.message + advice) from None

    def _bounded(self, question: Question, work: Work) -> Question:
        fields, policy = work.ask.fields, work.policy
        method = replace(method_from(question.job, fields.method, None, None), fresh=fields.fresh)
        if method.name in ("rag", "zero-shot") and not policy.llm:
            raise UsageError(f"The method {method.name} needs an LLM, and this server has none.")
        if fields.budget is not None:
            policy = replace(policy, budget_s=named("budget", duration_s, fields.budget))
        if policy.budget_s > work.policy.budget_s:
            most = format_duration(work.policy.budget_s)
            raise ForerunError("forbidden", f"budget is more than this server's {most}.")
        if work.may_probe:
            least_s = min(
                policy.budget_s, 15.0
            )  # Time in the queue counts, but a probe needs some.
            policy = replace(policy, budget_s=max(policy.budget_s - int(work.waited_s), least_s))
            return replace(question, policy=policy, method=method, on_progress=self._tell)
        if method.name not in ("auto", "recall") or (method.fresh and method.name == "auto"):
            raise ForerunError("needs_probe", "")
        # A doubtful probe is no reason for another, only because it had waited in the queue.
        quick = replace(policy, llm=None, budget_s=min(policy.budget_s, 15.0))
        return replace(question, policy=quick, method=replace(method, name="recall"))

    def _tell(self, progress: Progress) -> None:
        self._connection.send(("progress", as_plain(progress)))


def _planned(question: Question, limits: Limits, fields: PlanRequest) -> dict[str, Any]:
    job = question.job
    names = ("deadline", "system", "margin", "risk", "alpha", "levels", "time_limit", "prices")
    goal = goal_from({name: getattr(fields, name) for name in names}, limits, job.constraints)
    order = SchedulerJob(
        command=job.at(job.knobs).command,
        cwd=str(job.cwd),
        name=fields.name,
        image=fields.image,
        schedule=fields.schedule,
    )
    goal.scheduler.check(order)
    plan = plan_for(question, goal, [platform.node()], check=fields.check)
    return as_plain(replace(plan, text=goal.scheduler.render(plan, order)))


def _reported(question: Question, limits: Limits, report: RunReport) -> dict[str, Any]:
    given = report.measurement
    unknown = {"disk_read_bytes": None, "disk_written_bytes": None, "gpus": (), "warnings": ()}
    peak = {"peak_cpu_cores": max(given.peak_cpu_cores or 0, given.cpu_cores)}
    measurement = msgspec.convert(msgspec.structs.asdict(given) | unknown | peak, Measurement)
    with question.session(limits) as session:
        return as_plain(learn_reported(session, measurement, report.machine))


def main() -> None:
    def stop(number: int, _frame: object) -> NoReturn:
        signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that is raised inside a `__del__`."""
        if lost.exc_type is KeyboardInterrupt:
            signal.signal(signal.SIGTERM, stop)
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = stop_again
    signal.signal(signal.SIGTERM, stop)
    os.set_inheritable(int(sys.argv[1]), False)
    connection = Connection(int(sys.argv[1]))
    worker = _Worker(connection)
    with suppress(KeyboardInterrupt, EOFError, ConnectionError):
        while True:
            if (work := connection.recv()) is None:
                connection.send(("result", check_backends()[0]))
                continue
            try:
                connection.send(("result", worker.answer(work)))
            except ForerunError as error:
                connection.send(("error", error.code, error.message))
            except (EOFError, ConnectionError):
                raise
            except Exception:  # A forged trace can break any of our sums.
                connection.send(("fault", traceback.format_exc()))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
