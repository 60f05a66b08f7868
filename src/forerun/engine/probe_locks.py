"""Locks by which a probe in the background gives way to work that people wait for."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from forerun.config import home

STEP_ASIDE_S = 5.0


def _shares(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


class ProbeLocks:
    def __init__(self, host: str) -> None:
        self._folder, self._host = home() / "locks", host

    @contextmanager
    def in_front(self, wait_s: float = STEP_ASIDE_S) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):  # With no locks, nothing runs in the background either.
                stack.callback(os.close, wanted := self._open("wanted"))
                until_s = time.monotonic() + wait_s
                while not _shares(wanted) and time.monotonic() < until_s:
                    time.sleep(0.01)
                while self.is_held("behind") and time.monotonic() < until_s:
                    time.sleep(0.05)
            yield

    def take(self, name: str) -> int | None:
        """A descriptor that holds the lock until it is closed, or None if another has it."""
        descriptor = self._open(name)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            return None
        return descriptor

    def is_held(self, name: str) -> bool:
        if not self.path(name).exists():
            return False
        if (descriptor := self.take(name)) is not None:
            os.close(descriptor)
        return descriptor is None

    def path(self, name: str) -> Path:
        return self._folder / f"{self._host}-{name}"

    def _open(self, name: str) -> int:
        self._folder.mkdir(exist_ok=True)
        return os.open(self.path(name), os.O_RDWR | os.O_CREAT, 0o600)
