"""The smallest CPU limit under which a loop's iterations keep to a deadline."""

from collections.abc import Callable
from dataclasses import replace

from forerun.domain.errors import NoFit
from forerun.domain.forecast import Forecast
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Plan, StepTimes
from forerun.planning import needs
from forerun.planning.assembly import assemble
from forerun.planning.goal import CandidateMachine, Goal

FRACTIONS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8)
ROOM = 1.1  # A quota that the loop all but fills stalls it as soon as the machine slows.


def choose_for_steps(
    time_steps: Callable[[float], tuple[StepTimes, Forecast]],
    machine: Callable[[Forecast], CandidateMachine],
    cores: float,
    goal: Goal,
    has_time: Callable[[], bool],
) -> Plan:
    """A quota stalls a loop in bursts that no curve foretells, so each level is tried."""
    deadline_s = goal.step_deadline_s
    assert deadline_s
    usual = (*FRACTIONS, *range(1, int(cores) + 1), cores)
    levels = replace(goal, levels=goal.levels or usual).cpu_levels(cores, fine=False)
    if not levels:
        raise NoFit(f"No allocation fits: this machine has only {cores:g} cores.")
    top, forecast = time_steps(levels[-1])
    site = machine(forecast)
    needs.require_evidence(forecast, goal)
    tried = {levels[-1]: (top, forecast)}
    if top.p99_s > deadline_s:
        raise NoFit(
            f"No allocation meets the step deadline of {_ms(deadline_s)}. The nearest is "
            f"a CPU limit of {levels[-1]:g} on {site.name}, where the loop at {top.where} takes "
            f"{_ms(top.median_s)} at the median and {_ms(top.p99_s)} at the 99th percentile."
            + " That counts any time that it sleeps or waits."
            * (not top.paced)
        )
    needs.memory_for(forecast, goal, site)  # It may refuse, which saves the other tries.
    low, high = 0, len(levels) - 1
    while low < high and has_time():
        middle = (low + high) // 2
        steps, found = tried[levels[middle]] = time_steps(levels[middle])
        throttled = ((found.cpu_cores and found.cpu_cores.value) or 0) * ROOM > levels[middle]
        # A loop that never waits fills any quota, and a stall then hits only a few long turns.
        passes = steps.p99_high_s * (ROOM if throttled else 1) <= deadline_s
        low, high = (low, middle) if passes else (middle + 1, high)
    steps, chosen = tried.pop(levels[high])
    notices = []
    if steps.p99_high_s > deadline_s:
        message = f"The 99th percentile may be as high as {_ms(steps.p99_high_s)}."
        notices.append(Notice(Code.TIGHT, message))
    chosen = replace(chosen, ram_bytes=forecast.ram_bytes, unified_bytes=forecast.unified_bytes)
    timed = (steps, *(tried[level][0] for level in sorted(tried)))
    return assemble(goal, site, levels[high], chosen, checked=True, notices=notices, steps=timed)


def _ms(duration_s: float) -> str:
    return f"{1000 * duration_s:.4g} ms"
