"""The REST API: the same tasks as A2A's, answered with the command line's JSON."""

import asyncio
import json
from contextlib import suppress

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from forerun.domain.errors import ForerunError
from forerun.server.auth import failure, require_write
from forerun.server.openapi import SKILL_AT, document
from forerun.server.schema import encoded_request, parsed
from forerun.server.task_manager import TaskManager
from forerun.server.task_store import Task

RECALL_S = 0.5  # Even a caller that won't wait hears of a refusal at once.
_STATUSES = {
    "usage": 400,
    "forbidden": 403,
    "not_known": 404,
    "interrupted": 409,
    "queue_full": 429,
    "internal_error": 500,
    "worker_lost": 500,
    "no_sandbox": 503,
    "history_unavailable": 503,
}


def routes(manager: TaskManager, wait_s: float) -> list[Route]:
    """A request that takes over `wait_s` is answered with its task."""

    async def ask(request: Request) -> Response:
        skill = SKILL_AT[request.scope["path"]]
        if skill == "report":
            require_write(request.scope)
        manager.submit(task := Task(), encoded_request(parsed(await request.body()), skill))
        hurried = "respond-async" in request.headers.get("prefer", "")
        with suppress(TimeoutError):
            async with asyncio.timeout(RECALL_S if hurried else wait_s):
                await manager.settled(task)
        where = {"Location": f"/v1/tasks/{task.id}"}
        if task.result:
            return Response(task.result, headers=where, media_type="application/json")
        if task.is_under_way:
            return JSONResponse(_described(task), 202, where)
        raise ForerunError(**task.error or {"code": "interrupted", "message": "It was cancelled."})

    async def one_task(request: Request) -> Response:
        if not (task := manager.get(request.path_params["id"])):
            raise ForerunError("not_known", "There is no such task.")
        if request.method == "DELETE" and not task.has_ended:
            manager.move(task, "canceled")
        return JSONResponse(_described(task))

    async def health(_: Request) -> Response:
        can_probe = not manager.workers.obstacle
        return JSONResponse({"status": "ok" if can_probe else "no_sandbox", "can_probe": can_probe})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(manager.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(_: Request) -> Response:
        return JSONResponse(document())

    return [
        *(Route(path, ask, methods=["POST"]) for path in SKILL_AT),
        Route("/v1/tasks/{id}", one_task, methods=["GET", "DELETE"]),
        Route("/health", health),
        Route("/metrics", metrics),
        Route("/openapi.json", openapi),
    ]


async def refused(_: Request, error: Exception) -> Response:
    assert isinstance(error, ForerunError)
    later = {"Retry_After": "15"} if error.code == "queue_full" else {}
    message = error.message.encode(errors="backslashreplace").decode()
    return failure(_STATUSES.get(error.code, 422), error.code, message, **later)


async def unrouted(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}. /openapi.json lists the routes."
    return failure(error.status_code, "no_route", message, **error.headers or {})


def _described(task: Task) -> dict[str, object]:
    result = task.result and json.loads(task.result)
    head = {"id": task.id, "skill": task.skill, "state": task.state}
    return {**head, "progress": task.progress, "result": result, "error": task.error}
