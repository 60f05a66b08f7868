"""Choose which of a command's inputs to shorten, and have the job's side do it."""

import gzip
import json
import os
import re
import sys
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from forerun.estimators.probing import untrusted
from forerun.estimators.shell import files_helper
from forerun.estimators.shell.channel import Channel, quote
from forerun.estimators.shell.files_helper import FORMATS, format_of
from forerun.estimators.shell.view import View

LEAST_BYTES = 2**15
LEAST_SHARE = 0.02  # of the command's largest input; a smaller file is a table to look things up in
LEAST_SEQUENCES = 8  # in a FASTA file's first part; with fewer it is a genome
SHARDS = 3  # this many files of one kind are parts of one input

_MATE = re.compile(r"(?<=[._-])(R|r|read|Read|end)?([12])(?=[._-])")


def helper_code(channel: Channel, action: str, order: Mapping[str, object]) -> str:
    saved = channel.save(json.dumps(order).encode())
    return quote(sys.executable, "-I", "-S", files_helper.__file__, action, saved)


def data_files(inputs: Mapping[str, int], view: View, least_bytes: int = LEAST_BYTES) -> list[str]:
    """The inputs that a command works through. A reference among them is left whole."""
    largest_bytes = max((b for p, b in inputs.items() if format_of(p) != "fasta"), default=0)
    least_bytes = max(least_bytes, int(LEAST_SHARE * largest_bytes))
    for kind in FORMATS:
        paths = [p for p, size in inputs.items() if format_of(p) == kind and size >= least_bytes]
        if kind == "fasta":  # Aligners take the reference first, and the queries after it.
            paths = [path for path in paths if _has_many_sequences(view.outside(path))]
            paths = paths if len(paths) >= SHARDS else paths[-1:]
        if paths:
            largest = max(paths, key=inputs.__getitem__)
            alike = [path for path in paths if _kind(path) == _kind(largest)]
            return paths if kind == "fastq" else alike if len(alike) >= SHARDS else [largest]
    return []


class Shortener:
    """For one trial, in which every shortened file keeps the same share."""

    def __init__(self, share: float, channel: Channel, view: View) -> None:
        self.whole_bytes: dict[str, int] = {}
        self.copies: dict[str, str] = {}  # for files that could not be replaced
        self._share, self._channel, self._view = share, channel, view
        self._kept_bytes = self._of_bytes = 0.0
        self._kinds: set[tuple[str, str]] = set()

    @property
    def share(self) -> float:
        """As it came out, since records are kept whole."""
        return self._kept_bytes / self._of_bytes if self._of_bytes else self._share

    def is_like_others(self, path: str) -> bool:
        """True for a task's file where another task's was shortened: tasks must stay alike."""
        return _kind(path) in self._kinds

    def order(self, paths: list[str], *, in_task: bool) -> tuple[str, Path]:
        """The code that shortens them, and the file in which it says how that went."""
        files = []
        for path in paths:
            if path not in self.whole_bytes:
                mates = [path, *self._mates(path)]
                self.whole_bytes |= {mate: self._view.file_bytes(mate) or 0 for mate in mates}
                files.append([[mate, self._copy_path(mate)] for mate in mates])
                self._kinds |= {_kind(path)} if in_task else set()
        results = self._channel.new_path()
        order = {"files": files, "share": self._share, "results": str(results)}
        return helper_code(self._channel, "shorten", order), results

    def take(self, results: Path) -> None:
        for path, (share, place) in json.loads(untrusted.written(results)).items():
            self._kept_bytes += share * self.whole_bytes[path]
            self._of_bytes += self.whole_bytes[path]
            if place != path:
                self.copies[path] = place

    def _copy_path(self, path: str) -> str:
        (folder := self._channel.new_path()).mkdir()
        return str(folder / os.path.basename(path))

    def _mates(self, path: str) -> list[str]:
        folder, name = os.path.split(path)
        for found in reversed(list(_MATE.finditer(name))) if format_of(path) == "fastq" else ():
            other = f"{name[: found.start(2)]}{3 - int(found[2])}{name[found.end(2) :]}"
            mate = os.path.join(folder, other)
            if mate not in self.whole_bytes and self._view.file_bytes(mate):
                return [mate]
        return []


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), format_of(path) or ""


def _has_many_sequences(path: str) -> bool:
    with (
        suppress(OSError, EOFError, zlib.error),
        gzip.open(path) if path.lower().endswith("gz") else open(path, "rb") as file,
    ):
        return file.read(2**20).count(b">") >= LEAST_SEQUENCES
    return False
