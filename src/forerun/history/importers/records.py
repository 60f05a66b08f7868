"""What every importer yields."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from forerun.domain.history import Status
from forerun.domain.secrets import Scrubber
from forerun.history.rows import Row, digest, storable


class Record(NamedTuple):
    """One run. `identity` is the same whenever that run is read again, from whichever file."""

    identity: tuple[object, ...]
    status: Status
    wall_s: float | None
    name: str | None = None
    command: str | None = None
    machine: str | None = None
    at_s: float | None = None
    cpu_cores: float | None = None
    ram_bytes: int | None = None
    requested_cpus: float | None = None
    requested_bytes: int | None = None
    requested_s: float | None = None
    features: dict[str, str] | None = None


def numbered(records: Iterable[Record]) -> Iterator[Record]:
    """For formats with no ids, where two equal rows are two runs."""
    counts: Counter[str] = Counter()
    for record in records:
        key = digest(*record.identity)
        counts[key] += 1
        yield record._replace(identity=(key, counts[key]))


class RowMaker:
    """Makes stored rows directly, since a million Entry objects would take minutes."""

    def __init__(self, source: str, name: str | None, machine: str | None, fallback: str) -> None:
        self.unfinished = 0
        self._source, self._name, self._machine, self._fallback = source, name, machine, fallback
        self._scrub = Scrubber().text

    def rows(self, records: Iterable[Record | None]) -> Iterator[Row]:
        for r in records:
            if r is None:
                self.unfinished += 1
                continue
            features = {k: self._clean(v) for k, v in r.features.items()} if r.features else None
            yield (
                digest(self._source, *r.identity),
                *("import", r.status, self._machine or r.machine or self._source, r.at_s),
                *(self._clean(self._name or r.name or self._fallback), self._clean(r.command)),
                *(r.wall_s, r.cpu_cores, r.ram_bytes),
                *(r.requested_cpus, r.requested_bytes, r.requested_s, self._source),
                *(None, None, None, None, None),
                json.dumps({"features": features}) if features else None,
            )

    def _clean(self, text: str | None) -> str | None:
        # Scrubbing is slow, and most names are one word, too short to hold a secret.
        if text is None or (len(text) < 20 and text.replace("_", "").replace("-", "").isalnum()):
            return text
        clean: str = storable(self._scrub(text))
        return clean
