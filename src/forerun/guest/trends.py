"""Follow one number from iteration to iteration, and say where it is heading."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from .costs import PeriodicBranch
from .fitting import regress

MOST_READINGS = 64
SLOWING = 0.1
SLOPE_TOLERANCE = 0.25


class _Landing(NamedTuple):
    position: int
    value: float
    size: int  # of the jump
    pace: float  # that the jump assumed


class Trend:
    """Readings of a number, each taken when `position` iterations were behind us."""

    def __init__(self, is_smooth: bool = False) -> None:
        self._is_smooth = is_smooth  # or it counts events, which come by chance
        self.readings: list[tuple[int, float]] = []
        self._landing: _Landing | None = None
        self.pace: float | None = None  # once it has been seen to change between jumps
        self.error = 0.0  # since a change of pace may lie anywhere in a gap
        self.owed = 0.0
        # Its change and the iterations run at one pace, up to the last jump and up to now.
        self._earlier: tuple[float, int] = 0, 0
        self._seen: tuple[float, int] = 0, 0
        self._least_step = math.inf  # between two readings with no jump between them

    def land(self, position: int, value: float, size: int) -> None:
        """A jump over `size` iterations has left the number at `value`."""
        pace = (value - self.readings[-1][1]) / size if self.pace is None else self.pace
        self._landing, self._earlier = _Landing(position, value, size, pace), self._seen
        self.error, self.owed = self.error + abs(self.owed), 0.0

    def has_landed(self) -> None:
        """The latest reading is the first after a jump."""
        if len(self.readings) > 1:
            position, value = self.readings.pop()
            self.land(position, value, position - self.readings[-1][0])
            self.readings.append((position, value))

    def add(self, position: int, value: float) -> None:
        known = [*self.readings[-1:], *([self._landing[:2]] if self._landing else [])]
        if known and (step := value - max(known)[1]):
            self._least_step = min(self._least_step, step)
        if self.readings and self.readings[-1][0] == position:
            self.readings.pop()
        # NumPy's numbers compare to truth values that Python doesn't take everywhere.
        self.readings.append((position, int(value) if isinstance(value, int) else float(value)))
        if len(self.readings) > MOST_READINGS:
            del self.readings[1:-1:2]
        if self._landing and position > self._landing.position:
            self._review_pace(self._landing)

    @property
    def total_change(self) -> float:
        return self.readings[-1][1] - self.readings[0][1]

    def exact_slope(self) -> float | None:
        """The step per iteration, where it is always the same."""
        if len(self.readings) < 2:
            return None
        (start, first), (stop, last) = self.readings[0], self.readings[-1]
        slope = (last - first) / (stop - start)
        margin = 0.01 if isinstance(last, int) else abs(last - first) * 1e-6
        on_line = all(abs(first + slope * (p - start) - v) <= margin for p, v in self.readings)
        return slope if on_line else None

    def slope(self) -> float | None:
        """The mean step, where the number moves one way at a roughly even pace."""
        exact = self.exact_slope()
        if exact is not None or len(self.readings) < 3:
            return exact
        values = [value for _, value in self.readings]
        if values != sorted(values, reverse=values[0] > values[-1]):
            return None
        (start, first), (stop, last) = self.readings[0], self.readings[-1]
        middle, half = min(self.readings[1:-1], key=lambda r: abs(2 * r[0] - start - stop))
        early, late = (half - first) / (middle - start), (last - half) / (stop - middle)
        even = math.isclose(early, late, rel_tol=SLOPE_TOLERANCE)
        return (last - first) / (stop - start) if even else None

    def growth_rate(self) -> float | None:
        """The step of its logarithm, where growth by a factor fits far better than a line."""
        positions, values = zip(*self.readings)
        if len(values) < 4 or min(values) <= 0 or self.exact_slope() is not None:
            return None
        weights = [1.0] * len(values)
        logs = regress([positions], list(map(math.log, values)), weights)
        misses = [value * miss for value, miss in zip(values, logs.residuals)]
        fits = max(map(abs, logs.residuals)) < 0.03 * math.log(max(values) / min(values))
        better = 3 * math.hypot(*misses) < math.hypot(
            *regress([positions], values, weights).residuals
        )
        return logs.slopes[0] if fits and better else None

    def slowing_change(self, size: int) -> float | None:
        """For a count of distinct keys that rises ever more slowly: what more iterations add."""
        stop, last = self.readings[-1]
        (start, first), (middle, half) = (
            min(self.readings, key=lambda reading: abs(reading[0] - stop / n)) for n in (4, 2)
        )
        if not (0 < start < middle < stop and 0 < first < half <= last):
            return None
        repeats = stop - last
        if 3 <= repeats < 0.2 * stop and repeats / stop > 1.3 * (middle - half) / middle >= 0:
            # One key each time, drawn from a pool whose size the first repeats give away.
            pool = stop * last / (2 * repeats)
            return max(pool - last, 0) * -math.expm1(-size / pool)
        if (last - half) / (stop - middle) > (1 - SLOWING) * (half - first) / (middle - start):
            return None
        early = math.log(half / first) / math.log(middle / start)
        late = math.log(last / half) / math.log(stop / middle)
        power = late * min(late / early, 1) ** 3  # A power that is falling will fall further.
        return float(last * ((1 + size / stop) ** power - 1))

    def _along_parabola(self, size: int) -> float | None:
        """For a sum of the index, and the like."""
        if len(self.readings) < 4 or self.exact_slope() is not None:
            return None
        (a, first), (b, middle), (c, last) = (
            self.readings[n] for n in (0, len(self.readings) // 2, -1)
        )
        early, late = (middle - first) / (b - a), (last - middle) / (c - b)

        def at(position: int) -> float:
            return last + (position - c) * (late + (position - b) * (late - early) / (c - a))

        margin = 1e-9 * abs(last - first)
        fits = all(abs(at(position) - value) <= margin for position, value in self.readings)
        return at(c + size) - last if fits else None

    def driver(self, periodics: Iterable[PeriodicBranch]) -> tuple[PeriodicBranch, float] | None:
        """The periodic branch that alone moves this number, and by how much each time."""
        start, first = self.readings[0]
        for periodic in periodics:
            fires = periodic.fires(start, self.readings[-1][0] - start)
            step = self.total_change / fires if fires else 0
            if step and all(
                math.isclose(v - first, step * periodic.fires(start, p - start), abs_tol=1e-9)
                for p, v in self.readings
            ):
                return periodic, step
        return None

    def change(self, start: int, size: int, periodics: Iterable[PeriodicBranch]) -> float | None:
        """How much the number would change over these iterations; None when that is unknown."""
        if self.exact_slope() is None and (driver := self.driver(periodics)):
            return driver[1] * driver[0].fires(start, size)
        if (change := self._along_parabola(size)) is not None:
            return change
        if rate := self.growth_rate():
            return self.readings[-1][1] * math.expm1(min(rate * size, 100))
        if self.pace is not None:
            return max(self.pace * size + self.owed, 0.0)
        slope = self.slope()
        return None if slope is None else slope * size

    def _review_pace(self, last: _Landing) -> None:
        """A rising number may not keep to the pace of the last jump, as with sorted data."""
        position, value = self.readings[-1]
        added, ran = value - last.value, position - last.position
        is_count = isinstance(value, int)
        step = self._least_step if is_count else min(last.pace, added / ran)
        if not 0 < step < math.inf or self._least_step < 0:
            return
        self._seen = self._earlier[0] + added, self._earlier[1] + ran
        expected = last.pace * self._seen[1]
        chance = 3 * math.sqrt(max(self._seen[0], expected) * step) + step
        if abs(self._seen[0] - expected) > (SLOWING * expected if self._is_smooth else chance):
            self._seen, self.pace = (0, 0), added / ran
            # It changed somewhere in the last gap, which is owed half of the difference.
            self.owed = (self.pace - last.pace) * last.size / 2
