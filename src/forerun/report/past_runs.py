"""A job's earlier runs, for its report."""

from collections.abc import Sequence
from contextlib import suppress
from shlex import join

from forerun.config import home
from forerun.domain.errors import ForerunError
from forerun.domain.history import Entry
from forerun.domain.workload import Limits
from forerun.history.identity import identify
from forerun.history.interface import REAL_RUNS, Selection
from forerun.history.store import Store
from forerun.requests.options import Options
from forerun.requests.request import workload_named

MOST_SHOWN = 40


def past_runs(command: Sequence[str], options: Options, machine: str) -> tuple[str, list[Entry]]:
    """A job's title without secrets, and its finished runs on a machine, the oldest first."""
    if not (job := workload_named(command, options)).command:
        named = Selection(name=options.name, machine=machine, kind=REAL_RUNS, status="finished")
        with Store(home()) as store:
            return options.name or "", store.select(named, MOST_SHOWN)[::-1]
    identity, runs = identify(job, Limits()), []
    if options.history:
        selection = Selection(host=identity.host, kind="run", command=join(identity.words))
        with suppress(ForerunError), Store(home()) as store:
            runs = store.select(selection, MOST_SHOWN)
    wanted = "finished", str(job.cwd), machine
    return join(identity.words), [
        r for r in reversed(runs) if (r.status, r.cwd, r.machine) == wanted
    ]
