"""Work that a job hands over now and waits for later. It is held back until the wait.

A job that goes on to something else instead has it released to the real pool after a moment.
"""

from __future__ import annotations

import functools
import threading
from _thread import get_ident
from collections.abc import Callable, Iterable, Iterator
from time import monotonic, sleep
from types import FrameType
from typing import Any, NamedTuple

from ..runtime import Runtime
from ..sites import LoopSite
from . import calls
from .batch import Batch, PoolWork

PAUSE_S = 0.25
PATIENT_S = 5.0  # a shorter timeout is a poll
OVERLAP = 4  # beyond this ratio, the sum of two times is near enough to the larger


class Deferred:
    """There is one at a time, as tasks from two lines may need each other."""

    def __init__(self, runtime: Runtime, site: LoopSite, work: PoolWork) -> None:
        self.runtime, self.site, self.work = runtime, site, work
        self.lock = threading.RLock()
        self.made_s = self.added_s = monotonic()
        if runtime.deferred:
            runtime.deferred.release()
        runtime.deferred = self
        threading.Thread(target=self._watch, daemon=True).start()

    def release(self) -> None:
        with self.lock:
            if self._claim():
                self._pass_on()

    def settle(self) -> None:
        if get_ident() != self.runtime.thread:
            self.release()
        elif self._claim():
            self._sample()

    def _pass_on(self) -> None:
        raise NotImplementedError

    def _sample(self) -> None:
        raise NotImplementedError

    def _claim(self) -> bool:
        with self.lock:
            waiting = self.runtime.deferred is self
            if waiting:
                self.runtime.deferred = None
            return waiting

    def _watch(self) -> None:
        while self.runtime.deferred is self:
            if monotonic() - self.added_s > PAUSE_S:
                self.site.short_runs = calls.SHORT_CALLS
                self.release()
            sleep(PAUSE_S / 5)


class Held(NamedTuple):
    task: tuple[Callable[..., Any], Any, Any]
    deliver: Callable[[bool, Any], None]  # whether it succeeded, and its result or error
    release: Callable[[], None]


class Submissions(Deferred):
    """Tasks that come one by one, each with a future."""

    def __init__(self, runtime: Runtime, site: LoopSite, work: PoolWork, pool: object) -> None:
        self.pool = pool
        self.held: list[Held] = []
        super().__init__(runtime, site, work)

    def add(self, held: Held) -> None:
        with self.lock:
            self.held.append(held)
            self.added_s = monotonic()
            if self.runtime.deferred is not self:
                self._pass_on()

    def _pass_on(self) -> None:
        held, self.held = self.held, []
        for each in held:
            each.release()

    def _sample(self) -> None:
        work = self.work._replace(items=[each.task for each in self.held])
        batch = Batch(self.runtime, self.site, work, self.made_s)
        for each, outcome in zip(self.held, calls.timed(self.site, batch.run)):
            each.deliver(*outcome)
        batch.hold(lambda outcome: outcome[1])


class Stream(Deferred):
    """The results of a lazy map. `plain` starts the real one."""

    def __init__(
        self, runtime: Runtime, site: LoopSite, work: PoolWork, plain: Callable[[], Iterable[Any]]
    ) -> None:
        self.plain = plain
        self.batch: Batch | None = None
        self.__forerun_items__: Iterator[Any] = iter(())
        super().__init__(runtime, site, work._replace(streams=True))

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        if self.runtime.deferred is self:
            loop = self.runtime.innermost()
            # A loop that may leave early would not wait for every task.
            leaves = loop and loop.started_s > self.made_s and loop.site.exits
            self.release() if leaves else self.settle()
        try:
            with self.lock:
                return next(self.__forerun_items__)
        except StopIteration:
            self._end()
            raise

    def next(self, timeout: float | None = None) -> Any:
        return next(self)

    def _pass_on(self) -> None:
        self.__forerun_items__ = iter(self.plain())

    def _sample(self) -> None:
        self.batch = Batch(self.runtime, self.site, self.work, self.made_s)
        self.__forerun_items__ = iter(calls.timed(self.site, self.batch.run))
        self.ready_s = self.runtime.clock.now_s()

    def _end(self) -> None:
        batch, self.batch = self.batch, None
        if batch and get_ident() == self.runtime.thread:
            batch.hold()
            ratio = (self.runtime.clock.now_s() - self.ready_s) / (self.ready_s - batch.began_s)
            if 1 / OVERLAP < ratio < OVERLAP and self.ready_s - batch.began_s > 1:
                self.runtime.trace.note("pool_consumer", self.site.file, self.site.line)


class Promise(Deferred):
    """The result of `map_async`. `finished` makes one from the values. Asking about it waits."""

    def __init__(
        self,
        runtime: Runtime,
        site: LoopSite,
        work: PoolWork,
        plain: Callable[[], Any],
        finished: Callable[[bool, Any], Any],
    ) -> None:
        self.plain, self.finished, self.result = plain, finished, None
        super().__init__(runtime, site, work)

    def __getattr__(self, name: str) -> Any:
        self.settle()
        with self.lock:
            return getattr(self.result, name)

    def _pass_on(self) -> None:
        self.result = self.plain()

    def _sample(self) -> None:
        try:
            outcome: tuple[bool, Any] = True, calls.gather(self.runtime, self.site, self.work)
        except Exception as error:
            outcome = False, error
        self.result = self.finished(*outcome)


def holder(
    runtime: Runtime, frame: FrameType, pool: object, work: Callable[[], PoolWork]
) -> Submissions | None:
    """Where a task submitted from this frame is to be held; None if it goes straight on."""
    current, place = runtime.deferred, (frame.f_code.co_filename, frame.f_lineno)
    if place[0] not in runtime.code.files:
        return None
    if isinstance(current, Submissions) and current.pool is pool:
        if (current.site.file, current.site.line) == place:
            return current
        current.release()
        return None
    site = calls.site_of(runtime, frame)
    if site is None or calls.is_quiet(site):
        return None
    return Submissions(runtime, site, work(), pool)


def settling(
    runtime: Runtime, wait: Callable[..., Any], is_patient: Callable[..., bool]
) -> Callable[..., Any]:
    """`wait`, after the held work has run. `is_patient` gets the same arguments."""

    @functools.wraps(wait)
    def settled(*arguments: Any, **keywords: Any) -> Any:
        if (current := runtime.deferred) is not None:
            current.settle() if is_patient(*arguments, **keywords) else current.release()
        return wait(*arguments, **keywords)

    return settled


def waits_for_all(
    _: Any = None, timeout: float | None = None, return_when: str = "ALL", **_named: Any
) -> bool:
    return (timeout is None or timeout > PATIENT_S) and return_when != "FIRST_COMPLETED"
