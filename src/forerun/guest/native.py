"""What Python lets us do only through C. A layout is checked before it is trusted."""

from __future__ import annotations

import ctypes
import itertools
import sys
from types import FrameType
from typing import Any

_WORD = ctypes.sizeof(ctypes.c_ssize_t)


def _field(item: object, index: int) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.from_address(id(item) + object.__basicsize__ + index * _WORD)


def set_enumerate_count(iterator: Any, count: int) -> None:
    field = _field(iterator, 0)
    if field.value == iterator.__reduce__()[1][1] and count < sys.maxsize:
        field.value = count


def islice_left(iterator: object) -> int | None:
    """How many more items a slice with a stop and a step of one will take."""
    known = itertools.islice("", 3, 11, 2)
    if [_field(known, index).value for index in (1, 2, 3)] != [3, 11, 2]:
        return None
    upcoming, stop, step = (_field(iterator, index).value for index in (1, 2, 3))
    return stop - upcoming if step == 1 and stop >= 0 else None


def read_locals(frame: FrameType) -> dict[str, Any]:
    live = frame.f_locals
    variables = dict(live)
    _forget(frame, live)
    return variables


def write_local(frame: FrameType, name: str, value: object) -> None:
    live = frame.f_locals
    live[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    _forget(frame, live)


def _forget(frame: FrameType, live: dict[str, Any]) -> None:
    """Before 3.13 a function's frame keeps the copy it gave us, and so keeps old batches alive."""
    is_function = frame.f_code.co_flags & 1
    # The frame, our caller, this call and getrefcount; any more, and the job holds `locals()`.
    if sys.version_info < (3, 13) and is_function and sys.getrefcount(live) <= _OUR_REFERENCES:
        live.clear()


# Before 3.11 the caller's stack holds an argument too.
_OUR_REFERENCES = 5 if sys.version_info < (3, 11) else 4
