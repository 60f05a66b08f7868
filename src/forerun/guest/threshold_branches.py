"""Branches that set themselves again each time they fire, or fire by a fixed chance.

    if len(rows) == 1000: flush(rows); rows = []
    if step >= next_save: save(); next_save += 1000
    if time.time() - saved_at > 60: save(); saved_at = time.time()
    if random.random() < 0.001: validate()

A jump would leave such a branch asleep, or firing until it has caught up, and a sample may miss a
rare one. So its period is worked out before the first jump, and from then on it fires when the
probe says so.
"""

from __future__ import annotations

import ast
import math
import operator
import re
from numbers import Integral, Real
from typing import Any

from . import growth
from .callees import origin
from .clock import Clock
from .costs import PeriodicBranch
from .padding import Paddings
from .running import RunningLoop
from .syntax import CLOCK, called, is_pure, name_of, names_in, walk

ENOUGH_FIRINGS = 3  # to take their mean distance for the period
AVERAGED_FIRINGS = 12  # a count that has been reset this often needs no help
RARE_CHANCE = 0.05

_HOLDS = {ast.GtE: operator.ge, ast.Gt: operator.gt, ast.Eq: operator.eq}
_MIRRORED = {ast.LtE: operator.le, ast.Lt: operator.lt}
_TIMES = re.compile(f"{CLOCK}|now|time")


