"""hyperfine's JSON export."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec

from forerun.history.importers.lines import is_json_with, json_in
from forerun.history.importers.records import Item, Record, numbered

DESCRIPTION = "hyperfine's JSON"
_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class _Seconds(msgspec.Struct):
    value: _Amount
    unit: Literal["second"] = "second"


class _Bytes(msgspec.Struct):
    value: _Amount
    unit: Literal["byte"] = "byte"


class _Run(msgspec.Struct):
    time_wall_clock: _Seconds
    time_user: _Seconds | None = None
    time_system: _Seconds | None = None
    memory_peak_resident: _Bytes | None = None
    exit_code: int | None = 0


class _Result(msgspec.Struct):
    command: str
    name: str | None = None
    measurements: list[_Run] = []  # hyperfine 2 has these, and hyperfine 1 the rest
    mean: _Amount | None = None
    user: _Amount = 0
    system: _Amount = 0
    times: list[_Amount] = []
    exit_codes: list[int | None] = []
    memory_usage_byte: list[_Amount] = []


class _Export(msgspec.Struct):
    results: list[_Result]


def recognises(head: list[str]) -> bool:
    return is_json_with(head)


def read(lines: Iterable[str]) -> Iterator[Item]:
    results = json_in(lines, _Export, "hyperfine's").results
    return numbered(_record(r, *run) for r in results for run in _runs(r))


def _runs(result: _Result) -> Iterator[tuple[float, float | None, float, int | None]]:
    """Each run's time, cores, peak of memory and exit status."""
    for run in result.measurements:
        wall_s, peak = run.time_wall_clock.value, run.memory_peak_resident
        cpu_s = sum(part.value for part in (run.time_user, run.time_system) if part)
        yield wall_s, cpu_s / wall_s if wall_s else None, peak.value if peak else 0, run.exit_code
    if result.measurements:
        return
    if result.mean is None:
        raise ValueError(f"the result for {result.command[:40]!r} has no times.")
    codes, peaks = dict(enumerate(result.exit_codes)), dict(enumerate(result.memory_usage_byte))
    cores = (result.user + result.system) / result.mean if result.mean else None
    for at, wall_s in enumerate(result.times or [result.mean]):
        yield wall_s, cores, peaks.get(at, 0), codes.get(at, 0)


def _record(
    result: _Result, wall_s: float, cores: float | None, peak_bytes: float, exit_code: int | None
) -> Record:
    return Record(
        identity=(result.command, wall_s),
        status="finished" if exit_code == 0 else "failed",
        wall_s=wall_s,
        name=result.name or result.command,
        command=result.command,
        cpu_cores=cores,
        ram_bytes=round(peak_bytes) or None,
    )
