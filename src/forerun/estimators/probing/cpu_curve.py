"""How much of a job's time is spent with how many cores busy."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from forerun.domain.forecast import CpuShare
from forerun.domain.measurement import Sample

WINDOW_S = 0.1  # A quota's period: within it, waiting and being throttled overlap.
BINS_A_DOUBLING = 3
IDLE_CORES = 0.004


class Stretch(NamedTuple):
    """A span of the probe that stands for `times` as much of the real job."""

    from_s: float
    to_s: float
    times: float


def cpu_curve(samples: Sequence[Sample], stretches: Sequence[Stretch]) -> tuple[CpuShare, ...]:
    wall_s: dict[int, float] = defaultdict(float)
    cpu_s: dict[int, float] = defaultdict(float)
    start = samples[0] if samples else None
    for sample in samples:
        if not start or (span_s := sample.at_s - start.at_s) < WINDOW_S:
            continue
        middle_s, used_s = sample.at_s - span_s / 2, max(sample.cpu_s - start.cpu_s, 0)
        times = max((s.times for s in stretches if s.from_s <= middle_s <= s.to_s), default=1)
        level = round(BINS_A_DOUBLING * math.log2(max(used_s / span_s, IDLE_CORES)))
        wall_s[level] += times * span_s
        cpu_s[level] += times * used_s
        start = sample
    total_s = sum(wall_s.values())
    return tuple(
        CpuShare(cores=round(cpu_s[n] / wall_s[n], 3), share=round(wall_s[n] / total_s, 5))
        for n in sorted(wall_s)
    )
