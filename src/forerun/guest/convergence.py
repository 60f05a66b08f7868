"""Loops that run until a residual falls below a tolerance. Its trend tells when that will be.

A jump can't make the residual fall, so at the foreseen end the test is given its final answer.

    A < B       residuals[KEY].compare('Lt', A, B) if KEY in residuals else A < B
"""

from __future__ import annotations

import ast
import math
import operator
from bisect import bisect_left
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

from .events import LeftEarly, Spread
from .running import RunningLoop
from .runtime import Runtime
from .schedule import Schedule
from .sites import simple_tests
from .syntax import CLOCK, FUNCTIONS, LOOPS, called, is_costly, names_in

LEAST_ITERATIONS = 24
AGREED = 1.1  # the most over the least of the estimates, for one that needs no more waiting
USABLE = 3.0
WAIT_SHARE = 0.4  # of the budget, for the estimates to agree
MOST_REACH = 1000  # times the iterations that ran
HIDDEN = 0.05  # for each factor of e in reach: a slower part of the error may not show yet

_COMPARE = {"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge}


class Foreseen(NamedTuple):
    """The iteration at which the tolerance is reached."""

    low: float
    likely: float
    high: float


def foresee(readings: list[tuple[int, float]], goal: float) -> Foreseen | None:
    """From the logarithms of the residual so far, and that of the tolerance. Pure."""
    position, last = readings[-1]
    marks = [readings[bisect_left(readings, (position / 2**n,))] for n in (3, 2, 1, 0)]
    late = [value for at, value in readings if at >= marks[1][0]]
    falls = sum(b < a for a, b in zip(late, late[1:])) >= 0.9 * (len(late) - 1)
    steps = list(zip(marks, marks[1:]))
    if position < LEAST_ITERATIONS or not falls or last <= goal:
        return None
    if not all(b[0] > a[0] > 0 and b[1] < a[1] for a, b in steps):
        return None
    straight = position + (last - goal) * (position - marks[2][0]) / (marks[2][1] - last)
    likely, earlier = _end(marks[1:], goal), _end(marks[:3], goal)
    if likely > MOST_REACH * position:
        return None
    ends = straight, likely, earlier
    return Foreseen(max(min(ends), position), likely, max(ends))


def _end(marks: list[tuple[int, float]], goal: float) -> float:
    """Where a residual that goes as n ** -power * exp(-rate * n) through three marks gets there."""
    (n0, r0), (n1, r1), (n2, r2) = marks
    logs = math.log(n1 / n0), math.log(n2 / n1)
    rate = ((r1 - r2) * logs[0] - (r0 - r1) * logs[1]) / ((n2 - n1) * logs[0] - (n1 - n0) * logs[1])
    rate = min(max(rate, 0), (r1 - r2) / (n2 - n1))
    power = (r1 - r2 - rate * (n2 - n1)) / logs[1]
    low, high = float(n2), 1e15
    for _ in range(50):
        middle = math.sqrt(low * high)
        reached = r2 - power * math.log(middle / n2) - rate * (middle - n2) <= goal
        low, high = (low, middle) if reached else (middle, high)
    return high


class Residual:
    """One comparison, in one run of its loop."""

    def __init__(self) -> None:
        self.sides: tuple[Any, Any] | None = None
        self.readings: list[tuple[int, float, float]] = []
        self.foreseen: Foreseen | None = None
        self.final_sides: tuple[float, float] | None = None
        self.is_reached = False

    def compare(self, kind: str, left: Any, right: Any) -> Any:
        self.sides = left, right
        return _COMPARE[kind](*((self.is_reached and self.final_sides) or self.sides))

    def read(self, position: int, may_wait: bool) -> None:
        """Only the first rough estimate is worth waiting to improve on."""
        sides, self.sides = self.sides, None
        try:
            if sides is None or any(isinstance(side, Integral) for side in sides):
                return
            left, right = (float(getattr(side, "item", lambda s=side: s)()) for side in sides)
            self.readings.append((position, math.log(left), math.log(right)))
        except (TypeError, ValueError, RuntimeError):
            return
        self.foreseen = None
        for moving, fixed in ((1, 2), (2, 1)):
            recent = self.readings[len(self.readings) // 2 :]
            if max(r[fixed] for r in recent) - min(r[fixed] for r in recent) < 0.02:
                found = foresee([(r[0], r[moving]) for r in self.readings], recent[-1][fixed])
                if found and found.high <= (AGREED if may_wait else USABLE) * found.low:
                    hidden = HIDDEN * math.log(found.likely / position)
                    self.foreseen = found._replace(high=found.high * (1 + hidden))
                    self.final_sides = (0.0, right) if moving == 1 else (left, 0.0)


class Convergence:
    """The residuals of one run of a loop."""

    def __init__(self, runtime: Runtime, loop: RunningLoop, schedule: Schedule) -> None:
        self._runtime, self._loop, self._schedule = runtime, loop, schedule
        self._residuals = {key: Residual() for key in loop.site.residuals}
        self._cap: int | None = None
        self._read_at = 0
        self._has_told = False
        runtime.code.residuals.update(self._residuals)

    def look(self, position: int, has_jumped: bool) -> None:
        clock, ends = self._runtime.clock, self._schedule.converges_at
        if has_jumped:
            for key, at in ends.items():
                self._residuals[key].is_reached = position >= at
            if ends and not self._has_told:
                self._tell(self._residuals[min(ends, key=ends.__getitem__)])
            return
        if not ends:
            self._cap = self._loop.bound
        spent_s = clock.read() - self._loop.started_s
        budget_s = spent_s + clock.budget_left_s
        may_wait = spent_s < (self._loop.cap_s if self._loop.parent else WAIT_SHARE * budget_s)
        self._read_at = position
        # An inner loop's jump leaves the residual wrong.
        for key, residual in self._residuals.items() if clock.leaps == self._loop.leaps else ():
            residual.read(position, may_wait)
            ends.pop(key, None)
            # A slow part of the error shows only once the fast parts have died away.
            if residual.foreseen and spent_s > self._loop.cap_s / (1 + bool(self._loop.parent)):
                ends[key] = math.ceil(residual.foreseen.likely)
        if clock.leaps > self._loop.leaps:
            ends.clear()

    def close(self) -> None:
        for key in self._residuals:
            self._runtime.code.residuals.pop(key, None)

    def _tell(self, residual: Residual) -> None:
        loop, trace, self._has_told = self._loop, self._runtime.trace, True
        low, likely, high = (min(end, self._cap or end) for end in residual.foreseen or ())
        rest = max(likely - self._read_at, 1)
        trace.emit(Spread((likely - low) / rest * likely / low, (high - likely) / rest), loop.id)
        trace.note("converges", loop.site.file, loop.site.line)
        if self._cap and likely < self._cap:
            trace.emit(LeftEarly(self._cap), loop.id)


def exit_tests(loop: ast.For | ast.While) -> list[ast.Compare]:
    """The comparisons that end this loop, and could be of a residual."""
    tests = [loop.test] if isinstance(loop, ast.While) else []
    tests += [node.test for node in _branches(loop.body) if _ends(node)]
    parts = (part for test in tests for part in simple_tests(test))
    return [p for p in parts if isinstance(p, ast.Compare) and _may_be(p) and is_costly(loop.body)]


def _branches(nodes: list[Any]) -> Iterator[ast.If]:
    for node in nodes:
        if isinstance(node, ast.If):
            yield node
        if isinstance(node, ast.stmt) and not isinstance(node, (*LOOPS, *FUNCTIONS, ast.ClassDef)):
            yield from _branches(list(ast.iter_child_nodes(node)))


def _ends(branch: ast.If) -> bool:
    last = branch.body[-1]
    sets_flag = any(
        isinstance(node, ast.Assign) and type(getattr(node.value, "value", None)) is bool
        for node in branch.body
    )
    return isinstance(last, (ast.Break, ast.Return)) or sets_flag


def _may_be(test: ast.Compare) -> bool:
    sides = [test.left, *test.comparators]
    numbers = [side.value for side in sides if isinstance(side, ast.Constant)]
    return (
        len(test.ops) == 1
        and type(test.ops[0]).__name__ in _COMPARE
        and all(isinstance(number, float) and 0 < number < 1 for number in numbers)
        and not any(called(side) == "len" for side in sides)
        and CLOCK not in names_in(test)
    )


def watched(key: str, test: ast.Compare) -> ast.expr:
    choice: Any = ast.parse(
        f"__forerun_residuals__[{key!r}].compare({type(test.ops[0]).__name__!r}) "
        f"if {key!r} in __forerun_residuals__ else 0",
        mode="eval",
    ).body
    for node in ast.walk(choice):
        ast.copy_location(node, test)
    choice.body.args += [test.left, test.comparators[0]]
    choice.orelse = test
    return choice  # type: ignore[no-any-return]
