"""The job's own threads, which take their work from a `queue.Queue`.

While the main thread waits for them, it times the queue and takes skipped items out of it.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from _thread import get_ident
from collections.abc import Callable
from time import monotonic, sleep
from types import FrameType
from typing import Any

from ..callback_loop import CallbackLoop, user_frame
from ..runtime import Runtime
from .backlog import LEAST_ROUNDS, Backlog

LOOK_S = 0.02


class _Use:
    """What the user's code has done with one queue."""

    def __init__(self) -> None:
        self.consumers: set[threading.Thread] = set()
        self.gets = self.puts = self.wanted = 0
        self.fed_s = 0.0  # when the main thread last put something in
        self.reached = threading.Event()


class _Line(Backlog):
    def __init__(self, queue: Any, uses: dict[Any, _Use]) -> None:
        self.queue, self.use = queue, uses.pop(queue)
        super().__init__(len(self.use.consumers))
        self.others, self.puts = uses, self.use.puts

    def size(self) -> int | None:
        """Workers that add work, or a slower stage behind this one, hide the end."""
        behind = any(_is_long(queue, use) for queue, use in self.others.items())
        return None if behind or self.use.puts > self.puts else len(self.queue.queue)

    def drop(self, count: int) -> None:
        with self.queue.mutex:
            for _ in range(count := min(count, len(self.queue.queue))):
                self.queue._get()
            self.queue.unfinished_tasks -= count

    def roots(self) -> dict[str, Any]:
        return {f"queue{n}": queue.queue for n, queue in enumerate(self._outputs())}

    def finish(self, skipped: int) -> None:
        for queue in self._outputs():
            queue.unfinished_tasks = max(queue.unfinished_tasks, len(queue.queue))

    def _outputs(self) -> list[Any]:
        return [queue for queue, use in self.others.items() if not use.gets]


class _Queues:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.uses: weakref.WeakKeyDictionary[Any, _Use] = weakref.WeakKeyDictionary()

    def use_of(self, queue: Any, frame: FrameType) -> _Use | None:
        if frame.f_code.co_name.endswith("_nowait") and frame.f_back:
            frame = frame.f_back
        if frame.f_code.co_filename not in self.runtime.code.files:
            return None
        return self.uses.get(queue) or self.uses.setdefault(queue, _Use())

    def is_fed_too_fast(self) -> bool:
        """Items that a jump did not put in would be missing from the backlog."""
        return any(
            not queue.maxsize
            and monotonic() - use.fed_s < 1
            and len(queue.queue) > LEAST_ROUNDS * (len(use.consumers) or sys.maxsize)
            for queue, use in list(self.uses.items())
        )

    def consumers(self) -> list[threading.Thread]:
        return [thread for use in list(self.uses.values()) for thread in list(use.consumers)]

    def wait(self, frame: FrameType, is_over: Callable[[], bool]) -> None:
        """Until the job's own wait is over, or has no backlog ahead of it."""
        if user_frame(self.runtime, frame) is not frame:
            return
        while not is_over():
            filled = [
                (q, u) for q, u in list(self.uses.items()) if u.fed_s and q.qsize() > LEAST_ROUNDS
            ]
            if not filled:
                return
            sleep(LOOK_S)  # The workers may still be starting.
            if long := [queue for queue, use in filled if _is_long(queue, use)]:
                self._drain(
                    _Line(max(long, key=lambda q: q.qsize()), dict(self.uses)), frame, is_over
                )
                return

    def _drain(self, line: _Line, frame: FrameType, is_over: Callable[[], bool]) -> None:
        use = line.use
        with CallbackLoop(self.runtime, frame, "queue", line) as rounds:
            use.wanted = use.gets
            while rounds.refill():
                use.wanted += rounds.due * line.workers
                while use.gets < use.wanted:
                    if is_over() or not line.queue.qsize():
                        rounds.due = -((use.gets - use.wanted) // line.workers)
                        return
                    use.reached.wait(LOOK_S)
                    use.reached.clear()
                rounds.due = 0


def _is_long(queue: Any, use: _Use) -> bool:
    return bool(use.consumers) and len(queue.queue) > LEAST_ROUNDS * len(use.consumers)


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    queues, kind = _Queues(runtime), module["Queue"]
    plain_get, plain_put, plain_join = kind.get, kind.put, kind.join
    plain_thread_join = threading.Thread.join

    @functools.wraps(plain_get)
    def get(queue: Any, block: bool = True, timeout: float | None = None) -> Any:
        use = get_ident() != runtime.thread and queues.use_of(queue, sys._getframe(1))
        if use:
            use.consumers.add(threading.current_thread())
        item = plain_get(queue, block, timeout)
        if use:
            use.gets += 1
            if use.gets == use.wanted:
                use.reached.set()
        return item

    @functools.wraps(plain_put)
    def put(queue: Any, item: Any, block: bool = True, timeout: float | None = None) -> Any:
        if use := queues.use_of(queue, sys._getframe(1)):
            use.puts += 1
            if get_ident() == runtime.thread:
                use.fed_s = monotonic()
        return plain_put(queue, item, block, timeout)

    @functools.wraps(plain_join)
    def join(queue: Any) -> None:
        queues.wait(sys._getframe(1), lambda: not queue.unfinished_tasks)
        plain_join(queue)

    @functools.wraps(plain_thread_join)
    def thread_join(thread: threading.Thread, timeout: float | None = None) -> None:
        if timeout is None and queues.uses:
            queues.wait(sys._getframe(1), lambda: not thread.is_alive())
        plain_thread_join(thread, timeout)

    kind.get, kind.put, kind.join = get, put, join
    threading.Thread.join = thread_join  # type: ignore[method-assign,assignment]
    runtime.queues = queues
