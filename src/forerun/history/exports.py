"""forerun's own export: a header, then one JSON object a line."""

import json
from collections.abc import Iterable, Iterator

import msgspec

from forerun.domain.files import Fingerprint
from forerun.domain.history import Entry
from forerun.domain.plain import as_plain
from forerun.domain.secrets import Scrubber
from forerun.history.importers.lines import BadLine
from forerun.history.interface import Selection
from forerun.history.rows import Row, pack, to_row
from forerun.history.store import Store

MARKER = "forerun_history"
VERSION = 1


def export_lines(store: Store, selection: Selection) -> Iterator[str]:
    """Each fingerprint stands once, before the first entry that has it."""
    yield json.dumps({MARKER: VERSION})
    written = set()
    for entry in store.every(selection):
        if entry.fingerprint not in written and (marks := store.marks(entry.fingerprint)):
            written.add(entry.fingerprint)
            yield json.dumps({"marks": marks})
        plain = {
            key: value for key, value in as_plain(entry).items() if value not in (None, [], {})
        }
        del plain["outdated"]
        yield json.dumps(plain)


def recognises(head: list[str]) -> bool:
    return MARKER in next(filter(str.strip, head), "")[:40]


def read_export(lines: Iterable[str], fingerprints: dict[str, bytes]) -> Iterator[Row]:
    scrubber = Scrubber()
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            plain = json.loads(text)
            if MARKER in plain:
                if plain[MARKER] > VERSION:
                    raise BadLine(line, "it is from a later forerun. Upgrade to read it.")
            elif "marks" in plain:
                fingerprints.update([pack(msgspec.convert(plain["marks"], Fingerprint))])
            else:
                yield to_row(_checked(msgspec.convert(plain, Entry)), scrubber)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise BadLine(line, f"this is not an entry of forerun's: {error}.") from None


def _checked(entry: Entry) -> Entry:
    figures = (entry.wall_s, entry.cpu_cores, entry.ram_bytes, entry.requested_bytes)
    if (
        not all(0 <= (figure or 0) < 2**63 for figure in figures)
        or not 0 <= (entry.at_s or 0) < 1e11
    ):
        raise ValueError("a figure is out of range")
    return entry
