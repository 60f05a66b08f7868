"""Choose the smallest or cheapest allocation that meets a goal, and check it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.forecast import Forecast, codes, without_trait
from forerun.domain.notices import Code, Notice, Trait
from forerun.domain.plans import Option, Plan
from forerun.domain.units import format_duration
from forerun.planning import needs
from forerun.planning.curve import Curve
from forerun.planning.goal import CandidateMachine, Goal
from forerun.schedulers import sizing

MOST_CHECKS = 5
SAME_COST = 1.03
NO_SLOWER = 1.15  # With no deadline, the job keeps about its full speed.
WORTH_A_CHECK = 0.92  # of the cores of a level that has passed its own
MANY_CORES = 4  # From here on, threads often gain less than their CPU time suggests.


@dataclass
class _Candidate:
    site: CandidateMachine
    curve: Curve
    levels: list[float]
    notices: list[Notice] = field(default_factory=list)


def choose(sites: Sequence[CandidateMachine], goal: Goal) -> Plan:
    """A tie goes to a site that can be checked, and then to the faster.

    The plan has no thread variables yet.
    """
    return _Search(sites, goal).plan()


def _is_doubtful(forecast: Forecast) -> bool:
    return forecast.confidence != "high" or Code.MACHINE_BUSY in codes(forecast)


class _Search:
    def __init__(self, sites: Sequence[CandidateMachine], goal: Goal) -> None:
        self._goal = goal
        self._candidates: dict[str, _Candidate] = {}
        refusals: dict[str, ForerunError] = {}
        for site in sites:
            try:
                self._candidates[site.name] = self._admit(site)
            except ForerunError as error:
                refusals[site.name] = error
        if not self._candidates:
            errors = list(refusals.values())
            raise next((e for e in errors if not isinstance(e, NoFit)), None) or NoFit(
                " ".join(["No allocation fits.", *(e.message for e in errors[:4])])
            )
        self._left_out = [
            Notice(Code.MACHINE_LEFT_OUT, f"{name} was left out. {error.message}")
            for name, error in refusals.items()
        ]

    def _admit(self, site: CandidateMachine) -> _Candidate:
        goal, free = self._goal, site.free
        needs.require_evidence(free, goal)
        needs.require_vram(free)
        if goal.prices and not goal.price(site.name):
            raise ForerunError("usage", f"--price names no price for {site.name}.")
        if not (levels := goal.cpu_levels(site.cores, fine=bool(goal.deadline_s))):
            raise NoFit(f"{site.name} has only {site.cores:g} cores.")
        if free.wall_s.value is None and goal.deadline_s and free.wall_s.low > goal.deadline_s:
            raise NoFit(f"On {site.name} it takes over {format_duration(free.wall_s.low)}.")
        if free.wall_s.value is None and Code.OUT_OF_MEMORY not in codes(free):
            self._require_own_limits(free)
        needs.memory_for(free, goal, site)
        may_check = site.check is not None and free.wall_s.value is not None
        return _Candidate(site, Curve(free, to_be_checked=may_check), levels)

    def _require_own_limits(self, free: Forecast) -> None:
        if self._goal.deadline_s or not self._goal.time_limit_s:
            raise ForerunError(
                "lower_bound",
                f"The job is only known to take over {format_duration(free.wall_s.low)}, so no "
                f"plan follows. {needs.why(free)}Or choose --time-limit and --memory yourself, "
                "with no deadline. For a loop that never ends, use --step-deadline.",
            )

    def plan(self) -> Plan:
        for _ in range(MOST_CHECKS):
            if not (wanted := self._next_check(self._options())):
                break
            self._check(self._candidates[wanted.machine], wanted.cpus)
        options = self._options()
        if not (fitting := [option for option in options if option.fits]):
            raise self._nearest(options)
        proven = [o for o in fitting if o.checked or not self._can_check(o)]
        return self._planned(self._best(proven or fitting), options)

    def _next_check(self, options: list[Option]) -> Option | None:
        if not (fitting := [option for option in options if option.fits]):
            # Only a try can tell whether a near miss is one.
            near = min(options, key=self._lateness)
            close = (near.wall_s.value or math.inf) <= (self._goal.deadline_s or math.inf)
            curve = self._candidates[near.machine].curve
            close |= not curve.checks and _is_doubtful(curve.free)
            return near if close and not near.checked and self._can_check(near) else None
        best = self._best(fitting)
        if not self._can_check(best):
            return None
        own = [o for o in options if o.machine == best.machine]
        if not (passed := [o for o in own if o.fits and o.checked]):
            return best
        proven = self._best(passed)
        if not best.checked and not WORTH_A_CHECK < best.cpus / proven.cpus < 1 / WORTH_A_CHECK:
            return best
        lower = [o for o in own if o.cpus <= proven.cpus / 2]
        untried = not any(o.checked and o.cpus < proven.cpus for o in own)
        return lower[-1] if lower and untried and proven.cpus >= MANY_CORES else None

    def _can_check(self, option: Option) -> bool:
        return self._candidates[option.machine].curve.to_be_checked

    def _check(self, candidate: _Candidate, cpus: float) -> None:
        assert candidate.site.check
        found, expected = candidate.site.check(cpus), candidate.curve.at(cpus).wall_s
        if found.wall_s.value:
            candidate.curve.checks[cpus] = found
        elif found.wall_s.low > (expected.high or 0):
            candidate.levels = [level for level in candidate.levels if level > cpus]
            if not candidate.levels:
                least = format_duration(found.wall_s.low)
                raise NoFit(f"No allocation fits. On {cpus:g} cores the job takes over {least}.")
        else:
            candidate.curve.to_be_checked = False
            message = f"A probe on {cpus:g} cores gave only a lower bound. {needs.why(found)}"
            candidate.notices.append(Notice(Code.CHECK_FAILED, message.strip()))

    def _options(self) -> list[Option]:
        return [o for candidate in self._candidates.values() for o in self._options_of(candidate)]

    def _options_of(self, candidate: _Candidate) -> list[Option]:
        goal, site = self._goal, candidate.site
        price, gpus = goal.price(site.name), self._gpus(site.free)
        memory_bytes = needs.memory_for(site.free, goal, site)[0]
        walls = {cpus: candidate.curve.at(cpus).wall_s for cpus in candidate.levels}
        if goal.deadline_s:
            meets = [goal.counted_s(wall) <= goal.deadline_s for wall in walls.values()]
        else:
            typical_s = [wall.value or wall.low for wall in walls.values()]
            most_s = NO_SLOWER * max(min(typical_s), site.free.wall_s.value or 0)
            meets = [wall_s <= most_s for wall_s in typical_s]
        if goal.deadline_s and goal.margin == "next-level" and any(meets[:-1]):
            meets[meets.index(True)] = False
        return [
            Option(
                machine=site.name,
                cpus=cpus,
                wall_s=wall,
                cost=price.of(wall.value or wall.low, cpus, memory_bytes, gpus) if price else None,
                fits=fits,
                checked=cpus in candidate.curve.checks,
            )
            for (cpus, wall), fits in zip(walls.items(), meets, strict=True)
        ]

    def _best(self, options: list[Option]) -> Option:
        if not self._goal.deadline_s and not self._goal.prices:  # Nothing ranks the machines.
            options = [option for option in options if option.machine == options[0].machine]
        most = SAME_COST * min(option.cost or 0 for option in options)
        return min(
            (o for o in options if (o.cost or 0) <= most),
            key=lambda o: (o.cpus, not self._candidates[o.machine].site.check, o.wall_s.high or 0),
        )

    def _lateness(self, option: Option) -> tuple[float, float]:
        return round(math.log(self._goal.counted_s(option.wall_s) + 1e-9), 2), option.cpus

    def _gpus(self, forecast: Forecast) -> int:
        return sizing.gpus_of(forecast) if self._goal.gpus is None else self._goal.gpus

    def _nearest(self, options: list[Option]) -> ForerunError:
        goal, near = (
            self._goal,
            min(options, key=lambda o: (not o.wall_s.value, o.wall_s.high or 0)),
        )
        candidate = self._candidates[near.machine]
        if not near.wall_s.value:
            self._require_own_limits(candidate.site.free)
        near = min(options, key=self._lateness)
        assert goal.deadline_s and near.wall_s.value
        message = (
            f"No allocation meets the deadline of {format_duration(goal.deadline_s)}. The nearest "
            f"is {near.cpus:g} core{'s' * (near.cpus != 1)} on {near.machine}: it takes about "
            f"{format_duration(near.wall_s.value)}, and would meet a deadline of "
            f"{format_duration(1.01 * goal.counted_s(near.wall_s))}."
        )
        if near.wall_s.value < goal.deadline_s and goal.margin == "risk":
            message += " A larger --risk would accept it."
        if near.cpus >= candidate.site.cores:
            message += " A machine with more cores may be faster: probe there with --via."
        if _is_doubtful(forecast := candidate.curve.at(near.cpus)):
            message += f" That forecast is in doubt. {needs.why(forecast)}".rstrip()
        return NoFit(" ".join([message, *(notice.message for notice in self._left_out[:3])]))

    def _planned(self, chosen: Option, options: list[Option]) -> Plan:
        goal, candidate = self._goal, self._candidates[chosen.machine]
        forecast = without_trait(candidate.curve.at(chosen.cpus), Trait.PLANNED)
        memory_bytes, notices = needs.memory_for(forecast, goal, candidate.site)
        limit_s, more = self._time_limit_s(forecast)
        if not chosen.checked:
            message = (
                f"The job was not tried on {chosen.cpus:g} cores of {chosen.machine}. Threads "
                "beyond a limit can make it far slower than is worked out here."
            )
            notices.append(Notice(Code.UNCHECKED, message))
        return Plan(
            machine=chosen.machine,
            cpus=chosen.cpus,
            memory_bytes=memory_bytes,
            time_limit_s=limit_s,
            gpus=self._gpus(forecast),
            shared_memory_bytes=sizing.shared_memory_bytes(forecast),
            deadline_s=goal.deadline_s,
            margin=goal.margin,
            risk=goal.risk if goal.margin == "risk" and goal.deadline_s else None,
            cost=chosen.cost,
            checked=chosen.checked,
            options=self._shown(options, chosen),
            warnings=(*notices, *more, *candidate.notices, *self._left_out),
            forecast=forecast,
        )

    def _time_limit_s(self, forecast: Forecast) -> tuple[int, list[Notice]]:
        wall, own_s = forecast.wall_s, self._goal.time_limit_s
        if wall.high is None:
            self._require_own_limits(forecast)
        if not own_s:
            longest_s = max(wall.high or 0, self._goal.counted_s(wall))
            return sizing.time_limit_s(forecast, longest_s), []
        if own_s < (least_s := wall.value or wall.low):
            raise NoFit(f"The job takes {format_duration(least_s)}, more than --time-limit.")
        reach = f"may take {format_duration(wall.high)}" if wall.high else "has no known end"
        risky = [Notice(Code.OWN_LIMIT, f"The job {reach}, and may be killed at --time-limit.")]
        return math.ceil(own_s), risky if own_s < (wall.high or math.inf) else []

    def _shown(self, options: list[Option], chosen: Option) -> tuple[Option, ...]:
        def is_round(option: Option) -> bool:
            top = self._candidates[option.machine].levels[-1]
            return bool(self._goal.levels) or option.cpus == top or math.log2(option.cpus) % 1 == 0

        return tuple(o for o in options if o.cpus == chosen.cpus or o.checked or is_round(o))
