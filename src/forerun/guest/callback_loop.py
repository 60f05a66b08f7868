"""A loop that belongs to a library, which tells us of each iteration through a callback."""

from __future__ import annotations

from _thread import get_ident
from types import FrameType
from typing import TYPE_CHECKING

from .loop import HandoutCosts, Loop
from .runtime import Runtime
from .sources import Source

if TYPE_CHECKING:
    from collections.abc import Generator


def user_frame(runtime: Runtime, frame: FrameType | None) -> FrameType | None:
    """The user's frame behind a call. None where nothing may be skipped."""
    if get_ident() != runtime.thread or not runtime.settings.may_leap:
        return None
    while frame and frame.f_code.co_filename not in runtime.code.files:
        frame = frame.f_back
    return frame


class CallbackLoop:
    """It is shown at the user's line. `due` iterations may run before `refill` is called."""

    def __init__(
        self,
        runtime: Runtime,
        frame: FrameType,
        name: str,
        source: Source,
        item_s: float = 0.0,
    ) -> None:
        self.place = frame.f_code.co_filename, frame.f_lineno
        runtime.site(key := f"{self.place}:{name}", self.place)
        self.due = self._asked = 0
        self.loop = Loop(runtime, key, frame, lambda: source)
        self._strides: Generator[int] = self.loop.strides(  # type: ignore[assignment]
            lambda: self._asked - self.due, HandoutCosts(item_s, 0.0)
        )

    def refill(self) -> bool:
        """The source may be told to skip meanwhile. False once the loop has ended."""
        size = next(self._strides, 0)
        self._asked, self.due = self._asked + size, size
        return size > 0

    def tick(self) -> bool:
        """Called before each iteration."""
        going = self.due > 0 or self.refill()
        self.due -= going
        return going

    def close(self) -> None:
        while size := next(self._strides, 0):
            self._asked, self.due = self._asked + size, self.due + size
        del self._strides, self.loop  # They refer to us, and to the job's frame.

    def __enter__(self) -> CallbackLoop:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
