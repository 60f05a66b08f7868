"""What a forecast needs of the history. `Store` provides it, and so does the server's proxy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

from forerun.domain.files import Fingerprint
from forerun.domain.history import Entry, Kind, Status
from forerun.domain.secrets import Scrubber

MOST_DRIFTS = 40
SAME_DRIFT, SAME_DRIFT_S = 1.5, 7 * 86400
EVIDENCE: tuple[Kind, ...] = ("probe", "run")
REAL_RUNS: tuple[Kind, ...] = ("run", "import")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Entries that meet all the conditions given."""

    ids: tuple[str, ...] = ()
    kind: Kind | tuple[Kind, ...] | None = None
    status: Status | None = None
    name: str | None = None
    machine: str | None = None
    host: str | None = None
    job: str | None = None
    family: str | None = None
    command: str | None = None  # looked for only among the latest that meet the other conditions
    before_s: float | None = None
    drifted: bool = False


class HistoryStore(Protocol):
    """Each method raises the error `history_unavailable` where the history can't be used."""

    def select(self, selection: Selection, most: int) -> list[Entry]:
        """The newest first."""

    def add(self, entry: Entry, marks: Fingerprint | None, scrubber: Scrubber, limit: int) -> None:
        """`limit` bounds the probes and answers that are kept."""

    def marks(self, key: str | None) -> Fingerprint | None:
        """The state of the files that an entry's job used."""

    def machines_of(self, name: str) -> list[str]: ...

    def names_like(self, part: str, most: int) -> list[str]: ...

    def vectors(self, model: str) -> dict[str, Sequence[float]]:
        """An embedding model's vectors, by entry id."""

    def keep_vectors(self, model: str, vectors: Mapping[str, Sequence[float]]) -> None: ...


def last_drift_s(store: HistoryStore, host: str, family: str | None) -> float:
    """Since when the times of a job's family on a host have changed, or 0.

    One job's miss may be its own doing. The host has changed only if a second job missed alike.
    """
    drifts = store.select(Selection(host=host, drifted=True), MOST_DRIFTS)
    own = [entry for entry in drifts if entry.family == family]
    shared = [earlier for later, earlier in pairwise(drifts) if _are_alike(earlier, later)]
    return max((entry.at_s or 0.0 for entry in (*own, *shared)), default=0.0)


def _are_alike(earlier: Entry, later: Entry) -> bool:
    soon = (later.at_s or 0) - (earlier.at_s or 0) < SAME_DRIFT_S
    ratio = (later.drift or 1) / (earlier.drift or 1)
    return soon and earlier.family != later.family and 1 / SAME_DRIFT < ratio < SAME_DRIFT
