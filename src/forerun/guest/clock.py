"""The time as the probe spends it, and as the real job would."""

from __future__ import annotations

from collections.abc import Callable


class Overhead:
    """A stopwatch for our own work, which the job would not do."""

    def __init__(self, read: Callable[[], float]) -> None:
        self.total_s = self._started_s = 0.0
        self._read, self._depth = read, 0

    def __enter__(self) -> None:
        if not self._depth:
            self._started_s = self._read()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.total_s += self._read() - self._started_s

    def now_s(self) -> float:
        return self.total_s + (self._read() - self._started_s if self._depth else 0.0)


class Clock:
    """`read` gives the real time: the monotonic clock, or a test's virtual one."""

    def __init__(self, read: Callable[[], float], deadline_s: float) -> None:
        self.read, self.deadline_s = read, deadline_s
        self.skipped_s = 0.0
        self.leaps = self.optional_leaps = 0  # the real job may stop before an optional one
        self.guesses = 0  # values that the stand-in for a GPU has made up
        self.begin_process()

    def begin_process(self) -> None:
        self.started_s, self.overhead = self.read(), Overhead(self.read)

    def now_s(self) -> float:
        """What the real job would read."""
        return self.read() + self.skipped_s - self.overhead.now_s()

    @property
    def budget_left_s(self) -> float:
        return max(self.deadline_s - self.read(), 0.0)
