"""asyncio's tasks that wait for a semaphore, and its workers on a queue."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Coroutine
from itertools import cycle, islice
from time import monotonic
from types import FrameType
from typing import Any

from ..callback_loop import CallbackLoop, user_frame
from ..runtime import Runtime
from .backlog import LEAST_ROUNDS, Backlog
from .results import Repeated, each_bytes

MOST_KEPT = 200  # real results, to stand in for the others


class _Skipped(BaseException):
    """Thrown into a waiting task, which then ends with another's result."""


class _Line(Backlog):
    """It is timed from within the event loop, as its workers finish their items."""

    def __init__(self, runtime: Runtime, workers: int) -> None:
        super().__init__(workers)
        self.runtime = runtime
        self.rounds: CallbackLoop | None = None
        self.finished = 0
        self.upset_s: float | None = None  # when the last jump began, until its round is over

    def skip(self, count: int) -> None:
        """Ending the skipped tasks holds up the next round, so that counts among the skipped."""
        self.upset_s = self._net_s()
        super().skip(count - 1)

    def left(self) -> int | None:
        return None if (left := super().left()) is None else left - (self.upset_s is not None)

    def _net_s(self) -> float:
        return self.runtime.clock.read() - self.runtime.clock.overhead.now_s()

    def count(self, frame: FrameType) -> None:
        """One more item is finished."""
        size = self.size()
        if self.rounds is None and (size or 0) > LEAST_ROUNDS * self.workers:
            self.rounds, self.finished = CallbackLoop(self.runtime, frame, "tasks", self), 0
        if self.rounds and not size:
            self.close()
        elif self.rounds and self.finished % self.workers == 0:
            if self.upset_s is None:
                self.rounds.tick()
            else:
                self.runtime.clock.overhead.total_s += self._net_s() - self.upset_s
                self.upset_s = None
        self.finished += 1

    def close(self) -> None:
        rounds, self.rounds, self.upset_s = self.rounds, None, None
        if rounds:
            rounds.close()


class _Semaphore(_Line):
    def __init__(self, runtime: Runtime, workers: int) -> None:
        super().__init__(runtime, workers)
        self.waiting: dict[Any, _Task | None] = {}  # in their order
        self.is_plain = True  # each task waits once, so one that is skipped saves one turn
        self.results: list[Any] = []

    def size(self) -> int | None:
        return len(self.waiting) if self.is_plain else None

    def drop(self, count: int) -> None:
        tasks = list(islice(self.waiting, count))
        for task, result in zip(tasks, cycle(self.results)):
            del self.waiting[task]
            if task._fut_waiter and not task._fut_waiter.done():
                task._fut_waiter.set_exception(_Skipped(result))
        if tasks and self.rounds:
            filling = Repeated(self.results[-1], int(each_bytes(self.results) * len(tasks)))
            self.runtime.paddings.keep(self.rounds.loop.id, [filling])


class _Queue(_Line):
    def __init__(self, runtime: Runtime, queue: Any) -> None:
        super().__init__(runtime, 1)
        self.queue: Any = weakref.proxy(queue)
        self.consumers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.last_size, self.grew_s = 0, 0.0

    def took(self, task: Any, frame: FrameType) -> None:
        if self.queue.qsize() >= self.last_size:  # Something still adds work.
            self.grew_s = monotonic()
            self.close()
        self.last_size = self.queue.qsize()
        if task not in self.consumers:
            self.consumers.add(task)
            self.close()
            self.workers = len(self.consumers)
        elif monotonic() - self.grew_s > 0.2:
            self.count(frame)
            self.last_size = self.queue.qsize()

    def size(self) -> int | None:
        return int(self.queue.qsize())

    def drop(self, count: int) -> None:
        for _ in range(count):
            self.queue._get()
        self.queue._unfinished_tasks -= count


class _Task:
    def __init__(self, frame: FrameType) -> None:
        self.frame = frame  # that made it
        self.line: _Semaphore | None = None


class _Tasks:
    def __init__(self, runtime: Runtime, asyncio: dict[str, Any]) -> None:
        self.runtime, self.current = runtime, asyncio["current_task"]
        self.known: dict[Any, _Task] = {}
        self.lines: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    async def guarded(self, coroutine: Coroutine[Any, Any, Any], frame: FrameType) -> Any:
        own = self.known[self.current()] = _Task(frame)
        skipped = False
        try:
            result = await coroutine
            if own.line:
                own.line.results[:] = [*own.line.results[-MOST_KEPT:], result]
            return result
        except _Skipped as skip:
            skipped = True
            return skip.args[0]
        finally:
            self.known.pop(self.current(), None)
            if own.line and own.line.results and not skipped:
                own.line.count(frame)

    def before_acquiring(self, semaphore: Any, task: Any) -> _Semaphore:
        if semaphore not in self.lines:
            self.lines[semaphore] = _Semaphore(self.runtime, max(semaphore._value, 1))
        line: _Semaphore = self.lines[semaphore]
        own = line.waiting[task] = self.known.get(task)
        if own is None or own.line:
            line.is_plain = False
            if own and own.line:
                own.line.is_plain = False
        else:
            own.line = line
        return line


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    tasks, loop_kind = _Tasks(runtime, module), module["BaseEventLoop"]
    plain_create, plain_acquire = loop_kind.create_task, module["Semaphore"].acquire
    plain_take = module["Queue"].get_nowait

    @functools.wraps(plain_create)
    def create_task(loop: Any, coro: Any, **options: Any) -> Any:
        code = getattr(coro, "cr_code", None)
        is_users = code and (code.co_filename in runtime.code.files or "/tqdm/" in code.co_filename)
        if is_users and (frame := user_frame(runtime, sys._getframe(1))):
            coro = tasks.guarded(coro, frame)
        return plain_create(loop, coro, **options)

    @functools.wraps(plain_acquire)
    async def acquire(semaphore: Any) -> Any:
        if not tasks.known:
            return await plain_acquire(semaphore)
        line = tasks.before_acquiring(semaphore, task := tasks.current())
        try:
            return await plain_acquire(semaphore)
        finally:
            line.waiting.pop(task, None)

    @functools.wraps(plain_take)
    def get_nowait(queue: Any) -> Any:
        item = plain_take(queue)
        if tasks.known and user_frame(runtime, sys._getframe(1)):
            task = module["_get_running_loop"]() and tasks.current()
            if own := tasks.known.get(task):
                if queue not in tasks.lines:
                    tasks.lines[queue] = _Queue(runtime, queue)
                tasks.lines[queue].took(task, own.frame)
        return item

    loop_kind.create_task = create_task
    module["Semaphore"].acquire, module["Queue"].get_nowait = acquire, get_nowait
