"""Decide which iterations of a loop really run. It reads no clock of its own.

A loop runs a prefix until its pace is steady, then a few stations spread over the rest, one or
more firings of each rare branch, the start of each new regime, its largest items, and its last
iteration.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from typing import NamedTuple

from .costs import PAUSE_RATIO, PeriodicBranch, Shape, Span, fires, mean_rate

PREFIX_SHARE = 0.35  # of the effort; twice that while successive windows disagree
WINDOWS_AGREE = 0.2
STATIONS = 8
SPARE_SHARE = 0.02  # of the loop, left after its last station in case that has to run longer
MOST_FIRINGS = 6
FIRINGS_AGREE = 0.1


class PacerInput(NamedTuple):
    """What the pacer is told at each boundary between strides."""

    position: int
    bound: int
    shape: Shape
    allowance_s: float  # the real time that timing this loop may take
    effort_s: float  # and the part of that which its samples so far call for
    spent_s: float  # with our own work
    patience_s: float  # a loop that can finish in this long should
    budget_left_s: float


class Pacer:
    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans  # real seconds, with nothing added for inner leaps
        self.replay: list[tuple[int, int]] = []
        self.stations: list[int] | None = None
        self.station_s, self._count = 0.0, 0
        self.stint = 1  # the span that began the current run; the very first is warm-up
        self.stint_s = 0.0  # how long that run should last
        self.run_to = 0
        self.largest: tuple[int, ...] = ()  # What these cost says nothing of the rest.

    @property
    def spent_s(self) -> float:
        return sum(span.cost for span in self.spans[1:] if span.start not in self.largest)

    def rate_s(self) -> float:
        """Real seconds an iteration, of late."""
        recent = self.spans[max(len(self.spans) // 2, min(1, len(self.spans) - 1)) :]
        return max(mean_rate([s for s in recent if s.start not in self.largest] or recent), 1e-9)

    def stride(self, position: int, shape: Shape, stride_s: float) -> int:
        """How many iterations to run before looking again. A rare one runs alone."""
        last = self.spans[-1]
        if position > last.stop:  # Nothing is known of the cost here.
            return 1
        usual = (s for s in reversed(self.spans) if s.start not in shape.largest)
        plain = next((s for s in usual if not fires(s, shape.periodics)), last)
        size = min(
            int(stride_s * plain.size / max(plain.cost, 1e-9)), 4 * max(plain.size, last.size)
        )
        stops = [*shape.flips, self.run_to, *(stop for _, stop in self.replay)]
        for periodic in shape.periodics:
            stops += [periodic.next_fire(position), periodic.next_fire(position) + 1]
        stops += [
            at + n for at in (shape.ragged_at, *shape.largest) if at is not None for n in (0, 1)
        ]
        return max(1, min([size, *(stop - position for stop in stops if stop > position)]))

    def destination(self, view: PacerInput) -> int:
        """The next iteration to run: `view.position`, or one further on."""
        position, bound = view.position, view.bound
        if position < self.run_to or position >= bound - 1 or self.should_stay(view):
            return position
        self._lay_stations(view)
        ahead = [s for s in self.stations or () if s > position]
        regimes = [f for f in view.shape.flips if position <= f < bound]
        largest = [at for at in view.shape.largest if at >= position]
        target = min([bound - 1, *ahead, *regimes, *largest, *self._unsampled(view)])
        if target == bound - 1 and self.rate_s() > view.budget_left_s / 2:
            target = bound  # What follows the loop matters more than its last iteration.
        self.stint, self.run_to = len(self.spans), target + 1
        self.stint_s = self.station_s * (1 if target in ahead else 0.5 if target in regimes else 0)
        period = self._cheap_period(view)
        return position + (target - position) // period * period

    def stop_short(self, position: int) -> None:
        """A jump got only this far."""
        self.run_to, self.stint_s = position + 2, 0.0

    def should_stay(self, view: PacerInput) -> bool:
        rate_s = self.rate_s()
        stint_s = sum(span.cost for span in self.spans[self.stint :])
        if self.replay and not any(a <= view.position < b for a, b in self.replay):
            return False
        if self._is_surprised(view):
            return True
        if self.stations is not None:
            # The last station takes whatever more the samples have come to call for.
            is_last = not self.replay and self.stint_s and self.stations[-1] <= view.position
            return stint_s + rate_s / 2 < self.stint_s or bool(
                is_last and self.spent_s + rate_s < view.effort_s
            )
        whole_s = self.spent_s + rate_s * (view.bound - view.position)
        if whole_s <= max(view.patience_s, 1.3 * view.effort_s):
            return True
        share = PREFIX_SHARE * (1 if self._windows_agree(view.shape.periodics) else 2)
        return stint_s + rate_s / 2 < share * view.effort_s

    def _is_surprised(self, view: PacerInput) -> bool:
        """One dear iteration after a jump may be a pause, or a dear part of the loop. Two tell."""
        *earlier, last = self.spans
        if len(earlier) < 2 or last.start == earlier[-1].stop or view.shape.sets_apart(last):
            return False
        return PAUSE_RATIO * mean_rate(earlier[1:]) < last.cost / last.size < view.budget_left_s / 4

    def _windows_agree(self, periodics: tuple[PeriodicBranch, ...]) -> bool:
        spans = [s for s in self.spans[1:] if not fires(s, periodics)]
        third = len(spans) // 3
        if third < 2:
            return True
        early, late = (mean_rate(w) for w in (spans[-2 * third : -third], spans[-third:]))
        return math.isclose(early, late, rel_tol=WINDOWS_AGREE)

    def _lay_stations(self, view: PacerInput) -> None:
        """Laid again before each jump, since the effort follows the samples."""
        position, bound, rate_s = view.position, view.bound, self.rate_s()
        left_s = view.effort_s - self.spent_s
        if self.stations is None:
            count = max(1, min(round(max(left_s, 0.4 * view.effort_s) / rate_s), STATIONS))
            self._count = count
        elif not (count := sum(station > position for station in self.stations)):
            return
        elif view.spent_s > 2 * self.spent_s + self.spans[0].cost + view.allowance_s / 2:
            count = 1  # The jumps themselves are slow.
        else:
            count = max(count, min(int(left_s / rate_s), STATIONS * (bound - position) // bound))
        self.station_s = max(left_s / count, 0.4 * view.effort_s / self._count)
        if self.replay:
            self.stations = [start for start, _ in self.replay]
            return
        partial = view.shape.ragged_at is not None and view.allowance_s > 0
        spare = min(int((view.allowance_s - self.spent_s) / rate_s), int(SPARE_SHARE * bound))
        last = max(bound - max(int(self.station_s / rate_s), spare, 1) - partial, position + 1)
        self.stations = [position + (last - position) * n // count for n in range(1, count + 1)]

    def _unsampled(self, view: PacerInput) -> list[int]:
        """The next iteration of each kind that this regime has too few samples of."""
        flips = view.shape.flips
        periodics = sorted(view.shape.periodics, key=lambda periodic: periodic.period)
        regime = bisect_right(flips, view.position)
        spans = [s for s in self.spans[1:] if bisect_right(flips, s.start) == regime]
        wanted = []
        if all(fires(span, periodics) for span in spans):
            near = range(view.position, view.position + 8)
            wanted += [p for p in near if not fires(Span(p, 1, 0), periodics)][:1]
        for rank, periodic in enumerate(periodics):
            rarer = periodics[rank + 1 :]
            fired = [s for s in spans if fires(s, [periodic]) and not fires(s, rarer)]
            costs_s = [span.cost for span in fired]
            agree = len(fired) > 1 and max(costs_s) < (1 + FIRINGS_AGREE) * min(costs_s)
            most_s = 0.3 * (view.effort_s if agree else view.allowance_s)
            if fired and (
                len(fired) >= MOST_FIRINGS or sum(costs_s) * (1 + 1 / len(fired)) > most_s
            ):
                continue
            fire = periodic.next_fire(view.position)
            for _ in range(8):
                if not fires(Span(fire, 1, 0), rarer):
                    wanted.append(fire)
                    break
                fire = periodic.next_fire(fire + 1)
        return wanted

    def _cheap_period(self, view: PacerInput) -> int:
        """Jumps keep the phase of a branch that may pay for the iterations before it.

        A wait for a queue, or a flush of a buffer, costs less after half a period.
        """
        plain = [s for s in self.spans[1:] if not fires(s, view.shape.periodics)]
        most = 0.1 * view.allowance_s / max(mean_rate(plain), 1e-9) if plain else 0
        periods = [b.modulus for b in view.shape.periodics if b.step == 1 and b.modulus <= most]
        return max(periods, default=1)

    def itinerary(self) -> list[tuple[int, int]]:
        runs: list[tuple[int, int]] = []
        for span in self.spans:
            start = runs.pop()[0] if runs and runs[-1][1] == span.start else span.start
            runs.append((start, span.stop))
        return runs
