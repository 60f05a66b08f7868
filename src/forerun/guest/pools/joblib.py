"""joblib's `Parallel`, which also runs scikit-learn's forests and searches."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from ..runtime import Runtime
from . import calls
from .batch import PoolWork
from .deferred import Stream
from .task import apply

_LOCAL_BACKENDS = ("Loky", "Threading", "Multiprocessing", "Sequential")


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    plain = module["Parallel"].__call__

    @functools.wraps(plain)
    def sampled(parallel: Any, iterable: Any) -> Any:
        site = calls.site_of(runtime, sys._getframe(1))
        if site is None:
            return plain(parallel, iterable)
        try:
            local = type(parallel._backend).__name__.startswith(_LOCAL_BACKENDS)
            workers, managed = parallel._effective_n_jobs(), parallel._managed_backend
        except AttributeError:
            runtime.trace.note("unknown_version", module["__file__"])
            return plain(parallel, iterable)
        if calls.is_quiet(site) or not local:
            return calls.timed(site, lambda: plain(parallel, iterable))
        tasks, whole = calls.listed(iterable)
        if not whole or not len(tasks):
            return plain(parallel, tasks)

        def execute(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
            return list(plain(parallel, [(function, (item,), {}) for item in items]))

        work = PoolWork(execute, apply, tasks, workers, alike=_folds(tasks))
        if "candidate_progress" in tasks[0][2]:
            work = work._replace(name_of=_candidate)
        if getattr(parallel, "return_generator", False):
            return Stream(runtime, site, work, lambda: plain(parallel, tasks))
        with nullcontext() if managed else parallel:  # One set of workers for all the waves.
            return calls.gather(runtime, site, work)

    module["Parallel"].__call__ = sampled


def _candidate(task: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in task[2]["parameters"].items())[:200]


def _folds(tasks: list[Any]) -> int:
    """scikit-learn's searches list each candidate's folds together. A cross-validation has one."""
    if tasks[0][2].get("parameters", 0) is None and "train" in tasks[0][2]:
        sizes = [len(task[2]["train"]) for task in tasks]
        same = len({type(task[1][0]) for task in tasks}) == 1
        return len(tasks) if same and max(sizes) < 1.1 * min(sizes) else 1
    progress = tasks[0][2].get("split_progress")
    return int(progress[1]) if progress and len(tasks) % progress[1] == 0 else 1
