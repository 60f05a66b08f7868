"""From readings of how far a job has got to when it will end. Pure."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import stdev
from typing import NamedTuple

WARM_SHARE = 0.2  # of the time watched, left out of the pace
WINDOWS = 4
SLOWING = 1.25  # the last window's cost over the first's, with each above the one before
LEAST_STALL_S = 1.5


class Reading(NamedTuple):
    at_s: float
    share: float


@dataclass(kw_only=True)
class Gauge:
    """Something that goes from 0 to 1 as the job works. Only its changes are kept."""

    name: str
    readings: list[Reading] = field(default_factory=list)
    input_bytes: int | None = None  # for an offset, the size of what is read
    read_before: float = 0.0  # an offset's share before its first read, which runs ahead
    grain: float = 0.0  # one count, which may be printed before its work or after
    follows_data: bool = False  # It moves through an input, whose parts may differ in cost.
    partial: str | None = None  # why it covers only a part of the job

    def note(self, at_s: float, share: float) -> None:
        if not self.readings or share > self.readings[-1].share:
            self.readings.append(Reading(at_s, share))


@dataclass(frozen=True, kw_only=True)
class Pace:
    """What a gauge says of the rest of the job."""

    gauge: Gauge
    from_s: float
    to_s: float
    left_s: float  # the job's time still to come at `to_s`, with any that was skipped
    error_s: float  # one standard deviation
    slowing: bool = False


def pace_of(gauge: Gauge, now_s: float) -> Pace | None:
    """None where the gauge has hardly moved, has stalled, or is at its end."""
    if len(gauge.readings) <= WINDOWS + 1:
        return None
    first, last = gauge.readings[0], gauge.readings[-1]
    warm_s = first.at_s + WARM_SHARE * (last.at_s - first.at_s)
    start = min(bisect_left(gauge.readings, (warm_s, 0.0)), len(gauge.readings) - WINDOWS - 1)
    warm = gauge.readings[start:]
    longest_wait_s = max(b.at_s - a.at_s for a, b in pairwise(warm))
    if last.share >= 1 or now_s - last.at_s > max(2 * longest_wait_s, LEAST_STALL_S):
        return None
    edges = [warm[round(i * (len(warm) - 1) / WINDOWS)] for i in range(WINDOWS + 1)]
    costs_s = [_whole_s(a, b) for a, b in pairwise(edges)]
    whole_s = _whole_s(warm[0], last)
    end_s = last.at_s + (1 - last.share) * whole_s
    if gauge.input_bytes is not None:  # What was read ahead has yet to be worked on.
        end_s = max(end_s, first.at_s + (1 - gauge.read_before) * whole_s)
    left_s = max(end_s - now_s, 0.0)
    return Pace(
        gauge=gauge,
        from_s=first.at_s,
        to_s=now_s,
        left_s=left_s,
        # Not divided by the number of windows: neighbours are more alike than the rest will be.
        error_s=math.hypot(left_s * stdev(costs_s) / whole_s, gauge.grain * whole_s / 2),
        slowing=costs_s == sorted(costs_s) and costs_s[-1] > SLOWING * costs_s[0],
    )


def _whole_s(earlier: Reading, later: Reading) -> float:
    return (later.at_s - earlier.at_s) / (later.share - earlier.share)
