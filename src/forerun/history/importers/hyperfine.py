"""hyperfine's JSON export."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from forerun.domain.units import MIB
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Record, numbered

DESCRIPTION = "hyperfine's JSON"
MOST_CHARACTERS = 64 * MIB
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class _Result(msgspec.Struct):
    command: str
    mean: _Amount
    user: _Amount = 0
    system: _Amount = 0
    times: list[_Amount] = []
    exit_codes: list[int | None] = []
    memory_usage_byte: list[_Amount] = []


class _Export(msgspec.Struct):
    results: list[_Result]


def recognises(head: list[str]) -> bool:
    return "".join(head).lstrip().startswith("{")


def read(lines: Iterable[str]) -> Iterator[Record]:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MOST_CHARACTERS:
            raise ValueError("JSON of over 64 MiB is not read.")
    return numbered(_runs("".join(kept)))


def _runs(text: str) -> Iterator[Record]:
    try:
        results = msgspec.json.decode(text, type=_Export).results
    except msgspec.ValidationError as error:
        raise ValueError(f"this JSON is not hyperfine's: {error}.") from None
    except (msgspec.DecodeError, RecursionError) as error:
        byte = re.search(r"byte ([0-9]+)", str(error))
        before = text.encode()[: int(byte[1]) if byte else None]
        raise BadLine(before.count(b"\n") + 1, f"this is not valid JSON: {error}.") from None
    for result in results:
        codes, peaks = dict(enumerate(result.exit_codes)), dict(enumerate(result.memory_usage_byte))
        for at, wall_s in enumerate(result.times or [result.mean]):
            yield Record(
                identity=(result.command, wall_s),
                status="finished" if codes.get(at, 0) == 0 else "failed",
                wall_s=wall_s,
                name=result.command,
                command=result.command,
                cpu_cores=(result.user + result.system) / result.mean if result.mean else None,
                ram_bytes=round(peaks.get(at, 0)) or None,
            )
