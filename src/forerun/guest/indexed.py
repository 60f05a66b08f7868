"""The user's own iterators that count an index up to a limit, read from their source.

def batches(rows):                      def __next__(self):
    while start < len(rows):                if self.at >= len(self.rows):
        yield rows[start : start + 8]           raise StopIteration
        start += 8                          self.at += 1 ...
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from types import CodeType
from typing import Any

from .native import write_local
from .sources import Source
from .syntax import is_pure, name_of, names_in, walk
from .writes import Writes

_GOES_ON = {ast.Lt: 0, ast.LtE: 1}  # what each adds to the limit
_STOPS = {ast.GtE: 0, ast.Eq: 0, ast.Gt: 1}


class Index(Source):
    """Counted in steps of one. `RatioSource` makes items of them."""

    movable = True

    def __init__(
        self, read: Callable[[ast.expr], Any], write: Callable[[int], None], test: ast.Compare
    ) -> None:
        self._read, self._write, self._test = read, write, test
        self._extra = {**_GOES_ON, **_STOPS}[type(test.ops[0])]

    def left(self) -> int | None:
        try:
            room = self._read(self._test.comparators[0]) + self._extra - self._read(self._test.left)
        except (AttributeError, NameError, TypeError):  # The generator has ended.
            return 0
        return max(math.ceil(room), 0)

    def room(self) -> float:
        return 0.999 * (self.left() or 0)  # Never past a limit that is tested with `==`.

    def skip(self, count: int) -> None:
        self._write(count)


def in_generator(generator: Any) -> Index | None:
    """One that is suspended in `while index < limit`, and has no other way out."""
    frame = generator.gi_frame
    function = _definition(generator.gi_code)
    loops = [
        node
        for node in walk(function.body if function else ())
        if isinstance(node, (ast.While, ast.For))
        and node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]
    if len(loops) != 1 or not isinstance(loop := loops[0], ast.While):
        return None
    if any(isinstance(node, (ast.Break, ast.Return)) for node in walk(loop.body)):
        return None
    test = _counting(loop.test, _GOES_ON, loop.body)
    if test is None:
        return None

    def read(node: ast.expr) -> Any:
        return eval(ast.unparse(node), frame.f_globals, dict(generator.gi_frame.f_locals))

    return Index(read, _adder(test.left, read, lambda *place: write_local(frame, *place)), test)


def in_object(iterator: Any) -> Index | None:
    """One whose `__next__` stops when an attribute reaches a limit, and not otherwise."""
    method = getattr(type(iterator), "__next__", None)
    function = _definition(method.__code__) if method and hasattr(method, "__code__") else None
    if method is None or function is None:
        return None
    nodes = list(walk(function.body))
    if sum(isinstance(node, ast.Raise) for node in nodes) != 1:
        return None
    for branch in (node for node in function.body if isinstance(node, ast.If)):
        stops = any(isinstance(node, ast.Raise) for node in branch.body)
        returns = isinstance(branch.body[-1], ast.Return)
        test = _counting(branch.test, _STOPS if stops else _GOES_ON, function.body)
        if test and (stops or returns) and isinstance(test.left, ast.Attribute):
            scope = {function.args.args[0].arg: iterator}

            def read(node: ast.expr, scope: dict[str, Any] = scope) -> Any:
                return eval(ast.unparse(node), method.__globals__, scope)

            return Index(read, _adder(test.left, read, lambda *_: None), test)
    return None


def _counting(test: ast.expr, kinds: dict[Any, int], body: list[ast.stmt]) -> ast.Compare | None:
    if not isinstance(test, ast.Compare) or len(test.ops) != 1 or type(test.ops[0]) not in kinds:
        return None
    writes = Writes(body)
    changing = {*writes.last_line, *writes.touched}
    fixed = not {name.lstrip("#") for name in names_in(test.comparators[0])} & changing - {"self"}
    counts = isinstance(test.left, (ast.Name, ast.Attribute))
    counts = counts and writes.is_counter(name_of(test.left) or "")
    return test if counts and fixed and is_pure(test) else None


def _adder(
    place: Any, read: Callable[[ast.expr], Any], write_variable: Callable[[str, Any], None]
) -> Callable[[int], None]:
    def add(count: int) -> None:
        if isinstance(place, ast.Name):
            write_variable(place.id, read(place) + count)
        else:
            setattr(read(place.value), place.attr, read(place) + count)

    return add


def _definition(code: CodeType) -> ast.FunctionDef | None:
    try:
        with open(code.co_filename, "rb") as file:
            tree = ast.parse(file.read())
    except (OSError, SyntaxError, ValueError):
        return None
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    return next(
        (
            node
            for node in functions
            if node.name == code.co_name
            and min([node.lineno, *(n.lineno for n in node.decorator_list)]) == code.co_firstlineno
        ),
        None,
    )
