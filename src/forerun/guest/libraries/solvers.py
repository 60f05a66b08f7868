"""SciPy's `solve_ivp` and `odeint`, which step through time at a pace of their own choosing.

A jump moves the time and keeps the state, so it is made only once the steps have a steady length.
"""

from __future__ import annotations

import functools
import math
import sys
from bisect import bisect_left
from collections.abc import Callable
from types import FrameType
from typing import Any

from .. import growth
from ..callback_loop import CallbackLoop, user_frame
from ..events import Spread
from ..native import read_locals
from ..runtime import Runtime
from ..sources import Source

LEAST_STEPS = 30
STEADY = 0.15  # between the mean step of the middle third so far, and of the last
DRIFT = 0.06  # of the skipped time, for each factor of e beyond the span that was solved


class _Span(Source):
    """The rest of the time span, in steps as long as the latest."""

    sliced = paced = True

    def __init__(self, runtime: Runtime, frame: FrameType, start: float, end: float) -> None:
        self.runtime, self.start, self.end = runtime, start, end
        self.now, self.step, self.solved = start, 0.0, 0.0
        self.readings = [(0, start)]
        self.jumped = False
        self.calls = CallbackLoop(runtime, frame, "solver", self)

    def look(self, position: int) -> None:
        if self.jumped or position <= self.readings[-1][0]:
            return
        self.readings.append((position, self.now))
        marks = [self.readings[bisect_left(self.readings, (position * n / 3,))] for n in (1, 2, 3)]
        steps = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in zip(marks, marks[1:]) if b[0] > a[0]]
        steady = len(steps) == 2 and math.isclose(steps[0], steps[1], rel_tol=STEADY)
        self.step = sum(steps) / 2 if steady and position >= LEAST_STEPS else 0.0
        self.solved = abs(self.now - self.start)

    def left(self) -> int | None:
        return max(math.ceil((self.end - self.now) / self.step), 0) if self.step else None

    def skip(self, count: int) -> None:
        if not self.jumped:
            drift = DRIFT * math.log(max(abs(self.end - self.start) / self.solved, 1))
            self.runtime.trace.emit(Spread(drift, drift), self.calls.loop.id)
            self.runtime.trace.note("solver_steps", *self.calls.place)
        self.jumped = True
        self.now += count * self.step


class _Solver(_Span):
    """`solve_ivp`'s solver is started afresh at the new time."""

    movable = True
    restart: Callable[[float], None]
    driver: FrameType  # that of `solve_ivp`

    def room(self) -> float:
        return max((self.left() or 0) - 3, 0)

    def skip(self, count: int) -> None:
        before = self.now
        super().skip(count)
        self.restart(self.now)
        kept = read_locals(self.driver)
        times = [before + self.step * n for n in range(1, count + 1)] if _keeps_steps(kept) else []
        if kept["t_eval"] is None:
            kept["ts"].extend(times)
            self._pad(kept["ys"], count)
        if kept["dense_output"]:
            kept.get("ti", []).extend(times)
            self._pad(kept["interpolants"], count)

    def _pad(self, items: list[Any], count: int) -> None:
        if filling := growth.pad(items, count, len(items), self.runtime.paddings.kept):
            self.runtime.paddings.keep(self.calls.loop.id, [filling])
        else:
            self.runtime.trace.note("short_container", *self.calls.place)


def _keeps_steps(variables: dict[str, Any]) -> bool:
    return variables["t_eval"] is None or bool(variables["dense_output"])


def _leaping_solver(base: Any, span: _Solver) -> Any:
    class Solver(base):  # type: ignore[misc]
        def __init__(self, fun: Any, t0: float, y0: Any, t_bound: float, **options: Any) -> None:
            super().__init__(fun, t0, y0, t_bound, **options)
            options.pop("first_step", None)
            span.driver = sys._getframe(1)
            span.restart = lambda t: base.__init__(self, fun, t, self.y, t_bound, **options)

        def step(self) -> Any:
            span.now = self.t
            span.calls.tick()
            return super().step()

        def dense_output(self) -> Any:
            output = super().dense_output()
            if span.jumped:  # Skipped times would be extrapolated, and overflow.
                plain, ends = output._call_impl, (output.t_min, output.t_max)
                output._call_impl = lambda t: plain(t.clip(*ends))
            return output

    return Solver


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    solve_ivp, odeint = module["solve_ivp"], module["odeint"]

    @functools.wraps(solve_ivp)
    def leaping_ivp(fun: Any, t_span: Any, y0: Any, method: Any = "RK45", *a: Any, **k: Any) -> Any:
        frame = user_frame(runtime, sys._getframe(1))
        base = module.get(method) if isinstance(method, str) else method
        ends = [float(t) for t in t_span]
        if frame is None or not isinstance(base, type) or not math.isfinite(sum(ends)):
            return solve_ivp(fun, t_span, y0, method, *a, **k)
        span = _Solver(runtime, frame, *ends)
        events = k.get("events", a[2] if len(a) > 2 else None) or ()
        span.optional = any(
            getattr(event, "terminal", False)
            for event in ([events] if callable(events) else events)
        )
        with span.calls:
            result = solve_ivp(fun, t_span, y0, _leaping_solver(base, span), *a, **k)
        vars(span).clear()  # It holds the solver's lists.
        runtime.paddings.review()
        return result

    @functools.wraps(odeint)
    def leaping_odeint(func: Any, y0: Any, t: Any, *a: Any, **k: Any) -> Any:
        frame = user_frame(runtime, sys._getframe(1))
        if frame is None or len(a) > 1 or k.get("Dfun") or not hasattr(t, "__len__") or len(t) < 2:
            return odeint(func, y0, t, *a, **k)
        start, *_, end = t
        span, at = _Span(runtime, frame, float(start), float(end)), int(not k.get("tfirst"))
        last = [float(start)]

        def slope(*arguments: Any) -> Any:
            span.now += arguments[at] - last[0]
            last[0] = arguments[at]
            if span.calls.tick():
                return func(*arguments)
            return 0 * arguments[1 - at]  # It can't be moved, but crosses a level stretch at once.

        with span.calls:
            return odeint(slope, y0, t, *a, **k)

    module["solve_ivp"], module["odeint"] = leaping_ivp, leaping_odeint
