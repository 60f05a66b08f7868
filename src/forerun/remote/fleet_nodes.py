"""Run forerun's commands on a fleet's nodes, side by side."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, TypeVar

from forerun.domain.errors import ForerunError, UsageError, needing
from forerun.domain.fleet import Node
from forerun.domain.machines import Hardware
from forerun.domain.units import GIB
from forerun.remote.call import call_of
from forerun.remote.messages import MARK, read_line
from forerun.requests.values import duration_s, named

with needing("fleet", "The fleet"):
    from forerun.remote.cluster import Cluster, connected
    from forerun.remote.cluster import NodeCommand as NodeCommand

T = TypeVar("T")
Item = TypeVar("Item")
MOST_AT_ONCE = 64


class Fleet:
    def __init__(self, cluster: Cluster, only: Sequence[str]) -> None:
        self.cluster, every = cluster, cluster.nodes()

        def is_called(node: Node, name: str) -> bool:
            return name == node.name or (len(name) > 5 and node.id.startswith(name))

        if unknown := [name for name in only if not any(is_called(n, name) for n in every)]:
            known = ", ".join(node.name for node in every[:12])
            raise ForerunError("not_known", f"No live node is called {unknown[0]!r}: {known}.")
        self.nodes = [n for n in every if not only or any(is_called(n, name) for name in only)]
        if not self.nodes:
            raise ForerunError("no_cluster", "The cluster has no live node with a CPU.")

    def each(self, work: Callable[[Item], T], items: Sequence[Item]) -> list[T | ForerunError]:
        def outcome(item: Item) -> T | ForerunError:
            try:
                return work(item)
            except ForerunError as error:
                return error

        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            try:
                return list(pool.map(outcome, items))
            except KeyboardInterrupt:
                self.cluster.stopping = True
                raise

    def output(self, node: Node, node_command: NodeCommand, *, alone: bool = False) -> bytes:
        """With `alone`, all the node is booked, so that no other task spoils a timing."""
        whole = {"num_cpus": node.cpus, "num_gpus": node.gpus}
        chunk = self.cluster.run(
            node, replace(node_command, booked=whole) if alone else node_command
        )
        if chunk.exit_code:
            said = (
                (chunk.err or chunk.out).decode(errors="replace").strip().removeprefix("forerun: ")
            )
            raise ForerunError("usage" if chunk.exit_code == 2 else "node_failed", said[-2000:])
        return chunk.out

    def call(self, node: Node, function: str, options: dict[str, Any], kind: type[T]) -> T:
        request = json.dumps(asdict(call_of(function, options))).encode() + b"\n"
        node_command = NodeCommand(words=["answer"], stdin=request)
        lines = self.output(node, node_command, alone=kind is not Hardware).decode().splitlines()
        answers = (read_line(line, kind, None) for line in lines if MARK in line)
        return next(answer for answer in answers if answer is not None)

    def kinds(self) -> tuple[list[list[Node]], dict[Node, ForerunError]]:
        """The nodes in groups of the same hardware, and those that could not tell theirs."""
        groups, failed = defaultdict[object, list[Node]](list), {}
        answers = self.each(lambda node: self.call(node, "hardware", {}, Hardware), self.nodes)
        for node, found in zip(self.nodes, answers, strict=True):
            if isinstance(found, ForerunError):
                failed[node] = found
            else:
                size = found.cores, node.cpus, node.gpus, round(found.ram_bytes / GIB)
                groups[found.cpu, found.gpus, size].append(node)
        return list(groups.values()), failed

    def on_any(self, alike: Sequence[Node], work: Callable[[Node], T]) -> T:
        """Where one node is busy or dies, the next of its kind steps in."""
        for node in alike[:-1]:
            try:
                return work(node)
            except ForerunError as error:
                if error.code not in ("node_failed", "node_busy"):
                    raise
        return work(alike[-1])


@contextmanager
def joined(address: str | None, only: Sequence[str], wait: str) -> Iterator[Fleet]:
    if not (address := address or os.environ.get("RAY_ADDRESS")):
        raise UsageError("Name the Ray cluster with --address, such as head:6379 or auto.")
    with connected(address, named("wait", duration_s, wait)) as cluster:
        yield Fleet(cluster, only)
