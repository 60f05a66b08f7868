"""Run a number's own formula for the iterations that a jump skips.

That covers `n = min(int(n * 1.1), 500)`, and `if epoch % 10 == 9: length *= 2`.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from .native import read_locals
from .running import RunningLoop
from .scope import Place
from .syntax import CLOCK, is_pure, name_of, names_in, stored, walk
from .trends import Trend
from .writes import Writes

MOST_STEPS = 2_000_000
MOST_S = 2.0  # A whole number can get very long.


def replay(
    place: Place, size: int, loop: RunningLoop, body: Sequence[ast.stmt], indices: dict[str, Trend]
) -> bool:
    """False where the number has no such formula. `indices` may steer an `if` around it."""
    writes, frame = loop.site.writes, loop.frame
    if size > MOST_STEPS or not (place.name.startswith(".") or place.path[1:] == (place.name,)):
        return False
    if (statement := _only_formula(place.name, body, writes)) is None:
        return False
    scope = read_locals(frame) if frame.f_code.co_flags & 1 else {}
    lines = _step(statement, body, writes, indices, scope)
    target = ast.unparse(_target(statement))
    with suppress(Exception):
        if lines and eval(target, frame.f_globals, scope) is place.value:
            source = "\n ".join(["for __forerun__ in range(__forerun__):", *lines])
            steps, until_s = compile(source, "<replay>", "exec"), monotonic() + MOST_S
            for done in range(0, size, 1000):
                scope["__forerun__"] = min(1000, size - done) * (monotonic() < until_s)
                exec(steps, frame.f_globals, scope)
            place.write(eval(target, frame.f_globals, scope))
            return True
    return False


def _target(statement: ast.Assign | ast.AugAssign) -> ast.expr:
    return statement.targets[0] if isinstance(statement, ast.Assign) else statement.target


def _moving(node: ast.AST, writes: Writes) -> set[str]:
    changed = {*writes.last_line, *writes.indices, CLOCK}
    return {name for name in names_in(node) if name in changed or "#" in name}


def _only_formula(
    name: str, body: Sequence[ast.stmt], writes: Writes
) -> ast.Assign | ast.AugAssign | None:
    """The one statement that makes a number from itself and what the loop leaves alone."""
    found = [
        node
        for node in walk(body)
        if isinstance(node, (ast.Assign, ast.AugAssign))
        and name in map(name_of, stored(_target(node)))
    ]
    if len(found) != 1 or name_of(_target(node := found[0])) != name:
        return None
    # A plain counter is moved by its trend, which costs less.
    is_own = name in names_in(node.value) or (isinstance(node, ast.AugAssign) and node not in body)
    return (
        node if is_own and is_pure(node.value) and _moving(node.value, writes) <= {name} else None
    )


def _step(
    statement: ast.stmt,
    body: Sequence[ast.stmt],
    writes: Writes,
    indices: dict[str, Trend],
    scope: dict[str, Any],
) -> list[str]:
    """The lines of one iteration. The indices that they need go into `scope`."""
    if statement in body:
        return [ast.unparse(statement)]
    guard = next((x for x in body if isinstance(x, ast.If) and statement in x.body), None)
    if guard is None or not all(map(is_pure, _conditions(guard.test))):
        return []
    lines = []
    for name in _moving(guard.test, writes):
        step = indices[name].exact_slope() if name in indices else None
        if not step or step != int(step) or not name.isidentifier():
            return []
        is_late = writes.last_line.get(name, 0) > guard.lineno
        scope[name] = indices[name].readings[-1][1] - int(step) * is_late
        lines.append(f"{name} += {int(step)}")
    return lines and [*lines, f"if {ast.unparse(guard.test)}: {ast.unparse(statement)}"]


def _conditions(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) else [test]
