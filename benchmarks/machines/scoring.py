"""Score `--on` against scaling by one CPU score. Pure."""

from collections.abc import Iterator
from itertools import permutations
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.machines.recorded import Machine
from forerun.domain.forecast import Forecast
from forerun.domain.machines import Profile
from forerun.machines.composition import cpu_mix
from forerun.machines.cross_machine import carried
from forerun.machines.pace import cpu_pace

HEADER = "forecasts|--on, median error|in range|one CPU score, median error"


class Case(NamedTuple):
    error: float
    held: bool
    baseline_error: float


def case(probe: Forecast, here: Profile, there: Profile, true_s: float) -> Case:
    wall = carried(probe, here, there, cpu_pace(here, there, "", cpu_mix(probe)), None).wall_s
    scaled_s = probe.wall_s.value * here.indices.cpu / there.indices.cpu
    held = wall.low <= true_s <= wall.high
    return Case(abs(wall.value / true_s - 1), held, abs(scaled_s / true_s - 1))


def cells(cases: list[Case]) -> list[str]:
    errors, held, baseline_errors = zip(*cases, strict=True)
    shares = median(errors), fmean(held), median(baseline_errors)
    return [f"{len(cases):,}", *(f"{share:.1%}" for share in shares)]


def pair_rows(machines: list[Machine]) -> Iterator[list[str]]:
    """A probe that gave no figure is a miss for both methods."""
    every: list[Case] = []
    for here, there in permutations(machines, 2):
        cases = [
            case(own.probe, here.profile, there.profile, other.true_s)
            if own.probe and own.probe.wall_s.value
            else Case(float("inf"), False, float("inf"))
            for name, own in here.jobs.items()
            if (other := there.jobs.get(name)) and other.command == own.command
        ]
        if cases:
            every += cases
            yield [here.profile.name, there.profile.name, *cells(cases)]
    if every:
        yield ["all", "all", *cells(every)]
