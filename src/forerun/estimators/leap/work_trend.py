"""Find cost that hangs on state which the jumps did not carry, and extend it.

A jump assumes that skipped work does not matter. Where it does, as with rows that pile up in a
table with no index, the cost follows the number of iterations that really ran and pays no heed
to the jumps. The real job runs them all, so that law is carried to the loop's end.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from forerun.domain.estimates import Z_90
from forerun.guest.evenness import LEAST_POINTS, Point, fit_work
from forerun.guest.fitting import Fit, regress

# In standard errors. A machine's speed wanders too, so a trend with no visible cause needs more.
SURE, SURE_WITH_CAUSE = 14.0, 5.0
HINT = 2.5  # with a cause, enough to widen the range
LEAST_RISE = 0.01  # of the cost, over the iterations that ran
QUIET = 0.003  # samples that agree this well are of waits, which a machine's speed leaves alone
PLAIN_RISE = 0.6  # more than a machine's own wandering
CLEAR = 10.0  # evidence for one law over another
MOST_UNSEEN = 3.0  # times the cost, for a trend too faint to measure
UNCHECKED = 0.5  # A store may slow down all at once, at a size that the probe never reached.
STEPS = 200

_POWERS = [0.001, *(n / 20 for n in range(1, 62))]  # The first is a logarithm, near enough.
_RATES = [sign * 0.05 * 1.04**n for sign in (1, -1) for n in range(130)]

_Form = Callable[[float], float]


class _Law(NamedTuple):
    form: _Form  # of the share of the sampled work that is done
    fit: Fit
    is_power: bool = True


class Extension(NamedTuple):
    """What a trend adds to a loop that kept its latest pace, and the least and most it may."""

    cost: float
    low: float
    high: float


@dataclass(frozen=True)
class WorkTrend:
    done: float  # the iterations that it was seen over
    rate: float  # the cost of one at their end
    best: _Law
    others: tuple[_Law, ...] = ()  # laws that the samples allow too
    has_cause: bool = True
    is_seen: bool = True  # or it is only possible
    least_share: float = 0.0  # of the cost, that the range reaches further by in any case

    def rise(self, done: float) -> float:
        """An iteration's cost after so many, over that of the latest."""
        return self._rise(self.best, done) if self.is_seen else 0.0

    def extension(self, iterations: float) -> Extension:
        def total(law: _Law, errors: float = 0) -> float:
            first = 0 if self.is_seen else min(self.done, iterations)  # Those are as they were.
            width = (iterations - first) / STEPS
            places = (first + (n + 0.5) * width for n in range(STEPS))
            return width * sum(self._rise(law, done, errors) for done in places)

        totals = [total(law, z) for law in (self.best, *self.others) for z in (-Z_90, Z_90)]
        if not self.is_seen:
            unchecked = self.least_share * self.rate * iterations
            is_falling = any(law.fit.slopes[-1] < 0 for law in self.others)
            totals += [unchecked, -unchecked * is_falling]
            return Extension(
                0, min(0, *totals), min(max(0, *totals), MOST_UNSEEN * self.rate * iterations)
            )
        cost = total(self.best)
        # A cost that would fall to nothing well before the end must level off, who knows where.
        if self._rise(self.best, 0.75 * iterations) <= -self.rate:
            return Extension(0, min(totals), 0)
        totals += [cost] if self.has_cause else [cost, 0]
        return Extension(cost, min(totals), min(max(totals), 10 * abs(cost)))

    def _rise(self, law: _Law, done: float, errors: float = 0) -> float:
        slope = law.fit.slopes[-1] + errors * law.fit.slope_error
        return max(slope * (law.form(done / self.done) - law.form(1)), -self.rate)


