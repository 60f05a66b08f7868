"""List, show, export, import and forget what the knowledge base holds."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from shlex import join
from typing import Any, get_args

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.history import Accuracy, Entry, Imported, Kind
from forerun.domain.plans import Rightsized
from forerun.domain.workload import Limits
from forerun.history.store import Selection, Store
from forerun.history.whole_files import write_whole
from forerun.requests.values import duration_s, named, one_of

MOST_SCORED = 10_000
MOST_SHOWN = 40


def selection(
    *,
    name: str | None = None,
    kind: str | None = None,
    machine: str | None = None,
    older_than: str | None = None,
) -> Selection:
    age_s = None if older_than is None else named("older-than", duration_s, older_than)
    return Selection(
        name=name,
        kind=None if kind is None else named("kind", one_of(get_args(Kind)), kind),
        machine=machine,
        before_s=None if age_s is None else time.time() - age_s,
    )


def entries(chosen: Selection, most: int) -> list[tuple[Entry, bool]]:
    """The newest first, each with whether drift has outdated it."""
    with Store(home()) as store:
        found = store.select(chosen, most)
        drifts = {host: store.last_drift(host) for host in {e.host for e in found} if host}
    since_s = {host: drift.at_s or 0 for host, drift in drifts.items() if drift}
    return [(entry, (entry.at_s or 0) < since_s.get(entry.host or "", 0)) for entry in found]


def entry(start: str) -> tuple[Entry, bool]:
    return entries(Selection(ids=_whole_ids([start])), 1)[0]


def forget(starts: Sequence[str], chosen: Selection, *, everything: bool) -> int:
    if bool(starts or chosen != Selection()) == everything:
        raise UsageError("Name what to forget: ids, --name, --kind, --older-than, or else --all.")
    ids = _whole_ids(starts)
    with Store(home()) as store:
        return store.forget(replace(chosen, ids=ids))


def export(chosen: Selection) -> Iterator[str]:
    from forerun.history.importers.exports import export_lines

    with Store(home()) as store:
        yield from export_lines(store, chosen)


def export_to(file: str, chosen: Selection) -> None:
    with write_whole(Path(file)) as stream:
        stream.writelines(f"{line}\n".encode() for line in export(chosen))


def import_from(files: Sequence[str], name: str | None, machine: str | None) -> list[Imported]:
    from forerun.history.importers.files import import_files

    with Store(home()) as store:
        return import_files(store, [Path(file) for file in files], name=name, machine=machine)


def accuracy(chosen: Selection) -> list[Accuracy]:
    from forerun.history.accuracy import accuracy as score

    with Store(home()) as store:
        return score(store.select(replace(chosen, kind="run"), MOST_SCORED))


def rightsize(chosen: Selection) -> list[Rightsized]:
    from forerun.planning.rightsize import rightsized

    with Store(home()) as store:
        return rightsized(store.every(chosen))


def past_runs(
    command: Sequence[str], options: Mapping[str, Any], machine: str
) -> tuple[str, list[Entry]]:
    """A job's title without secrets, and its finished runs on a machine, the oldest first."""
    from forerun.api.question import job_from
    from forerun.history.identity import identify

    name, file = options["name"], options["workload"]
    if not command and file is None:
        with Store(home()) as store:
            runs = store.real_runs(name, machine, MOST_SHOWN)
        return name, [run for run in reversed(runs) if run.status == "finished"]
    job = job_from(command, file, None, None, options["knobs"], options["dataset"])
    identity, runs = identify(job, Limits()), []
    if options["history"] is not False:
        with suppress(ForerunError), Store(home()) as store:
            runs = store.runs_of_command(identity.host, join(identity.words), MOST_SHOWN)
    wanted = "finished", str(job.cwd), machine
    return join(identity.words), [
        r for r in reversed(runs) if (r.status, r.cwd, r.machine) == wanted
    ]


def _whole_ids(starts: Sequence[str]) -> tuple[str, ...]:
    found = []
    with Store(home()) as store:
        for start in starts:
            ids = store.ids_from(start.lower()) if start else []
            if len(ids) != 1 and start not in ids:
                how_many = "Several entries have" if ids else "No entry has"
                message = f"{how_many} an id that starts with {start!r}. See `forerun history`."
                raise ForerunError("not_known", message)
            found.append(ids[0])
    return tuple(found)
