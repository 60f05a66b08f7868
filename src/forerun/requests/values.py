"""Turn what a caller passed, as text or as a number, into checked domain values."""

import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from forerun.domain.errors import MissingPath, UsageError
from forerun.domain.units import MIB, parse_bytes, parse_duration
from forerun.domain.workload import Workload
from forerun.requests.notebooks import with_runner

T = TypeVar("T")
Word = TypeVar("Word", bound=str)

_FEWEST_CPUS = 0.01  # The kernel's smallest quota: 1 ms in each period of 100 ms.
_MOST_BYTES = 2**62  # A cgroup reads anything near 2^63 as no limit.
MOST_CPUS = MOST_GPUS = 100_000
MOST_LEVELS = 1000
_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off")


def workload_from(command: object, cwd: object, env: object) -> Workload:
    given, home, variables = words(command), folder(cwd), environment(env)
    return Workload(
        command=with_runner(given, home, variables), cwd=home, env=variables, stdin=standard_input()
    )


def standard_input() -> Path | None:
    stdin = Path(os.path.realpath("/proc/self/fd/0"))
    return stdin if os.path.isfile(stdin) and os.access(stdin, os.R_OK) else None


def named(origin: str, read: Callable[[object], T], given: object) -> T:
    """Read a value, and say where it came from if it is wrong."""
    try:
        return read(given)
    except UsageError as error:
        raise UsageError(f"{origin}: {error}") from None


def duration_s(given: object) -> float:
    if isinstance(given, str):
        return parse_duration(given)
    seconds = number(given, "a duration. Give seconds, or text like 90s or 5m")
    if seconds <= 0:
        raise UsageError(f"{given!r} must be above zero.")
    return seconds


def switch(given: object) -> bool:
    word = str(given).strip().lower()
    if word not in _YES + _NO:
        raise UsageError(f"{given!r} is neither true nor false.")
    return word in _YES


def one_of(choices: Sequence[Word]) -> Callable[[object], Word]:
    def read(given: object) -> Word:
        for choice in choices:
            if str(given).strip().lower() == choice:
                return choice
        raise UsageError(f"{given!r} is not one of {', '.join(choices)}.")

    return read


def words(command: object) -> tuple[str, ...]:
    if isinstance(command, str):
        raise UsageError(
            f"The command must be a list of words, not a string. Pass {_as_words(command)!r}."
        )
    if not isinstance(command, Sequence) or isinstance(command, bytes):
        raise UsageError(
            f"The command must be a list of words such as ['python', 'train.py'], not {command!r}."
        )
    found = tuple(text("Each word of the command", word) for word in command)
    if not found or not found[0]:
        raise UsageError("There is no command. Name the job as you would start it: python train.py")
    return found


def _as_words(line: str) -> list[str]:
    try:
        return shlex.split(line) or ["python", "train.py"]
    except ValueError:
        return line.split()


def folder(cwd: object) -> Path:
    try:
        path = Path.cwd() if cwd is None else Path(text("cwd", cwd)).absolute()
    except FileNotFoundError:
        raise UsageError("The current folder no longer exists. Change to the job's.") from None
    if not os.path.isdir(path):
        raise MissingPath(f"cwd: {str(path)!r} is not a folder.")
    return path


def environment(env: object) -> dict[str, str]:
    if env is None:
        return dict(os.environ)
    if not isinstance(env, Mapping):
        raise UsageError(f"env must map names to strings, but it is a {type(env).__name__}.")
    variables = {text("A name in env", k): text(f"env[{k!r}]", v) for k, v in env.items()}
    for name in variables:
        if not name or "=" in name:
            raise UsageError(f"env: {name!r} can't be the name of a variable.")
    return variables


def text(what: str, given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"{what} must be a string or a path, not {given!r}.")
    decoded = os.fsdecode(given)
    if "\0" in decoded:
        raise UsageError(f"{what} must be free of null characters.")
    return decoded


def string(given: object) -> str:
    return text("It", given)


def strings(given: object) -> tuple[str, ...]:
    return tuple(map(string, [given] if isinstance(given, str) else items(given)))


def items(given: object) -> Sequence[object]:
    if not isinstance(given, Sequence) or isinstance(given, str | bytes):
        raise UsageError(f"It must be a list, not {given!r}.")
    return given


def mapping(given: object) -> Mapping[str, object]:
    if not isinstance(given, Mapping):
        raise UsageError(f"It must map names to values, not be {given!r}.")
    return given


def commands(given: object) -> tuple[tuple[str, ...], ...]:
    return tuple(map(words, items(given)))


def job_name(given: object) -> str:
    if not string(given).strip():
        raise UsageError("The name is empty.")
    return string(given)


def one_line(given: object) -> str:
    if not isinstance(given, str) or not given.strip().isprintable():
        raise UsageError("It must be one line of text.")  # It may be a key, so it is not shown.
    return given.strip()


def url(given: object) -> str:
    address = one_line(given)
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc:
            return address
    raise UsageError("Write it like http://localhost:11434/v1, and put any key in llm_key.")


def source_line(given: object) -> tuple[str, int]:
    file, _, line = string(given).rpartition(":")
    if not file or not line.isdecimal() or len(line) > 9:
        raise UsageError(f"write {given!r} like control.py:12.")
    return file.removeprefix("./"), int(line)


def share(least: float, most: float) -> Callable[[object], float]:
    def read(given: object) -> float:
        word = str(given).strip()
        found = number(word.removesuffix("%"), "a share such as 0.05 or 5%")
        if not least <= (found := found / 100 if word.endswith("%") else found) <= most:
            raise UsageError(f"{given!r} must be above 0, and at most {most:g} ({most:.0%}).")
        return found

    return read


def whole(least: int, most: int) -> Callable[[object], int]:
    def read(given: object) -> int:
        count = number(given, "a whole number")
        if not count.is_integer() or not least <= count <= most:
            raise UsageError(f"{given!r} must be a whole number from {least} to {most:,}.")
        return int(count)

    return read


gpus = whole(0, MOST_GPUS)


def cpus_from(given: object) -> float:
    cores = number(given, "a number of cores. Write it like 2 or 0.5")
    if not _FEWEST_CPUS <= cores <= MOST_CPUS:
        raise UsageError(f"{given!r} must be at least {_FEWEST_CPUS}, and at most {MOST_CPUS:,}.")
    return cores


def cpu_levels(given: object) -> tuple[float, ...]:
    levels = given.split(",") if isinstance(given, str) else items(given)
    if len(levels) > MOST_LEVELS:
        raise UsageError(f"There may be {MOST_LEVELS:,} levels at most.")
    return tuple(map(cpus_from, levels))


def memory_bytes(given: object) -> int:
    if isinstance(given, str):
        size_bytes = parse_bytes(given)
    else:
        size_bytes = math.ceil(number(given, "a size. Give bytes, or text like 512M or 2G"))
    if size_bytes < MIB:
        raise UsageError(f"{given!r} is under 1 MiB, too little to start a job. Write it like 2G.")
    if size_bytes > _MOST_BYTES:
        raise UsageError(f"{given!r} is too large.")
    return size_bytes


def number(given: object, expected: str) -> float:
    if isinstance(given, str | Real) and not isinstance(given, bool):
        try:
            if math.isfinite(value := float(given)):
                return value
        except (ValueError, OverflowError):
            pass
    raise UsageError(f"{given!r} is not {expected}.")
