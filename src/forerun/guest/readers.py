"""Loops that read a file in pieces, where the file's offset tells how many are left."""

from __future__ import annotations

import ast
import gc
import io
import math
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .syntax import called, is_pure, names_in, stored, walk

SAMPLES = 32
SAMPLE_BYTES = 2**15
_ONE_STREAM = ("codecs", "Bio.SeqIO.Interfaces")  # Their readers never go on to another file.
_READS = {"read", "readline", "readlines", "readinto"}
_TAKES = {"next", "islice"}


def is_on_disk(file: Any) -> bool:
    with suppress(OSError, ValueError):
        readable = isinstance(file, io.IOBase) and not file.writable()
        return readable and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    return False


def only_file(values: Iterable[Any]) -> Any:
    found = {id(value): value for value in values if is_on_disk(value)}
    return found.popitem()[1] if len(found) == 1 else None


def file_behind(iterator: Any) -> Any:
    """For `iter(lambda: file.read(n), b"")`, a library's reader, or a compressed file."""
    if any(kind.__module__ in _ONE_STREAM for kind in type(iterator).__mro__):
        return only_file([getattr(iterator, "stream", None)])
    if type(iterator).__name__ == "callable_iterator":
        call = gc.get_referents(iterator)[0]
        call = getattr(call, "func", call)
        code = getattr(call, "__code__", None)
        if code is None or hasattr(call, "__self__"):
            return only_file([getattr(call, "__self__", None)])
        cells = [cell.cell_contents for cell in call.__closure__ or ()]
        return only_file([*cells, *map(call.__globals__.get, code.co_names)])
    if type(iterator).__module__.startswith("pandas.io") and iterator.nrows is None:
        return only_file([iterator.handles.handle])
    return only_file([iterator])


def lines_all_over(file: Any) -> list[bytes]:
    size_bytes = os.fstat(file.fileno()).st_size
    starts = (size_bytes * n // SAMPLES for n in range(SAMPLES))
    parts = (os.pread(file.fileno(), SAMPLE_BYTES, start) for start in starts)
    return [line for part in parts for line in part.split(b"\n")[1:-1]]


def chunks_in(reader: Any) -> int | None:
    """For a pandas reader of a plain file with a row on each line, from lines all over it."""
    if type(reader).__name__ != "TextFileReader" or reader.nrows is not None:
        return None
    file = reader.handles.handle
    if not isinstance(getattr(file, "buffer", file), io.BufferedReader) or not is_on_disk(file):
        return None
    if reader.orig_options["skiprows"] is not None or not reader.chunksize:
        return None
    size_bytes = os.fstat(file.fileno()).st_size
    lines = lines_all_over(file)
    if len(lines) < 10 * SAMPLES or any(line.count(b'"') % 2 for line in lines):
        return None
    rows = size_bytes * sum(bool(line.strip()) for line in lines) / sum(len(x) + 1 for x in lines)
    return math.ceil((rows - 1) / int(reader.chunksize))


def read_in(loop: ast.While) -> tuple[ast.expr, set[str]] | None:
    """The one file or iterator that a loop reads, and the names that it gives to a piece of it."""
    nodes = list(walk([loop.test, *loop.body]))
    reads = [n for n in nodes if isinstance(n, ast.Call) and called(n) in _READS]
    files = [n.func.value for n in reads if isinstance(n.func, ast.Attribute)]
    if not reads:
        reads = [n for n in nodes if isinstance(n, ast.Call) and called(n) in _TAKES and n.args]
        files = [n.args[0] for n in reads]
    if len({ast.unparse(file) for file in files}) != 1 or not is_pure(files[0]):
        return None
    if any(called(node) in ("seek", "open", "iter") for node in nodes):
        return None
    pieces = {
        prefix + name
        for node in nodes
        if isinstance(node, (ast.Assign, ast.NamedExpr))
        and any(part in reads for part in ast.walk(node.value))
        for place in stored(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        for name in names_in(place)
        for prefix in ("", "#")
    }
    return files[0], pieces
