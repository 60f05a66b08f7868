"""How much one machine's speed varies, from jobs that were run on it more than once. Pure."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from forerun.domain.estimates import USUAL_NOISE, Z_90
from forerun.domain.history import Entry

LEAST_S = 2.0  # A shorter run's time is mostly start-up, which a cold cache decides.
LEAST_PAIRS = 3
MOST_OF_ONE_JOB = 4
PRIOR_PAIRS = 3  # the weight of the usual noise
_MEDIAN_DEVIATIONS = 0.6745


def machine_noise(runs: Sequence[Entry]) -> float | None:
    """The log ratio that two runs of one job stay within nine times in ten, if enough show it."""
    times_s: dict[object, list[float]] = defaultdict(list)
    for run in runs:
        if run.status == "finished" and run.job and run.wall_s and run.wall_s >= LEAST_S:
            times_s[run.job, run.fingerprint].append(run.wall_s)
    gaps = [
        [abs(math.log(a_s / b_s)) for a_s, b_s in pairwise(own_s[: MOST_OF_ONE_JOB + 1])]
        for own_s in times_s.values()
        if len(own_s) > 1
    ]
    # One job may vary by itself, or only wait, and so says nothing of the machine.
    if len(gaps) < 2 or (pairs := sum(map(len, gaps))) < LEAST_PAIRS:
        return None
    seen = Z_90 * median(gap for own in gaps for gap in own) / _MEDIAN_DEVIATIONS
    return math.sqrt((PRIOR_PAIRS * USUAL_NOISE**2 + pairs * seen**2) / (PRIOR_PAIRS + pairs))
