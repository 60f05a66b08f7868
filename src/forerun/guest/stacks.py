"""Tell the host where the job is, when it asks, so that it can find a library's loop."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
from types import FrameType

from . import workers
from .events import Stack
from .runtime import Runtime

QUESTION = int(_signal.SIGURG)  # ignored by any program that has not asked for it


def answer_questions(runtime: Runtime) -> None:
    def answer(_: int, frame: FrameType | None) -> None:
        if workers.is_importing(frame) or workers.is_worker(runtime, frame):
            return
        frames = []
        while frame:
            file = frame.f_code.co_filename
            if is_installed(file) and file not in runtime.code.files | runtime.code.adapted_files:
                frames.append((file, frame.f_lineno))
            frame = frame.f_back
        runtime.trace.emit(Stack(frames))

    _signal.signal(QUESTION, answer)
    _signal.siginterrupt(QUESTION, False)


def is_installed(file: str) -> bool:
    return f"{os.sep}site-packages{os.sep}" in file or f"{os.sep}dist-packages{os.sep}" in file
