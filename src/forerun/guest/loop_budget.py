"""How much real time each loop may take, out of the probe's budget."""

from __future__ import annotations

from time import monotonic
from typing import TYPE_CHECKING

from .sources import FEW_ITEMS

if TYPE_CHECKING:
    from .leaper import Leaper
    from .runtime import Runtime

MOST_S = 10.0  # for one phase, with all the loops inside it
LEAST_S = 2.0
SHARE_OF_COST = 0.3
SHARE_OF_BUDGET = 0.35
VISITS = 4  # iterations of an outer loop that are expected to run
FIRST_CHILD_SHARE = 0.75  # training comes before evaluation, and takes longer
PATIENCE = 2.5  # times the cap, for a loop that is much better finished
EXIT_SHARE = 0.7  # of the budget, waiting for a loop to stop by itself
CACHE_SHARE = 0.5  # and for a cache to fill


def cap_s(parent: Leaper | None, runtime: Runtime) -> float:
    """The most that a loop which starts now may take."""
    if parent is None:
        task = runtime.task
        most_s = _part_s(task.cap_s, monotonic() - task.from_s) if task else MOST_S
        return min(most_s, SHARE_OF_BUDGET * runtime.budget_left_s)
    bound = parent.bound or VISITS
    listed = parent.loop.source.listed and bound <= FEW_ITEMS
    share_s = parent.cap_s / (max(bound / 2, min(bound, VISITS)) if listed else min(bound, VISITS))
    return _part_s(share_s, parent.child_started_s - parent.loop.stride_started_s)


def _part_s(share_s: float, used_s: float) -> float:
    return max(FIRST_CHILD_SHARE * (share_s - used_s), (1 - FIRST_CHILD_SHARE) * share_s)


def allowance_s(leaper: Leaper, projected_s: float) -> float:
    """The time for timing a loop that is thought to cost `projected_s` in all."""
    runtime = leaper.runtime
    if runtime.budget_left_s < leaper.cap_s / 2:
        return 0.0
    if leaper.loop.nested:
        return leaper.cap_s
    before_s = leaper.loop.started_s - runtime.started_s + leaper.loop.skipped_s
    weight = projected_s / (projected_s + before_s)
    return min(leaper.cap_s, max(LEAST_S, SHARE_OF_COST * projected_s * weight))


def patience_s(leaper: Leaper, factor: float) -> float:
    spent_s = monotonic() - leaper.loop.started_s
    return min(factor * leaper.cap_s, 0.6 * (leaper.runtime.budget_left_s + spent_s))


def may_wait(leaper: Leaper, share_of_budget: float) -> bool:
    """A loop that may stop, or fill its cache, gets the chance to, as that settles the matter."""
    spent_s = monotonic() - leaper.loop.started_s
    if leaper.loop.nested:
        return spent_s < patience_s(leaper, PATIENCE)
    return spent_s < share_of_budget * (leaper.runtime.budget_left_s + spent_s)
