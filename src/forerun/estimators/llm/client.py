"""Requests to an OpenAI-compatible server. Every failure is the error `llm_failed`."""

import ipaddress
import json
import platform
import threading
import time
import urllib.request
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from http.client import HTTPException
from typing import Annotated, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec

from forerun.domain.errors import ForerunError
from forerun.domain.secrets import Scrubber
from forerun.domain.units import MIB
from forerun.domain.workload import LlmServer

T = TypeVar("T")

TRIES = 3  # for a reply that fits the schema, as in the paper
MOST_REPLY_TOKENS = 1500  # Some models reason first.
MOST_REASONING_TOKENS = 16_000  # for a model whose reasoning used up the usual allowance
_BUSY = (429, 502, 503)
_PAUSES_S = (0.5, 2.0, 6.0)  # before each repeat, where a busy server names no time
MOST_REPLY_BYTES = 16 * MIB


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]


class _Vector(msgspec.Struct):
    embedding: list[Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]]
    index: int = 0


class _Vectors(msgspec.Struct):
    data: list[_Vector]


class _Refusal(ForerunError):
    """A server's answer with a status of failure. `reason` is in the server's own words."""

    def __init__(self, url: str, key: str | None, error: HTTPError) -> None:
        body = error.read(2**16).decode(errors="replace")
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            body = str(json.loads(body)["error"]["message"])
        self.status, self.reason = error.code, body
        wait = error.headers.get("Retry-After", "")
        self.wait_s = float(wait) if wait.isdecimal() else None
        said = " ".join(Scrubber(env={"key": key or ""}).text(body).split())[:300]
        advice = {401: "; check llm_key", 403: "; check llm_key", 404: "; check llm_model"}
        what = f"answered with status {error.code}{f' ({said})' * bool(said)}"
        super().__init__("llm_failed", _failed(url, what + advice.get(error.code, "")).message)


def ask(server: LlmServer, rules: str, question: str, shape: type[T], deadline_s: float) -> T:
    (schema,) = msgspec.json.schema_components([shape])[1].values()
    form = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    messages = [{"role": "system", "content": rules}, {"role": "user", "content": question}]
    body = {"messages": messages, "response_format": form, "max_tokens": MOST_REPLY_TOKENS}
    request: dict[str, object] = {**body, "model": server.model or "default", "temperature": 0}
    complaint = ""
    for _ in range(TRIES):
        choice = _complete(server, request, deadline_s)
        if choice.message.refusal or choice.finish_reason == "content_filter":
            raise _failed(server.url, "declined to answer")
        text = (choice.message.content or "").rpartition("</think>")[2]
        try:
            return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            complaint = str(error)[:200]
        if choice.finish_reason == "length":
            complaint = "it ran out of tokens"
            limit = "max_tokens" if "max_tokens" in request else "max_completion_tokens"
            if request[limit] != MOST_REASONING_TOKENS:
                request[limit] = MOST_REASONING_TOKENS
                continue
        messages += [
            {"role": "assistant", "content": text[:500]},
            {"role": "user", "content": f"That does not fit the schema: {complaint}. Try again."},
        ]
    raise _failed(server.url, f"gave no valid answer in {TRIES} tries ({complaint})")


def _complete(server: LlmServer, request: dict[str, object], until_s: float) -> _Choice:
    """Reasoning models reject two of the usual fields; `request` is changed to do without them."""
    while True:
        try:
            reply = _post(server.url, "chat/completions", request, server.key, _Completion, until_s)
        except _Refusal as refusal:
            named = [
                n for n in ("max_tokens", "temperature") if n in refusal.reason and n in request
            ]
            if refusal.status not in (400, 422) or not named:
                raise
            if named[0] == "max_tokens":
                request["max_completion_tokens"] = request["max_tokens"]
            del request[named[0]]
        else:
            return reply.choices[0]


def embed(server: LlmServer, texts: Sequence[str], deadline_s: float) -> list[list[float]]:
    url = server.embedding_url or server.url
    key = server.key if urlsplit(url).netloc == urlsplit(server.url).netloc else None
    request = {"model": server.embedding_model, "input": texts}
    found = _post(url, "embeddings", request, key, _Vectors, deadline_s).data
    if len(found) != len(texts):
        raise _failed(url, f"gave {len(found)} embeddings for {len(texts)} texts")
    return [vector.embedding for vector in sorted(found, key=lambda vector: vector.index)]


def is_here(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host in ("localhost", platform.node().lower()) or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The script and the key go only where the user said."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(url: str, route: str, body: object, key: str | None, shape: type[T], until_s: float) -> T:
    for pause_s in _PAUSES_S:
        try:
            return _post_once(url, route, body, key, shape, until_s)
        except _Refusal as refusal:
            wait_s = pause_s if refusal.wait_s is None else refusal.wait_s
            if refusal.status not in _BUSY or time.monotonic() + wait_s >= until_s:
                raise
            time.sleep(wait_s)
    return _post_once(url, route, body, key, shape, until_s)


def _post_once(
    url: str, route: str, body: object, key: str | None, shape: type[T], until_s: float
) -> T:
    base = url.rstrip("/") + ("" if urlsplit(url).path.strip("/") else "/v1")
    headers = {"Content-Type": "application/json"} | (
        {"Authorization": f"Bearer {key}"} if key else {}
    )
    request = urllib.request.Request(f"{base}/{route}", json.dumps(body).encode(), headers)
    proxies = urllib.request.ProxyHandler({} if is_here(url) else None)
    opener = urllib.request.build_opener(_NoRedirects, proxies)
    left_s = max(until_s - time.monotonic(), 0.001)
    reply: Future[bytes] = Future()

    def fetch() -> None:
        try:
            try:
                with opener.open(request, timeout=left_s) as response:
                    reply.set_result(response.read(MOST_REPLY_BYTES))
            except HTTPError as error:  # Its body is read here too, within the time limit.
                raise _Refusal(url, key, error) from None
        except Exception as error:
            reply.set_exception(error)

    # A socket's timeout starts again with each byte, so a dripping server would outlast it.
    threading.Thread(target=fetch, daemon=True).start()
    try:
        return msgspec.json.decode(reply.result(left_s), type=shape)
    except TimeoutError:
        raise _failed(url, "did not answer in time; llm_timeout sets the limit") from None
    except (msgspec.DecodeError, RecursionError, HTTPException, ValueError):
        raise _failed(url, "does not speak OpenAI's protocol") from None
    except OSError as error:
        raise _failed(url, f"can't be reached ({getattr(error, 'reason', error)})") from None


def _failed(url: str, what: str) -> ForerunError:
    return ForerunError("llm_failed", f"The LLM server at {urlsplit(url).netloc} {what}.")
