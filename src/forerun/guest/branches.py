"""Notice a costly branch that goes by chance, or by the iteration's number in an obscure way.

`if should_save(step): save()` may never fire in the iterations that run. Each firing is counted,
so that the forecast can say when it has seen too few.
"""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import Any, NamedTuple

from .callees import Work, origin
from .syntax import is_costly, is_pure, names_in

ENOUGH_FIRINGS = 3  # the first and the last iteration often fire whatever the period
_CHANCE = re.compile(
    r"_?random\.|numpy\.random\.|torch\..*\brand|builtins\.hash$|zlib\.|_hashlib\."
)


class Branch(NamedTuple):
    line: int
    key: str
    tests: dict[str, frozenset[str]]  # the names that each part of its condition reads
    is_counted: bool
    condition: str
    work: Work
    callees: list[str]  # in its condition

    @classmethod
    def of(cls, file: str, node: ast.If, parts: list[ast.expr], is_counted: bool) -> Branch:
        tests = {f"{file}:{part.lineno}:{part.col_offset}": names_in(part) for part in parts}
        calls = [n.func for n in ast.walk(node.test) if isinstance(n, ast.Call)]
        callees = [ast.unparse(function) for function in calls if is_pure(function)]
        return cls(
            node.lineno,
            next(iter(tests)),
            tests,
            is_counted,
            ast.unparse(node.test),
            Work(node.body),
            callees,
        )

    def is_by_chance(self, module: dict[str, Any], scope: dict[str, Any]) -> bool:
        for text in self.callees:
            with suppress(Exception):
                if _CHANCE.match(origin(eval(text, module, scope))):
                    return True
        return False


def count_firings(body: list[ast.stmt], at: int, key: str) -> None:
    """Once there are enough, all that is left is a look into a set, which a tight loop can bear."""
    count = ast.parse(f"if {key!r} not in __forerun_common__: __forerun_fired__({key!r})").body[0]
    for part in ast.walk(count):
        ast.copy_location(part, body[at])
    body.insert(at, count)


def guarded_work(body: list[ast.stmt]) -> int | None:
    """Where the work starts that follows a loop's last `if unwanted: continue`."""
    guards = [
        n
        for n, node in enumerate(body, 1)
        if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Continue) and not node.orelse
    ]
    return guards[-1] if guards and is_costly(body[guards[-1] :]) else None
