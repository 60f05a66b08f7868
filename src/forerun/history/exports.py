"""forerun's own export: a header, then one JSON object a line."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace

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
VERSION = 2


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
    scrubber, version = Scrubber(), VERSION
    for line, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            plain = json.loads(text)
            if MARKER in plain:
                if (version := msgspec.convert(plain[MARKER], int)) > VERSION:
                    raise BadLine(line, "it is from a later forerun. Upgrade to read it.")
            elif "marks" in plain:
                fingerprints.update([pack(msgspec.convert(plain["marks"], Fingerprint))])
            else:
                entry = _checked(msgspec.convert(plain, Entry))
                yield to_row(_from_version_1(entry) if version < 2 else entry, scrubber)
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            raise BadLine(line, f"this is not an entry of forerun's: {error}.") from None


def _from_version_1(entry: Entry) -> Entry:
    """As the second of database.MIGRATIONS does."""
    if entry.source != "sacct":
        return entry
    name, total = entry.name or "", entry.features.get("all_tasks_bytes")
    if len(name) == 10 and name.endswith("+"):
        entry = replace(entry, name=f"{name} ({(entry.command or '').partition('_')[0]})")
    return replace(entry, node_bytes=int(total), features={}) if total else entry


def _checked(entry: Entry) -> Entry:
    figures = (
        entry.wall_s,
        entry.cpu_cores,
        entry.ram_bytes,
        entry.requested_bytes,
        entry.node_bytes,
        entry.vram_bytes,
        entry.gpu_fraction,
    )
    if (shape := entry.shape) and (
        min(shape.nodes, shape.tasks, shape.cpus_per_task) < 1 or shape.gpus < 0
    ):
        raise ValueError("its shape is out of range")
    if (
        not all(0 <= (figure or 0) < 2**63 for figure in figures)
        or not 0 <= (entry.at_s or 0) < 1e11
    ):
        raise ValueError("a figure is out of range")
    return entry
