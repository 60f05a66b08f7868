"""Tell the host which statement the job is at, in notebooks and in scripts with data frames.

Such a job spends its time in a few calls outside any loop. So each statement outside the loops
begins with a mark, and all time up to the next mark is that statement's:

    STATEMENT       at(KEY); STATEMENT
    def f(): BODY   def f():
                        if KEY in quiet: BODY
                        else:
                            with within(KEY): BODY, with marks
"""

from __future__ import annotations

import ast
import builtins
import copy
import re
import sys
from _thread import get_ident
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import process_time
from types import FrameType
from typing import Any, NamedTuple

from .events import CELLS_FOLDER, Mark
from .native import read_locals
from .runtime import Runtime
from .syntax import LOOPS, SUSPENDS, walk

USES_FRAMES = re.compile(rb"(?m)^\s*(import|from)\s[^#\n]*\b(pandas|polars|duckdb)\b")
MOST_CALLS = 20  # a function that is called more often is part of the statement that calls it

_WORK = (*LOOPS, ast.Call, ast.Subscript, ast.BinOp, ast.Compare, ast.Import, ast.ImportFrom)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_TABLES = {"DataFrame", "Series", "ndarray", "Table"}


class _Statement(NamedTuple):
    file: str
    line: int
    reads: tuple[str, ...]
    writes: tuple[str, ...]


class Statements:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._pid, self.in_notebook = runtime.pid, False
        self.grouped: list[Any] = []  # pandas' groupings, made by the current statement
        self.own_cpu_s = 0.0  # spent on cutting samples
        self._known: dict[str, _Statement] = {}
        self._calls: Counter[str] = Counter()
        self._current: tuple[_Statement, FrameType] | None = None

    def marked(self, tree: ast.Module, file: str) -> ast.Module:
        # In a notebook, a function's time belongs to the cell that calls it.
        tree.body = self._with_marks(tree.body, file, is_top=not _is_cell(file))
        return tree

    def at(self, key: str) -> None:
        statement = self._known.get(key)
        # A module that a cell calls is part of that cell.
        if statement and self.is_watching and self.in_notebook == _is_cell(statement.file):
            self._move((statement, sys._getframe(1)))

    def leave(self) -> None:
        if self._current and self.runtime.pid == self._pid:
            self._move(None)

    @contextmanager
    def within(self, key: str) -> Iterator[None]:
        self._calls[key] += 1
        if self._calls[key] >= MOST_CALLS:
            self.runtime.code.quiet.add(key)
        caller, watching = self._current, self.is_watching
        try:
            yield
        finally:
            if watching and self._current is not caller:
                self._move(caller)

    @property
    def is_watching(self) -> bool:
        runtime = self.runtime
        is_main = get_ident() == runtime.thread and runtime.pid == self._pid
        return is_main and not runtime.stack and runtime.task is None

    def _move(self, following: tuple[_Statement, FrameType] | None) -> None:
        groups = made = 0
        with suppress(Exception):  # No overhead: pandas keeps the groups for the job's next use.
            groups = max((int(each.ngroups) for each in self.grouped), default=0)
        clock = self.runtime.clock
        with clock.overhead:
            if self._current:
                made = max(
                    map(_rows, _values(self._current[1], self._current[0].writes)), default=0
                )
            place = following[0][:2] if following else ("", 0)
            read = _values(following[1], following[0].reads) if following else []
            sizes = max(map(_rows, read), default=0), made, groups
            cpu_s = process_time() - self.own_cpu_s
            self.runtime.trace.emit(Mark(*place, clock.now_s(), cpu_s, *sizes))
            self._current = following
            self.grouped = [
                v for v in read if self.runtime.settings.table_sample and _is_grouping(v)
            ]

    def _with_marks(self, body: list[ast.stmt], file: str, is_top: bool) -> list[ast.stmt]:
        marked: list[ast.stmt] = []
        for node in body:
            if isinstance(node, _DEFINITIONS):
                marked.append(self._definition(node, file) if is_top else node)
                continue
            if _is_work(node):
                marked.append(self._mark(node, file))
            if not isinstance(node, LOOPS):
                node = copy.copy(node)  # A function keeps its plain body too.
                for block in ("body", "orelse", "finalbody"):
                    if hasattr(node, block):
                        setattr(node, block, self._with_marks(getattr(node, block), file, is_top))
            marked.append(node)
        return marked

    def _mark(self, node: ast.stmt, file: str) -> ast.stmt:
        names = [n for n in ast.walk(node) if isinstance(n, ast.Name)]
        reads = tuple({n.id for n in names if isinstance(n.ctx, ast.Load)})
        writes = tuple({n.id for n in names if isinstance(n.ctx, ast.Store)})
        key = f"{file}:{node.lineno}:{node.col_offset}"
        self._known[key] = _Statement(file, node.lineno, reads, writes)
        return _parsed(f"__forerun_statements__.at({key!r})", node)

    def _definition(self, node: Any, file: str) -> Any:
        if isinstance(node, ast.ClassDef):
            node.body = [
                self._definition(n, file) if isinstance(n, _DEFINITIONS) else n for n in node.body
            ]
            return node
        if not isinstance(node, ast.FunctionDef) or not self._is_plain(node, file):
            return node
        first, key = int(ast.get_docstring(node) is not None), f"{file}:{node.lineno}:def"
        choice: Any = _parsed(
            f"if {key!r} in __forerun_quiet__: pass\n"
            f"else:\n with __forerun_statements__.within({key!r}): pass",
            node.body[first],
        )
        choice.body = node.body[first:]
        choice.orelse[0].body = self._with_marks(choice.body, file, is_top=False)
        node.body[first:] = [choice]
        return node

    def _is_plain(self, node: ast.FunctionDef, file: str) -> bool:
        """A decorator may read the function's code, and a declaration can't be made twice."""
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        barred = (*SUSPENDS, ast.Global, ast.Nonlocal)
        return (
            not node.decorator_list
            and not any(isinstance(n, barred) for n in walk(node.body))
            and node.name not in ("forward", "call", "__getitem__")
            and not self.runtime.settings.leaves(file, lines)
            and sum(map(_is_work, walk(node.body))) > 1
        )


def statements_of(runtime: Runtime) -> Statements:
    """The one that rewritten code calls."""
    found: Statements | None = getattr(builtins, "__forerun_statements__", None)
    return found or Statements(runtime)


def _is_cell(file: str) -> bool:
    return f"/{CELLS_FOLDER}/" in file


def _is_work(node: ast.AST) -> bool:
    if not isinstance(node, ast.stmt) or getattr(node, "module", None) == "__future__":
        return False
    return any(isinstance(n, _WORK) for n in walk([node]))


def _parsed(source: str, beside: ast.stmt) -> ast.stmt:
    (statement,) = ast.parse(source).body
    for node in ast.walk(statement):
        ast.copy_location(node, beside)
    return statement


def _values(frame: FrameType, names: tuple[str, ...]) -> list[Any]:
    own = read_locals(frame) if frame.f_code.co_flags & 1 else {}
    return [own.get(name, frame.f_globals.get(name)) for name in names]


def _rows(value: Any) -> int:
    if _is_grouping(value):
        value = value.obj
    if type(value).__name__ in _TABLES:
        with suppress(Exception):
            return len(value)
    return 0


def _is_grouping(value: Any) -> bool:
    return str(type(value).__module__).startswith("pandas.core.groupby.generic")
