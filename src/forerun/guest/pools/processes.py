"""`multiprocessing.Pool`, and its pool of threads."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from ..rewrite import compile_source
from ..runtime import Runtime
from . import calls, deferred
from .batch import PoolWork
from .task import attempt, spread


def adapt_spawn(module: dict[str, Any], runtime: Runtime) -> None:
    """A spawned child reads the main script again, and not through the import system."""
    runpy = module["runpy"]
    plain = runpy._get_code_from_file

    def get_code(*arguments: str) -> Any:
        found, file = plain(*arguments), arguments[-1]
        runtime.code.files.add(file)
        with open(file, "rb") as script:
            code = compile_source(script.read(), file, runtime)
        if code is None:
            return found
        return (code, found[1]) if isinstance(found, tuple) else code  # a pair before 3.12

    runpy._get_code_from_file = get_code


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    kind, result_kind = module["Pool"], module["ApplyResult"]
    plain_map, plain_apply = kind.map, kind.apply_async

    def work_for(pool: Any, call: Callable[[Any], Any], items: Any, chunk: int) -> PoolWork:
        def execute(function: Callable[[Any], Any], wave: list[Any]) -> list[Any]:
            size = max(min(chunk, len(wave) // (4 * pool._processes)), 1)
            return list(plain_map(pool, function, wave, size))

        return PoolWork(execute, call, items, pool._processes, chunk)

    def mapping(pool: Any, name: str, func: Any, tasks: Any, chunk: int | None) -> PoolWork:
        call = functools.partial(spread, func) if name.startswith("star") else func
        return work_for(pool, call, tasks, chunk or math.ceil(len(tasks) / (4 * pool._processes)))

    def sampled(name: str) -> Callable[..., Any]:
        plain, streams = getattr(kind, name), name.startswith("imap")

        @functools.wraps(plain)
        def method(pool: Any, func: Any, iterable: Any, chunksize: Any = None) -> Any:
            frame, chunksize = sys._getframe(1), chunksize or (1 if streams else None)
            site = calls.site_of(runtime, frame) if calls.is_users(runtime, frame) else None
            if site is None or (streams and calls.is_quiet(site)):
                return plain(pool, func, iterable, chunksize)
            if calls.is_quiet(site):
                return calls.timed(site, lambda: plain(pool, func, iterable, chunksize))
            tasks, whole = calls.listed(iterable, eagerly=not streams)
            if not whole or not len(tasks):
                return plain(pool, func, tasks, chunksize)
            work = mapping(pool, name, func, tasks, chunksize)
            if streams:
                return deferred.Stream(
                    runtime, site, work, lambda: plain(pool, func, tasks, chunksize)
                )
            return calls.gather(runtime, site, work)

        return method

    def promised(name: str) -> Callable[..., Any]:
        plain = getattr(kind, name)

        @functools.wraps(plain)
        def method(
            pool: Any,
            func: Any,
            iterable: Any,
            chunksize: Any = None,
            callback: Any = None,
            error_callback: Any = None,
        ) -> Any:
            frame, (tasks, _) = sys._getframe(1), calls.listed(iterable, eagerly=True)
            start = functools.partial(plain, pool, func, tasks, chunksize, callback, error_callback)
            site = calls.site_of(runtime, frame) if calls.is_users(runtime, frame) else None
            if site is None or calls.is_quiet(site) or not len(tasks):
                return start()

            def finished(succeeded: bool, value: Any) -> Any:
                result = result_kind(pool, callback, error_callback)
                result._set(0, (succeeded, value))
                return result

            work = mapping(pool, name, func, tasks, chunksize)
            return deferred.Promise(runtime, site, work, start, finished)

        return method

    @functools.wraps(plain_apply)
    def apply_async(
        pool: Any,
        func: Any,
        args: Any = (),
        kwds: Any = {},  # noqa: B006
        callback: Any = None,
        error_callback: Any = None,
    ) -> Any:
        work = functools.partial(work_for, pool, attempt, (), 1)
        holder = deferred.holder(runtime, sys._getframe(1), pool, work)
        if holder is None:
            return plain_apply(pool, func, args, kwds, callback, error_callback)
        result = result_kind(pool, callback, error_callback)

        def deliver(succeeded: bool, value: Any) -> None:
            result._set(0, (succeeded, value))

        def release() -> None:
            ends = (functools.partial(deliver, succeeded) for succeeded in (True, False))
            plain_apply(pool, func, args, kwds, *ends)

        holder.add(deferred.Held((func, args, kwds), deliver, release))
        return result

    for name in ("map", "starmap", "imap", "imap_unordered"):
        setattr(kind, name, sampled(name))
    for name in ("map_async", "starmap_async"):
        setattr(kind, name, promised(name))
    kind.apply_async = apply_async
    kind.close = deferred.settling(runtime, kind.close, lambda _: True)
    kind.terminate = deferred.settling(runtime, kind.terminate, lambda _: False)
    result_kind.wait = deferred.settling(runtime, result_kind.wait, deferred.waits_for_all)
