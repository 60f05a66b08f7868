"""The executors of `concurrent.futures`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ..runtime import Runtime
from . import calls, deferred
from .batch import PoolWork
from .task import attempt, spread


def adapt_waits(module: dict[str, Any], runtime: Runtime) -> None:
    for name in ("as_completed", "wait"):
        module[name] = deferred.settling(runtime, module[name], deferred.waits_for_all)
    for name in ("result", "exception"):
        future = module["Future"]
        setattr(
            future, name, deferred.settling(runtime, getattr(future, name), deferred.waits_for_all)
        )


def adapt_executor(module: dict[str, Any], runtime: Runtime) -> None:
    in_processes = "ProcessPoolExecutor" in module
    kind = module["ProcessPoolExecutor" if in_processes else "ThreadPoolExecutor"]
    plain_map, plain_submit = kind.map, kind.submit

    def work_for(executor: Any, call: Callable[[Any], Any], items: Any, chunk: int) -> PoolWork:
        workers, chunk = executor._max_workers, chunk if in_processes else 1

        def execute(function: Callable[[Any], Any], wave: list[Any]) -> list[Any]:
            size = max(min(chunk, len(wave) // (4 * workers)), 1)
            return list(plain_map(executor, function, wave, chunksize=size))

        return PoolWork(execute, call, items, workers, chunk)

    @functools.wraps(plain_map)
    def map_(executor: Any, fn: Any, *iterables: Any, **options: Any) -> Any:
        frame = sys._getframe(1)
        known = type(executor) is kind and calls.is_users(runtime, frame) and iterables
        site = calls.site_of(runtime, frame) if known else None
        if site is None or calls.is_quiet(site) or options.get("timeout") is not None:
            return plain_map(executor, fn, *iterables, **options)
        items = iterables[0] if len(iterables) == 1 else zip(*iterables)
        tasks, whole = calls.listed(items, eagerly=not options.get("buffersize"))
        call = fn if len(iterables) == 1 else functools.partial(spread, fn)
        if not whole or not len(tasks):
            return plain_map(executor, call, tasks, **options)
        work = work_for(executor, call, tasks, options.get("chunksize", 1))
        return deferred.Stream(
            runtime, site, work, lambda: plain_map(executor, call, tasks, **options)
        )

    @functools.wraps(plain_submit)
    def submit(executor: Any, fn: Any, /, *arguments: Any, **keywords: Any) -> Any:
        work = functools.partial(work_for, executor, attempt, (), 1)
        holder = deferred.holder(runtime, sys._getframe(1), executor, work)
        if holder is None:
            return plain_submit(executor, fn, *arguments, **keywords)
        future = sys.modules["concurrent.futures"].Future()

        def deliver(succeeded: bool, value: Any) -> None:
            if future.set_running_or_notify_cancel():
                (future.set_result if succeeded else future.set_exception)(value)

        def pass_on(real: Any) -> None:
            if real.cancelled():
                future.cancel()
                future.set_running_or_notify_cancel()
            else:
                deliver(real._exception is None, real._exception or real._result)

        def release() -> None:
            real = plain_submit(executor, fn, *arguments, **keywords)
            future.add_done_callback(lambda _: future.cancelled() and real.cancel())
            real.add_done_callback(pass_on)

        holder.add(deferred.Held((fn, arguments, keywords), deliver, release))
        return future

    kind.map, kind.submit = map_, submit
    kind.shutdown = deferred.settling(runtime, kind.shutdown, _drains)
    # Python waits for an executor's tasks before it ends.
    module["threading"]._register_atexit(deferred.settling(runtime, lambda: None, lambda: True))


def _drains(_: Any, wait: bool = True, *, cancel_futures: bool = False) -> bool:
    return wait and not cancel_futures
