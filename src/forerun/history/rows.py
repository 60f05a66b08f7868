"""Entries and fingerprints, to and from the way that they are stored."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from forerun.domain.errors import ForerunError
from forerun.domain.files import Fingerprint
from forerun.domain.history import Entry
from forerun.domain.plain import as_plain
from forerun.domain.secrets import Scrubber

# An entry's other fields are kept as JSON in one more column, `details`.
COLUMNS = (
    *("id", "kind", "status", "machine", "at_s", "name", "command"),
    *("wall_s", "cpu_cores", "ram_bytes", "requested_cpus", "requested_bytes", "requested_s"),
    *("source", "drift", "host", "job", "family", "fingerprint"),
)
ALL_COLUMNS = ", ".join((*COLUMNS, "details"))
PLACES = ", ".join("?" * (len(COLUMNS) + 1))

Row = Sequence[Any]


def to_row(entry: Entry, scrubber: Scrubber) -> Row:
    plain = scrubber.within(as_plain(entry), but=("command",))  # That is masked word by word.
    columns = [plain.pop(name) for name in COLUMNS]
    details = {name: value for name, value in plain.items() if value}
    return [*map(storable, columns), json.dumps(details) if details else None]


def from_row(row: Row) -> Entry:
    *columns, details = row
    with _readable(f"entry {columns[0]}"):
        plain = dict(zip(COLUMNS, columns, strict=True)) | json.loads(details or "{}")
        return msgspec.convert(plain, Entry, strict=False)


def storable(value: Any) -> Any:
    """Escape bytes that are not UTF-8, which a command may hold and SQLite refuses."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def pack(marks: Fingerprint) -> tuple[str, bytes]:
    """Its key, and its stored form."""
    text = json.dumps(marks, separators=(",", ":"))
    return digest(text), zlib.compress(text.encode())


def unpack(stored: bytes) -> Fingerprint:
    with _readable("fingerprint"):
        return msgspec.convert(json.loads(zlib.decompress(stored)), Fingerprint)


@contextmanager
def _readable(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, msgspec.ValidationError, zlib.error) as error:
        message = f"The history's {what} is damaged ({error}). Remove it with `history forget`."
        raise ForerunError("history_unavailable", message) from error
