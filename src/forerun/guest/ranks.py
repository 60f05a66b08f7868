"""The ranks of a distributed job wait for each other, so they must skip the same iterations.

Rank 0 decides, and writes down where its next stride ends. The others stop there too, wait for
its next word, and make the same jump.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from time import monotonic, sleep
from zlib import crc32

from .events import TraceWriter, append_line
from .running import RunningLoop

MOST_WAIT_S = 20.0
ALERT_S = 1.0  # a follower that has heard nothing goes step by step for this long
_OVER = sys.maxsize
_VARIABLES = (("WORLD_SIZE", "RANK"), ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"))


def own_rank() -> int | None:
    """None in a job of one rank."""
    distributed = sys.modules.get("torch.distributed")
    started = getattr(distributed, "is_initialized", None)
    if distributed and started and started():
        return distributed.get_rank() if distributed.get_world_size() > 1 else None
    for size, rank in _VARIABLES:
        if os.environ.get(size, "1") != "1":
            return 0 if os.environ.get(rank) == "0" else 1
    return None


def roles(trace: TraceWriter, loop: RunningLoop) -> tuple[Leader | None, Follower | None]:
    if (rank := own_rank()) is None:
        return None, None
    name = os.path.join(trace.channel, f"ranks-{crc32(loop.key.encode())}-{loop.entry}")
    if rank:
        trace.note("follows_rank")
        return None, Follower(f"{name}-{os.getppid()}")
    # The others are its siblings, or its children.
    return Leader([f"{name}-{pid}" for pid in (os.getppid(), os.getpid())]), None


class Leader:
    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self.stop = -1

    def tell(self, position: int, jumped: int, stride: int) -> None:
        self.stop = position + jumped + stride
        for path in self.paths:
            append_line(path, f"{position} {jumped} {self.stop}")

    def close(self) -> None:
        self.tell(0, 0, _OVER)


class Follower:
    def __init__(self, path: str) -> None:
        self.path = path
        self.began_s = monotonic()
        self.words: list[tuple[int, ...]] = []
        self.stop = self.offset = 0

    def jump_at(self, position: int) -> int:
        """How many iterations to skip from here. It waits where the leader has yet to decide."""
        until_s, jumped = monotonic() + MOST_WAIT_S, 0
        while True:
            self._listen()
            while self.words and self.words[0][0] <= position + jumped:
                _, size, self.stop = self.words.pop(0)
                jumped += size
            if self.words or not self.offset or position + jumped < self.stop:
                return jumped
            if monotonic() > until_s:
                self.stop = _OVER
            sleep(2e-4)

    def stride(self, position: int, usual: int) -> int:
        if not self.offset:
            return 1 if monotonic() - self.began_s < ALERT_S else usual
        stop = self.words[0][0] if self.words else self.stop
        return usual if stop == _OVER else max(stop - position, 1)

    def _listen(self) -> None:
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(self.offset)
            lines = [line for line in file if line.endswith(b"\n")]
            self.offset += sum(map(len, lines))
            self.words += [tuple(map(int, line.split())) for line in lines]
