"""Decide when a loop jumps, and how far. Pure: it reads no clock and touches nothing of the job."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from . import loop_budget
from .costs import Shape, mean_rate
from .evenness import fit_work, points_of
from .fitting import regress
from .loop_budget import LoopBudget
from .pacing import Pacer, PacerInput
from .sampler import Samples
from .size_law import ItemSizes, levelled, size_law

SLOWDOWN = 10  # times the cost of the iterations before
DRIFT_SHARE = 0.65  # of the allowance, for a loop whose first rounds are unlike the rest
FILLING_SHARE = 0.2  # of a loop's time, spent on cache misses
PRODUCER_PATIENCE = 1.5
LARGEST_SHARE = 0.7  # of the budget left, for one item
STRIDES = 24  # measurements in one effort
LEAST_STRIDE_S = 0.05  # each look costs some milliseconds
# A steady loop gets this much of its allowance, and an uneven one as much as it needs.
LEAST_SHARE, LEAST_S, LEAST_ITERATIONS = 0.25, 1.5, 4
SURE = 0.025  # a standard error of the pace that needs no more samples; twice that if nested
SUSPECT = 3.5  # standard errors, for a cost that seems to follow the work done
FEW_POINTS = 6
RISING_BYTES_PER_S = 2**18  # slower growth can't be told from the allocator's own


class Situation(NamedTuple):
    """What the policy is told at each boundary between strides."""

    position: int
    bound: int | None
    shape: Shape
    budget: LoopBudget
    may_stop: bool = False  # by itself, and on data that no jump has spoilt
    is_first_run: bool = True
    better_whole: bool = False  # its items may be quite unlike, or it is part of an import
    produces: bool = False  # what it makes may be used later
    sizes: ItemSizes | None = None
    passes_over_all: bool = False  # so far, by a `continue`


class Policy:
    def __init__(self, samples: Samples, drifts: bool = False) -> None:
        self.samples, self.pacer = samples, Pacer(samples.real)
        self._drifting, self._filling = drifts, False
        self._cap_s = math.inf
        self._idle_looks = 0  # left until the strides are past all that were passed over
        self._need = 0.0  # of the allowance

    def warm_up(self, now: Situation) -> int:
        """How many strides have turned out to be no samples of the rest."""
        spans, misses_s = self.samples.spans, [stride.miss_s for stride in self.samples.strides]
        first = next(n for n, span in enumerate(spans) if 2 * span.stop > now.position)
        was_idle, self._idle_looks = self._idle_looks, max(self._idle_looks - 1, 0)
        if now.passes_over_all:
            self._idle_looks = 2
        elif was_idle == 1:
            return len(spans) - 1
        was_filling = self._filling
        self._filling = sum(misses_s[first:]) > FILLING_SHARE * sum(s.cost for s in spans[first:])
        if was_filling and not self._filling:
            return first
        # A job that resumes passes quickly over what it has done, and then the work begins.
        slowed = len(spans) > 3 and all(
            span.cost / span.size > SLOWDOWN * mean_rate(spans[:-3]) for span in spans[-2:]
        )
        return len(spans) - 2 if slowed else 0

    def weigh(self, now: Situation, has_secrets: bool) -> None:
        """Work out how much more sampling could change the answer.

        `has_secrets`: a branch has yet to show itself, or the loop reads what no jump carries.
        """
        samples, self.pacer.largest = self.samples, now.shape.largest
        if has_secrets or self._drifting or self._cap_s < math.inf or self._is_growing(now):
            self._need = 1.0
            return
        # Time lost to other programs would look like the job's own unevenness.
        calm = [x._replace(cost=x.cost - s.wait_s) for x, s in zip(samples.spans, samples.strides)]
        points = points_of(levelled(calm, now.sizes), now.shape)
        points = points[len(points) // 8 :]
        self._need = 0.0
        if len(points) >= 3:
            rates, weights = [p.rate for p in points], [p.size for p in points]
            line = regress([[p.at for p in points]], rates, weights)
            mean = max(sum(rates) / len(rates), 1e-12)
            error = line.level_error / mean / (SURE * (1 + now.budget.nested))
            # A few strides can't tell the work done from the place, so both are suspect.
            is_few = len(points) <= FEW_POINTS
            work = (
                regress([[p.done for p in points]], rates, weights) if is_few else fit_work(points)
            )
            work = work if samples.gaps else line
            rise = work.slopes[-1] * (points[-1].done - points[0].done) / mean
            # Only a jump can tell a rise with the work done from one with the index.
            suspect = (
                work.significance > SUSPECT * (0.6 if is_few else 1)
                and abs(rise) > 0.005
                and (samples.gaps or rise < -0.05)
            )
            needed_s = self.pacer.spent_s * error**2
            self._need = 1.0 if suspect else needed_s / max(self._allowance_s(now), 1e-9)

    def too_large(self, now: Situation, row: Callable[[int], list[float]]) -> set[int]:
        """The largest items that, going by the others, would take most of the budget left."""
        ahead = [at for at in now.shape.largest if at >= now.position]
        law = size_law(self.samples.real, now.sizes) if ahead else None
        if law is None or law[0].significance < 2 * SUSPECT:
            return set()
        costs_s = {at: law[0].at([row(at)[n] for n in law[1]]) for at in ahead}
        return {at for at, cost_s in costs_s.items() if cost_s > LARGEST_SHARE * now.budget.left_s}

    def _is_growing(self, now: Situation) -> bool:
        """Memory has risen of late, at a pace that would matter by the loop's end."""
        recent = self.samples.strides[len(self.samples.strides) // 2 :]
        if len(recent) < 3:
            return False
        middle = min(stride.ram_bytes for stride in recent[len(recent) // 2 :])
        risen_bytes = min(recent[-1].ram_bytes - middle, middle - recent[0].ram_bytes) * 2
        ran, ran_s = sum(s.size for s in recent[1:]), sum(s.net_s for s in recent[1:])
        matters = now.budget.nested or risen_bytes * (now.bound or 0) / ran > 0.03 * middle
        return matters and risen_bytes > RISING_BYTES_PER_S * ran_s

    def has_drifted(self, now: Situation) -> bool:
        """A jump doesn't age a model, so its latest rounds are the best guide to the rest."""
        allowance_s, spent_s = self._allowance_s(now), self.pacer.spent_s
        whole_s = spent_s + self.pacer.rate_s() * ((now.bound or 0) - now.position)
        if self._drifting and spent_s > DRIFT_SHARE * allowance_s and whole_s > 1.3 * allowance_s:
            self._drifting, self._cap_s = False, (1.1 - DRIFT_SHARE) * allowance_s
            return True
        return False

    def is_cheap(self, now: Situation) -> bool:
        """The rest of the loop costs less than the watching that a jump needs."""
        rest_s = self.pacer.rate_s() * ((now.bound or 0) - now.position)
        return rest_s < self._effort_s(now) / 2 and not (self.samples.gaps or self.pacer.replay)

    def waits(self, now: Situation) -> bool:
        """For a cache to fill, for an item to be worked on, or for the loop to stop by itself."""
        filling = (self._filling or self._idle_looks > 0) and now.is_first_run
        return not self.samples.gaps and (
            (filling and now.budget.may_wait(loop_budget.CACHE_SHARE))
            or (now.may_stop and now.budget.may_wait(loop_budget.EXIT_SHARE))
        )

    def stays(self, now: Situation) -> bool:
        return self._drifting or self.pacer.should_stay(self._input(now))

    def jump_size(self, now: Situation, room: float) -> int:
        """`room` is the most that can be skipped here."""
        wanted = 0 if self._drifting else self.pacer.destination(self._input(now)) - now.position
        size = max(int(min(wanted, room)), 0)
        if size < wanted:  # There may be more room further on, as in the next of several loaders.
            self.pacer.stop_short(now.position + size)
        return size

    def stride(self, now: Situation, dear_looks: bool = False) -> int:
        """How many iterations to run next. Each look at a GPU empties its queue, so is dear."""
        stride_s = max(self._effort_s(now), min(now.budget.cap_s, self._cap_s) / 8) / STRIDES
        stride_s = max(stride_s, min(LEAST_STRIDE_S, 3 * stride_s))
        return self.pacer.stride(now.position, now.shape, stride_s * (3 if dear_looks else 1))

    def _allowance_s(self, now: Situation) -> float:
        projected_s = self.samples.rate_s() * now.bound if now.bound else 1e12
        return min(now.budget.allowance_s(projected_s), self._cap_s)

    def _effort_s(self, now: Situation) -> float:
        allowance_s = self._allowance_s(now)
        if self.pacer.replay:  # An earlier run has settled which iterations to time.
            return allowance_s
        least_s = max(LEAST_S * (not now.budget.nested), LEAST_ITERATIONS * self.pacer.rate_s())
        return min(allowance_s, max(least_s, max(self._need, LEAST_SHARE) * allowance_s))

    def _input(self, now: Situation) -> PacerInput:
        factor = loop_budget.PATIENCE if now.better_whole else PRODUCER_PATIENCE * now.produces
        return PacerInput(
            *(now.position, now.bound or 0, now.shape, self._allowance_s(now), self._effort_s(now)),
            *(now.budget.spent_s, now.budget.patience_s(factor), now.budget.left_s),
        )
