"""A Ray cluster's nodes, and errands on them that end in an answer or an error, never a hang."""

import logging
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.fleet import Node
from forerun.domain.units import format_duration
from forerun.remote.node_actor import NodeActor, OutputChunk

CONNECT_S = 5.0
LOOK_S = 0.5
SILENCE_S = 45.0


@dataclass(frozen=True, kw_only=True)
class NodeCommand:
    """`booked` has Ray's options. It keeps other work off what the command needs."""

    words: Sequence[str]
    stdin: bytes = b""
    file: bytes = b""
    cwd: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    booked: Mapping[str, float] = field(default_factory=dict)
    on_output: Callable[[OutputChunk], None] | None = None  # in place of gathering the output
    on_file: Callable[[bytes], None] | None = None


class Cluster:
    def __init__(self, wait_s: float) -> None:
        self._wait_s = wait_s
        self.stopping = False

    def nodes(self) -> list[Node]:
        """Those that are alive and take work. Namesakes get a part of their id."""
        every = ray.nodes()  # type: ignore[no-untyped-call]
        alive = [n for n in every if n["Alive"] and n["Resources"].get("CPU")]
        hosts = Counter(node["NodeManagerHostname"] for node in alive)

        def described(node: dict[str, Any]) -> Node:
            host, resources = node["NodeManagerHostname"], node["Resources"]
            return Node(
                id=node["NodeID"],
                name=host if hosts[host] == 1 else f"{host}-{node['NodeID'][:6]}",
                cpus=resources["CPU"],
                gpus=resources.get("GPU", 0),
                memory_bytes=int(resources.get("memory", 0)),
            )

        return sorted(map(described, alive), key=lambda node: node.name)

    def run(self, node: Node, node_command: NodeCommand) -> OutputChunk:
        pinned = NodeAffinitySchedulingStrategy(node.id, soft=False)
        options: dict[str, Any] = {
            "num_cpus": 0,
            **node_command.booked,
            "scheduling_strategy": pinned,
        }
        actor: Any = ray.remote(NodeActor).options(**options).remote()
        out, err, started = bytearray(), bytearray(), False
        try:
            start = actor.start.remote(
                list(node_command.words),
                node_command.stdin,
                node_command.file,
                node_command.cwd,
                dict(node_command.env),
            )
            self._get(start, self._wait_s)
            started, chunk = True, OutputChunk(b"", b"", None)
            while chunk.exit_code is None:
                chunk = self._get(actor.read_output.remote(LOOK_S), SILENCE_S)
                if node_command.on_output:
                    node_command.on_output(chunk)
                else:
                    out += chunk.out
                err = (err + chunk.err)[-4000:]
            return OutputChunk(bytes(out), bytes(err), chunk.exit_code)
        except (RayError, TimeoutError) as error:
            raise self._explained(node, error, started=started) from None
        finally:
            with suppress(RayError):
                file = ray.get(actor.finish.remote(), timeout=10) if started else None
                if node_command.on_file and file:
                    node_command.on_file(file)
            ray.kill(actor)

    def _get(self, promise: Any, most_s: float) -> Any:
        for _ in range(max(round(most_s / LOOK_S), 1)):
            if self.stopping:
                raise ForerunError("interrupted", "Interrupted.")
            with suppress(GetTimeoutError):
                return ray.get(promise, timeout=LOOK_S)
        raise TimeoutError

    def _explained(self, node: Node, error: Exception, *, started: bool) -> ForerunError:
        if isinstance(cause := getattr(error, "cause", None), FileNotFoundError):
            return ForerunError("node_failed", f"{node.name} has no {cause.filename}.")
        if not started and isinstance(error, TimeoutError):
            message = (
                f"{node.name} had no room within {format_duration(self._wait_s)}: it is busy, or "
                "has just died. Try again, or raise --wait."
            )
            return ForerunError("node_busy", message)
        if "No module named 'forerun'" in str(error):
            return ForerunError("node_failed", f"Install forerun in Ray's Python on {node.name}.")
        last = str(error).strip().partition("\n")[0][:200] or "It stopped answering."
        return ForerunError("node_failed", f"{node.name} died, or its worker did. {last}")


@contextmanager
def connected(address: str, wait_s: float) -> Iterator[Cluster]:
    if address != "auto":
        _reach(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RayError, RuntimeError, ValueError) as error:
        raise ForerunError("no_cluster", f"Can't join Ray at {address}: {error}") from None
    try:
        yield Cluster(wait_s)
    finally:
        ray.shutdown()


def _reach(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(address if "//" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), CONNECT_S).close()
    except ValueError:
        raise UsageError(f"address: write {address!r} like head:6379, or auto.") from None
    except OSError as error:
        message = f"Nothing answers at {address} ({error.strerror or error}). Is Ray running there?"
        raise ForerunError("no_cluster", message) from None
