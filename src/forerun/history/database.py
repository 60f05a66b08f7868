"""The SQLite file: its versions, and transactions that lose nothing."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from forerun.domain.errors import ForerunError
from forerun.domain.units import MIB

T = TypeVar("T")

FILE_NAME = "history.sqlite"
RESERVE_NAME = "history.reserve"
RESERVE_BYTES = MIB  # given up when the disk is full, so that a finished run is still recorded
LOCK_WAIT_S = 120.0  # Another process may be importing.

# Step n takes a file from version n to n + 1. Released steps never change.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE entries (
            id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, status TEXT NOT NULL,
            machine TEXT NOT NULL, at_s REAL, name TEXT, command TEXT,
            wall_s REAL, cpu_cores REAL, ram_bytes INTEGER,
            requested_cpus REAL, requested_bytes INTEGER, requested_s REAL, source TEXT,
            drift REAL, host TEXT, job TEXT, family TEXT, fingerprint TEXT, details TEXT)""",
        "CREATE INDEX by_name ON entries (name, at_s) WHERE name IS NOT NULL",
        "CREATE INDEX by_job ON entries (job, kind, at_s) WHERE job IS NOT NULL",
        "CREATE INDEX by_family ON entries (family, at_s) WHERE kind IN ('probe', 'run')",
        "CREATE INDEX by_host ON entries (host, kind, at_s) WHERE host IS NOT NULL",
        "CREATE INDEX by_drift ON entries (host, at_s) WHERE drift IS NOT NULL",
        "CREATE INDEX by_fingerprint ON entries (fingerprint) WHERE fingerprint IS NOT NULL",
        "CREATE INDEX evictable ON entries (kind, at_s) WHERE kind IN ('probe', 'answer')",
        "CREATE TABLE fingerprints (key TEXT PRIMARY KEY, marks BLOB NOT NULL)",
        """CREATE TABLE embeddings (
            entry TEXT NOT NULL, model TEXT NOT NULL, vector BLOB NOT NULL,
            PRIMARY KEY (entry, model))""",
    ),
    (
        "CREATE TABLE imported_until (origin TEXT PRIMARY KEY, at_s REAL NOT NULL)",
        "CREATE INDEX plans ON entries (at_s) WHERE source = 'plan'",
        # Version 1 took jobs for one whose names sacct had cut alike. Exports are upgraded alike.
        """UPDATE entries SET name = name || ' (' || CASE WHEN instr(command, '_')
            THEN substr(command, 1, instr(command, '_') - 1) ELSE command END || ')'
            WHERE name GLOB '?????????+' AND source = 'sacct'""",
        """UPDATE entries SET details = replace(
            replace(details, '{"features": {"all_tasks_bytes": "', '{"node_bytes": '), '"}}', '}')
            WHERE source = 'sacct' AND details GLOB '{"features": {"all_tasks_bytes": "*"}}'""",
    ),
)


def is_busy(error: Exception) -> bool:
    """Whether it failed only because another process held the file."""
    return str(getattr(error.__cause__ or error, "sqlite_errorname", "")).startswith("SQLITE_BUSY")


class Database:
    """Keeps SQLite's rollback journal, since its write-ahead log is unsafe on a shared home."""

    def __init__(self, home: Path, wait_s: float = LOCK_WAIT_S, *, read_only: bool = False) -> None:
        self.path = home / FILE_NAME
        self._reserve = home / RESERVE_NAME
        with self.explained():
            if read_only:  # An earlier version reads as well, but for what its migration mends.
                uri = f"{self.path.absolute().as_uri()}?mode=ro"
                self.sql = sqlite3.connect(uri, timeout=wait_s, isolation_level=None, uri=True)
                return
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing any descriptor of an existing file would drop this process's locks on it.
            with suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
            self.sql = sqlite3.connect(self.path, timeout=wait_s, isolation_level=None)
            try:
                self.sql.execute("PRAGMA secure_delete = ON")  # `forget` overwrites.
                if self._version() < len(MIGRATIONS):
                    self._upgrade()
            except BaseException:
                self.sql.close()
                raise

    def write(self, change: Callable[[], T]) -> T:
        """Make all of a change or none of it."""
        with self.explained():
            try:
                result = self._transact(change)
            except sqlite3.OperationalError as error:
                no_room = error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
                if not (no_room and self._reserve.exists()):
                    raise
                self._reserve.unlink(missing_ok=True)
                return self._transact(change)
        self._keep_reserve()
        return result

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except (sqlite3.Error, OSError) as error:
            damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT")
            advice = "It is unchanged. Make room there or allow writing, or set FORERUN_HOME."
            if damaged:
                advice = "Move it aside to start a new one."
            elif is_busy(error):
                advice = "Another process is using it."
            cause = getattr(error, "strerror", None) or error
            raise ForerunError(
                "history_unavailable",
                f"The history at {self.path} can't be used: {cause}. {advice}",
            ) from error

    def _transact(self, change: Callable[[], T]) -> T:
        self.sql.execute("BEGIN IMMEDIATE")
        with self.sql:
            return change()

    def _version(self) -> int:
        version: int = self.sql.execute("PRAGMA user_version").fetchone()[0]
        if version > len(MIGRATIONS):
            raise ForerunError(
                "history_unavailable",
                f"The history at {self.path} has format {version}, from a later forerun. "
                "Upgrade forerun, or set FORERUN_HOME to another folder.",
            )
        return version

    def _upgrade(self) -> None:
        """A read-only file of an earlier version is upgraded in a copy, which stays read-only."""
        try:
            self.write(self._migrate)
        except ForerunError as error:
            cause = getattr(error.__cause__, "sqlite_errorname", "")
            if not cause.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
                raise
            with closing(self.sql) as original:
                self.sql = sqlite3.connect("", isolation_level=None)
                original.backup(self.sql)
            self._transact(self._migrate)
            self.sql.execute("PRAGMA query_only = ON")

    def _migrate(self) -> None:
        for step in MIGRATIONS[self._version() :]:  # Another process may have come first.
            for statement in step:
                self.sql.execute(statement)
        self.sql.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _keep_reserve(self) -> None:
        with suppress(OSError):
            if not self._reserve.exists() or self._reserve.stat().st_size < RESERVE_BYTES:
                self._reserve.write_bytes(os.urandom(RESERVE_BYTES))  # Zeros may be compressed.
