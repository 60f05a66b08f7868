"""Time ffmpeg at several places in its input, since a film's start says little of the rest."""

import math
import time
from dataclasses import replace
from itertools import pairwise

from forerun.domain.workload import Workload
from forerun.estimators.probing.context import Probe
from forerun.estimators.progress.media import Media
from forerun.estimators.progress.pace import Gauge, Pace, Reading

PLACES = 4
READINGS = 5  # ffmpeg prints its position twice a second
PLACE_S = 2.6  # about
LOOK_S = 0.02


def timed_all_over(probe: Probe, workload: Workload, media: Media, pace: Pace) -> Pace:
    """The pace from runs that begin further on; or as it was, where ffmpeg can't begin there."""
    words, length_s = workload.command, media.length_s()
    is_plain = words[0].endswith("ffmpeg") and words.count("-i") == 1 and media.reads_whole_input
    if not (is_plain and length_s) or pace.left_s < PLACES * PLACE_S:
        return pace
    done, at = pace.gauge.readings[-1].share, words.index("-i")
    step = (1 - done) / PLACES
    wholes_s = []  # what the whole input would take at each place's pace
    for place in range(PLACES):
        start_s = (done + (place + 0.5) * step) * length_s
        command = (*words[:at], "-ss", f"{start_s:.3f}", *words[at:])
        if probe.left_s < PLACE_S or not (rate := _rate(probe, replace(workload, command=command))):
            return pace
        wholes_s.append(length_s / (rate * (length_s - start_s)))
    steps_s = [b - a for a, b in pairwise([pace.left_s / (1 - done), *wholes_s])]
    return replace(
        pace,
        gauge=Gauge(name=f"ffmpeg's pace at {PLACES + 1} places in its input"),
        left_s=step * sum(wholes_s),
        error_s=step * math.hypot(*steps_s) / 2**0.5,
        slowing=False,
    )


def _rate(probe: Probe, workload: Workload) -> float | None:
    """The share of its output that a run makes in a second."""
    probe.runs += 1
    job, media = probe.sandbox.start(workload, timeout_s=probe.left_s), Media(workload.command)
    readings: list[Reading] = []
    while len(readings) < READINGS and not job.wait(LOOK_S):
        media.read(time.monotonic(), job.fresh_output())
        readings = [reading for reading in next(media.gauges()).readings if reading.share > 0]
    ended, outcome = job.wait(0), job.finish()
    if ended and not outcome.stopped and not outcome.measurement.exit_code:  # It was that quick.
        readings = [Reading(0, 0), Reading(outcome.measurement.wall_s, 1)]
    if len(readings) < 2:
        return None
    return (readings[-1].share - readings[0].share) / (readings[-1].at_s - readings[0].at_s)
