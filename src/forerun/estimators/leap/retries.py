"""Decide whether another attempt could do better, and what it should do differently."""

import re
from dataclasses import replace

from forerun.domain.notices import Code, Trait
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.injection import GuestConfig
from forerun.estimators.leap.self_check import MATTERS, later_costs_s, start_up_waits_s
from forerun.estimators.leap.timeline import tally
from forerun.estimators.leap.trace import SourceLine
from forerun.estimators.probing.failures import is_jobs_own

_NAMED_LINE = re.compile(r'File "([^"]+)", line (\d+)')


def next_orders(attempt: Attempt, left_s: float) -> GuestConfig | None:
    orders, outcome = attempt.orders, attempt.outcome
    if attempt.discovered:
        return replace(orders, opened=orders.opened | attempt.discovered)
    if outcome.stopped or attempt.cut or not orders.enter:
        return None
    if not attempt.finished and re.search("__forerun|named ._forerun", outcome.output):
        # A compiler has read our additions to a function. Leave alone those that it names.
        named = {
            SourceLine(file, int(line)) for file, line in _NAMED_LINE.findall(outcome.output)[-1:]
        }
        if named - orders.untouched and len(orders.untouched) < 3:
            return replace(orders, untouched=orders.untouched | named)
        return replace(orders, enter=False)
    cured = (*(code for code in Code if Trait.SHORT_OUTPUT in code.traits), Code.COUNTER_NOT_MOVED)
    needed = {place for code, place in attempt.trace.notes if code in cured}
    seen_s = outcome.measurement.wall_s
    if attempt.finished and not needed:
        total = tally(attempt.trace, outcome.samples, attempt.started_s + seen_s)
        least_s = MATTERS * (seen_s + total.extra.wall_s)
        needed = {
            x for x, (_, over_s) in later_costs_s(attempt.trace, total).items() if over_s > least_s
        }
        if not needed:
            is_cold = start_up_waits_s(attempt.trace, outcome)[1] > max(least_s / 2, 0.5)
            again = is_cold and not orders.is_repeat and 1.5 * seen_s < left_s
            return replace(orders, is_repeat=True) if again else None
    if not attempt.finished and is_jobs_own(outcome.output):
        return None
    suspects = needed or {loop.place for loop in attempt.trace.leapt()}
    spare_s = 0.85 * left_s - seen_s
    held = set()
    for place, whole_s in sorted(
        _whole_costs_s(attempt, suspects).items(), key=lambda item: item[1]
    ):
        if whole_s <= spare_s:
            held.add(place)
            spare_s -= whole_s
    if not held - orders.held or held < needed:
        return None
    return replace(orders, held=orders.held | held)


def _whole_costs_s(attempt: Attempt, places: set[SourceLine]) -> dict[SourceLine, float]:
    """How much longer the probe would take if each of these loops skipped nothing."""
    costs_s = dict.fromkeys(places, 0.0)
    for loop in attempt.trace.leapt():
        if loop.place in places:
            steady = loop.strides[1:] or loop.strides
            rate_s = sum(s.net_s for s in steady) / sum(s.size for s in steady)
            costs_s[loop.place] += rate_s * sum(jump.gap.size for jump in loop.jumps)
    return costs_s
