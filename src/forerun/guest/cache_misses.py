"""Time the work that a job does only on a cache miss, since that work may come to an end."""

from __future__ import annotations

import ast
import re
from _thread import get_ident

from .clock import Clock
from .syntax import SUSPENDS, Imports, is_costly, name_of, walk

# By where a decorator was imported from, or where the object that it is a method of was.
_MEMOISES = re.compile(
    r"(functools|cachetools|joblib|diskcache|streamlit|toolz)\..*(cache|memoize)"
)


class Misses:
    """A stopwatch on the job's own clock. Rewritten code enters it at each miss."""

    def __init__(self, clock: Clock) -> None:
        self.clock, self.thread = clock, get_ident()
        self.total_s = 0.0
        self._depth = 0
        self._started_s = self._use_s = 0.0
        started_s = clock.read()
        for _ in range(50):
            with self:
                pass
        self._use_s, self.total_s = (clock.read() - started_s) / 50, 0.0

    def __enter__(self) -> None:
        if get_ident() == self.thread:
            self._depth += 1
            if self._depth == 1:
                self._started_s = self.clock.now_s()

    def __exit__(self, *_: object) -> None:
        if get_ident() == self.thread and self._depth:
            self._depth -= 1
            if not self._depth:
                self.total_s += self.clock.now_s() - self._started_s
            self.clock.overhead.total_s += self._use_s


def time_misses(node: ast.AST, imports: Imports) -> None:
    """Wrap what this function or `if` runs on a miss, where it is written as a cache."""
    if isinstance(node, ast.If):
        if _stores(node.body, _looked_up(node.test, ast.NotIn)):
            node.body = _timed(node.body)
        elif _stores(node.orelse, _looked_up(node.test, ast.In)):
            node.orelse = _timed(node.orelse)
    elif isinstance(node, ast.FunctionDef) and (start := _miss_starts(node, imports)) is not None:
        node.body[start:] = _timed(node.body[start:])


def _miss_starts(function: ast.FunctionDef, imports: Imports) -> int | None:
    if any(_MEMOISES.match(imports.origin(d)) for d in function.decorator_list):
        return int(ast.get_docstring(function) is not None)
    for after, statement in enumerate(function.body, 1):
        if (
            isinstance(statement, ast.If)
            and isinstance(statement.body[-1], ast.Return)
            and _stores(function.body[after:], _looked_up(statement.test, ast.In))
        ):
            return after
    return None


def _looked_up(test: ast.expr, operator: type[ast.cmpop]) -> str | None:
    if isinstance(test, ast.Compare) and isinstance(test.ops[0], operator):
        return name_of(test.comparators[0])
    return None


def _stores(statements: list[ast.stmt], cache: str | None) -> bool:
    return cache is not None and any(
        isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store) and name_of(n.value) == cache
        for n in walk(statements)
    )


def _timed(statements: list[ast.stmt]) -> list[ast.stmt]:
    if not is_costly(statements) or any(isinstance(n, SUSPENDS) for n in walk(statements)):
        return statements
    stopwatch = ast.withitem(ast.Name("__forerun_miss__", ast.Load()))
    return [ast.copy_location(ast.With([stopwatch], statements), statements[0])]
