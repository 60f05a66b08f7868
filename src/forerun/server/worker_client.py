"""The server's side of a jail: hand it a request, and serve it the history meanwhile."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from forerun.config import home, settings_path
from forerun.domain.errors import ForerunError, UsageError, require_linux
from forerun.domain.notices import Notice
from forerun.domain.plain import as_plain
from forerun.domain.workload import Policy
from forerun.history.interface import HistoryStore
from forerun.history.store import Store
from forerun.remote.messages import Reply
from forerun.requests.options import read_options
from forerun.requests.request import policy_of
from forerun.requests.values import memory_bytes, named
from forerun.server.schema import EncodedRequest
from forerun.server.worker_protocol import StoreCall, Work
from forerun.telemetry.machine import capacity

LOOK_S = 0.1
RECALL_S = 60.0
SET_UP_S = 60.0
_log = logging.getLogger("forerun")


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the operator lets callers do."""

    allowed: tuple[Path, ...]
    policy: Policy
    home: Path


def rules_from(allow: Sequence[str], budget: str | None, memory: str | None) -> Rules:
    require_linux("Serving")
    from forerun.sandbox.cgroup_parents import parent_folders

    allowed = tuple(Path(folder).absolute() for folder in allow)
    for folder in allowed:
        if not folder.is_dir():
            raise UsageError(f"allow: {str(folder)!r} is not a folder.")
        if (*folder.resolve().parts, "proc")[1] in ("proc", "sys", "dev", "scratch"):
            raise UsageError(f"allow: {str(folder)!r} can't be shown. Name the jobs' own folders.")
        if folder.resolve().is_relative_to(home().resolve()):
            raise UsageError(f"allow: {str(folder)!r} is in forerun's own folder, {home()}.")
    policy = replace(
        policy_of(read_options({"budget": budget, "network": False})),
        sandbox="namespaces",
        background=False,
        history=True,
        most_memory_bytes=(
            named("memory", memory_bytes, memory) if memory else capacity().memory_bytes // 2
        ),
    )
    parent_folders()  # Under cgroup v2 this must be settled while we are the only process.
    return Rules(allowed=allowed, policy=policy, home=home())


class WorkerClient:
    """For one thread."""

    def __init__(self, rules: Rules) -> None:
        from forerun.sandbox.jail import Jail

        self._rules = rules
        self._store = Store(rules.home)
        self._jail = Jail(
            "forerun.server.worker", rules.allowed, [rules.home, settings_path().parent]
        )

    def close(self) -> None:
        self._jail.close()
        self._store.__exit__()

    def obstacle(self) -> str | None:
        """Why no job can be probed here."""
        try:
            status = self._exchange(None, SET_UP_S, lambda _: None, lambda: False)
        except ForerunError:
            return "The namespaces sandbox does not work here. See `forerun doctor`."
        return None if status.works else f"{status.reason} {status.remedy}"

    def answer(
        self,
        request: EncodedRequest,
        *,
        may_probe: bool,
        at_length: bool = False,
        waited_s: float = 0.0,
        asked_s: float = math.inf,
        on_progress: Callable[[dict[str, Any]], None] = lambda _: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> str:
        """The result's JSON. After the codes in `SPENT`, this client must be closed."""
        policy = self._rules.policy
        work = Work(
            request=request,
            policy=replace(policy, budget_s=policy.total_budget_s) if at_length else policy,
            cwd=str(next(iter(self._rules.allowed), "/tmp")),
            may_probe=may_probe,
            version=self._store.version(),
            waited_s=waited_s,
            asked_s=asked_s,
        )
        most_s = policy.total_budget_s + SET_UP_S if may_probe else RECALL_S
        result: str = self._exchange(work, most_s, on_progress, should_stop)
        return result

    def _exchange(
        self,
        work: Work | None,
        most_s: float,
        on_progress: Callable[[dict[str, Any]], None],
        should_stop: Callable[[], bool],
    ) -> Any:
        connection, until_s = self._jail.connection, time.monotonic() + most_s
        try:
            connection.send(work)
            while not should_stop():
                if time.monotonic() > until_s:
                    raise ForerunError("worker_lost", "The request took too long, and was ended.")
                match connection.recv() if connection.poll(LOOK_S) else None:
                    case StoreCall(method, arguments) if method in vars(HistoryStore):
                        connection.send(self._stored(method, arguments))
                    case Reply(error=Notice("internal_error", details)):
                        _log.error("fault", extra={"fields": {"traceback": details}})
                        message = "No forecast could be made of this job."
                        raise ForerunError("internal_error", message)
                    case Reply() as reply:
                        if (
                            result := reply.deliver(lambda p: on_progress(as_plain(p)))
                        ) is not None:
                            return result
        except (EOFError, OSError):
            raise ForerunError("worker_lost", "The process that held the request died.") from None
        raise ForerunError("interrupted", "It was cancelled.")

    def _stored(self, name: str, arguments: tuple[object, ...]) -> object:
        try:
            return getattr(self._store, name)(*arguments)
        except ForerunError as error:
            return error


SPENT = ("worker_lost", "interrupted")
