"""Let a request in only with a token and within a size. The A2A SDK checks neither."""

import hmac
import logging
import os
import time
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.units import MIB
from forerun.server.metrics import Metrics

MOST_BYTES = MIB
OPEN_PATHS = ("/.well-known/agent-card.json", "/health")
_log = logging.getLogger("forerun")


@dataclass(frozen=True)
class Tokens:
    read: str = field(repr=False)
    write: str = field(repr=False)  # empty if no run may be reported


def take_tokens() -> Tokens:
    read, write = (os.environ.pop(f"FORERUN_{n}", "").strip() for n in ("TOKEN", "WRITE_TOKEN"))
    if not read:
        raise UsageError(
            "The server runs its callers' code, so it needs a token. Make one: "
            "export FORERUN_TOKEN=$(openssl rand -hex 24)"
        )
    if read == write:
        raise UsageError("FORERUN_WRITE_TOKEN must differ from FORERUN_TOKEN.")
    return Tokens(read, write)


def require_write(scope: Scope) -> None:
    if not scope["may_write"]:
        raise ForerunError("forbidden", "Reporting a run needs the server's FORERUN_WRITE_TOKEN.")


def failure(status: int, code: str, message: str, **headers: str) -> JSONResponse:
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return JSONResponse({"error": {"code": code, "message": message}}, status, named)


class AuthMiddleware:
    def __init__(self, app: ASGIApp, tokens: Tokens, metrics: Metrics) -> None:
        self._app, self._tokens, self._metrics = app, tokens, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began_s, status = time.monotonic(), 0

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._admit(scope, receive, noting)
        finally:
            self._metrics.requests.labels(status).observe(took_s := time.monotonic() - began_s)
            fields = {"method": scope["method"], "path": scope["path"][:200], "status": status}
            _log.info("request", extra={"fields": fields | {"took_s": round(took_s, 4)}})

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        may_read, scope["may_write"] = (
            bool(token)
            and scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode("latin-1"), os.fsencode(token))
            for token in (self._tokens.read, self._tokens.write)
        )
        if not (may_read or scope["may_write"] or scope["path"] in OPEN_PATHS):
            advice = "Send the server's token as `Authorization: Bearer TOKEN`."
            advice = "The token is wrong. " * bool(given) + advice
            return await failure(401, "no_token", advice, WWW_Authenticate="Bearer")(
                scope, receive, send
            )
        body, more = bytearray(), int(headers.get("content-length", 0)) <= MOST_BYTES
        fits = more
        while more and fits:
            if (message := await receive())["type"] != "http.request":
                return None
            body += message.get("body", b"")
            more, fits = message.get("more_body", False), len(body) <= MOST_BYTES
        if not fits:
            return await failure(413, "too_large", "A request may have 1 MiB.")(
                scope, receive, send
            )
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, again, send)
