"""The history's queries and changes."""

import math
import time
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Literal, Self, get_args

from forerun.domain.errors import ForerunError
from forerun.domain.files import Fingerprint
from forerun.domain.history import Entry, Kind
from forerun.domain.secrets import Scrubber
from forerun.history import pending
from forerun.history.database import LOCK_WAIT_S, Database
from forerun.history.interface import Selection
from forerun.history.rows import (
    ALL_COLUMNS,
    PLACES,
    Row,
    from_row,
    pack,
    storable,
    to_row,
    unpack,
)

PENDING_WAIT_S = 2
_NEWEST = "ORDER BY at_s DESC, rowid DESC"
_EVICTABLE = "kind IN ('probe', 'answer')"
_SUPERSEDED = """kind = 'probe' AND EXISTS (
    SELECT 1 FROM entries AS later WHERE later.job = entries.job AND later.at_s > entries.at_s
    AND later.kind IN ('probe', 'run') AND later.status = 'finished')"""

# A run that is imported again may come with more columns, or with its steps this time.
_ENRICH = """ON CONFLICT (id) DO UPDATE SET
    status = CASE WHEN status = 'failed' OR excluded.status = 'out_of_memory'
        THEN excluded.status ELSE status END,
    name = CASE WHEN name GLOB '*+ (job *)' THEN excluded.name ELSE name END,
    at_s = coalesce(at_s, excluded.at_s), job = coalesce(job, excluded.job),
    cpu_cores = coalesce(cpu_cores, excluded.cpu_cores),
    ram_bytes = nullif(max(coalesce(ram_bytes, 0), coalesce(excluded.ram_bytes, 0)), 0),
    requested_cpus = coalesce(requested_cpus, excluded.requested_cpus),
    requested_bytes =
        nullif(max(coalesce(requested_bytes, 0), coalesce(excluded.requested_bytes, 0)), 0),
    requested_s = coalesce(requested_s, excluded.requested_s),
    details = CASE WHEN length(excluded.details) > coalesce(length(details), 0)
        THEN excluded.details ELSE details END
    WHERE kind = 'import' AND excluded.kind = 'import'"""


def _clause(selection: Selection) -> tuple[str, list[object]]:
    columns = ("status", "name", "machine", "host", "job", "family")
    given = {f"{column} = ?": getattr(selection, column) for column in columns}
    given["at_s < ?"] = selection.before_s
    given = {test: storable(value) for test, value in given.items() if value is not None}
    tests, values = [*given, *["drift IS NOT NULL"] * selection.drifted], [*given.values()]
    if asked := selection.kind:  # Written out, or SQLite would not use a partial index.
        kinds = [k for k in get_args(Kind) if k in ([asked] if isinstance(asked, str) else asked)]
        tests.append(f"kind IN ({', '.join(map(repr, kinds))})")
    if selection.ids:
        tests.append(f"id IN ({', '.join('?' * len(selection.ids))})")
        values += selection.ids
    test = " AND ".join(tests) or "1"
    if selection.command is None:
        return test, values
    latest = f"SELECT rowid FROM entries WHERE {test} {_NEWEST} LIMIT 500"  # It has no index.
    return f"rowid IN ({latest}) AND command = ?", [*values, storable(selection.command)]


def stored_form(
    entry: Entry, marks: Fingerprint | None, scrubber: Scrubber
) -> tuple[Row, pending.Packed]:
    packed = None if marks is None else pack(marks)
    return to_row(replace(entry, fingerprint=packed[0] if packed else None), scrubber), packed


