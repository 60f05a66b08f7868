"""The ways to start R on a script, and how to put the guest in that script's place."""

import os
from collections.abc import Sequence
from typing import NamedTuple


class RCall(NamedTuple):
    before: Sequence[str]  # the words up to the script
    after: Sequence[str]
    script: str = ""
    code: str = ""  # where it is given with -e


def r_call(words: Sequence[str], path: str, first_line: str, stdin: str | None) -> RCall | None:
    """`path` is the program's file, and `stdin` the file that is its standard input."""
    name = os.path.basename(words[0])
    if name == "Rscript":
        return _rscript(words)
    if name == "R":
        return _batch(words) if list(words[1:3]) == ["CMD", "BATCH"] else _plain(words, stdin)
    return RCall(["Rscript"], words[1:], path) if "Rscript" in first_line else None


def _operand(words: Sequence[str], start: int) -> int:
    return next((i for i in range(start, len(words)) if not words[i].startswith("--")), len(words))


def _rscript(words: Sequence[str]) -> RCall | None:
    start = end = _operand(words, 1)
    while end + 1 < len(words) and words[end] == "-e":
        end += 2
    if end > start:
        return RCall(words[:start], words[end:], code="\n".join(words[start + 1 : end : 2]))
    if start == len(words) or words[start].startswith("-"):
        return None
    return RCall(words[:start], words[start + 1 :], words[start])


def _batch(words: Sequence[str]) -> RCall | None:
    if (index := _operand(words, 3)) == len(words) or words[index].startswith("-"):
        return None
    log = words[index].removesuffix(".R") + ".Rout"
    return RCall(words[:index], words[index + 1 :] or [log], words[index])


def _plain(words: Sequence[str], stdin: str | None) -> RCall | None:
    end = words.index("--args") if "--args" in words else len(words)
    options = [part for w in words[:end] for part in w.replace("--file=", "-f\0").split("\0")]
    if "-f" in options[:-1]:
        index = options.index("-f") + 1
        return RCall(options[:index], [*options[index + 1 :], *words[end:]], options[index])
    if stdin and _operand(options, 1) == len(options):
        return RCall([*options, "-f"], words[end:], stdin)
    return None
