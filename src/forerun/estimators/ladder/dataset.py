"""Seeded samples of a dataset: a table, a file of lines, or a folder of files."""

import csv
import gzip
import os
import random
import shutil
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Protocol, cast

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.units import GIB, MIB, format_bytes
from forerun.estimators.ladder.groups import group_curves
from forerun.estimators.ladder.laws import Curve

MOST_BYTES_PARSED = 16 * MIB  # a larger file is sampled by seeking
MOST_UNPACKED_BYTES = 8 * GIB
MOST_LINE_BYTES = 16 * MIB
MOST_FILES = 5_000_000
MOST_CLASSES = 100
LEAST_OF_A_CLASS = 5  # enough for a stratified split
LEAST_FILES_SAMPLED = 10  # fewer of a kind are labels or settings, and are all kept
WINDOWS = 5000

_TABLES = (".csv", ".tsv", ".tab", ".psv")
_ONE_DOCUMENT = (".json", ".xml", ".html", ".yaml", ".yml", ".fasta", ".fa", ".fastq", ".fq")


class Dataset(Protocol):
    count: int  # its rows, lines or files
    groups: dict[str, Curve]  # by column: the distinct values in a sample of each size

    def sample(self, count: int, target: Path) -> int:
        """Write about `count` of them to `target`, and return how many they became."""


def open_dataset(path: Path, scratch: Path) -> Dataset:
    try:
        dataset: Dataset = _Folder(path) if path.is_dir() else _Lines(path, scratch)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise _refusal(path, f"it is no whole gzip file ({error})") from None
    except OSError as error:
        raise UsageError(f"The dataset {path} can't be read: {error.strerror}.") from None
    if dataset.count < LEAST_FILES_SAMPLED:
        raise _refusal(path, "it has too few rows, lines or files of one kind")
    return dataset


def _refusal(path: Path, reason: str) -> ForerunError:
    return ForerunError(
        "dataset_not_sampled",
        f"The dataset {path} can't be sampled: {reason}. Tables, files of lines and folders of "
        "files can be. For anything else, name an option that sets the job's size with --knob.",
    )


