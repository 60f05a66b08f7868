"""A probe that outlasted its budget, made again with the whole time limit after forerun returns."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from forerun.config import home
from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Progress
from forerun.engine.probe_locks import ProbeLocks
from forerun.engine.probing import probe_once
from forerun.estimators.interface import Context
from forerun.estimators.job_history import JobHistory
from forerun.history.identity import Identity
from forerun.history.store import Store
from forerun.requests.request import ForecastRequest

MOST_WAIT_S = 6 * 3600


class _Wanted(Exception):
    """Someone else needs the machine."""


def start(request: ForecastRequest, identity: Identity) -> bool:
    """Whether such a probe is now under way."""
    try:
        lock = ProbeLocks(identity.host).take(identity.job)
    except OSError:
        return False
    if lock is None:
        return True
    longer = request.with_policy(budget_s=request.policy.total_budget_s, llm=None)
    try:
        # By a pipe, since the command and the environment may hold secrets.
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps(replace(longer, on_progress=None)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
    finally:
        os.close(lock)
    return done.returncode == 0


def _probe(request: ForecastRequest, history: JobHistory, locks: ProbeLocks) -> None:
    def give_way(_: Progress) -> None:
        if locks.is_held("wanted"):
            raise _Wanted

    until_s = time.monotonic() + MOST_WAIT_S
    while time.monotonic() < until_s:
        if locks.is_held("wanted") or (behind := locks.take("behind")) is None:
            time.sleep(1)
            continue
        try:
            with suppress(_Wanted):
                yielding = replace(request, on_progress=give_way, began_s=time.monotonic())
                probe_once(yielding, Context(history=history))
                return
        finally:
            os.close(behind)


def _main() -> None:
    request = pickle.load(sys.stdin.buffer)
    if os.fork():
        return
    with Store(home()) as store:
        history = JobHistory(request, lambda: store)
        locks = ProbeLocks(history.identity.host)
        with suppress(ForerunError):
            _probe(request, history, locks)
        locks.path(history.identity.job).unlink()


if __name__ == "__main__":
    _main()
