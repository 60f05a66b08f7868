"""Shortens, lengthens and copies a job's files. It runs inside the sandbox, as a script.

So it can change nothing that the job could not, and it imports only the standard library.
"""

import gzip
import io
import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from typing import IO, Any, cast

# Beyond these, stand-ins are hard links, which are far quicker, but which gzip refuses.
MOST_COPIES = 100
MOST_COPIED_BYTES = 2**25
MOST_LINKS = 30_000  # to one file; ext4 allows 65,000
MOST_RENAMED_BYTES = 2**16  # More than this is data, and no list of the tasks.
MOST_REPEATED_BYTES = 2**30

# In the order of how sure it is that such a file is a command's data, and not its reference.
FORMATS = {
    "fastq": ("fastq", "fq"),
    "sam": ("sam",),
    "vcf": ("vcf",),
    "lines": ("jsonl", "ndjson"),
    "table": ("csv", "tsv", "tab", "psv"),
    "fasta": ("fasta", "fa", "fna", "faa", "fas"),
}
_SUFFIXES = {suffix: name for name, suffixes in FORMATS.items() for suffix in suffixes}
_HEADER_MARKS = {"sam": b"@", "vcf": b"#"}


def format_of(path: str) -> str | None:
    return _SUFFIXES.get(re.sub(r"\.b?gz$", "", path.lower()).rpartition(".")[2])


class _SmallReads(io.FileIO):
    """Keeps gzip from reading far ahead, so that the position tells how much was used."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(min(size or -1, 1024))


def _is_packed(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"\x1f\x8b"


def records(lines: Iterator[bytes], kind: str) -> Iterator[tuple[bytes, bool]]:
    """Each record, and whether it belongs to the header."""
    if kind == "fastq":
        for line in lines:
            if line.strip():
                yield line + b"".join(next(lines, b"") for _ in range(3)), False
    elif kind == "fasta":
        record: list[bytes] = []
        for line in lines:
            if line.startswith(b">") and record:
                yield b"".join(record), False
                record = []
            record.append(line)
        yield b"".join(record), False
    elif kind == "table":
        for number, line in enumerate(lines):
            row = [line]
            # A quoted field may span lines. A lone quote, as for inches, opens none.
            open_quote = line.count(b'"') % 2 == 1 and bool(re.search(rb'(^|[,;\t|])"', line))
            while open_quote and len(row) < 1000 and (more := next(lines, b"")):
                row.append(more)
                open_quote ^= more.count(b'"') % 2 == 1
            yield b"".join(row), number == 0
    else:
        mark = _HEADER_MARKS.get(kind)
        for line in lines:
            yield line, bool(mark and line.startswith(mark))


def shorten(source: str, target: str, share: float, count: int | None) -> tuple[int, float]:
    """Copy the first `count` records, or else `share` of them. Returns both, as they came out."""
    packed, size_bytes = _is_packed(source), os.path.getsize(source)
    with _SmallReads(source) if packed else open(source, "rb") as raw:
        lines = cast(IO[bytes], gzip.GzipFile(fileobj=raw) if packed else raw)
        kept = header_bytes = 0
        with gzip.open(target, "wb", 1) if packed else open(target, "wb") as file:
            pending: list[bytes] = []
            for record, is_header in records(iter(lines), format_of(source) or "lines"):
                pending.append(record)
                if len(pending) > 1000:
                    file.write(b"".join(pending))
                    pending = []
                if is_header:
                    header_bytes = raw.tell()
                    continue
                kept += 1
                used = (raw.tell() - header_bytes) / max(size_bytes - header_bytes, 1)
                if kept >= count if count else used >= share:
                    break
            else:
                used = 1.0
            file.write(b"".join(pending))
    return kept, used


def shorten_all(order: dict[str, Any]) -> None:
    """Each list of mates is cut to the same number of records, and put in its file's place."""
    results = {}
    for mates in order["files"]:
        count = None
        for path, copy in mates:
            count, share = shorten(path, copy, order["share"], count)
            try:
                os.unlink(path)
                shutil.copyfile(copy, path)
                results[path] = [share, path]
            except OSError:  # Its folder is read-only, so the command is given the copy.
                results[path] = [share, copy]
    with open(order["results"], "w") as file:
        json.dump(results, file)


