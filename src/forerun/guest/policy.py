"""Decide when a loop jumps, and how far. Pure: it reads no clock and touches nothing of the job."""

from __future__ import annotations

import math
from typing import NamedTuple

from . import loop_budget
from .costs import Samples, Shape, mean_rate
from .loop_budget import LoopBudget
from .pacing import STRIDES, Pacer, PacerInput

SLOWDOWN = 10  # times the cost of the iterations before
DRIFT_SHARE = 0.65  # of the allowance, for a loop whose first rounds are unlike the rest
FILLING_SHARE = 0.2  # of a loop's time, spent on cache misses
PRODUCER_PATIENCE = 1.5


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


class Policy:
    def __init__(self, samples: Samples, drifts: bool = False) -> None:
        self.samples, self.pacer = samples, Pacer(samples.real)
        self._drifting, self._filling = drifts, False
        self._cap_s = math.inf

    def warm_up(self, now: Situation) -> int:
        """How many strides have turned out to be no samples of the rest."""
        spans, misses_s = self.samples.spans, self.samples.misses_s
        first = next(n for n, span in enumerate(spans) if 2 * span.stop > now.position)
        was_filling = self._filling
        self._filling = sum(misses_s[first:]) > FILLING_SHARE * sum(s.cost for s in spans[first:])
        if was_filling and not self._filling:
            return first
        # A job that resumes passes quickly over what it has done, and then the work begins.
        slowed = len(spans) > 3 and all(
            span.cost / span.size > SLOWDOWN * mean_rate(spans[:-3]) for span in spans[-2:]
        )
        return len(spans) - 2 if slowed else 0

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
        return rest_s < self._allowance_s(now) / 2 and not (self.samples.gaps or self.pacer.replay)

    def waits(self, now: Situation) -> bool:
        """For a cache to fill, or for the loop to stop by itself."""
        filling = self._filling and now.is_first_run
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
        stride_s = max(self._allowance_s(now), min(now.budget.cap_s, self._cap_s) / 4) / STRIDES
        return self.pacer.stride(now.position, now.shape, stride_s * (3 if dear_looks else 1))

    def _allowance_s(self, now: Situation) -> float:
        projected_s = self.samples.rate_s() * now.bound if now.bound else 1e12
        return min(now.budget.allowance_s(projected_s), self._cap_s)

    def _input(self, now: Situation) -> PacerInput:
        factor = loop_budget.PATIENCE if now.better_whole else PRODUCER_PATIENCE * now.produces
        times_s = self._allowance_s(now), now.budget.patience_s(factor), now.budget.left_s
        return PacerInput(now.position, now.bound or 0, now.shape, *times_s)
