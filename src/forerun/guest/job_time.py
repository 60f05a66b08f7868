"""The clock as the user's code reads it and waits for it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import time
from _thread import _count, get_ident
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from .events import Added
from .runtime import Runtime

# A sleep that would take this much of the budget left is counted and not waited for.
LONG_SLEEP_SHARE, LONG_SLEEP_S = 0.2, 5.0
TOKEN_SLEEP_S = 0.06  # long enough for the loop around it to be timed
_READERS = ("time", "monotonic", "perf_counter")


class JobTime:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self._sleep = runtime, time.sleep
        self._stand_ins: dict[int, Any] = {
            id(read): partial(self._read, read, scale)
            for name in _READERS
            for read, scale in ((getattr(time, name), 1.0), (getattr(time, name + "_ns"), 10**9))
        }
        self._stand_ins[id(time.sleep)] = self.sleep

    def shift(self, function: Any) -> Any:
        """What to call in place of something that is named like a clock, or like `sleep`."""
        if stand_in := self._stand_ins.get(id(function)):
            return stand_in
        owner = getattr(function, "__self__", None)
        if isinstance(owner, type) and issubclass(owner, datetime):
            return partial(self._read_date, function)
        return function

    def clock(self, function: Any) -> Any:
        """The same for our own reading of a test, which must call nothing else."""
        stand_in, code = self.shift(function), getattr(function, "__code__", None)
        place = code and (code.co_filename, code.co_name)
        if stand_in is function and place not in self.runtime.code.clock_getters:
            raise TypeError("not a clock")
        return stand_in

    def sleep(self, seconds: Any) -> None:
        clock = self.runtime.clock
        is_long = isinstance(seconds, (int, float)) and LONG_SLEEP_S <= seconds < 1e9
        if is_long and seconds > LONG_SLEEP_SHARE * clock.budget_left_s and self._is_alone():
            clock.skipped_s += seconds - TOKEN_SLEEP_S
            self.runtime.trace.emit(Added(seconds - TOKEN_SLEEP_S))
            seconds = TOKEN_SLEEP_S
        self._sleep(seconds)

    def _is_alone(self) -> bool:
        """Nothing can happen meanwhile, and this is no loop that polls for something to."""
        runtime = self.runtime
        if not runtime.settings.may_leap or runtime.settings.timed is not None or runtime.task:
            return False
        polls = any(loop.site.exits or loop.source.left() is None for loop in runtime.stack)
        return get_ident() == runtime.thread and not (polls or has_company())

    def _read(self, read: Callable[[], Any], scale: Any) -> Any:
        return read() + type(scale)(self.runtime.clock.skipped_s * scale)

    def _read_date(self, read: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        skipped = timedelta(seconds=min(self.runtime.clock.skipped_s, 1e11))
        return read(*arguments, **keywords) + skipped


def has_company() -> bool:
    """True with other threads, children, or an alarm."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return bool(_count() or _signal.getitimer(_signal.ITIMER_REAL)[0])
    return True