def repeat(source: str, target: IO[bytes], start_bytes: int, times: float) -> None:
    """Write the source's lines from `start_bytes` on, `times` over."""
    with open(source, "rb") as file:
        file.seek(start_bytes)
        block = file.read()
    if _is_packed(source) and not start_bytes:
        target.writelines(block for _ in range(round(times)))
        return
    target.writelines(block for _ in range(int(times)))
    lines = iter(block.splitlines(keepends=True))
    left_bytes = len(block) * (times % 1)
    for record, _ in records(lines, format_of(source) or "lines"):
        if (left_bytes := left_bytes - len(record)) < 0:
            break
        target.write(record)


def rename(source: str, target: IO[bytes], start_bytes: int, renames: dict[str, list[str]]) -> bool:
    """Where each line names its task, write it under the names of those that it stands for."""
    if not renames or os.path.getsize(source) - start_bytes > MOST_RENAMED_BYTES:
        return False
    with open(source, "rb") as file:
        file.seek(start_bytes)
        lines = list(map(os.fsdecode, file))
    finder = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, renames))})(?![^\W_])")
    names = [found[0] for found in map(finder.search, lines) if found]
    if len(names) < len(lines):
        return False
    for index, name in enumerate(names):
        pieces = re.split(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", lines[index])
        target.writelines(os.fsencode(other.join(pieces)) for other in renames[name])
    return True


def _header_bytes(path: str) -> int:
    with open(path, "rb") as file:
        size_bytes = 0
        for record, is_header in records(iter(file), format_of(path) or "lines"):
            if not is_header:
                break
            size_bytes += len(record)
    return size_bytes


def _copy(pairs: list[list[str]], *, may_link: bool) -> None:
    found = {source: os.stat(source) for source, _ in dict(pairs).items() if os.path.exists(source)}
    pairs = [pair for pair in pairs if pair[0] in found]
    total_bytes = sum(found[source].st_size for source, _ in pairs)
    links = may_link and (len(pairs) > MOST_COPIES or total_bytes > MOST_COPIED_BYTES)
    for folder in {os.path.dirname(target) for _, target in pairs}:
        os.makedirs(folder, exist_ok=True)
    linked: dict[str, str] = {}
    for number, (source, target) in enumerate(pairs):
        if number % MOST_LINKS == 0:
            linked.clear()
        if stat.S_ISDIR(found[source].st_mode):
            shutil.copytree(source, target, dirs_exist_ok=True)
        elif os.path.lexists(target):
            if os.path.isfile(target) and not os.path.getsize(target):
                shutil.copyfile(source, target)
        elif links and source in linked:
            os.link(linked[source], target)
        else:
            linked[source] = shutil.copy(source, target)


def stand_in(order: dict[str, Any]) -> None:
    """Make what the tasks that were left out would have made."""
    _copy(order.get("copies", []), may_link=order.get("may_link", False))
    renames = order.get("renames", {})
    for path, start_bytes, times in order.get("appends", ()):
        if start_bytes is None:
            start_bytes = 0 if _is_packed(path) else _header_bytes(path)
        with open(path, "ab") as file:
            if not rename(path, file, start_bytes, renames):
                repeat(path, file, start_bytes, times)
    if printed := order.get("printed"):
        is_renamed = printed[1] > 1 and rename(printed[0], sys.stdout.buffer, 0, renames)
        repeat(printed[0], sys.stdout.buffer, 0, 1 if is_renamed else printed[1])


if __name__ == "__main__":
    with open(sys.argv[2]) as _file:
        {"shorten": shorten_all, "stand-in": stand_in}[sys.argv[1]](json.load(_file))
