"""What differs between related commands, as groups of features for a regression."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
MOST_KINDS = 24  # More names than this, such as one output folder each, tell nothing,
MOST_REPEATED_KINDS = 100  # unless several jobs have each.
MOST_PAIRED = 8
MOST_FACTORS = 24
KNOTS = 6
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")


@dataclass(frozen=True)
class Factor:
    """`line` is a number's logarithm, centred. `bends` lets each value depart from that line."""

    name: str
    words: list[str]
    line: Floats | None
    bends: Floats

    @property
    def categories(self) -> list[str]:
        """Its values that have no order. A number's only one is being left out."""
        return sorted(word for word in set(self.words) if self.line is None or not word)

    def setting(self, word: str) -> str:
        if self.name.startswith("word "):
            return word or f"no {self.name}"
        return f"{self.name} {word}" if word else f"no {self.name}"


def factors_of(commands: Sequence[Sequence[str]], cwd: Path) -> list[Factor]:
    """Those with the fewest values first."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(commands))
    for at, command in enumerate(commands):
        for name, word in _settings(command).items():
            if name in columns or len(columns) < 20 * MOST_FACTORS:
                columns[name][at] = word
    varied = sorted(
        ((name, words) for name, words in columns.items() if len(set(words)) > 1),
        key=lambda column: len(set(column[1])),
    )
    found = [factor for name, words in varied if (factor := _factor(name, words, cwd))]
    numbers = {_grouping(factor) for factor in found if factor.line is not None}
    # Names that only follow a number, as in `--out run7 --seed 7`, are no category.
    kept = (f for f in found if f.line is not None or _grouping(f) not in numbers)
    return list(kept)[:MOST_FACTORS]


def _grouping(factor: Factor) -> tuple[int, ...]:
    first: dict[str, int] = {}
    return tuple(first.setdefault(word, row) for row, word in enumerate(factor.words))


def _settings(command: Sequence[str]) -> dict[str, str]:
    """By flag, so that their order and spelling don't matter. The rest go by position."""
    words = list(command)
    if len(words) == 3 and words[1] == "-c" and words[0].endswith("sh"):
        words = words[2].split()
    settings: dict[str, str] = {}
    flag, position = None, 0
    for word in words:
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.+-]+", name):
            settings[name], flag = value, None
        elif _FLAG.fullmatch(word):
            settings[word], flag = "on", word
        elif flag:
            settings[flag], flag = word, None
        else:
            position += 1
            settings[f"word {position}"] = word
    return settings


def _factor(name: str, words: list[str], cwd: Path) -> Factor | None:
    kinds = sorted(set(words))
    sizes = {word: _size(word, cwd) for word in kinds if word}
    known = [size for size in sizes.values() if size is not None]
    if len(known) < len(sizes) or len(set(known)) < 2:
        if len(kinds) > max(MOST_KINDS, min(len(words) // 2, MOST_REPEATED_KINDS)):
            return None
        return Factor(name, words, None, np.eye(len(kinds))[np.searchsorted(kinds, words)])
    # A zero, as for workers or a seed, lies one usual step below the least.
    least = min((size for size in known if size > 0), default=1.0)
    logs = {word: math.asinh((size or 0) / least * 2) for word, size in sizes.items()}
    logs = {w: math.log(s) if min(known) > 0 and (s := sizes[w]) else x for w, x in logs.items()}
    middle = (max(logs.values()) + min(logs.values())) / 2
    line = np.array([logs.get(word, middle) - middle for word in words])
    knots = np.linspace(line.min(), line.max(), KNOTS)
    bends = np.exp(-0.5 * ((line[:, None] - knots) / (1.2 * (knots[1] - knots[0]))) ** 2)
    bends /= np.linalg.norm(bends, axis=1, keepdims=True)
    if "" in kinds:  # The job's own default, which may be anything.
        bends = np.column_stack([bends, 4.0 * (np.array(words) == "")])
    return Factor(name, words, line, bends)


def _size(word: str, cwd: Path) -> float | None:
    """A number, or the bytes of a data file."""
    with suppress(ValueError):
        return size if abs(size := float(word)) < 1e30 else None
    if os.path.isfile(cwd / word) and not word.endswith((".py", ".sh", ".json", ".yaml", ".yml")):
        return os.path.getsize(cwd / word)
    return None
