"""Time each iteration of the outermost loops, or of the one that is named, and skip none."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from time import monotonic

from . import devices
from .events import append_line
from .running import RunningLoop
from .runtime import Runtime

STEPS_FILE = "steps"
FLUSH_S = 0.25
MOST_A_FLUSH = 500

_slept_s = [0.0]


def watch_sleep() -> None:
    sleep = time.sleep

    def noted_sleep(seconds: float) -> None:
        sleep(seconds)
        _slept_s[0] += float(seconds)

    time.sleep = noted_sleep  # type: ignore[assignment]


def strides(runtime: Runtime, loop: RunningLoop, taken: Callable[[], int]) -> Iterator[int]:
    site, only = loop.site, runtime.settings.timed
    named = only and site.line == only[1] and site.file.endswith(only[0])
    if not named and (only or runtime.stack):
        runtime.code.quiet.add(loop.key)
        yield sys.maxsize // 2
        return

    def flush() -> None:
        record = [site.file, site.line, flushed_s, monotonic(), steps]
        append_line(os.path.join(runtime.trace.channel, STEPS_FILE), json.dumps(record))
        steps.clear()

    runtime.stack.append(loop)
    steps: list[tuple[float, float]] = []
    flushed_s = monotonic()
    try:
        while True:
            before, _slept_s[0], from_s = taken(), 0.0, monotonic()
            yield 1
            if taken() == before:
                return
            devices.synchronize()
            if (now_s := monotonic()) and len(steps) < MOST_A_FLUSH:
                steps.append((now_s - from_s, _slept_s[0]))
            if now_s - flushed_s > FLUSH_S:
                flush()
                flushed_s = now_s
    finally:
        if loop in runtime.stack:
            runtime.stack.remove(loop)
        if steps and (only or monotonic() - loop.started_s > FLUSH_S / 25):
            flush()
