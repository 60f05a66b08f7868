"""The files that a job used, and the state that they were in."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


@dataclass(kw_only=True)
class FileUse:
    """Absolute paths, gathered while a job runs."""

    read: set[str] = field(default_factory=set)  # before the job wrote to them, if it ever did
    written: set[str] = field(default_factory=set)
    created: set[str] = field(default_factory=set)  # those of `written` that were not there
    seen: set[str] = field(default_factory=set)  # open or mapped at some moment
    listed: set[str] = field(default_factory=set)
    connected: bool = False  # to a server outside the job

    def add(self, other: "FileUse") -> None:
        self.read |= other.read
        self.written |= other.written
        self.created |= other.created
        self.seen |= other.seen
        self.listed |= other.listed
        self.connected |= other.connected


Role = Literal["code", "data", "library", "folder", "variable", "server"]


class Mark(NamedTuple):
    """One thing that a job depends on. A `size_bytes` of -1 means that it was absent.

    A folder's `suffix` picks its files of one kind, apart from the job's outputs in `skip`. Where
    it is None, everything beneath the folder counts.
    """

    role: Role
    path: str
    size_bytes: int
    stamp: int  # a checksum, or for a large file the time of its last change
    suffix: str | None = None
    skip: tuple[str, ...] = ()


Fingerprint = tuple[Mark, ...]
SERVER = Mark(
    "server", "", -1, 0
)  # The job talked to one. No path has a state, so it always holds.