def find_trend(points: Sequence[Point], *, has_cause: bool, reads_back: bool) -> WorkTrend | None:
    """`has_cause`: the loop was seen to change what no jump carried. It `reads_back` that too."""
    if len(points) < LEAST_POINTS:
        return None
    points = _weighted(_without_pauses(points))
    done, rate = points[-1].done, max(_mean(points[-max(len(points) // 6, 1) :]), 1e-12)
    shares = [p.done / done for p in points]
    line = _Law(float, _fit(points, float, shares))
    mixed = _Law(float, fit_work([p._replace(done=p.done / done) for p in points]))
    # The place in the loop may count as well, which is no reason for a curve.
    best = mixed if _evidence(points, mixed.fit, line.fit) > 2 * CLEAR else line
    is_hinted = best.fit.significance > HINT and _rise(points, best) > LEAST_RISE
    significance = max(line.fit.significance, mixed.fit.significance)
    if significance > 0.8 * SURE_WITH_CAUSE or _rise(points, line) > PLAIN_RISE / 2:
        laws = list(_laws(points, shares))
        curve = min(laws, key=lambda law: law.fit.variance)
        best = curve if _evidence(points, curve.fit, best.fit) > 2 * CLEAR else best
        if _is_real(points, best, has_cause):
            others = [x for x in laws if _evidence(points, best.fit, x.fit) < CLEAR / 2]
            others = [law for law in others if law.is_power or best is curve]
            return WorkTrend(done, rate, best, tuple(others), has_cause or _is_plain(points, best))
    if reads_back or (has_cause and is_hinted):
        return WorkTrend(done, rate, mixed, (line,), is_seen=False, least_share=UNCHECKED)
    climb = _climb_between_jumps(points)
    return climb and WorkTrend(done, rate, _Law(float, climb), is_seen=False)


def find_trend_over_runs(
    points: Sequence[Point], *, has_cause: bool, reads_back: bool
) -> WorkTrend | None:
    """For an inner loop. The cost must climb within its runs as it does from one to the next."""
    inside = _within(points, lambda point: point.run)
    if len(inside) < 2 * LEAST_POINTS:
        return None
    done = points[-1].done
    climb = _fit(inside, float, [p.done / done for p in inside])
    whole = _fit(points, float, [p.done / done for p in points])
    if climb.significance < SURE_WITH_CAUSE or not 0.5 < whole.slopes[0] / climb.slopes[0] < 2:
        return None
    return find_trend(points, has_cause=has_cause, reads_back=reads_back)


def _within(points: Sequence[Point], key: Callable[[Point], int]) -> list[Point]:
    """Each point as it differs from the mean of its group."""
    groups = [group for _, members in groupby(points, key) if len(group := list(members)) > 1]
    level = _mean(points) if points else 0.0
    return [
        p._replace(done=p.done - middle, rate=p.rate - rate + level)
        for group in groups
        for middle, rate in [(_mean([p._replace(rate=p.done) for p in group]), _mean(group))]
        for p in group
    ]


def _is_real(points: Sequence[Point], law: _Law, has_cause: bool) -> bool:
    """The law stands out from the noise, holds all along, and beats any law of the place."""
    fit, done = law.fit, points[-1].done
    is_likely = has_cause or _rise(points, law) > PLAIN_RISE
    # A few strides often line up by chance.
    sure = SURE_WITH_CAUSE if has_cause or (is_likely and len(points) >= 2 * LEAST_POINTS) else SURE
    if fit.variance < (QUIET * _mean(points)) ** 2:
        sure = min(sure, SURE / 2)
    if fit.significance < sure or _rise(points, law) < LEAST_RISE:
        return False
    if points[-1].at > done:
        places = _laws(points, [p.at / points[-1].at for p in points])
        rival = min((other.fit for other in places), key=lambda other: other.variance)
        if _evidence(points, fit, rival) < (0 if is_likely else CLEAR):
            return False
    # Rehearse: each third must rise as the law says, by itself. A step or a hump does not.
    count = 3 if len(points) >= 9 else 1
    for n in range(count):
        part = slice(len(points) * n // count, len(points) * (n + 1) // count)
        shares = [law.form(p.done / done) for p in points[part]]
        miss = regress([shares], fit.residuals[part], [p.size for p in points[part]])
        if abs(miss.slopes[0]) > abs(fit.slopes[-1]) / 2 + is_likely * miss.slope_error:
            return False
    return True


def _evidence(points: Sequence[Point], fit: Fit, rival: Fit) -> float:
    """Twice the log of the likelihoods' ratio. Neighbouring strides are not quite independent."""
    return min(len(points), 30) * math.log(rival.variance / fit.variance)


def _is_plain(points: Sequence[Point], law: _Law) -> bool:
    return _rise(points, law) > PLAIN_RISE or law.fit.significance > 4 * SURE


def _rise(points: Sequence[Point], law: _Law) -> float:
    change = law.form(1) - law.form(points[0].done / points[-1].done)
    return abs(law.fit.slopes[-1] * change) / max(_mean(points), 1e-12)


def _climb_between_jumps(points: Sequence[Point]) -> Fit | None:
    """A climb within the stretches that is far steeper than that from each to the next."""
    groups = [list(group) for _, group in groupby(points, key=lambda p: round(p.at - p.done))]
    inside = _within(points[len(groups[0]) :], lambda p: round(p.at - p.done))
    if len(inside) < 2 * LEAST_POINTS:
        return None
    fit = _fit(inside, float, [p.done / points[-1].done for p in inside])
    spread = max(p.rate for p in points) - min(p.rate for p in points)
    whole = fit.slopes[0] * points[-1].at / points[-1].done
    falls = any(b.rate < 0.7 * a.rate for group in groups for a, b in pairwise(group))
    steep = fit.slopes[0] > 0.2 * _mean(points) and whole > 4 * spread
    return fit if steep and not falls and fit.significance > SURE_WITH_CAUSE else None


def _laws(points: Sequence[Point], shares: list[float]) -> Iterator[_Law]:
    """Powers, growth by a factor, and approach to a level."""
    for power in _POWERS:
        form: _Form = lambda x, power=power: x**power  # type: ignore[misc]  # noqa: E731
        yield _Law(form, _fit(points, form, shares))
    for rate in _RATES:
        form = lambda x, rate=rate: math.exp(min(rate * x, 200))  # type: ignore[misc]  # noqa: E731
        yield _Law(form, _fit(points, form, shares), is_power=False)


def _fit(points: Sequence[Point], form: _Form, shares: list[float]) -> Fit:
    return regress([list(map(form, shares))], [p.rate for p in points], [p.size for p in points])


def _weighted(points: Sequence[Point]) -> list[Point]:
    """Noise is in proportion to the cost, so dearer strides count for less."""
    mean = max(_mean(points), 1e-12)
    levels = (median(p.rate for p in points[max(n - 2, 0) : n + 3]) for n in range(len(points)))
    return [
        p._replace(size=p.size * (mean / max(level, mean / 10)) ** 2)
        for p, level in zip(points, levels, strict=True)
    ]


def _without_pauses(points: Sequence[Point]) -> list[Point]:
    """Leave out a stride that is far slower than both of its neighbours."""
    excess = [
        b.rate - max(a.rate, c.rate)
        for a, b, c in zip(points, points[1:], points[2:], strict=False)
    ]
    usual = sorted(abs(b.rate - a.rate) for a, b in pairwise(points))[len(points) // 2]
    kept = [p for p, x in zip(points, [0, *excess, 0], strict=True) if x <= 4 * usual]
    return kept if len(kept) >= max(0.8 * len(points), LEAST_POINTS) else list(points)


def _mean(points: Sequence[Point]) -> float:
    return sum(p.rate * p.size for p in points) / sum(p.size for p in points)
