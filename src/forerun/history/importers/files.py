"""Tell each file's format, and import all of them or none."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path

from forerun.domain.history import Imported
from forerun.history import exports
from forerun.history.importers.lines import HEAD_LINES, lines_of
from forerun.history.importers.records import Item, RowMaker
from forerun.history.importers.registry import AMID_OUTPUT, IMPORTERS
from forerun.history.plans import Planned
from forerun.history.store import Store

MOST_PLANS = 1000


class Import:
    """Sets runs aside, and adds them all at `commit`."""

    def __init__(self, store: Store, name: str | None, machine: str | None) -> None:
        self._store, self._name, self._machine = store, name, machine
        self._plans = Planned(store.plans(MOST_PLANS))
        self._fingerprints: dict[str, bytes] = {}
        self._staged: list[Imported] = []

    def add_file(self, path: Path) -> None:
        with lines_of(path, " Nothing was imported.") as lines:
            head = list(islice(lines, HEAD_LINES))
            if exports.recognises(head):
                count = self._store.stage(
                    exports.read_export(chain(head, lines), self._fingerprints)
                )
                self._staged.append(
                    Imported(file=str(path), format="forerun", added=count, known=0, unfinished=0)
                )
                return
            source, items = read_items(chain(head, lines))
            done = self.add_items(str(path), source, items, path.name.partition(".")[0])
            if not done.added and not done.unfinished:
                raise ValueError("it holds no runs.")

    def add_items(self, origin: str, source: str, items: Iterable[Item], fallback: str) -> Imported:
        """`fallback` is the name of a run that has none."""
        maker = RowMaker(source, self._name, self._machine, fallback, self._plans)
        count = self._store.stage(maker.rows(items))
        staged = Imported(
            file=origin,
            format=source,
            added=count,
            known=0,
            unfinished=maker.unfinished,
            planned=maker.planned,
            notes=tuple(maker.notes),
        )
        self._staged.append(staged)
        return staged

    def commit(self) -> list[Imported]:
        added = self._store.add_staged([each.added for each in self._staged], self._fingerprints)
        return [
            replace(each, added=new, known=each.added - new)
            for each, new in zip(self._staged, added, strict=True)
        ]


def import_files(
    store: Store, paths: Sequence[Path], *, name: str | None = None, machine: str | None = None
) -> list[Imported]:
    batch = Import(store, name, machine)
    for path in paths:
        batch.add_file(path)
    return batch.commit()


def read_items(lines: Iterator[str]) -> tuple[str, Iterable[Item]]:
    """The format of these lines, and their runs."""
    sources, earlier, passed = tuple(IMPORTERS), list[str](), 0
    while head := list(islice(lines, HEAD_LINES)):
        if source := next((s for s in sources if IMPORTERS[s].recognises(head)), None):
            # Empty lines stand for those passed over, so that an error has the right line.
            return source, IMPORTERS[source].read(chain(repeat("\n", passed), earlier, head, lines))
        sources, earlier, passed = AMID_OUTPUT, head, passed + len(earlier)
    known = ", ".join(importer.DESCRIPTION for importer in IMPORTERS.values())
    raise ValueError(f"its format is not known. forerun reads {known} and its own exports.")
