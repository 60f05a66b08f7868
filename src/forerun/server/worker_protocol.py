"""What the server and its jailed worker send each other. Results and errors come as a `Reply`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, cast

from forerun.domain.errors import ForerunError
from forerun.domain.files import Fingerprint, Mark
from forerun.domain.history import Entry
from forerun.domain.secrets import Scrubber
from forerun.domain.workload import Policy
from forerun.history.file_state import Present
from forerun.history.interface import Selection
from forerun.server.schema import EncodedRequest


@dataclass(frozen=True, kw_only=True)
class Work:
    """Without `may_probe` the answer comes from the history, or is `needs_probe`."""

    request: EncodedRequest
    policy: Policy
    cwd: str  # for a request that names none
    may_probe: bool
    version: int  # of the history
    waited_s: float = 0.0
    asked_s: float = math.inf  # when it came in, by the monotonic clock


class StoreCall(NamedTuple):
    method: str  # of HistoryStore
    arguments: tuple[object, ...]


class StoreProxy:
    """The `HistoryStore` of a worker, which can't see the history's folder."""

    def __init__(self, connection: Connection, env: Mapping[str, str]) -> None:
        self._connection, self._env = connection, env
        self.seen: dict[Mark, Mark] = {}  # each file that the answer rests on, and its state now

    def select(self, selection: Selection, most: int) -> list[Entry]:
        return cast(list[Entry], self._call("select", selection, most))

    def add(self, entry: Entry, marks: Fingerprint | None, scrubber: Scrubber, limit: int) -> None:
        if entry.kind != "answer":  # The task is the record of that.
            self._call("add", entry, marks, scrubber, limit)

    def marks(self, key: str | None) -> Fingerprint | None:
        marks: Fingerprint | None = self._call("marks", key)
        present = Present(self._env)
        self.seen |= {mark: present.of(mark) for mark in marks or () if mark not in self.seen}
        return marks

    def machines_of(self, name: str) -> list[str]:
        return cast(list[str], self._call("machines_of", name))

    def names_like(self, part: str, most: int) -> list[str]:
        return []  # Other jobs are no business of the caller's.

    def vectors(self, model: str) -> dict[str, Sequence[float]]:
        return cast(dict[str, Sequence[float]], self._call("vectors", model))

    def keep_vectors(self, model: str, vectors: Mapping[str, Sequence[float]]) -> None:
        self._call("keep_vectors", model, vectors)

    def _call(self, method: str, *arguments: object) -> Any:
        self._connection.send(StoreCall(method, arguments))
        if isinstance(result := self._connection.recv(), ForerunError):
            raise result
        return result
