"""One task as a worker runs it: timed, and with its own loops free to leap."""

from __future__ import annotations

import builtins
import os
from _thread import get_ident
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from .. import files
from ..runtime import RunningTask, Runtime


class Done(NamedTuple):
    value: Any
    worker: tuple[int, int]
    from_s: float
    to_s: float
    cost_s: float  # with what its loops skipped
    leaps: int = 0
    optional: bool = False  # a loop in it may stop early
    written: tuple[str, ...] = ()
    opened: tuple[str, ...] = ()  # the latest few


class Timed:
    """It is pickled, so it finds the runtime of whichever process it lands in."""

    def __init__(self, call: Callable[[Any], Any], cap_s: float, tells_files: bool) -> None:
        self.call, self.cap_s, self.tells_files = call, cap_s, tells_files

    def __call__(self, item: Any) -> Done:
        runtime: Runtime = builtins.__forerun_runtime__  # type: ignore[attr-defined]
        worker, from_s = (os.getpid(), get_ident()), monotonic()
        if get_ident() != runtime.thread:
            value = self.call(item)
            return Done(value, worker, from_s, monotonic(), monotonic() - from_s)
        runtime.trace.note("runs_tasks")
        outer, runtime.task = runtime.task, RunningTask(self.cap_s, len(runtime.stack), from_s)
        began_s, known = runtime.clock.now_s(), files.count_written()
        leaps, optional_leaps = runtime.clock.leaps, runtime.clock.optional_leaps
        try:
            value = self.call(item)
        finally:
            runtime.task = outer
        return Done(
            *(value, worker, from_s, monotonic(), runtime.clock.now_s() - began_s),
            *(runtime.clock.leaps - leaps, runtime.clock.optional_leaps > optional_leaps),
            files.written_since(known),
            files.latest_opened() if self.tells_files else (),
        )


def apply(task: tuple[Callable[..., Any], Any, Any]) -> Any:
    function, arguments, keywords = task
    return function(*arguments, **keywords)


def attempt(task: tuple[Callable[..., Any], Any, Any]) -> tuple[bool, Any]:
    """For a future, which keeps its task's error."""
    try:
        return True, apply(task)
    except Exception as error:
        return False, error


def spread(function: Callable[..., Any], arguments: Any) -> Any:
    return function(*arguments)
