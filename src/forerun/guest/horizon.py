"""What lies ahead in one run of a loop: where it ends, and which iterations are unlike the rest."""

from __future__ import annotations

import math

from .costs import Shape
from .native import read_locals
from .running import RunningLoop
from .runtime import Runtime
from .schedule import Ending, Schedule
from .threshold_branches import ThresholdWatch

RARE_S = 0.01  # a branch that fires more often than this is averaged with the rest


class Horizon:
    def __init__(self, runtime: Runtime, loop: RunningLoop, thresholds: ThresholdWatch) -> None:
        self.loop, self.thresholds, self._trace = loop, thresholds, runtime.trace
        self.schedule = Schedule(loop.site, runtime.code)
        self.shape, self.ending = Shape(), Ending()

    @property
    def may_stop_early(self) -> bool:
        return self.ending.earliest < (self.loop.bound or math.inf) - 1

    def read_tests(self, position: int) -> None:
        frame = self.loop.frame
        scope = read_locals(frame) if self.loop.site.tests and frame.f_code.co_flags & 1 else {}
        self.schedule.read(position, scope, frame.f_globals)

    def look(self, position: int, rate_s: float) -> None:
        """Sets the loop's bound too. `rate_s` is the job's time for an iteration."""
        loop, source = self.loop, self.loop.source
        source.look(position)
        left = source.left()
        self.ending = self.schedule.ending(position)
        bound = min(math.inf if left is None else position + left, self.ending.certain)
        if (left_s := source.seconds_left()) is not None:
            bound = min(bound, position + max(math.ceil(left_s / max(rate_s, 1e-9)), 1))
        if source.optional:
            self.ending = self.ending._replace(earliest=position)
        loop.bound = None if bound == math.inf else int(bound)
        periodics = [*self.schedule.costly_periodics, *source.periodics(position)]
        rare = {periodic for periodic in periodics if periodic.period * rate_s >= RARE_S}
        rare.update(self.thresholds.periodics.values())
        has_phases = self._trace.loop_count > loop.id and (loop.bound or 0) <= 1000
        ragged = loop.bound and (self.ending.certain == bound or source.ragged or not has_phases)
        self.shape = Shape(tuple(rare), self.schedule.flips(), int(bound) - 1 if ragged else None)
