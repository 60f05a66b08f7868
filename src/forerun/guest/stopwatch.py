"""Time each iteration of the outermost loops, and skip none."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from time import monotonic
from typing import TYPE_CHECKING

from . import devices
from .runtime import append_line

if TYPE_CHECKING:
    from .loop import Loop

STEPS_FILE = "steps"
FLUSH_S = 0.25
MOST_A_FLUSH = 500


class Stopwatch:
    """`only` is the file and line of the one loop to time, if it is known."""

    def __init__(self, channel: str, only: tuple[str, int] | None) -> None:
        self._path, self._only = os.path.join(channel, STEPS_FILE), only
        self._slept_s = 0.0
        sleep = time.sleep

        def noted_sleep(seconds: float) -> None:
            sleep(seconds)
            self._slept_s += float(seconds)

        time.sleep = noted_sleep  # type: ignore[assignment]

    def strides(self, loop: Loop, taken: Callable[[], int]) -> Iterator[int]:
        runtime, site, only = loop.runtime, loop.site, self._only
        named = only and site.line == only[1] and site.file.endswith(only[0])
        if not named and (only or runtime.stack):
            runtime.quiet.add(loop.key)
            yield sys.maxsize // 2
            return
        runtime.stack.append(loop)
        steps: list[tuple[float, float]] = []
        flushed_s = monotonic()
        try:
            while True:
                before, self._slept_s, from_s = taken(), 0.0, monotonic()
                yield 1
                if taken() == before:
                    return
                devices.synchronize()
                if (now_s := monotonic()) and len(steps) < MOST_A_FLUSH:
                    steps.append((now_s - from_s, self._slept_s))
                if now_s - flushed_s > FLUSH_S:
                    self._flush(loop, steps, flushed_s)
                    flushed_s = now_s
        finally:
            if loop in runtime.stack:
                runtime.stack.remove(loop)
            if steps and (only or monotonic() - loop.started_s > FLUSH_S / 25):
                self._flush(loop, steps, flushed_s)

    def _flush(self, loop: Loop, steps: list[tuple[float, float]], from_s: float) -> None:
        record = [loop.site.file, loop.site.line, from_s, monotonic(), steps]
        append_line(self._path, json.dumps(record))
        steps.clear()
