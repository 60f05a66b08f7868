"""How much real time each loop may take, out of the probe's budget. Pure arithmetic."""

from __future__ import annotations

from typing import NamedTuple

MOST_S = 10.0  # for one phase, with all the loops inside it
LEAST_S = 2.0
SHARE_OF_COST = 0.3
SHARE_OF_BUDGET = 0.35
FIRST_CHILD_SHARE = 0.75  # training comes before evaluation, and takes longer
PATIENCE = 2.5  # times the cap, for a loop that is much better finished
EXIT_SHARE = 0.7  # of the budget, waiting for a loop to stop by itself
CACHE_SHARE = 0.5  # and for a cache to fill


def part_s(share_s: float, used_s: float) -> float:
    """For one of the loops in an iteration that has `share_s`, and has used some."""
    return max(FIRST_CHILD_SHARE * (share_s - used_s), (1 - FIRST_CHILD_SHARE) * share_s)


class LoopBudget(NamedTuple):
    cap_s: float
    spent_s: float
    left_s: float  # of the whole probe's budget
    nested: bool = False
    before_s: float = 0.0  # the job's time before this loop

    def allowance_s(self, projected_s: float) -> float:
        """The time for timing a loop that is thought to cost `projected_s` in all."""
        if self.left_s < self.cap_s / 2:
            return 0.0
        if self.nested:
            return self.cap_s
        weight = projected_s / max(projected_s + self.before_s, 1e-9)
        return min(self.cap_s, max(LEAST_S, SHARE_OF_COST * projected_s * weight))

    def patience_s(self, factor: float = PATIENCE) -> float:
        return min(factor * self.cap_s, 0.6 * (self.left_s + self.spent_s))

    def may_wait(self, share_of_budget: float) -> bool:
        """A loop that may stop, or fill its cache, gets the chance to: that settles the matter."""
        if self.nested:
            return self.spent_s < self.patience_s()
        return self.spent_s < share_of_budget * (self.left_s + self.spent_s)
