"""The reports of `time -v`, GNU's or BusyBox's."""

import re
from collections.abc import Iterable, Iterator

from forerun.domain.units import KIB
from forerun.history.importers.cells import number, slurm_time_s, spelt_time_s
from forerun.history.importers.lines import BadLine
from forerun.history.importers.records import Item, Record, numbered

TIME_START = "command being timed:"
_FIELD = re.compile(
    r"(user time|system time|elapsed \(wall|maximum resident|exit status)"
    r".*:\s+((?:\S+[hm] )*\S+)\W*",
    re.I,
)
DESCRIPTION = "GNU `time -v`"


def recognises(head: list[str]) -> bool:
    return any(TIME_START in line.lower() for line in head)


def read(lines: Iterable[str]) -> Iterator[Item]:
    return numbered(_reports(lines))


def _reports(lines: Iterable[str]) -> Iterator[Record]:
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
                fields[name] = (_elapsed_s if name == "elapsed" else number)(found[2]) or 0.0
            except ValueError as error:
                raise BadLine(line, f"{found[2][:40]!r} {error}.") from None
            if name == "exit":
                yield _report(command, fields, killed, began)
                command, killed = None, False
    if command is not None:
        raise BadLine(began, "this report has no end.")


def _elapsed_s(text: str) -> float | None:
    return (spelt_time_s if text.lower().endswith("s") else slurm_time_s)(text)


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
