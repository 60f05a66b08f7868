"""What a loop's skipped iterations would have cost, given those that ran. Pure arithmetic.

The guest uses it to keep the job's clock, and the host to make the forecast.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

WARM_UP_SHARE = 1 / 3  # of the iterations before the first jump
PAUSE_RATIO = 3.0  # a lone span this much slower than the rest is paid once
TREND_RATIO = 1.2  # stations closer in cost than this differ by noise
LONE_ERROR = 0.05  # of a branch that was timed once
STATIONS = 8  # samples are pooled into at most this many places along the loop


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

    def sets_apart(self, span: Span) -> bool:
        return span.start in self.flips or fires(span, self.periodics)


class Samples(NamedTuple):
    """What is known of one run of a loop."""

    real: list[Span]  # in the probe's seconds
    spans: list[Span]  # in the job's, with what inner loops skipped
    misses_s: list[float]  # the part of each span spent on cache misses
    gaps: list[Gap]

    def rate_s(self) -> float:
        return mean_rate(self.spans[1:] or self.spans)


class Projection(NamedTuple):
    """The cost of the gaps, and how far below or above it the samples allow the truth to be."""

    cost: float
    under: float
    over: float


class _Extra(NamedTuple):
    cost: float
    error: float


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
    samples = _samples(spans, gaps[0].start, periodics, shape.ragged_at)
    stretches: dict[int, list[Span]] = {}
    for span in samples:
        stretches.setdefault(bisect_right(flips, span.start), []).append(span)
    cost = under = over = 0.0
    for gap in _split(gaps, flips):
        own = stretches.get(bisect_right(flips, gap.start), [])
        curve = _curve(_plain(own, periodics) or _plain(samples, periodics) or samples)
        plain = curve.cost(*gap)
        extras = [(b.fires(*gap), extra) for b, extra in _extras(own, samples, periodics, curve)]
        gap_cost = max(plain + sum(count * extra.cost for count, extra in extras), 0.0)
        error = sum(count * extra.error for count, extra in extras)
        cost += gap_cost
        under += math.hypot(min(plain, gap_cost) * curve.under, error)
        over += math.hypot(plain * curve.over, error)
    return Projection(cost, under, over)


def _samples(
    spans: Sequence[Span], first_jump: int, periodics: list[PeriodicBranch], ragged_at: int | None
) -> list[Span]:
    """Leave out the warm-up and a partial last iteration, as far as others remain."""
    whole = [s for s in spans if s.start != ragged_at] or list(spans)
    later = [s for s in whole if s.start > 0] or whole
    warm = [s for s in later if s.stop > first_jump * WARM_UP_SHARE]
    kept = warm if _plain(warm, periodics) else later
    for periodic in periodics:  # A branch seen only in the warm-up is still better than none.
        if not any(periodic.fires(s.start, s.size) for s in kept):
            kept = [*[s for s in spans if periodic.fires(s.start, s.size)][-1:], *kept]
    return sorted(kept)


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
                error = _standard_error([cost / count for cost, count in zip(left, counts)])
                known.append(
                    (periodic, _Extra(each, error if len(fired) > 1 else abs(each) * LONE_ERROR))
                )
                break
    return known


def _curve(spans: list[Span]) -> _Curve:
    steady = _without_pause(spans)
    mean = mean_rate(steady)
    if mean <= 0:
        return _Curve([_Station(0, max(mean_rate(spans), 0.0))], 0.0, 0.0)
    pause = max(mean_rate(spans) / mean - 1, 0.0)  # It may come back, so it widens the range.
    stations = _stations(steady)
    rates = [station.rate for station in stations]
    if max(rates) > TREND_RATIO * min(rates):
        if len(rates) > 2 and _settled(rates):
            # Slow at first and then level: a warm-up, which the iterations that ran have paid.
            level = (rates[-1] + rates[-2]) / 2
            return _Curve([_Station(0, level)], 0.0, max(mean / level - 1, 0.0) + pause)
        if _monotonic(rates):
            bend = 0.5 * (max(rates) - min(rates)) / mean / len(rates) ** 2
            return _Curve(stations, bend, bend + pause)
    error = max(_standard_error(rates), _standard_error([s.cost / s.size for s in steady]) / 2)
    return _Curve([_Station(0, mean)], error / mean, error / mean + pause)


def mean_rate(spans: Sequence[Span]) -> float:
    return sum(s.cost for s in spans) / sum(s.size for s in spans)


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
        if span.start - groups[-1][0].start > reach and span.start > groups[-1][-1].stop:
            groups.append([])
        groups[-1].append(span)
    return [
        _Station(
            sum((s.start + s.size / 2) * s.size for s in group) / sum(s.size for s in group),
            mean_rate(group),
        )
        for group in groups
    ]


def _settled(rates: list[float]) -> bool:
    low, high = sorted(rates[-2:])
    return low > 0 and high < 1.1 * low and rates[0] > 1.5 * high


def _monotonic(rates: list[float]) -> bool:
    """True when the cost moves one way, give or take noise."""
    travelled = sum(abs(b - a) for a, b in zip(rates, rates[1:]))
    return abs(rates[-1] - rates[0]) >= 0.7 * travelled


def _standard_error(values: list[float]) -> float:
    if len(values) < 2:
        return 0.0
    mean = sum(values) / len(values)
    return float((sum((v - mean) ** 2 for v in values) / (len(values) - 1) / len(values)) ** 0.5)
