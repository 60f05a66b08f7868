"""What a plan must achieve, and on what it may run."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist

from forerun.domain.estimates import Z_90
from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.plans import Margin, Price
from forerun.schedulers.interface import Scheduler

FEWEST_CPUS = 0.1  # Below this a job's start alone takes minutes.
FINE_STEP = 1.04
ROUND_FRACTIONS = (FEWEST_CPUS, 0.25, 0.5)


@dataclass(frozen=True, kw_only=True)
class Goal:
    """`memory_bytes`, `time_limit_s` and `gpus` are the user's own choices, where given."""

    deadline_s: float | None = None
    step_deadline_s: float | None = None
    margin: Margin = "risk"
    risk: float = 0.05
    alpha: float = 0.9
    levels: tuple[float, ...] = ()
    scheduler: Scheduler = field(default_factory=Scheduler)
    memory_bytes: int | None = None
    most_memory_bytes: int | None = None
    time_limit_s: float | None = None
    gpus: int | None = None
    prices: Mapping[str | None, Price] = field(default_factory=dict)  # None: any other machine

    def price(self, machine: str) -> Price | None:
        return self.prices.get(machine, self.prices.get(None))

    def counted_s(self, wall: Estimate) -> float:
        """The time that is held against the deadline."""
        if not wall.value or not wall.high:
            return math.inf if wall.value is None else wall.high or 0.0
        if self.margin != "risk":
            return wall.value / (self.alpha if self.margin == "alpha" else 1)
        return wall.value * math.pow(wall.high / wall.value, z_of(self.risk) / Z_90)

    def cpu_levels(self, cores: float, *, fine: bool) -> list[float]:
        """Those that the system can grant on a machine of so many cores, the smallest first."""
        levels = set(map(self.scheduler.grant, self.levels or (_fine if fine else _round)(cores)))
        return sorted(float(level) for level in levels if level <= math.ceil(cores))


@dataclass(frozen=True, kw_only=True)
class CandidateMachine:
    """A machine that the job may run on. `check` tries the job there under a CPU limit."""

    name: str
    cores: float
    memory_bytes: float
    free: Forecast  # with no CPU limit
    keeps_cores: bool = False  # The job gets them all.
    check: Callable[[float], Forecast | None] | None = None  # None from it: no time is left
    # What the history has under a limit. With it, a level that follows from a probe is not tried.
    recall: Callable[[float], Forecast | None] | None = None


def z_of(risk: float) -> float:
    return NormalDist().inv_cdf(1 - risk)


def _round(cores: float) -> list[float]:
    return [*(x for x in ROUND_FRACTIONS if x < cores), *range(1, int(cores) + 1), cores]


def _fine(cores: float) -> list[float]:
    count = math.ceil(math.log(max(min(cores, 8) / FEWEST_CPUS, 1), FINE_STEP))
    steps = (FEWEST_CPUS * FINE_STEP**n for n in range(count))
    return [*_round(cores), *(min(round(x, 2 if x < 1 else 1), cores) for x in steps)]
