"""Move a compressor through its input, since the start of an archive says little of the rest."""

import ctypes
import math
import os
import time
from itertools import pairwise
from typing import NamedTuple

from forerun.estimators.progress.offsets import OpenFile, offset_bytes
from forerun.estimators.progress.pace import Gauge, Pace

STOP_S = 0.25
_PIDFD_GETFD = 438  # on every architecture


class _Stop(NamedTuple):
    cost_s: float  # of a byte
    skipped_bytes: int  # after it


class InputSampler:
    """Spends `allowed_s` on stops spread evenly over the file."""

    def __init__(self, file: OpenFile, allowed_s: float) -> None:
        self.over = False
        self._file = file
        self._from_s = self._arrived_s = time.monotonic()
        self._until_s = self._from_s + allowed_s
        self._arrived_bytes = offset_bytes(file.pid, file.fd)
        self._stops: list[_Stop] = []
        self._fd = _borrow(file.pid, file.fd)

    @property
    def skipped(self) -> bool:
        return any(stop.skipped_bytes for stop in self._stops)

    def look(self) -> None:
        now_s, position = time.monotonic(), os.lseek(self._fd, 0, os.SEEK_CUR)
        read_bytes, left_bytes = position - self._arrived_bytes, self._file.size_bytes - position
        if self.over or now_s - self._arrived_s < STOP_S or read_bytes <= 0 or left_bytes <= 0:
            return
        spent_s = now_s - self._arrived_s
        stops_left = math.floor((self._until_s - now_s) / spent_s)
        # Half a stretch is left after the last stop, as a fast one would run off the file's end.
        skipped_bytes = max(int(left_bytes / (stops_left + 0.5)) - read_bytes, 0)
        if stops_left < 1:
            self.over, skipped_bytes = True, left_bytes
        elif skipped_bytes:
            position = os.lseek(self._fd, skipped_bytes, os.SEEK_CUR)
        self._stops.append(_Stop(spent_s / read_bytes, skipped_bytes))
        self._arrived_s, self._arrived_bytes = now_s, position

    def pace(self, now_s: float) -> Pace:
        stops = list(self._stops)
        if not self.over:  # The job has ended, or was stopped short of the file's end.
            unread_bytes = self._file.size_bytes - os.lseek(self._fd, 0, os.SEEK_CUR)
            stops.append(_Stop(stops[-1].cost_s, max(unread_bytes, 0)))
        gaps = list(pairwise([*stops, stops[-1]]))
        name = os.path.basename(self._file.path)
        return Pace(
            gauge=Gauge(name=f"its pace at {len(self._stops)} places in {name}"),
            from_s=self._from_s,
            to_s=now_s,
            left_s=sum(a.skipped_bytes * (a.cost_s + b.cost_s) / 2 for a, b in gaps),
            error_s=math.hypot(
                *(a.skipped_bytes * (a.cost_s - b.cost_s) / 2**0.5 for a, b in gaps)
            ),
        )

    def close(self) -> None:
        os.close(self._fd)


def _borrow(pid: int, fd: int) -> int:
    """A descriptor that shares its offset with the job's. Needs Linux 5.6 and leave to trace."""
    handle = os.pidfd_open(pid)
    try:
        borrowed: int = ctypes.CDLL(None, use_errno=True).syscall(_PIDFD_GETFD, handle, fd, 0)
    finally:
        os.close(handle)
    if borrowed < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return borrowed
