"""What a loop's skipped iterations would have cost, given those that ran. Pure arithmetic.

The guest uses it to keep the job's clock, and the host to make the forecast.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from .fitting import Fit, regress

WARM_UP_SHARE = 1 / 3  # of the iterations before the first jump
PAUSE_RATIO = 3.0  # a lone span this much slower than the rest is paid once
SWITCH_RATIO = 1.5
TREND_RATIO = 1.2  # stations closer in cost than this differ by noise
LONE_ERROR = 0.05  # of a branch that was timed once
STATIONS = 20  # samples are pooled into at most this many places along the loop
STEP_ERROR = 0.29  # a step anywhere between two stations, over its height times their distance
TREND_ERROR = 0.2  # of what a trend adds to a branch


class Span(NamedTuple):
    """Iterations that really ran."""

    start: int
    size: int
    cost: float

    @property
    def stop(self) -> int:
        return self.start + self.size


class Gap(NamedTuple):
    """Iterations that were skipped."""

    start: int
    size: int


class PeriodicBranch(NamedTuple):
    """A branch that fires whenever `base + step * iteration` reaches a multiple of `modulus`."""

    base: int
    step: int
    modulus: int

    @property
    def period(self) -> float:
        return self.modulus / self.step

    def fires(self, start: int, size: int) -> int:
        before = self.base + self.step * (start - 1)
        return (before + self.step * size) // self.modulus - before // self.modulus

    def next_fire(self, position: int) -> int:
        """The first iteration from `position` on that fires."""
        reached = (self.base + self.step * (position - 1)) // self.modulus
        return -((self.base - (reached + 1) * self.modulus) // self.step)


class Shape(NamedTuple):
    """What sets a loop's iterations apart."""

    periodics: tuple[PeriodicBranch, ...] = ()
    flips: tuple[int, ...] = ()  # iterations from which a test on the index changes its answer
    ragged_at: int | None = None  # the last iteration, where it may be a partial one
    largest: tuple[int, ...] = ()  # iterations whose items are the largest

    def sets_apart(self, span: Span) -> bool:
        return span.start in self.flips + self.largest or fires(span, self.periodics)


class Projection(NamedTuple):
    """The cost of the gaps, and how far below or above it the samples allow the truth to be."""

    cost: float
    under: float
    over: float


class _Extra(NamedTuple):
    cost: float
    error: float
    trend: Fit | None = None  # where firings get dearer along the loop

    def at(self, position: float) -> _Extra:
        if self.trend is None:
            return self
        cost = max(self.trend.at([position]), 0.0)
        return _Extra(cost, TREND_ERROR * abs(cost - self.cost))


class _Station(NamedTuple):
    at: float
    rate: float


class _Curve(NamedTuple):
    """The cost of a plain iteration along the loop."""

    stations: list[_Station]
    under: float  # both relative
    over: float

    def rate(self, at: float) -> float:
        after = bisect_left(self.stations, (at,))
        if after in (0, len(self.stations)):  # A slope is never extended past the samples.
            return self.stations[max(after - 1, 0)].rate
        a, b = self.stations[after - 1], self.stations[after]
        return a.rate + (b.rate - a.rate) * (at - a.at) / (b.at - a.at)

    def cost(self, start: int, size: int) -> float:
        inside = [s.at for s in self.stations if start < s.at < start + size]
        edges = [start, *inside, start + size]
        return sum(self.rate((a + b) / 2) * (b - a) for a, b in zip(edges, edges[1:]))


def project(spans: Sequence[Span], gaps: Sequence[Gap], shape: Shape) -> Projection:
    """Each stretch between two flips is costed from its own samples where it has some."""
    if not spans or not gaps:
        return Projection(0.0, 0.0, 0.0)
    periodics = sorted(set(shape.periodics), key=lambda periodic: periodic.period)
    flips = sorted(set(shape.flips))
    samples = _samples(spans, gaps[0].start, periodics, shape)
    samples, landing_rate = _landings_spread(samples, gaps, periodics)
    stretches: dict[int, list[Span]] = {}
    for span in samples:
        stretches.setdefault(bisect_right(flips, span.start), []).append(span)
    cost = under = over = 0.0
    for gap in _split(gaps, flips):
        own = stretches.get(bisect_right(flips, gap.start), [])
        usual = _plain(own, periodics) or _plain(samples, periodics) or samples
        curve = _curve(later := _after_switch(usual))
        plain = curve.cost(*gap)
        # A step after a jump may have come of the place, and then this gap is as its neighbours.
        rival = _curve(usual).cost(*gap) if _is_doubtful(usual, later, gaps) else plain
        least = min(rival, plain - landing_rate * gap.size)
        lower = plain * max(plain / max(least, plain / 100, 1e-12) - 1, 0)  # as a ratio
        known = _extras(own, samples, periodics, curve)
        extras = [(b.fires(*gap), extra.at(gap.start + gap.size / 2)) for b, extra in known]
        gap_cost = max(plain + sum(count * extra.cost for count, extra in extras), 0.0)
        error = sum(count * extra.error for count, extra in extras)
        cost += gap_cost
        under += math.hypot(min(plain, gap_cost) * curve.under, error, lower)
        over += math.hypot(plain * curve.over, error, max(rival - plain, 0))
    return Projection(cost, under, over)


