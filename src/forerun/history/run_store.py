"""The history as a real run uses it: it hardly waits, and its record is safe before any lock."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TypeVar

from forerun.domain.errors import ForerunError
from forerun.domain.files import Fingerprint
from forerun.domain.history import Entry
from forerun.domain.secrets import Scrubber
from forerun.history import pending
from forerun.history.database import FILE_NAME, is_busy
from forerun.history.interface import Selection
from forerun.history.store import Store, stored_form

T = TypeVar("T")

WAIT_S = 0.25
REST_S = 5.0  # After a failure, reads fail at once for this long.


class RunStore(AbstractContextManager["RunStore"]):
    """It reads the file as read-only, so it can't harm another node's write if locks don't work."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._reader: Store | None = None
        self._failure: tuple[float, ForerunError] | None = None

    def __exit__(self, *_: object) -> None:
        if self._reader:
            self._reader.__exit__()

    def add(self, entry: Entry, marks: Fingerprint | None, scrubber: Scrubber, limit: int) -> None:
        try:
            folder = pending.put(self._home, *stored_form(entry, marks, scrubber))
        except OSError as error:
            message = f"The run can't be recorded in {self._home}: {error.strerror or error}."
            raise ForerunError("history_unavailable", message) from None
        try:
            with pending.turn(self._home, 0) as ours:
                if ours:
                    with Store(self._home, WAIT_S, mode="plain") as store:
                        store.take_pending(limit, WAIT_S)
        except (ForerunError, OSError) as error:
            if not is_busy(error):
                cause = (
                    str(error)
                    if isinstance(error, ForerunError)
                    else f"{self._home} can't be written."
                )
                message = f"{cause} The record waits in {folder} until the history can take it."
                raise ForerunError("history_unavailable", message) from None

    def select(self, selection: Selection, most: int) -> list[Entry]:
        return self._read(lambda store: store.select(selection, most), [])

    def marks(self, key: str | None) -> Fingerprint | None:
        return self._read(lambda store: store.marks(key), None)

    def machines_of(self, name: str) -> list[str]:
        return self._read(lambda store: store.machines_of(name), [])

    def names_like(self, part: str, most: int) -> list[str]:
        return self._read(lambda store: store.names_like(part, most), [])

    def vectors(self, model: str) -> dict[str, Sequence[float]]:
        return self._read(lambda store: store.vectors(model), {})

    def keep_vectors(self, model: str, vectors: Mapping[str, Sequence[float]]) -> None:
        with suppress(ForerunError), Store(self._home, WAIT_S, mode="plain") as store:
            store.keep_vectors(model, vectors)

    def _read(self, query: Callable[[Store], T], empty: T) -> T:
        if self._failure and time.monotonic() < self._failure[0]:
            raise self._failure[1]
        if not self._reader and not os.path.exists(self._home / FILE_NAME):
            return empty
        try:
            self._reader = self._reader or Store(self._home, WAIT_S, mode="read")
            return query(self._reader)
        except ForerunError as error:
            self._failure = time.monotonic() + REST_S, error
            raise
