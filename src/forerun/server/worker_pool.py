"""Two threads, each with a jail: one answers from the history, and one probes, a job at a time."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from forerun.domain.errors import ForerunError
from forerun.server.schema import EncodedRequest
from forerun.server.worker_client import SPENT, Rules, WorkerClient


class WorkerPool:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._quick, self._slow = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._client: WorkerClient | None = None
        self.obstacle = self._quick.submit(lambda: self._quick_desk().obstacle()).result()

    async def recall(self, request: EncodedRequest) -> str:
        if self.obstacle:
            raise ForerunError("no_sandbox", f"This server can't confine a job. {self.obstacle}")
        return await asyncio.wrap_future(
            self._quick.submit(self._recall, request, time.monotonic())
        )

    async def probe(
        self, request: EncodedRequest, should_stop: Callable[[], bool], **options: Any
    ) -> str:
        """In a new jail, so that nothing passes from one job to the next."""

        def work() -> str:
            with closing(WorkerClient(self._rules)) as client:
                return client.answer(request, may_probe=True, should_stop=should_stop, **options)

        return await asyncio.wrap_future(self._slow.submit(work))

    def close(self) -> None:
        self._quick.submit(self._drop_desk)
        for pool in (self._quick, self._slow):
            pool.shutdown()

    def _recall(self, request: EncodedRequest, asked_s: float) -> str:
        try:
            return self._quick_desk().answer(request, may_probe=False, asked_s=asked_s)
        except ForerunError as error:
            if error.code in SPENT:
                self._drop_desk()
            raise

    def _quick_desk(self) -> WorkerClient:
        self._client = self._client or WorkerClient(self._rules)
        return self._client

    def _drop_desk(self) -> None:
        if client := self._client:
            self._client = None
            client.close()
