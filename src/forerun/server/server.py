"""Put the server together, and run it until it is told to stop."""

import asyncio
import gc
import logging
import socket
from collections.abc import Sequence
from contextlib import closing
from types import FrameType

import uvicorn
from a2a.server.routes import create_agent_card_routes
from starlette.applications import Starlette

from forerun.domain.errors import ForerunError
from forerun.server import rest
from forerun.server.a2a_handler import rpc_route
from forerun.server.auth import AuthMiddleware, Tokens, take_tokens
from forerun.server.card import card
from forerun.server.metrics import log_as_json
from forerun.server.task_manager import TaskManager
from forerun.server.task_store import TaskStore
from forerun.server.worker_client import Rules, rules_from
from forerun.server.worker_pool import WorkerPool

GRACE_S = 5
_log = logging.getLogger("forerun")


def serve(
    *,
    host: str,
    port: int,
    url: str | None,
    allow: Sequence[str],
    budget: str | None,
    memory: str | None,
    queue: int,
) -> None:
    tokens, rules = take_tokens(), rules_from(allow, budget, memory)
    log_as_json()
    with (
        _listen(host, port) as listener,
        closing(TaskStore(rules.home)) as task_store,
        closing(WorkerPool(rules)) as workers,
    ):
        name = (
            socket.getfqdn() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        )
        url = url or f"http://{name}:{listener.getsockname()[1]}/"
        if workers.obstacle:
            _log.warning("no_sandbox", extra={"fields": {"message": workers.obstacle}})
        asyncio.run(_run(TaskManager(task_store, workers, queue), tokens, rules, listener, url))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        message = f"Can't listen on {host}, port {port}: {error.strerror}. Try another --port."
        raise ForerunError("system_error", message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _run(
    manager: TaskManager, tokens: Tokens, rules: Rules, listener: socket.socket, url: str
) -> None:
    loop = asyncio.get_running_loop()

    class Server(uvicorn.Server):
        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            """Unlike uvicorn's own, this doesn't raise the signal again before we have tidied."""
            self.should_exit = True
            loop.call_soon_threadsafe(manager.stop)

    routes = [
        rpc_route(manager),
        *create_agent_card_routes(card(url), cache_control="public, max-age=300"),
        *rest.routes(manager, rules.policy.budget_s + GRACE_S),
    ]
    app = Starlette(
        routes=routes,
        exception_handlers={ForerunError: rest.refused, 404: rest.unrouted, 405: rest.unrouted},
    )
    config = uvicorn.Config(
        AuthMiddleware(app, tokens, manager.metrics),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=GRACE_S,
    )
    manager.resume()
    gc.freeze()  # A full collection over the libraries' objects would stall every request.
    _log.info("listening", extra={"fields": {"url": url, "allowed": list(map(str, rules.allowed))}})
    try:
        await Server(config).serve([listener])
    finally:
        await manager.close()