def _samples(
    spans: Sequence[Span], first_jump: int, periodics: list[PeriodicBranch], shape: Shape
) -> list[Span]:
    """Leave out the warm-up, the largest items and a partial last iteration, if others remain."""
    whole = [s for s in spans if s.start not in (shape.ragged_at, *shape.largest)] or list(spans)
    later = [s for s in whole if s.start > 0] or whole
    warm = [s for s in later if s.stop > first_jump * WARM_UP_SHARE]
    kept = warm if _plain(warm, periodics) else later
    for periodic in periodics:  # A branch seen only in the warm-up is still better than none.
        if not any(periodic.fires(s.start, s.size) for s in kept):
            kept = [*[s for s in spans if periodic.fires(s.start, s.size)][-1:], *kept]
    return sorted(kept)


def _landings_spread(
    spans: list[Span], gaps: Sequence[Gap], periodics: list[PeriodicBranch]
) -> tuple[list[Span], float]:
    """Where a jump changes a key, the next iteration pays for the group before, or for a new one.

    That is shared among the iterations that ran. Returns what it adds to each too.
    """
    ends, starts = {sum(gap) for gap in gaps}, {span.start for span in spans}
    plain = _plain(spans, periodics)
    others = [span for span in plain if span.start not in ends]
    if sum(span.size for span in others) < 10 * len(ends):  # Or it may be the loop's own way.
        return spans, 0.0
    least = PAUSE_RATIO * max(span.cost for span in others)
    landings = [s for s in plain if s.start in ends and s.stop in starts and s.cost > least]
    rate = sum(span.cost for span in landings) / sum(span.size for span in others)
    return [s._replace(cost=s.cost + rate * s.size) for s in spans if s not in landings], rate


def _split(gaps: Sequence[Gap], flips: list[int]) -> list[Gap]:
    pieces = []
    for start, size in gaps:
        edges = [start, *(f for f in flips if start < f < start + size), start + size]
        pieces += [Gap(a, b - a) for a, b in zip(edges, edges[1:])]
    return pieces


def fires(span: Span, periodics: Sequence[PeriodicBranch]) -> bool:
    return any(periodic.fires(span.start, span.size) for periodic in periodics)


def _plain(spans: Sequence[Span], periodics: Sequence[PeriodicBranch]) -> list[Span]:
    return [span for span in spans if not fires(span, periodics)]


def _extras(
    own: list[Span], samples: list[Span], periodics: list[PeriodicBranch], curve: _Curve
) -> list[tuple[PeriodicBranch, _Extra]]:
    """What one firing of each branch adds. Frequent ones come first, as they overlap the rare."""
    known: list[tuple[PeriodicBranch, _Extra]] = []
    for rank, periodic in enumerate(periodics):
        for pool in (own, samples):
            fired = [
                s for s in _plain(pool, periodics[rank + 1 :]) if periodic.fires(s.start, s.size)
            ]
            if fired:
                counts = [periodic.fires(s.start, s.size) for s in fired]
                left = [
                    s.cost
                    - curve.cost(s.start, s.size)
                    - sum(b.fires(s.start, s.size) * extra.cost for b, extra in known)
                    for s in fired
                ]
                each = sum(left) / sum(counts)
                costs = [cost / count for cost, count in zip(left, counts)]
                error = _standard_error(costs) if len(fired) > 1 else abs(each) * LONE_ERROR
                known.append((periodic, _Extra(each, error, _rising(fired, costs))))
                break
    return known


def _rising(fired: list[Span], costs: list[float]) -> Fit | None:
    """As for a checkpoint or a plot of all that the loop has gathered so far."""
    if len(fired) < 4 or costs != sorted(costs) or costs[-1] < SWITCH_RATIO * costs[0]:
        return None
    fit = regress([[span.start for span in fired]], costs, [1.0] * len(costs))
    return fit if fit.significance > 8 else None


def _curve(spans: list[Span]) -> _Curve:
    steady = _without_pause(spans)
    mean = mean_rate(steady)
    if mean <= 0:
        return _Curve([_Station(0, max(mean_rate(spans), 0.0))], 0.0, 0.0)
    pause = max(mean_rate(spans) / mean - 1, 0.0)  # It may come back, so it widens the range.
    stations = _stations(steady)
    rates = [station.rate for station in stations]
    noise = _standard_error([s.cost / s.size for s in steady]) / 2
    error = max(_standard_error(rates), noise)
    if max(rates) <= TREND_RATIO * min(rates) or len(rates) < 2:
        # Rehearse: how far the first half of the samples would have missed the second.
        half = len(steady) // 2
        miss = abs(mean_rate(steady[:half]) - mean_rate(steady[half:])) if half else 0.0
        error = max(error, miss / 2)
        return _Curve([_Station(0, mean)], error / mean, error / mean + pause)
    curve = _Curve(stations, 0.0, 0.0)
    reach = stations[-1].at - stations[0].at
    mean = max(
        sum((a.rate + b.rate) / 2 * (b.at - a.at) for a, b in zip(stations, stations[1:])) / reach,
        1e-12,
    )
    if (level := _settled(rates)) is not None:
        # Slow at first and then level: a warm-up, which the iterations that ran have paid.
        return _Curve([_Station(0, level)], 0.0, max(mean / level - 1, 0.0) + pause)
    if len(rates) > 3:  # A smooth rise and fall is no scatter.
        kinks = [a - 2 * b + c for a, b, c in zip(rates, rates[1:], rates[2:])]
        error = min(error, math.hypot(*kinks) / math.sqrt(6 * len(kinks) * len(rates)))
    error = max(_bends(stations) / reach, 0.0 if _monotonic(rates) else error)
    # A fall to a level may be a long warm-up just as well, and then none of the gaps is slow.
    has_fallen = (
        len(rates) > 2 and rates[0] > SWITCH_RATIO * rates[-1] and rates[-2] < 1.1 * rates[-1]
    )
    under = max(error, (mean - rates[-1]) / 1.645 * has_fallen)
    return curve._replace(under=under / mean, over=error / mean + pause)


