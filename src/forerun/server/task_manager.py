"""Take each task from its acceptance to its end."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from forerun.domain.errors import ForerunError
from forerun.domain.notices import Code
from forerun.domain.secrets import MASK, Scrubber
from forerun.server.metrics import Metrics
from forerun.server.schema import EncodedRequest
from forerun.server.task_store import State, Task, TaskStore
from forerun.server.worker_pool import WorkerPool

MOST_LIVE = 2000
MOST_STARTS = 3  # A task that the server died on so often may be the cause.
MOST_LONGER = 8
_REFUSALS = ("usage", "forbidden", "queue_full", "no_sandbox")
_GOES_ON = {
    "code": "in_background",
    "message": "A longer probe goes on when the server is idle. Ask again later for its answer.",
}
_log = logging.getLogger("forerun")


class TaskManager:
    def __init__(self, task_store: TaskStore, workers: WorkerPool, most_queued: int) -> None:
        self.task_store, self.workers, self._most_queued = task_store, workers, most_queued
        self.metrics = Metrics(lambda: len(self._queued))
        self._live: dict[str, Task] = {}
        self._watchers: dict[str, list[asyncio.Queue[Task]]] = {}
        self._queued: set[str] = set()
        self._turn = asyncio.Lock()
        # Probes that are to go on, with their answers so far.
        self._longer: dict[EncodedRequest, str] = {}
        self._running: set[asyncio.Task[None]] = set()
        self._closing = False

    def resume(self) -> None:
        for task in self.task_store.under_way():
            if task.starts >= MOST_STARTS or not task.request:
                self.end(
                    task, ForerunError("worker_lost", "The server kept stopping in this task.")
                )
            else:
                self._live[task.id] = task
                self._spawn(self._work(task, task.request, resumed=True))

    async def close(self) -> None:
        """Tasks under way stay so in the task_store, for the next start."""
        self.stop()
        await asyncio.gather(*self._running)

    def stop(self) -> None:
        self._closing = True
        for task in self._live.values():
            self._tell(task)

    def get(self, task_id: str) -> Task | None:
        return self._live.get(task_id) or self.task_store.get(task_id)

    def submit(self, task: Task, request: EncodedRequest) -> None:
        """Once this returns, the task is on disk."""
        task.skill = request.skill
        if len(self._live) >= MOST_LIVE:
            self.end(task, ForerunError("queue_full", "The server is busy. Try again shortly."))
            return
        task.request, task.error = request, None
        self.move(task, "submitted")
        self._live[task.id] = task
        self._spawn(self._work(task, request))

    def move(self, task: Task, state: State) -> None:
        task.state = state
        if task.has_ended:
            task.request = task.progress = None
            self._live.pop(task.id, None)
            self._queued.discard(task.id)
            self.metrics.tasks.labels(task.skill or "none", state).inc()
            fields = {"task": task.id, "skill": task.skill, "state": state}
            _log.info("task", extra={"fields": fields | {"error": (task.error or {}).get("code")}})
        try:
            self.task_store.save(task)
        finally:
            self._tell(task)

    def end(self, task: Task, error: ForerunError) -> None:
        task.error = {"code": error.code, "message": _scrubber(task.request).text(error.message)}
        self.move(task, "rejected" if error.code in _REFUSALS else "failed")

    async def changes(self, task: Task) -> AsyncGenerator[Task]:
        """The task as it is, and then after each change, up to its end."""
        queue: asyncio.Queue[Task] = asyncio.Queue()
        self._watchers.setdefault(task.id, []).append(queue)
        try:
            yield (task := replace(task))
            while not task.has_ended and not self._closing:
                yield (task := await queue.get())
        finally:
            self._watchers[task.id].remove(queue)
            if not self._watchers[task.id]:
                del self._watchers[task.id]

    async def settled(self, task: Task) -> None:
        async with aclosing(self.changes(task)) as changes:
            async for changed in changes:
                if not changed.is_under_way:
                    return

    def _tell(self, task: Task) -> None:
        for queue in self._watchers.get(task.id, ()):
            if not task.is_under_way or queue.qsize() < 100:  # A slow reader misses progress.
                queue.put_nowait(replace(task))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._running.add(running := asyncio.create_task(work))
        running.add_done_callback(self._running.discard)

    async def _work(self, task: Task, request: EncodedRequest, *, resumed: bool = False) -> None:
        try:
            try:
                result = await self.workers.recall(request)
            except ForerunError as error:
                if error.code != "needs_probe":
                    raise
                result = self._longer.get(request) or await self._probe(task, request, resumed)
            if task.is_under_way:
                task.result = _masked(result, request)
                self.move(task, "completed")
        except Exception as error:
            if not isinstance(error, ForerunError):
                _log.exception("fault")
            fault = ForerunError("internal_error", "The server failed. Its log has the cause.")
            if task.is_under_way and not self._closing:
                self.end(task, error if isinstance(error, ForerunError) else fault)

    async def _probe(self, task: Task, request: EncodedRequest, resumed: bool) -> str:
        if len(self._queued) > self._most_queued and not resumed:
            message = f"{self._most_queued} probes are waiting already. Try again later."
            raise ForerunError("queue_full", message)
        began_s, loop = time.monotonic(), asyncio.get_running_loop()

        def is_unwanted() -> bool:
            return self._closing or not task.is_under_way

        if not is_unwanted():
            self._queued.add(task.id)
        async with self._turn:
            if is_unwanted():
                raise ForerunError("interrupted", "It was cancelled.")
            if time.monotonic() - began_s > 1:  # The probe before may have been of this very job.
                with suppress(ForerunError):
                    return self._longer.get(request) or await self.workers.recall(request)
            if not is_unwanted():
                task.starts += 1
                self.move(task, "working")
            with self.metrics.probes.time():
                result = await self.workers.probe(
                    request,
                    is_unwanted,
                    waited_s=time.monotonic() - began_s,
                    on_progress=lambda told: loop.call_soon_threadsafe(self._progress, task, told),
                )
            return self._going_on(request, result)

    def _progress(self, task: Task, progress: dict[str, Any]) -> None:
        if task.is_under_way:
            task.progress = _scrubber(task.request).within(progress)
            self._tell(task)

    def _going_on(self, request: EncodedRequest, result: str) -> str:
        plain = json.loads(result)
        cut_short = any(warning["code"] == "budget_spent" for warning in plain["warnings"])
        if not cut_short or request.fields.fresh or len(self._longer) >= MOST_LONGER:
            return result
        plain["warnings"].append(_GOES_ON)
        self._longer[request] = json.dumps(plain)
        self._spawn(self._probe_at_length(request))
        return self._longer[request]

    async def _probe_at_length(self, request: EncodedRequest) -> None:
        """It gives way to any task, and then starts again."""
        longer = EncodedRequest(
            request.skill, json.dumps(json.loads(request.text) | {"budget": None})
        )
        while not self._closing:
            await asyncio.sleep(0.2)
            if self._queued or self._turn.locked():
                continue
            try:
                async with self._turn:
                    await self.workers.probe(
                        longer, lambda: self._closing or bool(self._queued), at_length=True
                    )
            except ForerunError as error:
                if error.code == "interrupted":
                    continue
            break
        del self._longer[request]


def _scrubber(request: EncodedRequest | None) -> Scrubber:
    fields = json.loads(request.text) if request else {}
    return Scrubber([str(word) for word in fields.get("command") or fields.get("args") or ()])


def _masked(result: str, request: EncodedRequest) -> str:
    """A result is kept, and any holder of the token can read it."""
    plain = json.loads(result)
    masked = _scrubber(request).within(plain)
    if masked.get("text") != plain.get("text"):
        message = (
            f"A secret in the plan's text was replaced by {MASK}. Put it back before you submit "
            "the job, or give it to the job through its environment."
        )
        masked["warnings"].append({"code": Code.SECRET_MASKED, "message": message})
    return result if masked == plain else json.dumps(masked)
