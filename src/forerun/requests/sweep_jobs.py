"""The jobs of a sweep: the lines of a file, or a command filled in from a grid."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice, product

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB
from forerun.domain.workload import PLACEHOLDER
from forerun.requests.options import Options
from forerun.requests.values import words

Job = tuple[tuple[str, ...], dict[str, str]]
MOST_JOBS = 20_000
MOST_BYTES = 16 * MIB
MOST_LINE_CHARS = 20_000
_QUOTED = re.compile(r"""'[^']*'|\\.|"[^"$`]*\"""")
_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?~]|^\w+=")


def jobs_from(command: object, options: Options) -> list[Job]:
    if options.grid and command and not options.commands:
        return from_grid(words(command), options.grid)
    if options.grid or command or not options.commands:
        raise UsageError(
            "Give a list of commands, or a grid with its command, as in: "
            "forerun sweep --grid size=64,128 -- python train.py --size {size}"
        )
    _require_few(len(options.commands))
    return [(listed, {}) for listed in options.commands]


def from_file(path: str) -> list[Job]:
    content = read_text(path, MOST_BYTES)
    jobs: list[Job] = []
    begun = ""
    for number, line in enumerate([*content.split("\n"), ""], 1):
        if (line := f"{begun} {line.strip()}".strip()).startswith("#"):
            continue
        try:
            if len(line) > MOST_LINE_CHARS:
                raise ValueError(f"it is over {MOST_LINE_CHARS:,} characters long")
            if begun := line[:-1] if line.endswith("\\") else "":
                continue
            jobs += [(_command(line), {})] if line else []
        except ValueError as error:
            raise ForerunError("bad_file", f"{path}, line {number}: {error}.") from None
        _require_few(len(jobs))
    if not jobs:
        raise ForerunError("bad_file", f"{path} has no command. Write one on each line.")
    return jobs


def _command(line: str) -> tuple[str, ...]:
    bare = _QUOTED.sub(lambda quoted: "x" * len(quoted[0]), line)
    if remark := re.search(r"\s#", bare) if '"' not in bare else None:
        line, bare = line[: remark.start()], bare[: remark.start()]
    if bare.rstrip().endswith("&"):  # Whether the jobs run side by side is not the sweep's matter.
        line, bare = line.rstrip()[:-1], bare.rstrip()[:-1]
    split = tuple(shlex.split(line))
    if split[:1] in (("for",), ("while",), ("cd",), ("export",)) and "&&" not in split:
        raise ValueError(f"`{split[0]}` makes it a script, and a sweep needs one job on each line")
    return ("sh", "-c", line.strip()) if _NEEDS_SHELL.search(bare) else split


def from_grid(command: Sequence[str], grid: Mapping[str, object]) -> list[Job]:
    marked = {name for word in command for name in PLACEHOLDER.findall(word)}
    if unused := [name for name in grid if name not in marked]:
        raise UsageError(f"The command has no {{{unused[0]}}}. Write that where its value goes.")
    # Braces within a longer word may be the job's own, as in `python -c` or `${HOME}`.
    alone = (re.fullmatch(rf"(?:--[\w-]+=)?{PLACEHOLDER.pattern}", word) for word in command)
    if unfilled := [found[1] for found in alone if found and found[1] not in grid]:
        raise UsageError(f"No grid fills {{{unfilled[0]}}}. Add --grid {unfilled[0]}=VALUES.")
    axes = [_values(name, given) for name, given in grid.items()]
    _require_few(math.prod(map(len, axes)))

    def filled(values: dict[str, str]) -> tuple[str, ...]:
        return tuple(PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), word) for word in command)

    points = (dict(zip(grid, point, strict=True)) for point in product(*axes))
    return [(filled(values), values) for values in points]


def _values(name: str, given: object) -> list[str]:
    """A list, or `a,b,c` where each may be a range such as `1..5` or `10..50..10`."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return [*map(str, islice(given, MOST_JOBS + 1))] or _values(name, "")
    values: list[str] = []
    for item in filter(None, map(str.strip, str(given).split(","))):
        if not re.fullmatch(r"-?[0-9.]*[0-9](\.\.-?[0-9.]*[0-9]){1,2}", item):
            values.append(item)
            continue
        try:
            first, last, step = map(Decimal, [*item.split(".."), "1"][:3])
            if (steps := (last - first) / step) < 0:
                raise InvalidOperation
        except ArithmeticError:
            raise UsageError(f"grid {name}: write {item!r} like 1..5 or 10..50..10.") from None
        _require_few(len(values) + int(steps))
        padded = re.match(r"0[0-9]+(?=\.\.)", item)  # as in shard_007
        width = len(padded[0]) if padded else 0
        values += [str(first + n * step).zfill(width) for n in range(int(steps) + 1)]
    if not values:
        raise UsageError(f"grid {name}: give its values, as in {name}=16,32,64.")
    return values


def _require_few(count: int) -> None:
    if count > MOST_JOBS:
        raise UsageError(f"A sweep may have {MOST_JOBS:,} jobs at most. Split it.")