class _Folder:
    """Each folder keeps its share of each kind of file, so classes keep their proportions."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.groups: dict[str, Curve] = {}
        self._kinds: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._folders, seen = [], {os.path.realpath(path)}
        files = 0
        for folder, inner, names in os.walk(path, followlinks=True):
            self._folders.append(relative := os.path.relpath(folder, path))
            real = {os.path.realpath(os.path.join(folder, name)): name for name in sorted(inner)}
            inner[:] = [name for place, name in real.items() if place not in seen]
            seen |= real.keys()
            if (files := files + len(names)) > MOST_FILES:
                raise _refusal(path, f"it holds over {MOST_FILES:,} files")
            for name in names:
                self._kinds[relative, os.path.splitext(name)[1].lower()].append(name)
        kinds: Counter[str] = Counter()
        for (_, kind), names in self._kinds.items():
            kinds[kind] += len(names)
            # By the stem, so that an image and its label file are chosen together.
            names.sort(key=lambda n: (zlib.crc32(os.fsencode(n.partition(".")[0]) * 3), n))
        self._sampled = {kind for kind, count in kinds.items() if count >= LEAST_FILES_SAMPLED}
        self.count = sum(kinds[kind] for kind in self._sampled)

    def sample(self, count: int, target: Path) -> int:
        for folder in self._folders:
            (target / folder).mkdir(parents=True, exist_ok=True)
        taken = 0
        for (folder, kind), names in self._kinds.items():
            if kind in self._sampled:
                names = names[: max(round(len(names) * count / self.count), 1)]
                taken += len(names)
            for name in names:
                # A copy, since the job could change the real file through a link.
                if (source := self._path / folder / name).is_file():
                    shutil.copyfile(source, target / folder / name)
        return taken


class _Lines:
    """Bytes are copied as they are, so the sample has the file's encoding and line ends."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self._packed = path.suffix.lower() == ".gz"
        kind = (path.with_suffix("") if self._packed else path).suffix.lower()
        if not path.is_file():
            raise _refusal(path, "it is not a plain file")
        self._path = _unpacked(path, scratch) if self._packed else path
        self._size_bytes = self._path.stat().st_size
        with self._path.open("rb") as file:
            start = file.read(MOST_BYTES_PARSED)
        if b"\0" in start:
            raise _refusal(path, "it is binary, or UTF-16 text")
        lines = start.splitlines(keepends=True)
        if kind in _ONE_DOCUMENT and not all(map(_is_object, lines[:2])):
            raise _refusal(path, "its records are not lines")
        self._separator = _separator(lines) if kind in _TABLES else None
        rows = list(self._rows(lines))[: None if self._is_small else -1]  # The last is cut short.
        widths = Counter(len(fields) for _, fields in rows[:200] if any(fields))
        self._width = max(widths, key=lambda width: (widths[width], width), default=1)
        first = self._header_index(rows)
        self._head = b"".join(row for row, _ in rows[: first + 1])
        body = [(row, fields) for row, fields in rows[first + 1 :] if "".join(fields).strip()]
        self._records = [row for row, _ in body]
        self._classes = _class_members([fields for _, fields in body]) if self._separator else set()
        self.count = len(body) if self._is_small else self._estimated_count()
        names = rows[first][1] if self._separator and rows else []
        self.groups = group_curves(names, [fields for _, fields in body], self.count)

    @property
    def _is_small(self) -> bool:
        return self._size_bytes < MOST_BYTES_PARSED

    def sample(self, count: int, target: Path) -> int:
        rows = self._chosen(count) if self._is_small else self._sought(count)
        opened = gzip.open(target, "wb", 1) if self._packed else target.open("wb")  # noqa: SIM115
        with cast(BinaryIO, opened) as file:
            file.write(self._head)
            return sum(1 for row in rows if file.write(row))

    def _chosen(self, count: int) -> Iterator[bytes]:
        drawn = random.Random(0).sample(range(self.count), min(count, self.count))
        others = islice(
            (i for i in drawn if i not in self._classes), max(count - len(self._classes), 0)
        )
        return (self._records[i] for i in sorted({*self._classes, *others}))

    def _sought(self, count: int) -> Iterator[bytes]:
        """Some lines from each of many windows, so a file sorted by class gives every class."""
        yield from (self._records[i] for i in sorted(self._classes))
        windows, chance = min(count, WINDOWS), random.Random(0)
        window_bytes = (self._size_bytes - len(self._head)) / windows
        with self._path.open("rb") as file:
            for index in range(windows):
                slack = chance.random() * max(1 - count / self.count, 0)
                file.seek(max(len(self._head) + int((index + slack) * window_bytes), file.tell()))
                file.readline(MOST_LINE_BYTES)  # the rest of the line that we landed in
                for _ in range((index + 1) * count // windows - index * count // windows):
                    if self._is_whole(line := file.readline(MOST_LINE_BYTES)):
                        yield line

    def _is_whole(self, line: bytes) -> bool:
        """False for a piece of a quoted field that spans lines."""
        if not self._separator or (b'"' not in line and line.endswith(b"\n")):
            gaps = line.count(self._separator.encode()) if self._separator else self._width - 1
            return line.endswith(b"\n") and gaps == self._width - 1
        fields = next(self._rows([line]), (b"", []))[1]
        return line.endswith(b"\n") and line.count(b'"') % 2 == 0 and len(fields) == self._width

    def _estimated_count(self) -> int:
        """Lines often lengthen along a file, as ids do, so they are counted all over it."""
        counted, block_bytes = 0, 2**16
        with self._path.open("rb") as file:
            for index in range(200):
                file.seek(index * (self._size_bytes - block_bytes) // 199)
                counted += sum(map(self._is_whole, file.read(block_bytes).splitlines(True)[1:])) + 1
        return round(counted * self._size_bytes / (200 * block_bytes))

    def _rows(self, lines: list[bytes]) -> Iterator[tuple[bytes, list[str]]]:
        if not self._separator:
            yield from ((line, ["text" if line.strip() else ""]) for line in lines)
            return
        # Latin-1 maps bytes one to one, and separators and quotes are ASCII in every encoding.
        reader = csv.reader((line.decode("latin-1") for line in lines), delimiter=self._separator)
        done = 0
        try:
            for fields in reader:
                yield b"".join(lines[done : reader.line_num]), fields
                done = reader.line_num
        except csv.Error as error:
            raise _refusal(self._path, f"line {done + 1} is no row of a table ({error})") from None

    def _header_index(self, rows: list[tuple[bytes, list[str]]]) -> int:
        """The first full row, below any title. It is always kept, be it a header or not."""
        full = (
            index
            for index, (_, fields) in enumerate(rows[:200])
            if len(fields) >= self._width - 1 and sum(map(bool, fields)) > self._width / 2
        )
        return next(full, 0)


def _is_object(line: bytes) -> bool:
    return line.strip(b"\xef\xbb\xbf \t").startswith(b"{") and line.rstrip().endswith(b"}")


def _separator(lines: list[bytes]) -> str:
    """The one that most lines hold the same number of."""

    def evenness(separator: str) -> int:
        counts = Counter(line.count(separator.encode()) for line in lines[:200])
        return max((lines for gaps, lines in counts.items() if gaps), default=0)

    return max("\t;|,", key=evenness)


def _class_members(rows: list[list[str]]) -> set[int]:
    """A few rows for each value of the column that looks most like a class: the last with few."""
    for column in reversed(range(len(rows[0]) if rows else 0)):
        members: dict[str, list[int]] = defaultdict(list)
        for index, fields in enumerate(rows):
            found = members[fields[column] if column < len(fields) else ""]
            if len(found) < LEAST_OF_A_CLASS:
                found.append(index)
            if len(members) > min(MOST_CLASSES, len(rows) / 100):
                break
        else:
            if len(members) > 1:
                return {index for found in members.values() for index in found}
    return set()


def _unpacked(path: Path, scratch: Path) -> Path:
    most_bytes = min(MOST_UNPACKED_BYTES, shutil.disk_usage(scratch).free // 2)
    with gzip.open(path) as packed, (scratch / "unpacked").open("wb") as plain:
        while block := packed.read(MIB):
            if plain.tell() + plain.write(block) > most_bytes:
                raise _refusal(path, f"it unpacks to over {format_bytes(most_bytes)}")
    return scratch / "unpacked"
