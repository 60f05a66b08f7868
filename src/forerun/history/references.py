"""The files and variables that a job's command and its own code name.

Tracing can miss a brief read by native code outside the job's folder, so these are added.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from forerun.domain.errors import BadFile
from forerun.domain.text_files import open_text
from forerun.domain.units import MIB

MOST_TEXT_BYTES = MIB
MOST_TEXTS = 200
MOST_WORDS = 20_000
SCRIPTS: tuple[str, ...]
SCRIPTS = (".py", ".sh", ".bash", ".awk", ".pl", ".r", ".jl", ".js", ".rb", ".lua", ".m", ".nf")
SCRIPTS += (".sbatch", ".slurm", ".submit", ".job", ".batch", ".pbs", ".qsub", ".lsf", ".bsub")
SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".json")

_WORD = re.compile(r"[\w.~/*+@-]{2,300}")
_QUOTED = re.compile(r"""["']([^"'\n]{1,300})["']""")
_VARIABLE = re.compile(
    r"""(?:environ(?:\.get)?|[gG]et[eE]nv|ENVIRON|ENV)\s*[\[({]\s*["']?(\w+)|\$\{?([A-Z]\w*)"""
)
_CAPITALS = re.compile(r"[A-Z][A-Z0-9_]{2,60}")
_PREFIX = re.compile(r"([A-Z][A-Z0-9_]{0,60}_)(?:[{%].*)?")
_BLANK = re.compile(r"\{[^{}/]*\}|%[0-9]*[sd]")
_TESTS_FOR_FILE = re.compile(r"exists\(|is_?file\(|getsize\(|stat\(|\[ +!? *-[efrs] ")
_FILE_NAME = re.compile(r"[\w./~-]*\w\.[A-Za-z]\w{0,9}")


@dataclass
class Mentions:
    paths: set[str] = field(default_factory=set)  # those that exist
    absent: set[str] = field(default_factory=set)  # named by code that tests for files
    patterns: set[str] = field(default_factory=set)  # such as /data/*.csv
    sought: set[str] = field(default_factory=set)  # patterns for names that such code formats
    names: set[str] = field(default_factory=set)  # the last part of every word
    scripts: dict[str, str] = field(default_factory=dict)  # the text of each, by its path
    variables: set[str] = field(default_factory=set)  # APP_* means every variable with that prefix


def mentions(command: Iterable[str], texts: Iterable[str], cwd: str, home: str) -> Mentions:
    """`texts` are files of the user's that the job read. Scripts that they name are read too."""
    found = Mentions()
    pending = [(cwd, "\n".join(command), [w.rpartition("=")[2] for w in command])]
    opened: set[str] = set()
    queue, budget = sorted(texts), MOST_WORDS
    while pending or (queue and len(opened) < MOST_TEXTS):
        if not pending:
            if (path := queue.pop(0)) not in opened and _is_instructions(path):
                opened.add(path)
                pending.append((os.path.dirname(path), *_read(path)))
                found.scripts |= {path: pending[-1][1]} if is_code(path) else {}
            continue
        folder, text, words = pending.pop()
        if folder == cwd and not opened:
            words += _WORD.findall(text)  # as in `sh -c '...'`
        found.variables.update(a or b for a, b in _VARIABLE.findall(text))
        if "environ" in text or "getenv" in text or "env_prefix" in text:
            found.variables.update(filter(_CAPITALS.fullmatch, words))
            found.variables.update(m[1] + "*" for m in map(_PREFIX.fullmatch, words) if m)
        tests = bool(_TESTS_FOR_FILE.search(text))
        words = list(dict.fromkeys(filter(None, words)))[:budget]
        budget -= len(words)
        for word in words:
            found.names.add(os.path.basename(word))
            word = home + word[1:] if word.startswith("~/") else word
            for path in {os.path.normpath(os.path.join(base, word)) for base in (cwd, folder)}:
                if "*" in os.path.basename(path):
                    found.patterns.add(path)
                elif os.path.exists(path):
                    queue += [path] * (path not in found.paths)
                    found.paths.add(path)
                elif tests and _FILE_NAME.fullmatch(word):
                    found.absent.add(path)
                elif tests and _FILE_NAME.fullmatch(_BLANK.sub("x", word)):
                    found.sought.add(_BLANK.sub("*", path))
    return found


def is_code(path: str) -> bool:
    runnable = not os.path.splitext(path)[1] and os.access(path, os.X_OK)
    return path.lower().endswith(SCRIPTS) or runnable


def is_library(path: str) -> bool:
    places = r"(?:/usr(?:/local)?)?/(?:s?bin|lib\w*)/|.*/(?:site|dist)-packages(?:/|$)"
    return bool(re.match(rf"{places}|.*/lib/python3|.*\.so(?:\.[0-9.]+)?$|.*/bin/python", path))


def _is_instructions(path: str) -> bool:
    named = path.endswith(SETTINGS) or is_code(path)
    return named and not is_library(path) and os.path.isfile(path)


def _read(path: str) -> tuple[str, list[str]]:
    try:
        with open_text(path, "replace") as file:
            text = file.read(MOST_TEXT_BYTES)
    except BadFile:
        return "", []
    # In Python only string literals count: an identifier could match a file by chance.
    return text, _QUOTED.findall(text) if path.endswith(".py") else _WORD.findall(text)
