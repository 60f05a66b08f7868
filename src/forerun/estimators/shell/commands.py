"""What a command's words say that it is: a script, a launcher of tasks, or a program."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

LAUNCHERS = frozenset({"xargs", "parallel", "find", "make", "gmake", "snakemake"})
# These set a job up, and don't make it a chain of stages.
CHORES = frozenset(
    "echo printf mkdir rm rmdir touch ln chmod mv env printenv conda mamba micromamba nvidia-smi "  # noqa: SIM905
    "git tee free df lscpu scontrol spack sleep".split()
)
_SHELLS = frozenset({"sh", "bash", "dash"})
# Programs that run the rest of their words: the options that take a value, and the operands.
_PREFIXES: dict[str, tuple[str, int]] = {
    "env": ("-u", 0),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "nohup": ("", 0),
    "stdbuf": ("-i -o -e", 0),
    "time": ("-f -o", 0),
    "taskset": ("", 1),
    "timeout": ("-s -k", 1),
    "srun": ("-n -N -c -p -t -J -o -e -G -w -A --mem --gres --ntasks --nodes --cpus-per-task", 0),
}
_PYTHON = re.compile(r"python[0-9.]*t?|uv|poetry|pixi|pipenv|conda|mpirun|mpiexec")


class Unreadable(Exception):
    """A script, loop or launcher can't be sampled. Says why, in words for the user."""


@dataclass(frozen=True, kw_only=True)
class ShellCall:
    """A command that starts a shell on a file or on inline code."""

    shell: tuple[str, ...]  # with its options
    path: str | None = None
    code: str | None = None
    arguments: tuple[str, ...] = ()  # from $0 on


def program_index(words: Sequence[str]) -> int:
    """Where the program's own words begin, after the likes of `nice -n 5` and `srun -n1`."""
    index = 0
    while index < len(words) and (prefix := _PREFIXES.get(os.path.basename(words[index]))):
        start, valued = index, prefix[0].split()
        index += 1
        while index < len(words) and re.match(r"-|\w+=", words[index]):
            index += 2 if words[index] in valued else 1
        index += prefix[1]
        if index >= len(words):
            return start
    return index


def program_name(words: Sequence[str]) -> str:
    return os.path.basename(words[program_index(words)]) if words else ""


def shell_call(words: Sequence[str], first_line: str) -> ShellCall | None:
    """`first_line` is that of the program's file, where the words name it by a path."""
    if os.path.basename(words[0]) not in _SHELLS:
        interpreter = first_line[2:].split() if first_line.startswith("#!") else []
        if interpreter and program_name(interpreter) in _SHELLS:
            shell = tuple(interpreter[program_index(interpreter) :])
            return ShellCall(shell=shell, path=words[0], arguments=tuple(words))
        return None
    options, inline, index = [words[0]], False, 1
    while index < len(words) and words[index].startswith(("-", "+")):
        word = words[index]
        index += 1
        if word.startswith("--"):
            options += [word] if word != "--" else []
            continue
        if {"s", "i", "n"} & set(word):
            return None
        inline |= "c" in word
        options += [kept] if len(kept := word.replace("c", "")) > 1 else []
        if {"o", "O"} & set(word):
            options += words[index : index + 1]
            index += 1
    if index >= len(words):
        return None
    if inline:
        arguments = tuple(words[index + 1 :]) or (words[0],)
        return ShellCall(shell=tuple(options), code=words[index], arguments=arguments)
    return ShellCall(shell=tuple(options), path=words[index], arguments=tuple(words[index:]))


def sets_up(path: str) -> bool:
    """True for a file that is sourced for its environment, and is not the user's own."""
    return bool(
        re.search(r"/etc/|\bactivate\b|conda\.sh|/init/|\.(bashrc|bash_profile|env)\b", path)
    )


def is_launcher(words: Sequence[str]) -> bool:
    name = os.path.basename(words[0])
    return name in LAUNCHERS and (name != "find" or "-exec" in words)


def inline_python(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]] | None:
    """For a Python whose program is its standard input: itself with options, and the arguments."""
    start = 2 if "-u" in words[1:2] else 1
    if os.path.basename(words[0]).startswith("python") and set(words[start : start + 1]) <= {"-"}:
        return words[:start], words[start + 1 :]
    return None


def may_run_python(words: Sequence[str], first_line: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(words[0]))) or "python" in first_line
