"""Time the work that a job does only on a cache miss, since that work may come to an end."""

from __future__ import annotations

import ast
import re
from _thread import get_ident
from contextlib import AbstractContextManager, nullcontext

from .clock import Clock
from .syntax import SUSPENDS, Imports, called, is_costly, name_of, walk

# By where a decorator was imported from, or where the object that it is a method of was.
_MEMOISES = re.compile(
    r"(functools|cachetools|joblib|diskcache|streamlit|toolz)\..*(cache|memoize)"
)
_KEEPS = {"add", "write", "writerow", "update", "extend"}  # They only pass an item on.
_UNTIMED = nullcontext()


class Misses:
    """A stopwatch on the job's own clock. Rewritten code enters it at each miss."""

    def __init__(self, clock: Clock) -> None:
        self.clock, self.thread = clock, get_ident()
        self.total_s = 0.0
        self.new_keys, self.has_repeats = 0, False  # in sets of what has been seen
        self._depth = 0
        self._started_s = self._use_s = 0.0
        started_s = clock.read()
        for _ in range(50):
            with self:
                pass
        self._use_s, self.total_s = (clock.read() - started_s) / 50, 0.0

    def new_key(self) -> AbstractContextManager[None]:
        """Keys that never come twice make no cache, so their work is timed once one has."""
        self.new_keys += 1
        return self if self.has_repeats else _UNTIMED

    def old_key(self) -> None:
        # A job that resumes meets its old keys first.
        self.has_repeats = self.new_keys > 0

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
    """Wrap what this function, loop or `if` runs on a miss, where it is written as a cache."""
    if isinstance(node, ast.If):
        if _stores(node.body, _looked_up(node.test, ast.NotIn)):
            node.body = _timed(node.body)
        elif _stores(node.orelse, _looked_up(node.test, ast.In)):
            node.orelse = _timed(node.orelse)
        elif _works_once(node.body, _looked_up(node.test, ast.NotIn)):
            node.body = _timed(node.body, ".new_key()")
            node.orelse.insert(0, _old_key(node))
    elif isinstance(node, (ast.For, ast.While)):
        for after, first in enumerate(node.body, 1):
            if isinstance(first, ast.If) and isinstance(first.body[-1], ast.Continue):
                rest, keys = node.body[after:], _looked_up(first.test, ast.In)
                if _works_once(rest, keys) or (_stores(rest, keys) and _works(rest)):
                    node.body[after:] = _timed(rest, ".new_key()")
                    first.body.insert(0, _old_key(first))
                    break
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


def _works(statements: list[ast.stmt]) -> bool:
    calls = (n for n in walk(statements) if isinstance(n, ast.Call) and called(n) not in _KEEPS)
    return any(is_costly([ast.Call(call.func, [], [])]) for call in calls)


def _works_once(statements: list[ast.stmt], seen: str | None) -> bool:
    adds = (n.func for n in walk(statements) if isinstance(n, ast.Call) and called(n) == "add")
    owners = {name_of(add.value) for add in adds if isinstance(add, ast.Attribute)}
    return seen is not None and seen in owners and _works(statements)


def _stopwatch(method: str, place: ast.AST) -> ast.expr:
    call = ast.parse(f"__forerun_miss__{method}", mode="eval").body
    for part in ast.walk(call):
        ast.copy_location(part, place)
    return call


def _old_key(place: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Expr(_stopwatch(".old_key()", place)), place)


def _timed(statements: list[ast.stmt], method: str = "") -> list[ast.stmt]:
    if not is_costly(statements) or any(isinstance(n, SUSPENDS) for n in walk(statements)):
        return statements
    stopwatch = ast.withitem(_stopwatch(method, statements[0]))
    return [ast.copy_location(ast.With([stopwatch], statements), statements[0])]
