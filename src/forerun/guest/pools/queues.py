"""The job's own threads or processes, which take their work from a queue.

While the main thread waits for them, it times the queue and takes skipped items out of it. Where it
collects their results in a loop of known length, that loop jumps, and the queue is kept in step.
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
from ..sources import FEW_ITEMS
from .backlog import KEPT_ROUNDS, LEAST_ROUNDS, Backlog
from .queue_use import Use, whole_ratio

LOOK_S = 0.02
START_S = 5.0  # for processes to come to their queue
LATE_S = 1.0  # for the next of them, or the next task


class _Line(Backlog):
    def __init__(self, queue: Any, uses: dict[Any, Use]) -> None:
        self.queue, self.use = queue, uses.pop(queue)
        super().__init__(len(self.use.workers()))
        self.others, self.puts = uses, self.use.puts

    def size(self) -> int | None:
        """Workers that add work, or a slower stage behind this one, hide the end."""
        behind = any(use.is_long(queue) for queue, use in self.others.items())
        hidden = behind or self.use.puts > self.puts or self.use.hides_work()
        return None if hidden else self.queue.qsize()

    def drop(self, count: int) -> None:
        """The workers take the last of them, so that the next sample starts as a task does."""
        left = max(self.queue.qsize() - count, 0)
        self.use.drop(self.queue, max(count - 1, 0))
        until_s = monotonic() + LATE_S
        while self.queue.qsize() > left and monotonic() < until_s:
            sleep(0.001)
        self.use.drop(self.queue, max(self.queue.qsize() - left, 0))

    def roots(self) -> dict[str, Any]:
        return {f"queue{n}": use.contents(queue) for n, (queue, use) in enumerate(self._outputs())}

    def finish(self, skipped: int) -> None:
        for queue, use in self._outputs():
            use.make_up(queue, self.use, max(self.use.taken(self.queue), 1))
        self.use.puts, self.use.dropped = self.use.puts - self.use.dropped, 0

    def _outputs(self) -> list[tuple[Any, Use]]:
        return [(queue, use) for queue, use in self.others.items() if not use.workers()]


class Queues:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.uses: weakref.WeakKeyDictionary[Any, Use] = weakref.WeakKeyDictionary()

    def use_of(self, queue: Any, frame: FrameType, new: Callable[[], Use] = Use) -> Use | None:
        if frame.f_code.co_name.endswith("_nowait") and frame.f_back:
            frame = frame.f_back
        if frame.f_code.co_filename not in self.runtime.code.files:
            return None
        return self.uses.get(queue) or self.uses.setdefault(queue, new())

    def is_fed_too_fast(self) -> bool:
        """Items that a jump did not put in would be missing from the backlog."""
        return any(
            not use.is_bounded(queue) and monotonic() - use.fed_s < 1 and use.is_long(queue)
            for queue, use in list(self.uses.items())
        )

    def consumers(self) -> list[Any]:
        uses = (use for use in list(self.uses.values()) if not use.hides_work())
        return [worker for use in uses for worker in use.workers()]

    def collect(self, results: Any, use: Use, frame: FrameType, *, waits: bool) -> None:
        """Called before the main thread takes an item."""
        use.collected += 1
        loop = self.runtime.innermost()
        # A short loop may be over the workers, and take all that each one sends.
        if loop and (loop.bound or loop.source.left() or 0) > FEW_ITEMS:
            if count := use.calls.left_out(loop):
                with self.runtime.clock.overhead:
                    self._keep_step(results, use, count)
        elif waits and not use.fed_s and not use.is_bounded(results) and use.collected == 1:
            self.wait(frame, lambda: False)

    def _keep_step(self, results: Any, use: Use, count: int) -> None:
        """Takes out the results that a jump did not collect, or else the tasks behind them."""
        made = use.collected + use.dropped + results.qsize()
        fed = [(q, u) for q, u in list(self.uses.items()) if u.fed_s and u.workers()]
        if not fed or use.fed_s:
            return
        count -= use.drop(results, min(count, max(results.qsize() - 1, 0)))
        queue, tasks = max(fed, key=lambda pair: pair[0].qsize())
        workers = len(tasks.workers())
        each = whole_ratio(max(tasks.taken(queue) - workers, 1) / made)
        tasks.drop(queue, min(round(count * each), max(queue.qsize() - KEPT_ROUNDS * workers, 0)))

    def wait(self, frame: FrameType, is_over: Callable[[], bool]) -> None:
        """Until the job's own wait is over, or has no backlog ahead of it."""
        if user_frame(self.runtime, frame) is not frame:
            return
        since_s, before = monotonic(), -1
        while not is_over():
            filled = [
                (q, u) for q, u in list(self.uses.items()) if u.fed_s and q.qsize() > LEAST_ROUNDS
            ]
            workers = sum(len(use.workers()) for _, use in filled)
            since_s = since_s if workers == before else monotonic()
            if not filled or (not workers and monotonic() > since_s + START_S):
                return
            children = getattr(sys.modules.get("multiprocessing.process"), "_children", ())
            all_came = workers >= len(children) or monotonic() > since_s + LATE_S
            long = [queue for queue, use in filled if use.is_long(queue)]
            if long and workers == before and all_came:
                line = _Line(max(long, key=lambda q: q.qsize()), dict(self.uses))
                self._drain(line, frame, is_over)
                return
            before = workers
            sleep(LOOK_S)  # The workers may still be starting.

    def _drain(self, line: _Line, frame: FrameType, is_over: Callable[[], bool]) -> None:
        use, queue = line.use, line.queue
        with CallbackLoop(self.runtime, frame, "queue", line) as rounds:
            use.wanted = taken = use.taken(queue)
            while rounds.refill():
                # The workers go on while we look and jump, and that time is no part of a sample.
                use.wanted += rounds.due * line.workers + use.taken(queue) - taken
                while (taken := use.taken(queue)) < use.wanted:
                    if is_over() or not queue.qsize():
                        rounds.due = -((taken - use.wanted) // line.workers)
                        return
                    use.await_more(LOOK_S)
                rounds.due = 0


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    queues, kind = Queues(runtime), module["Queue"]
    plain_get, plain_put, plain_join = kind.get, kind.put, kind.join
    plain_thread_join = threading.Thread.join

    @functools.wraps(plain_get)
    def get(queue: Any, block: bool = True, timeout: float | None = None) -> Any:
        use = queues.use_of(queue, sys._getframe(1))
        if use and get_ident() == runtime.thread:
            queues.collect(queue, use, sys._getframe(1), waits=block)
            return plain_get(queue, block, timeout)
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
