"""What every importer yields."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

import msgspec

from forerun.domain.forecast import Shape
from forerun.domain.history import Status
from forerun.domain.secrets import Scrubber
from forerun.history.plans import Planned
from forerun.history.rows import Row, digest, storable

_HARMLESS = re.compile(r"[\w-]{0,19}|job [0-9_+\[\]]+")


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
    # These are stored as an entry's details.
    shape: Shape | None = None
    node_bytes: int | None = None
    vram_bytes: int | None = None
    gpu_fraction: float | None = None
    input_bytes: int | None = None
    io_bytes: int | None = None
    features: dict[str, str] | None = None
    # Not stored.
    folder: str | None = None  # where a workflow's task ran, or the start of that path


# None stands for a job that has not ended, and a text is a note for the user.
Item = Record | str | None
_DETAIL_NAMES = Record._fields[Record._fields.index("shape") : Record._fields.index("features")]
_details = attrgetter(*_DETAIL_NAMES)


def shape_of(
    nodes: float | None,
    tasks: float | None,
    cpus: float | None,
    gpus: float = 0,
    kind: str | None = None,
) -> Shape:
    """From counts for the whole job. Each node has a task at least."""
    tasks = max(tasks or 1, nodes or 1)
    each = max(int((cpus or 1) // tasks), 1)
    return Shape(
        nodes=int(nodes or 1), tasks=int(tasks), cpus_per_task=each, gpus=int(gpus), gpu_type=kind
    )


def numbered(records: Iterable[Record | None]) -> Iterator[Item]:
    """For formats with no ids, where two equal rows are two runs."""
    counts: Counter[str] = Counter()
    for record in records:
        if record is None:
            yield None
            continue
        key = digest(*record.identity)
        counts[key] += 1
        yield record._replace(identity=(key, counts[key]))


def _encoded(values: tuple[object, ...], **more: object) -> str | None:
    details = dict(zip(_DETAIL_NAMES, values, strict=True)) | more
    known = {name: value for name, value in details.items() if value is not None}
    return msgspec.json.encode(known).decode() if known else None


_encoded_once = lru_cache(1024)(_encoded)


class RowMaker:
    """Makes stored rows directly, since a million Entry objects would take minutes."""

    def __init__(
        self, source: str, name: str | None, machine: str | None, fallback: str, plans: Planned
    ) -> None:
        self.unfinished = self.planned = 0
        self.notes: dict[str, None] = {}
        self._source, self._name, self._machine, self._fallback = source, name, machine, fallback
        self._plans = plans
        self._scrub = lru_cache(4096)(Scrubber().text)

    def rows(self, items: Iterable[Item]) -> Iterator[Row]:
        for item in items:
            if item is None:
                self.unfinished += 1
            elif isinstance(item, str):
                self.notes[item] = None
            else:
                yield self._row(item)

    def _row(self, r: Record) -> Row:
        plan = self._plans.behind(
            r.name, r.requested_cpus, r.requested_bytes, r.requested_s, r.at_s, r.wall_s
        )
        self.planned += plan is not None
        if plan or r.features:
            features = {key: self._clean(text) for key, text in (r.features or {}).items()}
            details = _encoded(
                _details(r), features=features or None, forecast=plan and plan.forecast
            )
        else:
            details = _encoded_once(_details(r))
        # The columns of rows.COLUMNS, written flat since this runs for every row.
        return (
            digest(self._source, *r.identity), "import", r.status,
            self._machine or r.machine or self._source, r.at_s,
            self._clean(self._name or r.name or self._fallback), self._clean(r.command),
            r.wall_s, r.cpu_cores, r.ram_bytes, r.requested_cpus, r.requested_bytes, r.requested_s,
            self._source, None, None, plan and plan.job, None, None, details,
        )  # fmt: skip

    def _clean(self, text: str | None) -> str | None:
        # Scrubbing is slow, and most names are one word, too short to hold a secret.
        if text is None or _HARMLESS.fullmatch(text):
            return text
        clean: str = storable(self._scrub(text))
        return clean
