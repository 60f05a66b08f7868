"""A job's earlier runs, for its report."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from shlex import join
from typing import Any

from forerun.config import home
from forerun.domain.errors import ForerunError
from forerun.domain.history import Entry
from forerun.domain.workload import Limits
from forerun.history.interface import REAL_RUNS, Selection
from forerun.history.store import Store

MOST_SHOWN = 40


def past_runs(
    command: Sequence[str], options: Mapping[str, Any], machine: str
) -> tuple[str, list[Entry]]:
    """A job's title without secrets, and its finished runs on a machine, the oldest first."""
    from forerun.api.question import job_from
    from forerun.history.identity import identify

    name, file = options["name"], options["workload"]
    if not command and file is None:
        with Store(home()) as store:
            runs = store.select(Selection(name=name, machine=machine, kind=REAL_RUNS), MOST_SHOWN)
        return name, [run for run in reversed(runs) if run.status == "finished"]
    job = job_from(command, file, None, None, options["knobs"], options["dataset"])
    identity, runs = identify(job, Limits()), []
    if options["history"] is not False:
        with suppress(ForerunError), Store(home()) as store:
            runs = store.select(
                Selection(host=identity.host, kind="run", command=join(identity.words)), MOST_SHOWN
            )
    wanted = "finished", str(job.cwd), machine
    return join(identity.words), [
        r for r in reversed(runs) if (r.status, r.cwd, r.machine) == wanted
    ]
