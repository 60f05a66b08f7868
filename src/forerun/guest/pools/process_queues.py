"""The job's own processes, which take their work from a `multiprocessing.Queue`.

Each tells what it does with a queue by an empty file, since it may have been spawned.
"""

from __future__ import annotations

import functools
import os
import pickle
import sys
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, cycle
from queue import Empty
from time import monotonic, sleep
from typing import Any, cast

from ..runtime import Runtime
from . import labels
from .queue_use import Use, whole_ratio
from .queues import Queues
from .results import MOST_RELABELLED

LOOK_S = 0.002
LONG_S = 2.0  # a loop that feeds a queue for this long is likely to jump
MOST_COPIED_BYTES = 2**31
EXAMPLES = 8  # of results
FIRST_TASKS = 256  # among which are those of the examples
LIGHT_BYTES = 512
# What a process does: it takes items, adds some, adds them in a loop that may jump, has jumped.
GETS, PUTS, STREAMS, LEAPT = "gets", "puts", "streams", "leapt"


class _SharedUse(Use):
    def __init__(self, queue: Any, runtime: Runtime, get: Callable[..., Any]) -> None:
        super().__init__()
        name = str(queue._rlock._semlock.name or id(queue._rlock)).strip("/")
        self.folder = os.path.join(runtime.trace.channel, "queues", name)
        self.get, self.told = get, set[str]()
        self.first_tasks: list[Any] = []
        self.dropped_tasks: list[Any] = []
        self.owed = 0  # results that `made_up` has yet to give
        self.made_up: Iterator[Any] = iter(())

    def tell(self, role: str) -> None:
        if (name := f"{role}.{os.getpid()}") not in self.told:
            self.told.add(name)
            with suppress(OSError):
                os.makedirs(self.folder, exist_ok=True)
                os.mknod(os.path.join(self.folder, name))

    def others(self, role: str) -> set[int]:
        names = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        return {int(n.partition(".")[2]) for n in names if n.startswith(role)} - {os.getpid()}

    def workers(self) -> list[Any]:
        pids = self.others(GETS)
        children = list(sys.modules["multiprocessing.process"]._children)
        return [child for child in children if child.pid in pids] + super().workers()

    def taken(self, queue: Any) -> int:
        return int(self.puts - self.dropped - queue.qsize())

    def is_bounded(self, queue: Any) -> bool:
        return bool(queue._maxsize < sys.modules["multiprocessing.synchronize"].SEM_VALUE_MAX)

    def hides_work(self) -> bool:
        return bool(self.others(PUTS) or self.others(LEAPT))

    def await_more(self, timeout_s: float) -> None:
        sleep(LOOK_S)

    def drop(self, queue: Any, count: int) -> int:
        """What the workers take meanwhile is part of the count."""
        left, dropped = max(queue.qsize() - count, 0), 0
        with suppress(Empty, IndexError):
            while queue.qsize() > left:
                if len(queue._buffer) > left + 1:  # It has yet to be sent.
                    task = queue._buffer.popleft()
                    queue._sem.release()
                else:
                    task = self.get(queue, True, 1.0)
                if len(self.dropped_tasks) < MOST_RELABELLED and _is_light(task):
                    self.dropped_tasks.append(task)
                dropped += 1
                getattr(queue, "task_done", int)()
        self.dropped += dropped
        return dropped

    def contents(self, queue: Any) -> Any:
        return None

    def make_up(self, queue: Any, tasks: Use, taken: int) -> None:
        # Each worker may be at a task, have taken its sign to stop, or have sent one of its own.
        made, workers = queue.qsize() + self.collected, len(tasks.workers())
        if not self.others(PUTS) or made <= workers or not isinstance(tasks, _SharedUse):
            return
        ratio = 1 if taken - 2 * workers <= made <= taken else made / taken
        real: list[Any] = []
        with suppress(Empty):
            while len(real) < EXAMPLES and queue.qsize() > workers:
                real.append(self.get(queue, True, 1.0))
        if real:
            count = round(tasks.dropped * whole_ratio(ratio))
            copies = _copies(real, count, tasks.first_tasks, tasks.dropped_tasks)
            self.made_up, tasks.dropped_tasks = chain(self.made_up, real, copies), []
            self.owed += len(real) + count


def _is_light(task: Any) -> bool:
    """Keeping a task must not keep its data."""
    return all(sys.getsizeof(leaf) < LIGHT_BYTES for _, leaf in labels.leaves(task))


