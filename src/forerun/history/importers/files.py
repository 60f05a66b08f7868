"""Tell each file's format, and import all of them or none."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from forerun.domain.history import Imported
from forerun.history import exports
from forerun.history.importers.lines import HEAD_LINES, lines_of
from forerun.history.importers.records import RowMaker
from forerun.history.importers.registry import AMID_OUTPUT, IMPORTERS
from forerun.history.store import Store


def import_files(
    store: Store, paths: Sequence[Path], *, name: str | None = None, machine: str | None = None
) -> list[Imported]:
    fingerprints: dict[str, bytes] = {}
    staged = []
    for batch, path in enumerate(paths):
        with lines_of(path, " Nothing was imported.") as lines:
            head = list(islice(lines, HEAD_LINES))
            if exports.recognises(head):
                rows = exports.read_export(chain(head, lines), fingerprints)
                staged.append(("forerun", store.stage(batch, rows), 0))
                continue
            source, head = _recognise(head, lines)
            maker = RowMaker(source, name, machine, fallback=path.name.partition(".")[0])
            count = store.stage(batch, maker.rows(IMPORTERS[source].read(chain(head, lines))))
            if not count and not maker.unfinished:
                raise ValueError("it holds no runs.")
            staged.append((source, count, maker.unfinished))
    added = store.add_staged(len(paths), fingerprints)
    return [
        Imported(file=str(path), format=source, added=new, known=count - new, unfinished=unfinished)
        for path, (source, count, unfinished), new in zip(paths, staged, added, strict=True)
    ]


def _recognise(head: list[str], rest: Iterator[str]) -> tuple[str, list[str]]:
    """The format, and the lines that were taken from `rest` to tell it."""
    sources, earlier = tuple(IMPORTERS), list[str]()
    while head:
        if source := next((s for s in sources if IMPORTERS[s].recognises(head)), None):
            return source, earlier + head
        sources, earlier, head = AMID_OUTPUT, head, list(islice(rest, HEAD_LINES))
    known = ", ".join(importer.DESCRIPTION for importer in IMPORTERS.values())
    raise ValueError(f"its format is not known. forerun reads {known} and its own exports.")
