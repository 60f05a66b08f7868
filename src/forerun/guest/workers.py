"""Other threads and processes of the job, which a jump in this one does not move."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from . import ranks
from .runtime import Runtime

_POOLS = ("concurrent.futures", "multiprocessing.pool", "joblib")
_WORKER_LOOPS = {"worker", "_process_worker", "_worker_loop"}


def _threads() -> list[Any]:
    threading = sys.modules.get("threading")
    return (
        [t for t in threading.enumerate() if t is not threading.main_thread()] if threading else []
    )


def _is_pools(thread: Any) -> bool:
    target = getattr(thread, "_target", None) or type(thread)
    return str(getattr(target, "__module__", "")).startswith(_POOLS)


def has_backlog(runtime: Runtime) -> bool:
    """True while a pool has tasks waiting."""
    if runtime.queues and runtime.queues.is_fed_too_fast():
        return True
    for thread in filter(_is_pools, _threads()):
        held: Any
        for held in (*getattr(thread, "_args", ()), getattr(thread, "pending_work_items", None)):
            if isinstance(held, dict) and isinstance(next(iter(held.copy()), None), int):  # by id
                return True
            if type(held).__name__ == "SimpleQueue" and hasattr(held, "qsize") and held.qsize():
                return True
    return False


def has_helpers(runtime: Runtime) -> bool:
    """True when the job will wait for threads or processes of its own before it ends."""
    process = sys.modules.get("multiprocessing.process")
    children = list(getattr(process, "_children", ()))
    fed = runtime.queues.consumers() if runtime.queues else []  # They keep pace with the job.
    threads = [thread for thread in _threads() if thread not in fed]
    pooled = {id(p) for t in threads if _is_pools(t) for p in getattr(t, "processes", {}).values()}
    own = [child for child in children if id(child) not in pooled and child not in fed]
    return any(not w.daemon and w.is_alive() and not _is_pools(w) for w in (*own, *threads))


def is_only_task() -> bool:
    """True where a loop that awaits has asyncio to itself, so all work meanwhile is its own."""
    asyncio = sys.modules.get("asyncio")
    return bool(asyncio and asyncio._get_running_loop() and len(asyncio.all_tasks()) == 1)


def must_keep_step(runtime: Runtime, frame: FrameType | None) -> bool:
    """True for a rank of a distributed job, and for a pool's worker whose task nobody times."""
    return ranks.own_rank() is not None or is_worker(runtime, frame)


def is_worker(runtime: Runtime, frame: FrameType | None) -> bool:
    while frame and runtime.task is None:
        module = str(frame.f_globals.get("__name__"))
        if frame.f_code.co_name in _WORKER_LOOPS and module.startswith((*_POOLS, "torch.")):
            return True
        frame = frame.f_back
    return False


def is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
