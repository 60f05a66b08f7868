"""Work that waits in line for a fixed number of workers. One iteration is an item for each."""

from __future__ import annotations

from ..sources import Source

LEAST_ROUNDS = 4
KEPT_ROUNDS = 2  # at the end of the line, which may hold a sign to stop for each worker


class Backlog(Source):
    movable = sliced = feeds_pool = True

    def __init__(self, workers: int) -> None:
        self.workers = workers

    def size(self) -> int | None:
        """None where the work that is left can't be told from the line's length."""
        raise NotImplementedError

    def drop(self, count: int) -> None:
        raise NotImplementedError

    def left(self) -> int | None:
        return None if (size := self.size()) is None else -(-size // self.workers)

    def room(self) -> float:
        return max((self.size() or 0) // self.workers - KEPT_ROUNDS, 0)

    def skip(self, count: int) -> None:
        self.drop(count * self.workers)
