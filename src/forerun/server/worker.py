"""Answer a caller's request. This runs in a jail, and reaches the history through the server."""

import json
import os
import platform
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import msgspec

from forerun.domain.errors import ForerunError, MissingPath, UsageError
from forerun.domain.files import Mark
from forerun.domain.forecast import Forecast
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Notice
from forerun.domain.plans import Plan
from forerun.domain.units import format_bytes, format_duration
from forerun.domain.workload import Workload
from forerun.engine.engine import Engine
from forerun.engine.learning import learn_reported
from forerun.history.file_state import Present
from forerun.planning import planner
from forerun.remote.messages import Reply
from forerun.requests.request import NAME_ONLY, ForecastRequest, request_from
from forerun.requests.workload_file import workload_of
from forerun.sandbox.backends import check_backends
from forerun.server.schema import WORKLOAD_KEYS, EncodedRequest, Measured
from forerun.server.worker_protocol import StoreProxy, Work

MOST_KEPT = 256
KEPT_S = 60.0  # The cores that we may use can change too.
_UNSEEN = " The server sees only the folders that its operator allows."
LEAST_BUDGET_S = 15.0  # Time in the queue counts against the budget, but a probe needs some.


class _Kept(NamedTuple):
    version: int
    until_s: float
    looked_s: float  # when its files were last looked at
    seen: dict[Mark, Mark]
    plain: dict[str, Any]


class _Worker:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        ours = ("PYTHONPATH", "FORERUN_SCRATCH", "FORERUN_HOME")
        self._env = {name: value for name, value in os.environ.items() if name not in ours}
        self._kept: dict[EncodedRequest, _Kept] = {}

    def answer(self, work: Work) -> str:
        """An answer stands while the history and every file that it rests on are the same."""
        began_s = time.monotonic()
        if not (kept := self._standing(work, began_s)):
            store = StoreProxy(self._connection, self._env)
            plain = self._result(work, Engine(store)).as_dict()
            kept = _Kept(work.version, began_s + KEPT_S, began_s, store.seen, plain)
            if len(self._kept) >= MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        plain = kept.plain
        if work.request.skill != "report":
            self._kept[work.request] = kept
            plain.get("forecast", plain)["cost_s"] = work.waited_s + time.monotonic() - began_s
        return json.dumps(plain)

    def _standing(self, work: Work, now_s: float) -> _Kept | None:
        kept = self._kept.get(work.request)
        if not kept or kept.version != work.version or now_s > kept.until_s or work.may_probe:
            return None
        if work.asked_s < kept.looked_s:  # Its files were checked after this request came in.
            return kept
        present = Present(self._env)
        same = all(present.of(mark) == then for mark, then in kept.seen.items())
        return kept._replace(looked_s=now_s) if same else None

    def _result(self, work: Work, engine: Engine) -> Forecast | Plan | Measurement:
        given, skill = msgspec.structs.asdict(work.request.fields), work.request.skill
        job = {key: given.pop(key) for key in WORKLOAD_KEYS}
        measured, machine = given.pop("measurement", None), given.pop("machine", None)
        workload = self._workload(job, given["name"] if skill != "plan" else None, work)
        request = request_from(given, workload, work.policy)
        if (request.limits.memory_bytes or 0) > (
            work.policy.most_memory_bytes or 0
        ) and work.may_probe:
            most = format_bytes(work.policy.most_memory_bytes or 0)
            raise ForerunError("forbidden", f"memory is more than this server's {most}.")
        if measured:
            return learn_reported(engine.history(request), _measurement(measured), machine)
        if not workload.command:
            return engine.predict(request)
        try:
            if skill == "plan":
                here = request.with_options(on=(platform.node(),))
                return planner.plan(self._bounded(here, work), engine)
            return engine.predict(self._bounded(request, work))
        except ForerunError as error:
            if error.code == "not_known" and request.is_automatic and not work.may_probe:
                raise ForerunError("needs_probe", "") from None
            if error.code == "command_not_found":
                raise ForerunError(error.code, error.message + _UNSEEN) from None
            raise

    def _workload(self, job: dict[str, object], name: str | None, work: Work) -> Workload:
        if name and job["command"] is None and job["script"] is None:
            return NAME_ONLY
        try:
            return workload_of(job, Path(work.cwd), self._env, {})
        except MissingPath as error:
            raise UsageError(error.message + _UNSEEN) from None

    def _bounded(self, request: ForecastRequest, work: Work) -> ForecastRequest:
        options = request.options
        if (budget_s := options.budget or work.policy.budget_s) > work.policy.budget_s:
            most = format_duration(work.policy.budget_s)
            raise ForerunError("forbidden", f"budget is more than this server's {most}.")
        least_s = min(budget_s, LEAST_BUDGET_S)
        if work.may_probe:
            request = request.with_policy(budget_s=max(budget_s - int(work.waited_s), least_s))
            return replace(request, on_progress=lambda p: self._connection.send(Reply(progress=p)))
        if options.method != "recall" and (options.fresh or not request.is_automatic):
            raise ForerunError("needs_probe", "")
        # A doubtful probe is no reason for another, only because it had waited in the queue.
        return request.with_policy(llm=None, budget_s=least_s).with_options(method="recall")


def _measurement(given: Measured) -> Measurement:
    unknown = {"disk_read_bytes": None, "disk_written_bytes": None, "gpus": (), "warnings": ()}
    peak = {"peak_cpu_cores": max(given.peak_cpu_cores or 0, given.cpu_cores)}
    return msgspec.convert(msgspec.structs.asdict(given) | unknown | peak, Measurement)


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
                connection.send(Reply(result=check_backends()[0]))
                continue
            try:
                connection.send(Reply(result=worker.answer(work)))
            except ForerunError as error:
                connection.send(Reply(error=Notice(error.code, error.message)))
            except (EOFError, ConnectionError):
                raise
            except Exception:  # A forged trace can break any of our sums.
                connection.send(Reply(error=Notice("internal_error", traceback.format_exc())))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


if __name__ == "__main__":
    main()
