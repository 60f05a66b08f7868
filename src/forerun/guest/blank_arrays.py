"""Arrays that are made blank and filled row by row take memory only as far as a loop has come."""

from __future__ import annotations

import ctypes
import mmap
from typing import Any

from .growth import Padding
from .scope import Place

LEAST_BYTES = 2**23


class BlankArrays:
    def __init__(self) -> None:
        self._first: dict[int, tuple[int, int]] = {}  # iterations run and bytes in use, by address

    def read(self, place: Place, ran: int) -> None:
        if _is_large_array(array := place.value) and array.ctypes.data not in self._first:
            self._first[array.ctypes.data] = ran, _resident_bytes(array)

    def unfilled(self, place: Place, ran: int, skipped: int) -> Padding | None:
        """The pages that the skipped iterations would have written to."""
        if not _is_large_array(array := place.value) or array.ctypes.data not in self._first:
            return None
        (start, first_bytes), used_bytes = self._first[array.ctypes.data], _resident_bytes(array)
        more_bytes = (used_bytes - first_bytes) / max(ran - start, 1) * skipped
        more_bytes = min(more_bytes, array.nbytes - used_bytes)
        return Padding(array, array, more_bytes, 1, len(array) - 1) if more_bytes > 0 else None


def _is_large_array(value: Any) -> bool:
    return type(value).__name__ == "ndarray" and value.nbytes > LEAST_BYTES and value.base is None


def _resident_bytes(array: Any) -> int:
    start = array.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
    pages = ctypes.create_string_buffer(array.nbytes // mmap.PAGESIZE)
    length = ctypes.c_size_t(len(pages) * mmap.PAGESIZE)
    if ctypes.CDLL(None).mincore(ctypes.c_void_p(start), length, pages):
        return int(array.nbytes)
    return (len(pages) - pages.raw.count(0)) * mmap.PAGESIZE
