"""Tell each file's format, and import all of them or none."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from forerun.domain.errors import ForerunError
from forerun.domain.history import Imported
from forerun.domain.units import MIB
from forerun.history.importers import exports, record_tables, sacct, timers, workflows
from forerun.history.importers.records import BadLine, Record, RowMaker, numbered
from forerun.history.importers.tables import Table, headers
from forerun.history.store import Store

HEAD_LINES = 40  # A title may stand above the header.
MOST_LINE_CHARACTERS = 16 * MIB
MOST_JSON_CHARACTERS = 64 * MIB

Records = Iterable[Record | None]
_TABLES: dict[str, tuple[Callable[[list[str]], bool], Callable[[Table], Records]]] = {
    "snakemake": (workflows.fits_snakemake, workflows.read_snakemake),  # It has a jobid too.
    "records": (record_tables.fits, record_tables.read),
    "sacct": (sacct.fits, sacct.read),
    "nextflow": (workflows.fits_nextflow, workflows.read_nextflow),
}


def import_files(
    store: Store, paths: Sequence[Path], *, name: str | None = None, machine: str | None = None
) -> list[Imported]:
    fingerprints: dict[str, bytes] = {}
    staged = []
    for batch, path in enumerate(paths):
        with lines_of(path, " Nothing was imported.") as lines:
            head = list(islice(lines, HEAD_LINES))
            if exports.MARKER in next(filter(str.strip, head), "")[:40]:
                rows = exports.read_export(chain(head, lines), fingerprints)
                staged.append(("forerun", store.stage(batch, rows), 0))
                continue
            source, records = _records(head, lines)
            maker = RowMaker(source, name, machine, fallback=path.name.partition(".")[0])
            count = store.stage(batch, maker.rows(records))
            if not count and not maker.unfinished:
                raise ValueError(_NO_FORMAT if source == "time" else "it holds no runs.")
            staged.append((source, count, maker.unfinished))
    added = store.add_staged(len(paths), fingerprints)
    return [
        Imported(file=str(path), format=source, added=new, known=count - new, unfinished=unfinished)
        for path, (source, count, unfinished), new in zip(paths, staged, added, strict=True)
    ]


_NO_FORMAT = (
    "its format is not known. forerun reads sacct's output with its header, Nextflow traces, "
    "Snakemake benchmarks, hyperfine's JSON, GNU `time -v`, record tables with environment and "
    "time_s, and its own exports."
)


def _records(head: list[str], rest: Iterator[str]) -> tuple[str, Records]:
    if next(filter(str.strip, head), "").lstrip().startswith("{"):
        return "hyperfine", numbered(timers.read_hyperfine(_whole(chain(head, rest))))
    for header in headers(head):
        for source, (fits, read) in _TABLES.items():
            if fits(header.names):
                return source, read(Table(header, chain(head[header.at + 1 :], rest)))
    return "time", numbered(timers.read_gnu_time(chain(head, rest)))


def _whole(lines: Iterable[str]) -> str:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MOST_JSON_CHARACTERS:
            raise ValueError("JSON of over 64 MiB is not read.")
    return "".join(kept)


@contextmanager
def lines_of(path: Path, outcome: str = "") -> Iterator[Iterator[str]]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield _bounded(file)
    except (BadLine, ValueError) as error:
        raise ForerunError("bad_file", f"{path}: {error}{outcome}") from None
    except OSError as error:
        raise ForerunError("bad_file", f"Can't read {path}: {error.strerror or error}.") from None


def _bounded(file: TextIO) -> Iterator[str]:
    try:
        for line, text in enumerate(iter(partial(file.readline, MOST_LINE_CHARACTERS), ""), 1):
            if len(text) == MOST_LINE_CHARACTERS:
                raise BadLine(line, "it is over 16 MiB long.")
            if "\0" in text:
                raise UnicodeError
            yield text
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"it can't be read: {error}.") from None