class ThresholdBranch:
    """One such comparison. Rewritten code calls `check` in its place."""

    def __init__(
        self, owner: Thresholds, file: str, test: ast.Compare, settings: _Settings
    ) -> None:
        self.clock, self.paddings, self.place = owner.clock, owner.paddings, (file, test.lineno)
        kind = type(test.ops[0])
        self.holds = {**_HOLDS, **_MIRRORED}[kind]
        self.sign = -1 if kind in _MIRRORED else 1
        names = _plain_names(test)
        self.resets = bool(names & settings.reset)
        self.timed = CLOCK in names or bool(names & settings.timed)
        self.from_zero = self.sign > 0 and bool(_plain_names(test.left) & settings.every)
        self.steps = bool(_plain_names(test.comparators[0]) & settings.stepped)
        self.draws = _draws(test)
        self.chances: set[float] = set()  # what a random number was compared with
        self.sides: tuple[Any, Any] = 0, 0
        self.calls = self.fired = self.period = self.loop = 0
        self.forced: bool | None = None
        self.due: dict[str, int] = {}  # the iteration at which it fires in a loop's next run
        self._answer, self._lag, self._use_s = False, 0, 0.0
        started_s = self.clock.read()
        for _ in range(100):
            self.check(0, self.sign)
        self._use_s, self.calls = (self.clock.read() - started_s) / 100, 0

    def check(self, left: Any, right: Any, buffer: Any = None) -> bool:
        answer = bool(self.holds(left - self._lag if self._lag else left, right))
        if self.forced is not None:
            answer, self.forced = self.forced, False
            if answer and buffer is not None:
                self._fill(buffer, right - left)
        elif answer and self._answer and self.steps and self.clock.leaps:
            answer = not self._catch_up(left, right)
        self.fired += answer and self.calls > 0  # One that starts due says nothing of its period.
        self.calls += 1
        self.sides, self._answer = (left, right), answer
        self.clock.overhead.total_s += self._use_s
        return answer

    def draw(self, left: Any, right: Any, function: Any) -> bool:
        """`check`, for a left side that `function` may have drawn between 0 and 1."""
        if len(self.chances) < 2:
            is_random = origin(function).startswith(("random.", "_random.", "numpy.random."))
            self.chances.add(right if is_random and type(right) is float else 1.0)
        return self.check(left, right)

    def distance(self) -> float | None:
        """How far it is from firing, where that is a count or a time."""
        left, right = self.sides
        kind = Real if self.timed or self.steps else Integral
        if isinstance(left, kind) and isinstance(right, kind):
            return self.sign * (float(right) - float(left) + self._lag)
        return None

    def _catch_up(self, left: Any, right: Any) -> bool:
        """Behind after a jump: pass over the whole periods that were skipped."""
        if not isinstance(right, Real) or self.sign < 0 or (step := right - self.sides[1]) <= 0:
            return False
        self._lag += ((left - self._lag - right) // step + 1) * step
        return True

    def _fill(self, buffer: Any, count: int) -> None:
        with self.clock.overhead:
            size = growth.size_of(buffer)
            if size and count > 0 and (filling := growth.pad(buffer, count, size, [])):
                self.paddings.keep(self.loop, [filling])


Counts = dict[ThresholdBranch, tuple[int, int]]  # how often each was checked, and has fired
_Readings = list[tuple[int, float]]


class Thresholds(dict[str, ThresholdBranch]):
    """Every such branch in the user's source, by its key."""

    def __init__(self, clock: Clock, paddings: Paddings) -> None:
        self.clock, self.paddings = clock, paddings
        self.buffers: set[str] = set()  # names that a branch empties

    def counts(self) -> Counts:
        return {branch: (branch.calls, branch.fired) for branch in self.values()}


class ThresholdWatch:
    """The thresholds that one run of a loop meets."""

    def __init__(self, thresholds: Thresholds, before: Counts, loop: RunningLoop) -> None:
        self._all, self._before, self._counts = thresholds, before, dict(before)
        self._loop = loop
        self.periodics = {
            branch: PeriodicBranch(-branch.due[loop.key], 1, branch.period)
            for branch in thresholds.values()
            if loop.key in branch.due
        }
        self.settled = bool(self.periodics)
        self._position = 0
        self._quiet: dict[ThresholdBranch, _Readings] = {}  # since the last firing
        # The latest stretch without a firing that shows a pace, and the firings before it.
        self._paced: dict[ThresholdBranch, tuple[_Readings, int]] = {}

    def read(self, position: int) -> None:
        self._position = position
        for branch in () if self.settled else list(self._all.values()):
            calls, fired = self._counts.get(branch, (0, 0))
            if (
                branch.calls > calls
                and not branch.draws
                and (distance := branch.distance()) is not None
            ):
                if branch.fired > fired:
                    self._quiet[branch] = []
                if distance > 0:
                    readings = self._quiet.setdefault(branch, [])
                    readings.append((position, distance))
                    if len(readings) > 1:
                        self._paced[branch] = readings, self._fired(branch)
            self._counts[branch] = branch.calls, branch.fired

    @property
    def has_fired(self) -> bool:
        """All that were met show a pace and one has fired, so further samples would be mixed."""
        known = [*self._paced, *self._by_chance()]
        return self._quiet.keys() == self._paced.keys() and any(map(self._fired, known))

    def take_over(self, position: int, least_period: float) -> bool:
        """Fix each period. True if a branch has fired, so that the samples so far are mixed."""
        self.settled, mixed = True, False
        for branch in self._quiet:
            fired = self._fired(branch)
            if branch in self._paced:
                timing = _timing(branch, *self._paced[branch])
            else:
                timing = (position, round(position / fired)) if fired >= ENOUGH_FIRINGS else None
            if timing is None or (branch.resets and fired >= AVERAGED_FIRINGS):
                continue
            due, branch.period = timing
            if branch.period >= max(least_period, 2):
                self.periodics[branch] = PeriodicBranch(-due, 1, branch.period)
                mixed = mixed or fired > 0
        for branch, chance in self._by_chance().items():
            if (period := round(1 / chance)) >= least_period:
                branch.period, mixed = period, mixed or self._fired(branch) > 0
                self.periodics[branch] = PeriodicBranch(-position - period // 2, 1, period)
        return mixed

    def _by_chance(self) -> dict[ThresholdBranch, float]:
        """Those that were drawn once in each iteration, with the same small chance."""
        return {
            branch: chance
            for branch in self._all.values()
            if len(branch.chances) == 1 and 0 < (chance := min(branch.chances)) <= RARE_CHANCE
            if branch.calls - self._before.get(branch, (0, 0))[0] == self._position
        }

    def slower_than(self, period: int) -> list[tuple[str, int]]:
        return [branch.place for branch in self.periodics if branch.period > period]

    def steer(self, position: int) -> None:
        for branch, periodic in self.periodics.items():
            branch.forced, branch.loop = bool(periodic.fires(position, 1)), self._loop.id

    def release(self, position: int) -> None:
        """An inner loop's branches keep their phase for its next run, until the outermost ends."""
        for branch, periodic in self.periodics.items():
            branch.forced = False
            branch.due[self._loop.key] = periodic.next_fire(position) - position
        for branch in () if self._loop.parent else self._all.values():
            branch.forced, branch.due = None, {}

    def _fired(self, branch: ThresholdBranch) -> int:
        return branch.fired - self._before.get(branch, (0, 0))[1]


def _timing(branch: ThresholdBranch, readings: _Readings, fired: int) -> tuple[int, int] | None:
    """The iteration at which it is due after these readings, and its period."""
    (start, first), (stop, last) = readings[(len(readings) - 1) // 2], readings[-1]
    pace = (first - last) / (stop - start)
    if pace <= 0:
        return None
    strict = branch.holds in (operator.gt, operator.lt) and not branch.timed
    strict &= isinstance(branch.sides[0], Integral)
    due = stop - 1 + math.ceil((last + strict) / pace)
    if branch.from_zero:
        return due, math.ceil((float(branch.sides[1]) + strict) / pace)
    return due, branch.period or round((due + 1) / (fired + 1))


class _Settings:
    """The names that a branch sets again, by the way it does."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.reset: set[str] = set()  # to zero, or to empty
        self.stepped: set[str] = set()  # due += period
        self.moved: set[str] = set()  # last = step; due = step + period
        self.timed: set[str] = set()
        for node in walk(body):
            if isinstance(node, ast.Call) and called(node) == "clear":
                self.reset.add(name_of(getattr(node.func, "value", node)) or "")
            elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
                self.stepped.add(name_of(node.target) or "")
            elif isinstance(node, ast.Assign):
                for target in node.targets:
                    self._assign(target, node.value)

    @property
    def every(self) -> set[str]:
        return self.reset | self.moved

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts):
                self._assign(*pair)
        elif name := name_of(target):
            if ast.unparse(value) in ("0", "[]", "{}", "list()", "set()", "dict()"):
                self.reset.add(name)
            elif any(_TIMES.search(source) for source in names_in(value)):
                self.moved.add(name)
                self.timed.add(name)
            elif isinstance(value, (ast.Name, ast.Attribute, ast.BinOp)):
                self.moved.add(name)


def find(known: Thresholds, file: str, branch: ast.If, test: ast.expr) -> str | None:
    """Register `test`, a part of the branch's condition, if it is a threshold. Returns its key."""
    if not isinstance(test, ast.Compare) or len(test.ops) > 1:
        return None
    settings, names = _Settings(branch.body), _plain_names(test)
    # `if score > best: best = score` keeps a record, and has no period.
    copied = {name_of(test.left), name_of(test.comparators[0])}
    record = None not in copied and any(
        isinstance(n, ast.Assign) and {name_of(n.targets[0]), name_of(n.value)} == copied
        for n in walk(branch.body)
    )
    if (
        type(test.ops[0]) not in {**_HOLDS, **_MIRRORED}
        or not (names & (settings.every | settings.stepped) or _draws(test))
        or any(isinstance(node, ast.Mod) for node in ast.walk(test))
        or isinstance(branch.body[-1], (ast.Break, ast.Raise))
        or (_draws(test) and isinstance(branch.body[-1], ast.Return))
        or record
        or not (is_pure(test) or _draws(test))
    ):
        return None
    key = f"{file}:{test.lineno}:{test.col_offset}"
    known[key] = ThresholdBranch(known, file, test, settings)
    known.buffers |= set() if _draws(test) else settings.reset
    return key


def checked(key: str, test: ast.Compare) -> ast.expr:
    branch = ast.Subscript(
        ast.Name("__forerun_thresholds__", ast.Load()), ast.Constant(key), ast.Load()
    )
    arguments = [test.left, test.comparators[0]]
    if isinstance(test.left, ast.Call) and called(test.left) == "len":
        arguments += test.left.args
    elif isinstance(test.left, ast.Call) and _draws(test):
        arguments.append(test.left.func)
    call = ast.Call(
        ast.Attribute(branch, "draw" if _draws(test) else "check", ast.Load()), arguments, []
    )
    return ast.copy_location(call, test)


def _draws(test: ast.Compare) -> bool:
    left = test.left
    is_draw = isinstance(left, ast.Call) and not left.args and is_pure(left.func)
    return is_draw and called(left) in ("random", "rand") and type(test.ops[0]) in _MIRRORED


def _plain_names(node: ast.AST) -> set[str]:
    return {name.lstrip("#") for name in names_in(node)}
