"""The server's tasks, kept in SQLite so that they outlive it."""

import json
import sqlite3
import time
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from forerun.domain.errors import ForerunError
from forerun.server.schema import EncodedRequest

State = Literal[
    "submitted", "working", "input_required", "completed", "failed", "canceled", "rejected"
]
FILE_NAME = "tasks.sqlite"
VERSION = 1
MOST_TASKS = 50_000
_UNDER_WAY = "state IN ('submitted', 'working')"
_SCHEMA = f"""
BEGIN;
CREATE TABLE tasks (
    id TEXT NOT NULL UNIQUE, context TEXT NOT NULL, state TEXT NOT NULL,
    at_us INTEGER NOT NULL, details BLOB NOT NULL);
CREATE INDEX by_time ON tasks (at_us, id);
PRAGMA user_version = {VERSION};
COMMIT;
"""


def _new_id() -> str:
    return str(uuid.uuid4())


@dataclass(kw_only=True)
class Task:
    """`request` may hold secrets, and is dropped once the task has ended."""

    id: str = field(default_factory=_new_id)
    context: str = field(default_factory=_new_id)
    state: State = "submitted"
    at_us: int = 0
    request: EncodedRequest | None = None
    skill: str | None = None
    result: str | None = None  # JSON
    error: dict[str, str] | None = None
    progress: dict[str, Any] | None = None
    messages: list[tuple[str, str]] = field(default_factory=list)  # the caller's: id and gist
    starts: int = 0

    @property
    def is_under_way(self) -> bool:
        return self.state in ("submitted", "working")

    @property
    def has_ended(self) -> bool:
        return not self.is_under_way and self.state != "input_required"


class TaskStore:
    """One server holds it alone, which also makes its write-ahead log safe on a shared home."""

    def __init__(self, home: Path) -> None:
        path = home / FILE_NAME
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
            self._sql = sqlite3.connect(path, timeout=3, isolation_level=None)
            for setting in ("locking_mode = EXCLUSIVE", "journal_mode = WAL", "secure_delete = ON"):
                self._sql.execute(f"PRAGMA {setting}")
            self._sql.execute("PRAGMA synchronous = NORMAL")
            self._sql.executescript("BEGIN EXCLUSIVE; COMMIT;")
            if not (version := self._sql.execute("PRAGMA user_version").fetchone()[0]):
                self._sql.executescript(_SCHEMA)
        except (sqlite3.Error, OSError) as error:
            busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            cause = "another server has it" if busy else error
            message = f"{path} can't be used: {cause}. Set FORERUN_HOME to another folder."
            raise ForerunError("history_unavailable", message) from None
        if version > VERSION:
            raise ForerunError("history_unavailable", f"{path} is from a later forerun. Upgrade.")

    def close(self) -> None:
        self._sql.close()

    def save(self, task: Task) -> None:
        task.at_us = time.time_ns() // 1000
        request = task.request and (task.request.skill, task.request.text)
        kept = [request, task.skill, task.result, task.error, task.messages, task.starts]
        row = (
            task.id,
            task.context,
            task.state,
            task.at_us,
            zlib.compress(json.dumps(kept).encode(), 1),
        )
        try:
            last = self._sql.execute(
                "INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)", row
            ).lastrowid
            if last and last % 500 == 0:
                oldest = "SELECT at_us FROM tasks ORDER BY at_us DESC LIMIT 1 OFFSET ?"
                evict = f"DELETE FROM tasks WHERE at_us <= ({oldest}) AND NOT {_UNDER_WAY}"
                self._sql.execute(evict, (MOST_TASKS,))
        except sqlite3.Error as error:
            raise ForerunError(
                "history_unavailable", f"The task can't be stored: {error}."
            ) from None

    def get(self, task_id: str) -> Task | None:
        return next(iter(self._tasks("id = ?", task_id)), None)

    def under_way(self) -> list[Task]:
        return self._tasks(f"{_UNDER_WAY} ORDER BY at_us")

    def page(
        self, context: str, state: str, since_us: int, before: tuple[int, str], most: int
    ) -> tuple[list[Task], int]:
        """The newest first, and how many there are in all. An empty filter lets all pass."""
        test = "?1 IN ('', context) AND ?2 IN ('', state) AND at_us >= ?3"
        filters = context, state, since_us
        (count,) = self._sql.execute(f"SELECT count(*) FROM tasks WHERE {test}", filters).fetchone()
        rest = "AND (at_us, id) < (?4, ?5) ORDER BY at_us DESC, id DESC LIMIT ?6"
        return self._tasks(f"{test} {rest}", *filters, *before, most), count

    def _tasks(self, test: str, *values: object) -> list[Task]:
        return [
            _task(*row) for row in self._sql.execute(f"SELECT * FROM tasks WHERE {test}", values)
        ]


def _task(task_id: str, context: str, state: State, at_us: int, details: bytes) -> Task:
    request, skill, result, error, messages, starts = json.loads(zlib.decompress(details))
    return Task(
        id=task_id,
        context=context,
        state=state,
        at_us=at_us,
        request=request and EncodedRequest(*request),
        skill=skill,
        result=result,
        error=error,
        messages=messages,
        starts=starts,
    )
