"""Turn what a caller passed, as text or as a number, into checked domain values."""

import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TypeVar

from forerun.domain.errors import UsageError
from forerun.domain.units import MIB, parse_bytes, parse_duration
from forerun.domain.workload import Limits, Workload

T = TypeVar("T")
Word = TypeVar("Word", bound=str)

_FEWEST_CPUS = 0.01  # The kernel's smallest quota: 1 ms in each period of 100 ms.
_MOST_BYTES = 2**62  # A cgroup reads anything near 2^63 as no limit.
_YES = ("1", "true", "yes", "on")
_NO = ("0", "false", "no", "off")


def workload_from(command: object, cwd: object, env: object) -> Workload:
    return Workload(
        command=_command(command), cwd=folder(cwd), env=_environment(env), stdin=standard_input()
    )


def standard_input() -> Path | None:
    stdin = Path(os.path.realpath("/proc/self/fd/0"))
    return stdin if os.path.isfile(stdin) and os.access(stdin, os.R_OK) else None


def limits_from(cpus: object, memory: object, gpus: object) -> Limits:
    return Limits(
        cpus=None if cpus is None else named("cpus", _cpus, cpus),
        memory_bytes=None if memory is None else named("memory", memory_bytes, memory),
        gpus=None if gpus is None else named("gpus", _gpus, gpus),
    )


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


def _command(command: object) -> tuple[str, ...]:
    if isinstance(command, str):
        raise UsageError(
            f"The command must be a list of words, not a string. Pass {_as_words(command)!r}."
        )
    if not isinstance(command, Sequence) or isinstance(command, bytes):
        raise UsageError(
            f"The command must be a list of words such as ['python', 'train.py'], not {command!r}."
        )
    words = tuple(text("Each word of the command", word) for word in command)
    if not words or not words[0]:
        raise UsageError("There is no command. Name the job as you would start it: python train.py")
    return words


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
        raise UsageError(f"cwd: {str(path)!r} is not a folder.")
    return path


def _environment(env: object) -> dict[str, str]:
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


def _cpus(given: object) -> float:
    cpus = number(given, "a number of cores. Write it like 2 or 0.5")
    if cpus < _FEWEST_CPUS:
        raise UsageError(f"{given!r} must be at least {_FEWEST_CPUS}.")
    return cpus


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


def _gpus(given: object) -> int:
    gpus = number(given, "a number of GPUs. Write it like 0, 1 or 2")
    if gpus < 0 or not gpus.is_integer():
        raise UsageError(f"{given!r} must be a whole number, 0 or more.")
    return int(gpus)


def number(given: object, expected: str) -> float:
    if isinstance(given, str | Real) and not isinstance(given, bool):
        try:
            if math.isfinite(value := float(given)):
                return value
        except (ValueError, OverflowError):
            pass
    raise UsageError(f"{given!r} is not {expected}.")
