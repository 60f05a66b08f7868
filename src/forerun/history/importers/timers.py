"""hyperfine's JSON, and the reports of GNU `time -v`."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated

import msgspec

from forerun.domain.units import KIB
from forerun.history.importers.cells import number, slurm_time_s
from forerun.history.importers.records import BadLine, Record

TIME_START = "command being timed:"
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
_FIELD = re.compile(
    r"(user time|system time|elapsed \(wall|maximum resident|exit status).*:\s+(\S+)\W*", re.I
)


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


def read_hyperfine(text: str) -> Iterator[Record]:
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


def read_gnu_time(lines: Iterable[str]) -> Iterator[Record]:
    """The job's own output may stand between the reports."""
    command, began, killed = None, 0, False
    fields: dict[str, float] = {}
    for line, text in enumerate(map(str.strip, lines), 1):
        if (at := text.lower().find(TIME_START)) >= 0:
            if command is not None:
                raise BadLine(began, "this report has no end.")
            quoted = text[at + len(TIME_START) :].strip()
            command, began, fields = quoted.removeprefix('"').removesuffix('"'), line, {}
        elif command is None:
            killed = killed or "command terminated by signal" in text.lower()
        elif found := _FIELD.fullmatch(text[:200]):
            name = found[1].lower().split()[0]
            try:
                fields[name] = (slurm_time_s if name == "elapsed" else number)(found[2]) or 0.0
            except ValueError as error:
                raise BadLine(line, f"{found[2][:40]!r} {error}.") from None
            if name == "exit":
                yield _report(command, fields, killed, began)
                command, killed = None, False
    if command is not None:
        raise BadLine(began, "this report has no end.")


def _report(command: str, fields: dict[str, float], killed: bool, line: int) -> Record:
    if "elapsed" not in fields:
        raise BadLine(line, "this report has no elapsed time.")
    wall_s, cpu_s = fields["elapsed"], fields.get("user", 0) + fields.get("system", 0)
    return Record(
        identity=(command, wall_s, cpu_s, fields.get("maximum")),
        status="failed" if killed or fields["exit"] else "finished",
        wall_s=wall_s,
        name=command,
        command=command,
        cpu_cores=cpu_s / wall_s if wall_s else None,
        ram_bytes=min(round(fields.get("maximum", 0) * KIB), 2**62) or None,
    )
