"""See which tables pandas, Polars and DuckDB read, and hand them samples where the host asks."""

from __future__ import annotations

import functools
import glob
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from ..events import Table
from ..native import read_locals
from ..runtime import Runtime
from ..statements import statements_of
from . import apply, sampling

MOST_FILES = 20_000
MOST_TEXT = 100_000  # characters of a query, or a path
_QUOTED = re.compile(r"""(['"])([^'"\n]{3,1000})\1""")
_PATH_KEYWORDS = ("filepath_or_buffer", "path_or_buf", "path", "source", "query", "file_glob")
# A job with one of these goes on to loops of its own, which the leap is better at.
_TRAINERS = ("torch", "tensorflow", "jax", "keras")


class _Inputs:
    def __init__(self, runtime: Runtime, library: str) -> None:
        self.runtime, self.library = runtime, library
        self.folder = os.path.join(runtime.trace.channel, "samples")
        self.from_s = time.time() - (runtime.clock.read() - runtime.clock.started_s)
        self.known: dict[str, str] = {}

    def watch(self, owner: Any, names: Iterable[str], at: int = 0, sql: bool = False) -> None:
        """`at` is the place of the argument that names the files."""
        for name in names:
            if isinstance(owner, dict) and name in owner:
                owner[name] = self._watching(owner[name], at, sql)
            elif hasattr(owner, name):
                setattr(owner, name, self._watching(getattr(owner, name), at, sql))

    def _watching(self, plain: Callable[..., Any], at: int, sql: bool) -> Callable[..., Any]:
        change = self._in_query if sql else self._source

        @functools.wraps(plain)
        def read(*arguments: Any, **keywords: Any) -> Any:
            with self.runtime.clock.overhead:
                given = list(arguments)
                if len(given) > at and "nrows" not in keywords and "n_rows" not in keywords:
                    given[at] = change(given[at])
                    given[at + 1 :] = map(self._source, given[at + 1 :]) if sql else given[at + 1 :]
                keywords.update({k: change(keywords[k]) for k in _PATH_KEYWORDS if k in keywords})
            if not sql:
                return plain(*given, **keywords)
            # DuckDB looks for data frames among the variables of the frame that calls it.
            caller = sys._getframe(1)
            call = {"__forerun_call__": functools.partial(plain, *given, **keywords)}
            return eval("__forerun_call__()", caller.f_globals, {**read_locals(caller), **call})

        return read

    def _in_query(self, query: Any) -> Any:
        if not isinstance(query, str) or len(query) > MOST_TEXT:
            return query
        # What follows TO is written, and an old output may lie there.
        return _QUOTED.sub(
            lambda found: (
                found[0]
                if query[: found.start()].rstrip()[-3:].strip().lower() == "to"
                else found[1] + self._source(found[2]) + found[1]
            ),
            query,
        )

    def _source(self, source: Any) -> Any:
        if type(source) is list and len(source) <= MOST_FILES:
            return [self._source(each) for each in source]
        if not isinstance(source, (str, os.PathLike)) or len(text := os.fsdecode(source)) > 1000:
            return source
        if (
            "\n" in text
            or "://" in text
            or (not re.search(r"[./]", text) and not os.path.isdir(text))
        ):
            return source
        path = os.path.abspath(os.path.expanduser(text))
        if path not in self.known and not path.startswith(self.folder):
            self.known[path] = path
            with suppress(OSError, ValueError):
                self._look_at(path)
        return source if self.known.get(path, path) == path else self.known[path]

    def _look_at(self, path: str) -> None:
        found = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
        if os.path.isdir(path):  # a partitioned table
            found = [*glob.glob(glob.escape(path) + "/*.parquet")]
            found += glob.glob(glob.escape(path) + "/*=*/**/*.parquet", recursive=True)
        stats = {file: os.stat(file) for file in found[:MOST_FILES] if os.path.isfile(file)}
        # What the job has written itself is as small as its inputs were.
        if not stats or any(stat.st_mtime > self.from_s for stat in stats.values()):
            return
        size_bytes = sum(stat.st_size for stat in stats.values())
        share, least_bytes = self.runtime.settings.table_sample or (1.0, 0)
        can_sample = len(found) <= MOST_FILES and all(map(sampling.can_sample, stats))
        taken = 1.0
        if share < 1 and can_sample and size_bytes >= least_bytes:
            pairs = {file: self.folder + file for file in stats}
            before_s = time.process_time()
            taken = sampling.write_samples(pairs, share, self.library)
            statements_of(self.runtime).own_cpu_s += time.process_time() - before_s
            self.known[path] = self.folder + path
        trains = any(name in sys.modules for name in _TRAINERS)
        self.runtime.trace.emit(Table(path, size_bytes, self.library, can_sample, taken, trains))


def adapt_pandas(module: dict[str, Any], runtime: Runtime) -> None:
    readers = ("read_csv", "read_table", "read_fwf", "read_json", "read_parquet")
    _Inputs(runtime, "pandas").watch(module, readers)
    statements = statements_of(runtime)

    def noting(plain: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(plain)
        def groupby(*arguments: Any, **keywords: Any) -> Any:
            grouped = plain(*arguments, **keywords)
            if runtime.settings.table_sample and statements.is_watching:
                statements.grouped[4:] = [grouped]
            return grouped

        return groupby

    for kind in (module["DataFrame"], module["Series"]):
        kind.groupby = noting(kind.groupby)
    if not runtime.settings.table_sample:  # A sample's results are real, so later steps' are too.
        apply.adapt(module, runtime)


def adapt_polars(module: dict[str, Any], runtime: Runtime) -> None:
    kinds = ("csv", "parquet", "ndjson")
    _Inputs(runtime, "polars").watch(module, [f"{v}_{k}" for v in ("read", "scan") for k in kinds])


def adapt_duckdb(module: dict[str, Any], runtime: Runtime) -> None:
    inputs = _Inputs(runtime, "duckdb")
    readers = ("read_csv", "read_parquet", "read_json", "from_csv_auto", "from_parquet")
    for owner, at in ((module, 0), (module["DuckDBPyConnection"], 1)):
        inputs.watch(owner, readers, at)
        inputs.watch(owner, ("sql", "execute", "query", "from_query"), at, sql=True)
