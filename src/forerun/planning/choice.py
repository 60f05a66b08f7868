"""Choose the smallest or cheapest allocation that meets a goal, and check it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.forecast import Forecast, codes
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Option, Plan
from forerun.domain.units import format_duration
from forerun.planning import needs
from forerun.planning.assembly import assemble, gpus_for, require_own_limits
from forerun.planning.curve import ROOMY_CORE, Curve
from forerun.planning.goal import CandidateMachine, Goal

MOST_CHECKS = 5  # One is the rule. Another follows a miss, or a check that halved the cores.
MOST_RECALLS = 4
SAME_COST = 1.03
NO_SLOWER = 1.15  # With no deadline, the job keeps about its full speed.
WORTH_A_CHECK = 0.92  # of the cores of a level that has passed its own
MANY_CORES = 4  # From here on, threads often gain less than their CPU time suggests.


@dataclass
class _Candidate:
    machine: CandidateMachine
    curve: Curve
    levels: list[float]
    notices: list[Notice] = field(default_factory=list)
    asked: set[float] = field(default_factory=set)  # levels that the history was asked about


def choose(machines: Sequence[CandidateMachine], goal: Goal) -> Plan:
    """A tie goes to a machine that can be checked, and then to the faster."""
    return _Search(machines, goal).plan()


def _is_doubtful(forecast: Forecast) -> bool:
    return forecast.confidence != "high" or Code.MACHINE_BUSY in codes(forecast)


class _Search:
    def __init__(self, machines: Sequence[CandidateMachine], goal: Goal) -> None:
        self._goal = goal
        self._candidates: dict[str, _Candidate] = {}
        refusals: dict[str, ForerunError] = {}
        for machine in machines:
            try:
                self._candidates[machine.name] = self._admit(machine)
            except ForerunError as error:
                refusals[machine.name] = error
        if not self._candidates:
            errors = list(refusals.values())
            raise next((e for e in errors if not isinstance(e, NoFit)), None) or NoFit(
                " ".join(["No allocation fits.", *(e.message for e in errors[:4])])
            )
        self._left_out = [
            Notice(Code.MACHINE_LEFT_OUT, f"{name} was left out. {error.message}")
            for name, error in refusals.items()
        ]

    def _admit(self, machine: CandidateMachine) -> _Candidate:
        goal, free = self._goal, machine.free
        needs.require_evidence(free, goal)
        needs.require_vram(free)
        if goal.prices and not goal.price(machine.name):
            raise ForerunError("usage", f"--price names no price for {machine.name}.")
        if machine.keeps_cores:
            levels = [machine.cores]
        elif not (levels := goal.cpu_levels(machine.cores, fine=bool(goal.deadline_s))):
            raise NoFit(f"{machine.name} has only {machine.cores:g} cores.")
        if free.wall_s.value is None and goal.deadline_s and free.wall_s.low > goal.deadline_s:
            raise NoFit(f"On {machine.name} it takes over {format_duration(free.wall_s.low)}.")
        if free.wall_s.value is None and Code.OUT_OF_MEMORY not in codes(free):
            require_own_limits(free, goal)
        needs.memory_for(free, goal, machine)
        may_check = machine.check is not None and free.wall_s.value is not None
        cores = machine.cores if may_check and machine.recall else None
        return _Candidate(machine, Curve(free, to_be_checked=may_check, cores=cores), levels)

    def plan(self) -> Plan:
        for _ in range(MOST_CHECKS):
            self._recall()
            if not (wanted := self._next_check(self._options())):
                break
            self._check(self._candidates[wanted.machine], wanted.cpus)
        options = self._options()
        if not (fitting := [option for option in options if option.fits]):
            raise self._nearest(options)
        proven = [o for o in fitting if o.follows or not self._can_check(o)]
        return self._planned(self._best(proven or fitting), options)

    def _recall(self) -> None:
        """What the history has under the best limit costs nothing, and may be a real run."""
        for _ in range(MOST_RECALLS):
            if not (fitting := [option for option in self._options() if option.fits]):
                return
            best = self._best(fitting)
            candidate = self._candidates[best.machine]
            recall = candidate.machine.recall
            if not recall or not self._can_check(best) or best.cpus in candidate.asked:
                return
            candidate.asked.add(best.cpus)
            if not (found := recall(best.cpus)):
                return
            self._learn(candidate, best.cpus, found)

    def _next_check(self, options: list[Option]) -> Option | None:
        if not (fitting := [option for option in options if option.fits]):
            # Only a try can tell whether a near miss is one.
            near = min(options, key=self._lateness)
            close = (near.wall_s.value or math.inf) <= (self._goal.deadline_s or math.inf)
            curve = self._candidates[near.machine].curve
            close |= not curve.checks and _is_doubtful(curve.free)
            tried = near.checked or (bool(curve.checks) and near.follows)
            return near if close and not tried and self._can_check(near) else None
        best = self._best(fitting)
        if not self._can_check(best):
            return None
        own = [o for o in options if o.machine == best.machine]
        if not (passed := [o for o in own if o.fits and o.follows]):
            return best
        proven = self._best(passed)
        if not best.follows and not WORTH_A_CHECK < best.cpus / proven.cpus < 1 / WORTH_A_CHECK:
            return best
        lower = [o for o in own if o.cpus <= proven.cpus / 2]
        untried = not any(o.checked and o.cpus < proven.cpus for o in own)
        return lower[-1] if lower and untried and proven.cpus >= MANY_CORES else None

    def _can_check(self, option: Option) -> bool:
        return self._candidates[option.machine].curve.to_be_checked

    def _check(self, candidate: _Candidate, cpus: float) -> None:
        assert candidate.machine.check
        if candidate.machine.recall and cpus < 1:
            # Under a part of a core the job's start alone would outlast a whole probe.
            cpus = max(min(ROOMY_CORE, candidate.machine.cores), cpus)
        self._learn(candidate, cpus, candidate.machine.check(cpus))

    def _learn(self, candidate: _Candidate, cpus: float, found: Forecast | None) -> None:
        candidate.asked.add(cpus)
        expected = candidate.curve.at(cpus).wall_s
        if found is None:
            candidate.curve.to_be_checked = False
            message = f"No time was left to try {cpus:g} cores. Raise the setting total_budget."
            candidate.notices.append(Notice(Code.CHECK_FAILED, message))
        elif found.wall_s.value:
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
        goal, machine = self._goal, candidate.machine
        price, gpus = goal.price(machine.name), gpus_for(machine.free, goal)
        memory_bytes = needs.memory_for(machine.free, goal, machine)[0]
        walls = {cpus: candidate.curve.at(cpus).wall_s for cpus in candidate.levels}
        if goal.deadline_s:
            meets = [goal.counted_s(wall) <= goal.deadline_s for wall in walls.values()]
        else:
            typical_s = [wall.value or wall.low for wall in walls.values()]
            most_s = NO_SLOWER * max(min(typical_s), machine.free.wall_s.value or 0)
            meets = [wall_s <= most_s for wall_s in typical_s]
        if goal.deadline_s and goal.margin == "next-level" and any(meets[:-1]):
            meets[meets.index(True)] = False
        return [
            Option(
                machine=machine.name,
                cpus=cpus,
                wall_s=wall,
                cost=price.of(wall.value or wall.low, cpus, memory_bytes, gpus) if price else None,
                fits=fits,
                checked=cpus in candidate.curve.checks,
                follows=candidate.curve.follows(cpus),
            )
            for (cpus, wall), fits in zip(walls.items(), meets, strict=True)
        ]

    def _best(self, options: list[Option]) -> Option:
        if not self._goal.deadline_s and not self._goal.prices:  # Nothing ranks the machines.
            options = [option for option in options if option.machine == options[0].machine]
        most = SAME_COST * min(option.cost or 0 for option in options)
        return min(
            (o for o in options if (o.cost or 0) <= most),
            key=lambda o: (
                o.cpus,
                not self._candidates[o.machine].machine.check,
                o.wall_s.high or 0,
            ),
        )

    def _lateness(self, option: Option) -> tuple[float, float]:
        return round(math.log(self._goal.counted_s(option.wall_s) + 1e-9), 2), option.cpus

    def _nearest(self, options: list[Option]) -> ForerunError:
        goal, near = (
            self._goal,
            min(options, key=lambda o: (not o.wall_s.value, o.wall_s.high or 0)),
        )
        candidate = self._candidates[near.machine]
        if not near.wall_s.value:
            require_own_limits(candidate.machine.free, goal)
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
        if near.cpus >= candidate.machine.cores:
            message += " A machine with more cores may be faster: probe there with --via."
        if _is_doubtful(forecast := candidate.curve.at(near.cpus)):
            message += f" That forecast is in doubt. {needs.why(forecast)}".rstrip()
        return NoFit(" ".join([message, *(notice.message for notice in self._left_out[:3])]))

    def _planned(self, chosen: Option, options: list[Option]) -> Plan:
        candidate = self._candidates[chosen.machine]
        return assemble(
            self._goal,
            candidate.machine,
            chosen.cpus,
            candidate.curve.at(chosen.cpus),
            checked=chosen.checked,
            follows=chosen.follows,
            notices=(*candidate.notices, *self._left_out),
            options=self._shown(options, chosen),
        )

    def _shown(self, options: list[Option], chosen: Option) -> tuple[Option, ...]:
        def is_round(option: Option) -> bool:
            top = self._candidates[option.machine].levels[-1]
            return bool(self._goal.levels) or option.cpus == top or math.log2(option.cpus) % 1 == 0

        return tuple(o for o in options if o.cpus == chosen.cpus or o.checked or is_round(o))
