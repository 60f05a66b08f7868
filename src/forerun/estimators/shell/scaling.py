"""From a command's cost on shortened inputs to its cost on the whole. Pure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from forerun.domain.units import MIB

NOISE = 0.07  # of one run's time
LEAST_GROWTH = 0.15  # between two shares; less is noise
LEAST_GROWTH_S = 0.02
LEAST_GROWTH_BYTES = 2 * MIB
CURVE = 0.025  # for each doubling beyond the largest share: sorting costs more than in proportion
LEAST_STEEP_S = 0.3
STEEPER = 2.2  # a slope over the one before it, from which a cost is not linear


class Use(NamedTuple):
    wall_s: float
    cpu_s: float
    ram_bytes: float


# A command's site, and the tasks that it ran in.
Identity = tuple[str, tuple[int, ...]]


@dataclass(frozen=True, kw_only=True)
class Law:
    """A fixed cost, and the rest in proportion to the input."""

    share: float
    fixed: Use | None = None  # None where the time did not grow
    fixed_bytes: float | None = None
    error: float = 0.0  # of the added time, as a share of it
    unseen_s: float = 0.0  # what a growth too slight to tell from noise could add
    unseen_bytes: float = 0.0
    is_steep: bool = False
    only_waits: bool = False

    def whole(self, use: Use) -> Use:
        more = 1 / self.share - 1
        wall_s, cpu_s, ram_bytes = use
        if self.fixed:
            wall_s += max(wall_s - self.fixed.wall_s, 0) * more
            cpu_s += max(cpu_s - self.fixed.cpu_s, 0) * more
        if self.fixed_bytes is not None:
            ram_bytes += max(ram_bytes - self.fixed_bytes, 0) * more
        return Use(wall_s, cpu_s, ram_bytes)


def laws_of(trials: Sequence[tuple[float, dict[Identity, Use]]]) -> dict[str, Law]:
    """By site. The trials are at rising shares, and only tasks that ran in each are compared."""
    identities = defaultdict(list)
    for identity in trials[-1][1]:
        identities[identity[0]].append(identity)
    laws = {}
    for key, found in identities.items():
        points: list[tuple[float, Use]] = []
        for count in (3, 2):
            common = [i for i in found if all(i in uses for _, uses in trials[-count:])]
            if common and not points and len(trials) >= count:
                points = [
                    (share, Use(*map(fmean, zip(*(uses[i] for i in common), strict=True))))
                    for share, uses in trials[-count:]
                ]
        if points:
            laws[key] = _fit(points)
    return laws


def _fit(points: list[tuple[float, Use]]) -> Law:
    (before, small), (share, large) = points[-2:]
    grown = Use(*(b - a for a, b in zip(small, large, strict=True)))
    reach = (1 - share) / (share - before)
    fixed = Use(
        *(max(b - g * share / (share - before), 0) for b, g in zip(large, grown, strict=True))
    )
    grows = grown.wall_s > max(LEAST_GROWTH * small.wall_s, LEAST_GROWTH_S)
    swells = grown.ram_bytes > max(0.05 * small.ram_bytes, LEAST_GROWTH_BYTES)
    # CPU time is steadier than wall time, where a command has enough of it.
    column = 1 if large.cpu_s > LEAST_STEEP_S else 0
    bend = _bend([(at, use[column]) for at, use in points])
    noise = NOISE * math.hypot(small.wall_s, large.wall_s) / grown.wall_s if grows else 0.0
    return Law(
        share=share,
        fixed=fixed if grows else None,
        fixed_bytes=fixed.ram_bytes if swells else None,
        error=math.hypot(noise, CURVE * math.log2(1 / share), max(min(bend, STEEPER) - 1, 0) / 2),
        unseen_s=0.0 if grows else max(grown.wall_s, 0) * reach,
        unseen_bytes=0.0 if swells else max(grown.ram_bytes, 0) * reach,
        is_steep=grows and bend > STEEPER,
        only_waits=column == 0,
    )


def _bend(points: list[tuple[float, float]]) -> float:
    """The last slope of a time against the share, over the slope before it."""
    if points[-1][1] < LEAST_STEEP_S:
        return 1.0
    (least, first_s), (before, small_s), (share, large_s) = [(0.0, 0.0), *points][-3:]
    if small_s - first_s < max(2 * LEAST_GROWTH * first_s, 2 * LEAST_GROWTH_S):
        least = first_s = 0.0  # Too small a rise to go by.
    slope = max(small_s - first_s, LEAST_GROWTH_S) / (before - least)
    return (large_s - small_s) / (share - before) / slope
