"""A probe that outlasted its budget, made again with the whole time limit after forerun returns."""

import os
import pickle
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Progress
from forerun.domain.workload import Method
from forerun.engine.probe_locks import ProbeLocks
from forerun.engine.session import Session

MOST_WAIT_S = 6 * 3600


class _Wanted(Exception):
    """Someone else needs the machine."""


def start(session: Session, method: Method) -> bool:
    """Whether such a probe is now under way."""
    try:
        lock = ProbeLocks(session.home, session.identity.host).take(session.identity.job)
    except OSError:
        return False
    if lock is None:
        return True
    policy = replace(session.policy, budget_s=session.policy.total_budget_s, llm=None)
    request = (session.workload, session.limits, policy, session.home, session.name)
    try:
        # By a pipe, since the command and the environment may hold secrets.
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps((request, method)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
    finally:
        os.close(lock)
    return done.returncode == 0


def _probe(session: Session, method: Method) -> None:
    from forerun.engine.profiling import probe_once

    turns, until_s = ProbeLocks(session.home, session.identity.host), time.monotonic() + MOST_WAIT_S

    def give_way(_: Progress) -> None:
        if turns.is_held("wanted"):
            raise _Wanted

    while time.monotonic() < until_s:
        if turns.is_held("wanted") or (behind := turns.take("behind")) is None:
            time.sleep(1)
            continue
        try:
            with suppress(_Wanted):
                probe_once(session, session.policy, method, give_way, None)
                return
        finally:
            os.close(behind)


def _main() -> None:
    request, method = pickle.load(sys.stdin.buffer)
    if os.fork():
        return
    with Session(*request) as session:
        with suppress(ForerunError):
            _probe(session, method)
        ProbeLocks(session.home, session.identity.host).path(session.identity.job).unlink()


if __name__ == "__main__":
    _main()
