"""Read a running job's gauges, and tell when they have shown enough."""

import time
from dataclasses import replace

from forerun.domain.measurement import Sample
from forerun.domain.workload import Workload
from forerun.estimators.progress.counters import Counters
from forerun.estimators.progress.media import Media
from forerun.estimators.progress.offsets import Offsets
from forerun.estimators.progress.pace import Pace, pace_of
from forerun.estimators.progress.programs import programs_of
from forerun.sandbox.session import Job

# The seconds of readings after which this error, as a share of the rest, is small enough.
ENOUGH = ((8.0, 0.05), (12.0, 0.25), (30.0, float("inf")))
HOARDING = 0.2  # bytes of memory gained for each byte read


class GaugeWatch:
    def __init__(self, workload: Workload, job: Job) -> None:
        self.job = job
        self.programs = programs_of(workload)
        temporary = {"/tmp", "/var/tmp", workload.env.get("TMPDIR", "").rstrip("/")}
        temporary -= {str(workload.cwd)}
        self.offsets = Offsets({job.copies + folder for folder in temporary if folder})
        words = self.programs.ffmpeg
        self.printed = Media(words) if words else Counters()
        self._looked_s = job.started_at_s

    def look(self) -> None:
        self._looked_s = time.monotonic()
        self.printed.read(self._looked_s, self.job.fresh_output())
        self.offsets.look(self._looked_s, self.job.pids())

    def pace(self) -> Pace | None:
        """By the gauge that leaves most to do: the others belong to steps within it."""
        gauges = list(self.printed.gauges())
        paces = [pace for gauge in gauges if (pace := pace_of(gauge, self._looked_s))]
        media = self.printed if isinstance(self.printed, Media) else None
        if media is None or (media.reads_whole_input and not paces):
            found = (pace_of(gauge, self._looked_s) for gauge in self.offsets.gauges())
            paces += [self._judged(pace) for pace in found if pace]
        best = max(paces, key=lambda pace: (pace.left_s, not pace.gauge.partial), default=None)
        if best and best.gauge.partial:  # A whole gauge that agrees with it settles the doubt.
            whole = (p for p in paces if not p.gauge.partial and p.left_s > 0.7 * best.left_s)
            best = next(whole, best)
        return _partial(best, self.programs.goes_on) if best else None

    def is_settled(self, pace: Pace | None) -> bool:
        if pace is None or pace.slowing or pace.gauge.partial:
            return False
        watched_s = pace.to_s - pace.from_s
        return any(watched_s >= s and pace.error_s <= share * pace.left_s for s, share in ENOUGH)

    def _judged(self, pace: Pace) -> Pace:
        """An offset is progress only for a job that is done with its input as it reads it."""
        if self.programs.streams:
            return pace
        if self.offsets.spills:
            return _partial(pace, "the job writes temporary files, to work on after reading")
        readings, samples = pace.gauge.readings, self.job.samples()
        middle, last = readings[len(readings) // 2], readings[-1]
        read_bytes = (last.share - middle.share) * (pace.gauge.input_bytes or 0)
        gained_bytes = _peak_bytes(samples, last.at_s) - _peak_bytes(samples, middle.at_s)
        if gained_bytes > HOARDING * read_bytes + 2**18:
            return _partial(pace, "the job keeps what it reads, to work on afterwards")
        return pace


def _partial(pace: Pace, reason: str | None) -> Pace:
    return replace(pace, gauge=replace(pace.gauge, partial=reason)) if reason else pace


def _peak_bytes(samples: tuple[Sample, ...], until_s: float) -> int:
    return max((sample.ram_bytes for sample in samples if sample.at_s <= until_s), default=0)