def _bends(stations: list[_Station]) -> float:
    """The error of the lines between stations, from how badly each is foretold by a neighbour."""
    widths = [b.at - a.at for a, b in zip(stations, stations[1:])]
    slopes = [(b.rate - a.rate) / w for a, b, w in zip(stations, stations[1:], widths)]
    errors = []
    for n, (slope, width) in enumerate(zip(slopes, widths)):
        near = [0.0, *slopes[max(n - 1, 0) : n], *slopes[n + 1 : n + 2]]
        errors.append(STEP_ERROR * min(abs(slope - other) for other in near) * width**2)
    return math.hypot(*errors)


def mean_rate(spans: Sequence[Span]) -> float:
    return sum(s.cost for s in spans) / sum(s.size for s in spans)


def _after_switch(spans: list[Span]) -> list[Span]:
    """A lasting step in cost with no jump near it came of the work done: a warm-up has ended."""
    rates = [span.cost / span.size for span in spans]
    for n in range(2, len(spans) - 2):
        if spans[n - 1].stop == spans[n].start and spans[n].stop == spans[n + 1].start:
            before, after = rates[:n], rates[n + 1 :]
            apart = max(
                min(before) - SWITCH_RATIO * max(after), min(after) - SWITCH_RATIO * max(before)
            )
            if apart > 0 and max(after) < SWITCH_RATIO * min(after):
                return spans[n + 1 :]
    return spans


def _is_doubtful(spans: list[Span], later: list[Span], gaps: Sequence[Gap]) -> bool:
    """The cost rose after a jump, or fell with no jump to follow and confirm a warm-up's end."""
    if len(later) == len(spans) or later[0].start < gaps[0].start:
        return False
    return later[0].start > gaps[-1].start or mean_rate(later) > mean_rate(spans[: -len(later)])


def _without_pause(spans: list[Span]) -> list[Span]:
    if len(spans) < 5:
        return spans
    *rest, slowest = sorted(spans, key=lambda s: s.cost / s.size)
    if slowest.cost / slowest.size > PAUSE_RATIO * rest[-1].cost / rest[-1].size:
        return sorted(rest)
    return spans


def _stations(spans: list[Span]) -> list[_Station]:
    reach = (spans[-1].stop - spans[0].start) / STATIONS
    groups = [[spans[0]]]
    for span in spans[1:]:
        # A long wait for an exit may have run a good part of the loop, whose pace changed in it.
        is_apart = span.start > groups[-1][-1].stop or (
            len(groups[-1]) >= 8 and span is not spans[-1]
        )
        if span.start - groups[-1][0].start > reach and is_apart:
            groups.append([])
        groups[-1].append(span)
    return [
        _Station(
            sum((s.start + s.size / 2) * s.size for s in group) / sum(s.size for s in group),
            mean_rate(group),
        )
        for group in groups
    ]


def _settled(rates: list[float]) -> float | None:
    """The level, where only the first station or two are above it, or an even run of them."""
    for n in range(2, len(rates) - 1):
        high, low = rates[:n], rates[n + 1 :]
        are_even = max(high) < 1.15 * min(high) and max(low) < 1.15 * min(low)
        if are_even and len(low) > 1 and min(high) > SWITCH_RATIO * max(low):
            return sum(low) / len(low)
    later = rates[1 + (len(rates) > 3) :]
    is_level = len(later) > 1 and 0 < max(later) < (1.1 if len(later) < 4 else 1.25) * min(later)
    return sum(later) / len(later) if is_level and rates[0] > 1.5 * max(later) else None


def _monotonic(rates: list[float]) -> bool:
    """True when the cost moves one way, give or take noise."""
    travelled = sum(abs(b - a) for a, b in zip(rates, rates[1:]))
    return abs(rates[-1] - rates[0]) >= 0.7 * travelled


def _standard_error(values: list[float]) -> float:
    if len(values) < 2:
        return 0.0
    mean = sum(values) / len(values)
    return float((sum((v - mean) ** 2 for v in values) / (len(values) - 1) / len(values)) ** 0.5)
