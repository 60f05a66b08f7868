"""What the user's code has done with one queue, and how to pass over its items."""

from __future__ import annotations

import threading
import weakref
from typing import Any

from ..running import RunningLoop
from .backlog import LEAST_ROUNDS


class Use:
    """Of a `queue.Queue`. It is handed its queue, so as not to keep that alive."""

    def __init__(self) -> None:
        self.consumers: set[threading.Thread] = set()
        self.gets = self.puts = self.wanted = 0
        self.dropped = 0
        self.collected = 0  # by the main thread
        self.fed_s = 0.0  # when the main thread last put something in
        self.reached = threading.Event()
        self.calls = LoopCalls()

    def workers(self) -> list[Any]:
        return list(self.consumers)

    def taken(self, queue: Any) -> int:
        return self.gets

    def is_long(self, queue: Any) -> bool:
        return queue.qsize() > LEAST_ROUNDS * len(self.workers()) > 0

    def is_bounded(self, queue: Any) -> bool:
        return bool(queue.maxsize > 0)

    def hides_work(self) -> bool:
        """True where its length and pace don't tell how long its workers will take."""
        return False

    def await_more(self, timeout_s: float) -> None:
        self.reached.wait(timeout_s)
        self.reached.clear()

    def drop(self, queue: Any, count: int) -> int:
        """Returns how many items it took out."""
        with queue.mutex:
            for _ in range(count := min(count, len(queue.queue))):
                queue._get()
            queue.unfinished_tasks -= count
            queue.not_full.notify_all()
        self.dropped += count
        return count

    def contents(self, queue: Any) -> Any:
        """Where a jump can add results itself."""
        return queue.queue

    def make_up(self, queue: Any, tasks: Use, taken: int) -> None:
        """For the results of the tasks that were dropped, after `taken` had run."""
        queue.unfinished_tasks = max(queue.unfinished_tasks, len(queue.queue))


class LoopCalls:
    """Counts a loop's calls of `get` or `put`, to tell how many its jumps have left out."""

    def __init__(self) -> None:
        self.loop: weakref.ref[RunningLoop] | None = None
        self.count = self.skipped = 0

    def left_out(self, loop: RunningLoop) -> int:
        """Since the last call."""
        if self.loop is None or self.loop() is not loop:
            self.loop, self.count, self.skipped = weakref.ref(loop), 0, loop.skipped
        self.count += 1
        if not (more := loop.skipped - self.skipped):
            return 0
        self.skipped += more
        ran = (loop.bound or 0) - (loop.source.left() or 0) - self.skipped
        return round(more * whole_ratio(self.count / max(ran, 1)))


def whole_ratio(ratio: float) -> float:
    return round(ratio) if ratio > 0.7 else ratio
