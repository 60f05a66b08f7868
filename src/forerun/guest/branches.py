"""Notice a costly branch that goes by the iteration's number in a way that we can't work out.

`if should_save(step): save()` may never fire in the iterations that run. Each firing is counted,
so that the forecast can say when it has seen too few.
"""

from __future__ import annotations

import ast
from typing import NamedTuple

from .syntax import names_in

ENOUGH_FIRINGS = 3  # the first and the last iteration often fire whatever the period


class Branch(NamedTuple):
    line: int
    key: str
    tests: dict[str, frozenset[str]]  # the names that each part of its condition reads

    @classmethod
    def of(cls, file: str, node: ast.If, parts: list[ast.expr]) -> Branch:
        tests = {f"{file}:{part.lineno}:{part.col_offset}": names_in(part) for part in parts}
        return cls(node.lineno, next(iter(tests)), tests)


def count_firings(node: ast.If, key: str) -> None:
    fired = ast.Name("__forerun_fired__", ast.Load())
    slot = ast.Subscript(fired, ast.Constant(key), ast.Store())
    count = ast.AugAssign(slot, ast.Add(), ast.Constant(1))
    node.body.insert(0, ast.copy_location(count, node))