class Store:
    """It first takes in the records that runs left waiting, unless `mode` is "plain" or "read"."""

    def __init__(
        self,
        home: Path,
        wait_s: float = LOCK_WAIT_S,
        mode: Literal["whole", "plain", "read"] = "whole",
    ) -> None:
        self.home = home
        self._database = Database(home, wait_s, read_only=mode == "read")
        self._sql = self._database.sql
        if mode == "whole" and pending.waiting(home):
            self._sql.execute(f"PRAGMA busy_timeout = {PENDING_WAIT_S * 1000}")
            # They can wait on, and a history that takes no changes can still be read.
            with suppress(ForerunError, OSError), pending.turn(home, PENDING_WAIT_S):
                self.take_pending(None, math.inf)
            self._sql.execute(f"PRAGMA busy_timeout = {round(wait_s * 1000)}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sql.close()

    def version(self) -> int:
        """A counter that rises with each change by any process."""
        return int(self._rows("PRAGMA data_version")[0][0]) + self._sql.total_changes

    def add(self, entry: Entry, marks: Fingerprint | None, scrubber: Scrubber, limit: int) -> None:
        self._insert([stored_form(entry, marks, scrubber)], limit)

    def take_pending(self, limit: int | None, most_s: float) -> None:
        """A record's file goes only once it is stored, and storing it twice does no harm."""
        until_s, taken = time.monotonic() + most_s, {}
        for path in pending.waiting(self.home):
            if record := pending.take(path):
                taken[path] = record
            if time.monotonic() > until_s:
                break
        self._insert([*taken.values()], limit)
        for path in taken:
            with suppress(OSError):
                path.unlink()
                if not path.is_relative_to(self.home):
                    path.parent.rmdir()

    def _insert(self, records: Sequence[tuple[Row, pending.Packed]], limit: int | None) -> None:
        def change() -> None:
            for row, packed in records:
                if packed:
                    self._sql.execute("INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", packed)
                self._sql.execute(
                    f"INSERT OR IGNORE INTO entries ({ALL_COLUMNS}) VALUES ({PLACES})", row
                )
            if limit is not None:
                self._evict(limit)

        self._database.write(change)

    def stage(self, rows: Iterable[Row]) -> int:
        """Set rows aside for `add_staged`, on disk and with no lock on the history."""
        with self._database.explained():
            self._sql.execute(f"CREATE TEMP TABLE IF NOT EXISTS staged ({ALL_COLUMNS})")
            self._sql.execute("BEGIN")
            with self._sql:
                return self._sql.executemany(f"INSERT INTO staged VALUES ({PLACES})", rows).rowcount

    def add_staged(self, counts: Sequence[int], fingerprints: Mapping[str, bytes]) -> list[int]:
        """`counts` are what each call of `stage` returned. Returns how many of each were new."""
        last = "SELECT coalesce(max(rowid), 0) FROM entries"
        insert = f"INSERT INTO entries ({ALL_COLUMNS}) SELECT * FROM staged"

        def change() -> list[int]:
            self._sql.executemany(
                "INSERT OR IGNORE INTO fingerprints VALUES (?, ?)", fingerprints.items()
            )
            ends = [self._rows(last)[0][0]]
            for span in pairwise(accumulate(counts, initial=0)):
                self._sql.execute(f"{insert} WHERE rowid > ? AND rowid <= ? {_ENRICH}", span)
                ends.append(self._rows(last)[0][0])
            return [after - before for before, after in pairwise(ends)]

        self._rows("PRAGMA cache_size = -100000")  # KiB; random ids touch the whole index
        return self._database.write(change) if counts else []

    def forget(self, selection: Selection) -> int:
        def change() -> int:
            test, values = _clause(selection)
            count = self._sql.execute(f"DELETE FROM entries WHERE {test}", values).rowcount
            self._drop_orphans()
            if not self._rows("SELECT 1 FROM entries WHERE kind = 'import' LIMIT 1"):
                self._sql.execute("DELETE FROM imported_until")
            return count

        return self._database.write(change)

    def select(self, selection: Selection, most: int) -> list[Entry]:
        test, values = _clause(selection)
        query = f"SELECT {ALL_COLUMNS} FROM entries WHERE {test} {_NEWEST} LIMIT ?"
        return [from_row(row) for row in self._rows(query, *values, most)]

    def every(self, selection: Selection) -> Iterator[Entry]:
        """In pages, so that a slow reader holds no lock."""
        (test, values), last = _clause(selection), 0
        query = f"SELECT rowid, {ALL_COLUMNS} FROM entries NOT INDEXED WHERE rowid > ? AND {test}"
        while page := self._rows(f"{query} ORDER BY rowid LIMIT 1000", last, *values):
            last = page[-1][0]
            yield from (from_row(row[1:]) for row in page)

    def plans(self, most: int) -> list[Entry]:
        query = f"SELECT {ALL_COLUMNS} FROM entries WHERE source = 'plan' {_NEWEST} LIMIT ?"
        return [from_row(row) for row in self._rows(query, most)]

    def imported_until_s(self, origin: str) -> float | None:
        found = self._rows("SELECT at_s FROM imported_until WHERE origin = ?", origin)
        return found[0][0] if found else None

    def set_imported_until(self, origin: str, at_s: float) -> None:
        insert = "INSERT OR REPLACE INTO imported_until VALUES (?, ?)"
        self._database.write(lambda: self._sql.execute(insert, (origin, at_s)))

    def ids_from(self, start: str) -> list[str]:
        """Up to two ids with this prefix."""
        query = "SELECT id FROM entries WHERE id >= ?1 AND id < ?1 || 'z' ORDER BY id LIMIT 2"
        return [found for (found,) in self._rows(query, storable(start))]

    def machines_of(self, name: str) -> list[str]:
        query = "SELECT DISTINCT machine FROM entries WHERE name = ? AND kind IN ('run', 'import')"
        return sorted(machine for (machine,) in self._rows(query, storable(name)))

    def names_like(self, part: str, most: int) -> list[str]:
        query = "SELECT DISTINCT name FROM entries WHERE name IS NOT NULL"
        query += " AND instr(lower(name), lower(?)) LIMIT ?"
        return [name for (name,) in self._rows(query, storable(part), most)]

    def marks(self, key: str | None) -> Fingerprint | None:
        found = self._rows("SELECT marks FROM fingerprints WHERE key = ?", key)
        return unpack(found[0][0]) if found else None

    def vectors(self, model: str) -> dict[str, Sequence[float]]:
        found = self._rows("SELECT entry, vector FROM embeddings WHERE model = ?", model)
        return {entry: array("f", vector) for entry, vector in found}

    def keep_vectors(self, model: str, vectors: Mapping[str, Sequence[float]]) -> None:
        rows = [(entry, model, array("f", vector).tobytes()) for entry, vector in vectors.items()]
        insert = "INSERT OR REPLACE INTO embeddings VALUES (?, ?, ?)"
        self._database.write(lambda: self._sql.executemany(insert, rows))

    def _rows(self, query: str, *values: object) -> list[Row]:
        with self._database.explained():
            return self._sql.execute(query, values).fetchall()

    def _evict(self, limit: int) -> None:
        (count,) = self._sql.execute(f"SELECT count(*) FROM entries WHERE {_EVICTABLE}").fetchone()
        if count <= limit:
            return
        excess = count - limit + limit // 20  # 5% extra, so that eviction is rare
        for test in (_SUPERSEDED, "kind = 'answer'", "1"):
            oldest = (
                f"SELECT rowid FROM entries WHERE {_EVICTABLE} AND {test} ORDER BY at_s LIMIT ?"
            )
            delete = f"DELETE FROM entries WHERE rowid IN ({oldest})"
            excess -= self._sql.execute(delete, (excess,)).rowcount
        self._drop_orphans()

    def _drop_orphans(self) -> None:
        for table, key, column in (
            ("fingerprints", "key", "fingerprint"),
            ("embeddings", "entry", "id"),
        ):
            used = f"SELECT 1 FROM entries WHERE {column} = {table}.{key}"
            self._sql.execute(f"DELETE FROM {table} WHERE NOT EXISTS ({used})")
