"""Watch a loop's tests, and work out when its branches fire and when it ends."""

from __future__ import annotations

import ast
import math
import operator
from contextlib import suppress
from datetime import datetime, timedelta
from numbers import Integral, Real
from typing import Any, NamedTuple

from .costs import PeriodicBranch
from .sites import Exit, LoopSite, Test
from .syntax import CLOCK
from .trends import Trend
from .user_code import UserCode

SURE_CHANGE = 30  # a counter under a condition has to move this far before its pace is trusted
MOST_MILESTONES = 12  # each one is visited

_HOLDS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Ending(NamedTuple):
    """When a loop's own conditions end it, as a number of iterations."""

    certain: float = math.inf
    earliest: float = math.inf  # by a condition that depends on the data
    on_clock: bool = False
    by_equality: bool = False  # passing it would miss it


class _TestTracker:
    """One test, as the difference of its two sides or the number whose remainder it takes."""

    def __init__(self, test: Test, nature: str) -> None:
        self.test, self.nature = test, nature
        self.trend = Trend()
        self.modulus = 0
        self.answers: set[bool] = set()
        self.milestones: list[int] | None = None  # as in `if epoch in [30, 60]`
        self.astray = False  # a jump failed to move it

    def read(self, position: int, sides: tuple[Any, Any]) -> None:
        left, right = sides
        if self.test.kind == "%":
            if isinstance(left, Integral) and isinstance(right, Integral) and int(right) > 1:
                self.modulus = int(right)
                self.trend.add(position, int(left))
        elif self.test.kind == "flag":
            self.answers.add(bool(left))
            if right is not None and self.nature in ("index", "counter"):
                self._read_milestones(position, *right)
        else:
            if self.nature == "geometric":
                left, right = math.log(left), math.log(right)
            if (difference := _difference(left, right)) is not None:
                self.trend.add(position, difference)
            if self.nature == "fixed":
                self.answers.add(bool(_HOLDS[self.test.kind](left, right)))

    def _read_milestones(self, position: int, number: Any, members: Any) -> None:
        self.milestones = None
        if isinstance(number, Integral) and len(members) <= MOST_MILESTONES:
            self.trend.add(position, int(number))
            self.milestones = [int(member) for member in members]

    def milestone_iterations(self) -> list[int] | None:
        pace = None if self.milestones is None else self.trend.exact_slope()
        if not pace:
            return None
        position, value = self.trend.readings[-1]
        return [
            math.ceil(self.iteration(position) + (milestone - value) / pace - 1e-6)
            for milestone in self.milestones or ()
        ]

    def iteration(self, position: float) -> float:
        """The iteration whose test saw what we read at `position`."""
        return position if self.test.late and not self.test.nested else position - 1

    def periodic(self, others: list[PeriodicBranch]) -> PeriodicBranch | None:
        if not self.trend.readings:
            return None
        position, value = self.trend.readings[-1]
        slope = self.trend.exact_slope()
        if slope is None or slope != int(slope):
            return self._driven_periodic(others)
        step, modulus = int(slope), self.modulus
        base = int(value) - step * int(self.iteration(position))
        if step < 0:
            base, step = -base, -step
        if (
            self.test.nested
        ):  # It passes every value, so only the odd firing sets an iteration apart.
            late = int(self.test.late)
            return PeriodicBranch(base - late, step % modulus, modulus) if step % modulus else None
        shared = math.gcd(step, modulus)
        if base % shared or shared == modulus:
            return None
        period = modulus // shared
        return PeriodicBranch(base // shared * pow(step // shared, -1, period), 1, period)

    def _driven_periodic(self, others: list[PeriodicBranch]) -> PeriodicBranch | None:
        """For a counter that another branch moves, as with gradient accumulation."""
        driver = self.trend.driver(others)
        if driver is None or driver[1] != 1 or driver[0].step != 1:
            return None
        position, value = self.trend.readings[-1]
        period = driver[0].modulus
        fire = (
            driver[0].next_fire(position)
            + (-int(value) - 1 + self.test.late) % self.modulus * period
        )
        return PeriodicBranch(-fire, 1, period * self.modulus)

    def pace(self, periodics: list[PeriodicBranch]) -> float | None:
        """The change per iteration, where it can be relied on and a jump keeps it up."""
        if self.astray or self.nature in ("fixed", "wild") or len(self.trend.readings) < 2:
            return None
        if self.nature in ("index", "geometric"):
            return self.trend.exact_slope() or None
        if self.nature == "clock":  # A slow start must not hide that time passes.
            (start, first), (stop, last) = self.trend.readings[-2:]
            return self.trend.slope() or (last - first) / (stop - start) or None
        if self.trend.exact_slope() is None and (driver := self.trend.driver(periodics)):
            return driver[1] / driver[0].period
        if self.nature == "unsure" and abs(self.trend.total_change) < SURE_CHANGE:
            return None
        return self.trend.pace or self.trend.slope() or None

    def flip(self, pace: float) -> int:
        """The first iteration on the far side of the comparison."""
        position, value = self.trend.readings[-1]
        root = self.iteration(position) - value / pace
        strict = self.test.kind in ((">", "<=") if pace > 0 else ("<", ">="))
        return math.floor(root + 1e-6) + 1 if strict else math.ceil(root - 1e-6)


class Schedule:
    """The trackers of one run of a loop."""

    def __init__(self, site: LoopSite, code: UserCode) -> None:
        self.site, self.code = site, code
        self.trackers = {
            key: _TestTracker(test, "wild" if key in code.thresholds else self._nature(test))
            for key, test in site.tests.items()
            if test.code
        }
        self.periodics: list[PeriodicBranch] = []
        self.costly_periodics: list[PeriodicBranch] = []
        self.converges_at: dict[str, int] = {}  # by test
        self.resizes = False  # a periodic branch may change the size of the work
        self._time = _TestTracker(Test("", "<"), "clock")
        self._by_chance: set[str] | None = None
        self.expected: dict[_TestTracker, tuple[float, float]] = {}

    def read(
        self, position: int, now_s: float, scope: dict[str, Any], module: dict[str, Any]
    ) -> None:
        self._time.trend.add(position, now_s)
        self._resolve_calls(scope, module)
        for key, sides in list(self.code.seen.items()):
            if key not in self.site.tests:
                if key not in self.trackers:  # The callee has run by now, so it can't be late.
                    self.trackers[key] = _TestTracker(
                        self.code.tests[key]._replace(late=False), "index"
                    )
                with suppress(Exception):
                    self.trackers[key].read(position, sides)
        for key, test in self.site.tests.items():
            if test.code and (self.trackers[key].nature != "wild" or test.kind == "%"):
                with suppress(Exception):  # The job guards this test, or hasn't set what it reads.
                    self._read_own(self.trackers[key], position, eval(test.code, module, scope))
        self.periodics, self.costly_periodics = [], []
        for tracker in self.trackers.values():
            if tracker.test.kind == "%" and (periodic := tracker.periodic(self.periodics)):
                self.periodics.append(periodic)
                self.costly_periodics += [periodic] * tracker.test.costly

    def _resolve_calls(self, scope: dict[str, Any], module: dict[str, Any]) -> None:
        for tracker in self.trackers.values():
            if (work := tracker.test.work) and work.resolve(module, scope):
                tracker.test = tracker.test._replace(costly=True, work=None)
        branches = [b for b in self.site.branches.values() if b.work.resolve(module, scope)]
        if self._by_chance is None:
            self._by_chance = {b.key for b in branches if b.is_by_chance(module, scope)}

    def _read_own(self, tracker: _TestTracker, position: int, sides: tuple[Any, Any]) -> None:
        tracker.read(position, sides)
        if tracker in self.expected:
            before, change = self.expected.pop(tracker)
            moved = tracker.trend.readings[-1][1] - before
            tracker.astray = moved / change < 0.5 and not tracker.trend.owed
            if isinstance(before, float) and tracker.nature in ("counter", "unsure"):
                tracker.trend.has_landed()
        if tracker.test.costly and all(isinstance(side, Real) for side in sides):
            # The loops around this one may be in other frames, and can't read it themselves.
            self.code.tests[tracker.test.key] = tracker.test._replace(nested=True)
            self.code.seen[tracker.test.key] = sides

    def expect(self, size: int) -> None:
        """Note where a jump of `size` iterations should take the tests that end the loop."""
        for exit_ in self.site.exits:
            for test, _ in exit_.needs:
                tracker = self.trackers.get(test.key)
                if tracker and test.kind in _HOLDS and (pace := tracker.pace(self.periodics)):
                    self.expected[tracker] = tracker.trend.readings[-1][1], pace * size

    @property
    def astray(self) -> bool:
        return any(tracker.astray for tracker in self.trackers.values())

    def flips(self, bound: int) -> tuple[int, ...]:
        """The iterations from which a costly branch is taken, or no longer is."""
        found = set()
        for tracker in self.trackers.values():
            test = tracker.test
            if test.costly and test.kind in _HOLDS and (pace := tracker.pace(self.periodics)):
                found.add(flip := tracker.flip(pace))
                if test.nested or test.kind in ("==", "!="):  # That iteration is one of a kind.
                    found.add(flip + 1)
            if test.costly:
                found.update(at + n for at in tracker.milestone_iterations() or () for n in (0, 1))
        for periodic in self.periodics if self.resizes else ():
            if periodic.fires(0, bound) <= MOST_MILESTONES:
                fire = -1
                while (fire := periodic.next_fire(fire + 1)) < bound:
                    found.update((fire, fire + 1))
        return tuple(sorted(flip for flip in found if flip > 0))

    def clock_pace_s(self) -> float | None:
        """Seconds an iteration. A test may count minutes, so its own pace is not used."""
        return self._time.pace([])

    def unplaced(self) -> list[str]:
        """Periodic branches on a counter whose next firing can't be told."""
        return [
            key
            for key, tracker in self.trackers.items()
            if tracker.test.kind == "%"
            and tracker.test.costly
            and tracker.nature in ("counter", "unsure")
            if len(tracker.trend.readings) > 2 and tracker.trend.exact_slope() is None
            if not tracker.test.nested and not tracker.periodic(self.periodics)
        ]

    def unseen(self, numbers: set[str], foreseen: set[str]) -> list[int]:
        """The lines of branches, by chance or on these numbers, neither foreseen nor sampled."""
        return [
            branch.line
            for branch in self.site.branches.values()
            if branch.is_counted
            and branch.work.costly
            and branch.key not in self.code.common
            and branch.key not in foreseen
            and not any(self._is_switched_off(key) for key in branch.tests)
            and (
                branch.key in (self._by_chance or ())
                or any(
                    names & numbers and self._is_obscure(key) for key, names in branch.tests.items()
                )
            )
        ]

    def _is_switched_off(self, key: str) -> bool:
        tracker = self.trackers.get(key)
        return tracker is not None and tracker.nature == "fixed" and tracker.answers == {False}

    def _is_obscure(self, key: str) -> bool:
        tracker = self.trackers.get(key)
        if tracker is None:
            return self.site.tests[key].kind == "flag"
        if tracker.nature not in ("index", "counter"):
            return False
        if tracker.test.kind == "flag":  # `if step and step % 500 == 0` asks only about the first.
            bare = isinstance(tracker.test.operands[0], ast.Name)
            return not bare and tracker.milestone_iterations() is None
        return tracker.test.kind in ("==", "!=") and tracker.trend.exact_slope() is None

    def ending(self, position: int) -> Ending:
        ending = Ending()
        for exit_ in self.site.exits:
            at, certain = self._when(exit_, position)
            at += not exit_.before_body
            if not certain:
                ending = ending._replace(earliest=min(ending.earliest, at))
            elif at < ending.certain:
                tests = [test for test, _ in exit_.needs]
                ending = ending._replace(
                    certain=at,
                    on_clock=any(CLOCK in test.names for test in tests),
                    by_equality=any(test.kind in ("==", "!=") for test in tests),
                )
        return ending

    def _when(self, exit_: Exit, position: int) -> tuple[float, bool]:
        times = [self._first(test, wanted, position) for test, wanted in exit_.needs]
        times = [
            (max(self.converges_at[test.key], position), True)
            if test.key in self.converges_at and not certain
            else (at, certain)
            for (test, _), (at, certain) in zip(exit_.needs, times)
        ]
        at = max((at for at, _ in times), default=position)
        certain = all(certain for _, certain in times)
        for test, wanted in exit_.needs:  # `if step % 100 == 0: if step >= limit: break`
            tracker = self.trackers.get(test.key)
            if tracker and test.kind == "%" and at < math.inf and not test.nested:
                periodic = tracker.periodic(self.periodics)
                at = periodic.next_fire(int(at)) if periodic and wanted else at
        return at, certain

    def _first(self, test: Test, wanted: bool, position: int) -> tuple[float, bool]:
        """The first iteration at which the test gives `wanted`, and whether that is certain."""
        if test.kind in ("true", "false"):
            return position if (test.kind == "true") == wanted else math.inf, True
        tracker = self.trackers.get(test.key)
        if tracker is None:
            return position, False
        if test.kind == "%":
            return position, tracker.periodic(self.periodics) is not None
        if tracker.nature == "fixed" and len(tracker.answers) == 1:
            still = not tracker.trend.readings or not tracker.trend.total_change
            return (
                (position if wanted in tracker.answers else math.inf, True)
                if still
                else (position, False)
            )
        pace = tracker.pace(self.periodics) if test.kind in _HOLDS else None
        if pace is None:
            return position, False
        flip = tracker.flip(pace)
        if test.kind in ("==", "!="):
            if (test.kind == "==") != wanted:
                return position, True
            return (flip, True) if flip >= position else (math.inf, True)
        if _HOLDS[test.kind](pace, 0) == wanted:  # It holds from the flip on.
            return max(flip, position), True
        return position if position < flip else math.inf, True

    def _nature(self, test: Test) -> str:
        """The least foreseeable of the things that a test reads."""
        writes, program = self.site.writes, self.code.program
        natures = {"fixed"}
        for name in test.names:
            if name == CLOCK:
                natures.add("clock")
            elif name.startswith("#"):
                grows = name[1:] in writes.touched | program.touched or name[1:] in writes.last_line
                natures.add("counter" if grows else "fixed")
            elif name in writes.indices:
                natures.add("index")
            elif writes.is_geometric(name):
                natures.add("geometric")
            elif name in writes.assigned:
                natures.add("wild")
            elif name in writes.added or name in program.counters:
                natures.add("unsure" if name in writes.unsure | program.unsure else "counter")
            elif name in program.changed:
                natures.add("wild")
            elif test.kind == "flag" and name != "self" and name in writes.touched:
                natures.add("wild")  # `stopper(loss)`, and then `if stopper.stop`
        order = ("wild", "geometric", "unsure", "clock", "counter", "index", "fixed")
        return next(nature for nature in order if nature in natures)


def _difference(left: Any, right: Any) -> float | None:
    if isinstance(left, Integral) and isinstance(right, Integral):
        return int(left) - int(right)
    if isinstance(left, Real) and isinstance(right, Real):
        difference = float(left) - float(right)
        return difference if math.isfinite(difference) else None
    if isinstance(left, (datetime, timedelta)):
        return float((left - right).total_seconds())
    return None
