"""SimPy's `run(until=…)` has no counter, so it is run as a loop over slices of simulated time."""

from __future__ import annotations

import functools
import sys
from _thread import get_ident
from typing import Any

from ..loop import HandoutCosts, Loop
from ..runtime import Runtime
from ..sources import Source

SLICES = 1_000_000


class _Clock(Source):
    movable = sliced = True

    def __init__(self, environment: Any, until: float) -> None:
        self.environment, self.start, self.until = environment, environment.now, until
        self.position = self.taken = 0

    def time_at(self, position: int) -> float:
        exact = position >= SLICES
        return self.until if exact else self.start + (self.until - self.start) * position / SLICES

    def left(self) -> int:
        return SLICES - self.position

    def skip(self, count: int) -> None:
        """Everything that is pending moves with the clock, so the model's state carries on."""
        environment = self.environment
        self.position += count
        shift = self.time_at(self.position) - environment._now
        environment._now += shift
        environment._queue[:] = [(at + shift, *rest) for at, *rest in environment._queue]


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    environment_class = module["Environment"]
    run, step = environment_class.run, environment_class.step

    @functools.wraps(run)
    def sliced(environment: Any, until: Any = None) -> Any:
        # Not `vars`: asking for an object's dict slows every later use of its attributes.
        has_queue = hasattr(environment, "_now") and hasattr(environment, "_queue")
        known = type(environment).step is step and has_queue
        timed = isinstance(until, (int, float)) and environment.now < until < float("inf")
        if not (known and timed and get_ident() == runtime.thread):
            return run(environment, until)
        frame = sys._getframe(1)
        place = frame.f_code.co_filename, frame.f_lineno
        key = f"{place[0]}:{place[1]}:simpy"
        runtime.site(key, place)
        if key in runtime.code.quiet:
            return run(environment, until)
        clock = _Clock(environment, until)
        loop = Loop(runtime, key, frame, lambda: clock)
        for size in loop.strides(lambda: clock.taken, HandoutCosts(0.0, 0.0)):
            size = min(size, clock.left())
            clock.position += size
            clock.taken += size
            if clock.time_at(clock.position) > environment.now:
                run(environment, clock.time_at(clock.position))
        return None

    environment_class.run = sliced