def _copies(real: list[Any], count: int, ran: list[Any], dropped: list[Any]) -> Iterator[Any]:
    """Each takes memory of its own. Where results repeat their task, it gets a dropped one."""
    examples = cycle([pickle.dumps(result) for result in real])
    places = labels.find_unpaired(ran, real) if ran else {}

    def copy(number: int) -> Any:
        result = pickle.loads(next(examples))
        with suppress(LookupError, TypeError):
            return labels.relabelled(result, dropped[number], places)
        return result

    return map(copy, range(count))


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    queues, kind = cast(Queues, runtime.queues), module["Queue"]
    plain_init, plain_get, plain_size = kind.__init__, kind.get, kind.qsize
    plain_empty = kind.empty
    process = sys.modules["multiprocessing.process"].BaseProcess

    def use_of(queue: Any) -> _SharedUse | None:
        new = functools.partial(_SharedUse, queue, runtime, plain_get)
        return cast("_SharedUse | None", queues.use_of(queue, sys._getframe(2), new))

    @functools.wraps(plain_init)
    def init(queue: Any, *arguments: Any, **keywords: Any) -> None:
        plain_init(queue, *arguments, **keywords)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__package__") == "multiprocessing":
            frame = frame.f_back
        if frame.f_code.co_filename in runtime.code.files:
            queues.uses[queue] = _SharedUse(queue, runtime, plain_get)

    def is_ours(queue: Any) -> bool:
        return queue._opid == os.getpid() and get_ident() == runtime.thread

    @functools.wraps(plain_get)
    def get(queue: Any, block: bool = True, timeout: float | None = None) -> Any:
        if (use := use_of(queue)) is None:
            return plain_get(queue, block, timeout)
        if not is_ours(queue):
            use.tell(GETS)
            if runtime.clock.leaps:
                use.tell(LEAPT)
            return plain_get(queue, block, timeout)
        queues.collect(queue, use, sys._getframe(1), waits=block)
        if use.owed:
            use.owed -= 1
            return next(use.made_up)
        item = plain_get(queue, block, timeout)
        # The workers account for the time that the loop waits for them.
        loop, is_due = runtime.innermost(), not use.collected & (use.collected - 1)
        if loop and is_due and (use.others(STREAMS) or use.others(LEAPT)):
            loop.hold()
        return item

    def putting(plain: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(plain)
        def put(queue: Any, obj: Any, block: bool = True, timeout: float | None = None) -> None:
            if use := use_of(queue):
                use.puts += 1
                if is_ours(queue):
                    use.fed_s = monotonic()
                    if use.puts <= FIRST_TASKS and _is_light(obj):
                        use.first_tasks.append(obj)
                elif queue._opid != os.getpid():
                    _report(runtime, use, queue, obj, plain)
            plain(queue, obj, block, timeout)

        return put

    @functools.wraps(plain_size)
    def qsize(queue: Any) -> int:
        return int(plain_size(queue) + getattr(use_of(queue), "owed", 0))

    @functools.wraps(plain_empty)
    def empty(queue: Any) -> bool:
        return bool(plain_empty(queue)) and not getattr(use_of(queue), "owed", 0)

    joinable, plain_process_join = module["JoinableQueue"], process.join
    plain_join = joinable.join

    @functools.wraps(plain_join)
    def join(queue: Any) -> None:
        queues.wait(sys._getframe(1), queue._unfinished_tasks._semlock._is_zero)
        plain_join(queue)

    @functools.wraps(plain_process_join)
    def process_join(child: Any, timeout: float | None = None) -> None:
        if timeout is None and queues.uses:
            queues.wait(sys._getframe(1), lambda: not child.is_alive())
        plain_process_join(child, timeout)

    kind.__init__, kind.empty = init, empty
    kind.get, kind.put, kind.qsize = get, putting(kind.put), qsize
    joinable.put, joinable.join, process.join = putting(joinable.put), join, process_join


def _report(runtime: Runtime, use: _SharedUse, queue: Any, item: Any, put: Any) -> None:
    """In a worker. What the jumps of its loop left out is sent as copies of this item."""
    use.tell(PUTS)
    loop = runtime.innermost() if get_ident() == runtime.thread else None
    if runtime.clock.leaps:
        use.tell(LEAPT)
    if loop is None or use.is_bounded(queue):
        return
    count = use.calls.left_out(loop)
    if not use.calls.count & (use.calls.count - 1):
        each_s = (runtime.clock.read() - loop.started_s) / use.calls.count
        if each_s * (loop.source.left() or 0) > LONG_S:
            use.tell(STREAMS)
    if count and count * len(pickle.dumps(item)) > MOST_COPIED_BYTES:
        runtime.trace.note("short_container", loop.site.file, loop.site.line)
    elif count:
        with runtime.clock.overhead:
            for _ in range(count):
                put(queue, item)
