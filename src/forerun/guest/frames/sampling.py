"""Write a sample of a table: runs of rows from evenly spaced places.

The places are the same share of the way through every file, so tables that are sorted by one key
still match. Parquet is cut by the job's own library, in a process whose memory is not the job's.
"""

from __future__ import annotations

import gzip
import json
import os
import subprocess
import sys
from typing import IO, Any

from ..events import CHANNEL_VARIABLE

WINDOWS = 100
LEAST_WINDOW_BYTES = 2**13
HEAD_BYTES = 2**16
BLOCK_BYTES = 2**20
_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq", ".parq")

_CUT_PARQUET = """
import json, sys
pairs, share, library = json.load(sys.stdin)
def runs(rows, count=8):
    size = max(round(rows * share / count), 1)
    return [(rows * n // count, size) for n in range(min(count, rows))]
def with_pandas(source, target):
    import pyarrow, pyarrow.parquet as parquet
    file = parquet.ParquetFile(source)
    groups = range(0, file.num_row_groups, max(int(min(file.num_row_groups / 8, 0.5 / share)), 1))
    size = max(round(file.metadata.num_rows * share / max(len(groups), 1)), 1)
    parts = [b for g in groups for b, _ in zip(file.iter_batches(size, [g]), [0])]
    table = pyarrow.Table.from_batches(parts, file.schema_arrow)
    parquet.write_table(table, target)
    return len(table), file.metadata.num_rows
def with_polars(source, target):
    import polars
    scan = polars.scan_parquet(source, hive_partitioning=False, glob=False)
    rows = scan.select(polars.len()).collect().item()
    table = polars.concat([scan.slice(*run).collect() for run in runs(rows) or [(0, 0)]])
    table.write_parquet(target)
    return len(table), rows
def with_duckdb(source, target):
    import duckdb
    table = duckdb.read_parquet(source, file_row_number=True, hive_partitioning=False)
    rows = table.aggregate("count(*)").fetchall()[0][0]
    tests = [f"file_row_number between {a} and {a + n - 1}" for a, n in runs(rows)] or ["false"]
    table.filter(" or ".join(tests)).project("* exclude (file_row_number)").write_parquet(target)
    return sum(n for _, n in runs(rows)), rows
counts = [globals()["with_" + library](*pair) for pair in pairs.items()]
print(sum(taken for taken, _ in counts) / max(sum(rows for _, rows in counts), 1))
"""


def can_sample(path: str) -> bool:
    name = path.lower()
    if name.endswith(_PARQUET):
        return True
    if not name.removesuffix(".gz").endswith(_TEXT):
        return False
    with _opened(path) as file:
        head = file.read(HEAD_BYTES)
    lines = head.split(b"\n")
    is_lines = lines[0].rstrip().endswith(b"}") or "json" not in name.rpartition("/")[2][-9:]
    return b"\0" not in head and len(lines) > 1 and is_lines


def write_samples(pairs: dict[str, str], share: float, library: str) -> float:
    """From each source to its target. Returns the share that they really hold."""
    for target in pairs.values():
        os.makedirs(os.path.dirname(target), exist_ok=True)
    if not all(source.lower().endswith(_PARQUET) for source in pairs):
        sizes = {source: os.path.getsize(source) for source in pairs}
        taken = sum(_cut_text(source, pairs[source], share) * n for source, n in sizes.items())
        return taken / max(sum(sizes.values()), 1)
    env = dict(os.environ)
    channel = env.pop(CHANNEL_VARIABLE, None)
    pipes: Any = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", _CUT_PARQUET], env=env, **pipes) as cutter:
        if channel:  # An empty trace, or the host would take it for a Python that shut us out.
            open(os.path.join(channel, f"{cutter.pid}-0.jsonl"), "a").close()
        printed = cutter.communicate(json.dumps([pairs, share, library]).encode())[0]
    return float(printed)  # A ValueError leaves the job with the whole table.


def _opened(path: str) -> IO[bytes]:
    return gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb")  # type: ignore[return-value]


def _cut_text(source: str, target: str, share: float) -> float:
    size_bytes = max(os.path.getsize(source), 1)
    if source.lower().endswith(".gz"):  # It can only be read from its start.
        with open(source, "rb") as raw, gzip.open(raw) as file, gzip.open(target, "wb", 1) as out:
            quotes = 0
            while raw.tell() < share * size_bytes and (block := file.read(HEAD_BYTES)):
                out.write(block)
                quotes += block.count(b'"')
            out.write(_rest_of_row(file, quotes))  # type: ignore[arg-type]
            return raw.tell() / size_bytes
    with open(source, "rb") as plain, open(target, "wb") as sample:
        windows = max(min(int(share * size_bytes / LEAST_WINDOW_BYTES), WINDOWS), 1)
        if "json" not in source.lower()[-7:] and _rows_span_lines(plain, size_bytes):
            windows = 1  # Where a row starts can be told only from the top.
        for n in range(windows):
            plain.seek(size_bytes * n // windows)
            if n:
                plain.readline()
            left_bytes, quotes = int(share * size_bytes / windows), 0
            while block := plain.read(min(left_bytes, BLOCK_BYTES)):
                left_bytes -= sample.write(block)
                quotes += block.count(b'"')
            sample.write(_rest_of_row(plain, quotes if windows == 1 else None))
        return sample.tell() / size_bytes


def _rest_of_row(file: IO[bytes], quotes: int | None) -> bytes:
    """Up to the end of a line that is outside quotes. `quotes` have come before."""
    rest = file.readline()
    while quotes is not None and (quotes + rest.count(b'"')) % 2 and len(rest) < HEAD_BYTES:
        if not (line := file.readline()):
            break
        rest += line
    return rest


def _rows_span_lines(file: IO[bytes], size_bytes: int) -> bool:
    for n in range(16):
        file.seek(size_bytes * n // 16)
        if any(line.count(b'"') % 2 for line in file.read(HEAD_BYTES).split(b"\n")[1:-1]):
            return True
    return False
