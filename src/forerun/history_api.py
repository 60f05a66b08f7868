"""`forerun.History`: what `forerun history` does, from Python."""

import builtins
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack, get_args

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.history import Accuracy, Entry, Imported, Kind
from forerun.domain.plans import Rightsized, WorkflowConfig
from forerun.history.interface import Selection, last_drift_s
from forerun.history.store import Store
from forerun.history.whole_files import write_whole
from forerun.requests.values import duration_s, named, one_of, text, whole

MOST_SCORED = 10_000


class Filters(TypedDict, total=False):
    name: str | None
    kind: str | None
    machine: str | None
    older_than: str | float | None  # seconds, or text such as "90d"


class History:
    """The history in `folder`, by default $FORERUN_HOME. Each call opens and closes it."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = home() if folder is None else Path(folder)

    def list(self, limit: int = 10_000, **filters: Unpack[Filters]) -> builtins.list[Entry]:
        """The newest first."""
        return self._newest(_selection(**filters), named("limit", whole(0, 10**9), limit))

    def show(self, entry_id: str) -> Entry:
        """The start of the id is enough."""
        return self._newest(Selection(ids=self._whole_ids([entry_id])), 1)[0]

    def import_files(
        self, *files: str | Path, name: str | None = None, machine: str | None = None
    ) -> builtins.list[Imported]:
        """All of the files or, if one row is bad, none."""
        from forerun.history.importers.files import import_files

        with Store(self.folder) as store:
            return import_files(store, _paths(files), name=name, machine=machine)

    def import_slurm(
        self,
        since: str | float | None = None,
        *,
        name: str | None = None,
        machine: str | None = None,
    ) -> Imported:
        """Your jobs from sacct: since the last call, or of the last `since`, such as "30d"."""
        from forerun.history.importers.slurm_query import import_slurm

        since_s = None if since is None else time.time() - named("since", duration_s, since)
        with Store(self.folder) as store:
            return import_slurm(store, since_s=since_s, name=name, machine=machine)

    def export(self, file: str | Path, **filters: Unpack[Filters]) -> None:
        if Path(file).resolve().parent == self.folder.resolve() and ".sqlite" in Path(file).name:
            raise UsageError(f"Writing to {str(file)!r} would replace forerun's history.")
        with write_whole(Path(file)) as stream:
            stream.writelines(f"{line}\n".encode() for line in self.export_lines(**filters))

    def export_lines(self, **filters: Unpack[Filters]) -> Iterator[str]:
        from forerun.history.exports import export_lines

        with Store(self.folder) as store:
            yield from export_lines(store, _selection(**filters))

    def forget(self, *ids: str, everything: bool = False, **filters: Unpack[Filters]) -> int:
        """Returns how many entries were removed."""
        chosen = _selection(**filters)
        if bool(ids or chosen != Selection()) == everything:
            raise UsageError("Name what to forget: ids, --name, --kind, --older-than, or --all.")
        with Store(self.folder) as store:
            return store.forget(replace(chosen, ids=self._whole_ids(ids)))

    def accuracy(self, name: str | None = None) -> builtins.list[Accuracy]:
        """How each method's forecasts compared with the real runs that followed."""
        from forerun.history.accuracy import accuracy

        with Store(self.folder) as store:
            plans = {plan.job for plan in store.plans(MOST_SCORED)}
            chosen = [Selection(kind="run"), *(Selection(kind="import", job=job) for job in plans)]
            return accuracy(
                run
                for each in chosen
                for run in store.select(replace(each, name=name), MOST_SCORED)
            )

    def rightsize(self, **filters: Unpack[Filters]) -> builtins.list[Rightsized]:
        """What each job asked for, needed and should ask for. The most wasteful first."""
        from forerun.planning.rightsize import rightsized

        with Store(self.folder) as store:
            return rightsized(store.every(_selection(**filters)))

    @staticmethod
    def workflow(*files: str | Path, source: str | Path = ".") -> WorkflowConfig:
        """A config from Nextflow traces, or a profile from Snakemake benchmarks."""
        from forerun.planning.workflows.configs import workflow_config

        return workflow_config(_paths(files), Path(text("source", source)))

    def _newest(self, chosen: Selection, limit: int) -> builtins.list[Entry]:
        with Store(self.folder) as store:
            found = store.select(chosen, limit)
            keys = {(e.host, e.family) for e in found if e.host}
            since_s = {(host, family): last_drift_s(store, host, family) for host, family in keys}
        return [
            replace(e, outdated=(e.at_s or 0) < since_s.get((e.host or "", e.family), 0))
            for e in found
        ]

    def _whole_ids(self, starts: Sequence[str]) -> tuple[str, ...]:
        found = []
        with Store(self.folder) as store:
            for start in (text("An id", given) for given in starts):
                ids = store.ids_from(start.lower()) if start else []
                if len(ids) != 1 and start not in ids:
                    count = "Several entries have" if ids else "No entry has"
                    message = f"{count} an id that starts with {start!r}. See `forerun history`."
                    raise ForerunError("not_known", message)
                found.append(ids[0])
        return tuple(found)


def _paths(files: Sequence[object]) -> list[Path]:
    return [Path(text("Each file", file)) for file in files]


def _selection(
    name: str | None = None,
    kind: str | None = None,
    machine: str | None = None,
    older_than: str | float | None = None,
) -> Selection:
    age_s = None if older_than is None else named("older-than", duration_s, older_than)
    return Selection(
        name=name,
        kind=None if kind is None else named("kind", one_of(get_args(Kind)), kind),
        machine=machine,
        before_s=None if age_s is None else time.time() - age_s,
    )
