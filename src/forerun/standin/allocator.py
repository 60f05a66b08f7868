"""A model of PyTorch's caching allocator for CUDA memory, with its default settings."""

from __future__ import annotations

import math
from bisect import bisect_left, insort

MIB = 2**20
ROUNDING = 512
SMALL_BYTES = MIB  # requests up to this come from a pool of their own
SMALL_SEGMENT = 2 * MIB
MEDIUM_BYTES = 10 * MIB
MEDIUM_SEGMENT = 20 * MIB
LARGE_ROUNDING = 2 * MIB
EMPTY_CACHE = 0  # an event; a positive one asks for bytes, and -n frees the nth request


class OutOfMemory(Exception):
    """The card has no room for a request, even with the cache given back."""


class _Block:
    __slots__ = ("address", "after", "before", "free", "size", "small")

    def __init__(self, address: int, size: int, small: bool) -> None:
        self.address, self.size, self.small = address, size, small
        self.free = False
        self.before: _Block | None = None
        self.after: _Block | None = None


def rounded(size: int, unit: int = ROUNDING) -> int:
    return -(-size // unit) * unit


class Allocator:
    """Requests are numbered from 1, in the order in which they come."""

    def __init__(self, capacity_bytes: float = math.inf) -> None:
        self.capacity_bytes = capacity_bytes
        self.requests = 0
        self.allocated_bytes = self.reserved_bytes = 0
        self.peak_allocated_bytes = self.peak_reserved_bytes = 0
        self.peak_request = 0  # the one that set the peak of allocated bytes
        self._live: dict[int, _Block] = {}
        self._pools: dict[bool, list[tuple[int, int, _Block]]] = {True: [], False: []}
        self._next_address = 0

    def apply(self, event: int) -> None:
        if event > 0:
            self.allocate(event)
        elif event < 0:
            self.free(-event)
        else:
            self.empty_cache()

    def allocate(self, size: int) -> int:
        self.requests += 1
        size = rounded(size)
        small = size <= SMALL_BYTES
        pool = self._pools[small]
        best = bisect_left(pool, (size,))
        block = pool.pop(best)[2] if best < len(pool) else self._new_segment(size, small)
        spare = block.size - size
        if spare >= ROUNDING if small else spare > SMALL_BYTES:
            rest = _Block(block.address + size, spare, small)
            rest.before, rest.after = block, block.after
            if block.after:
                block.after.before = rest
            block.size, block.after = size, rest
            self._keep(rest)
        block.free = False
        self._live[self.requests] = block
        self.allocated_bytes += block.size
        if self.allocated_bytes > self.peak_allocated_bytes:
            self.peak_allocated_bytes, self.peak_request = self.allocated_bytes, self.requests
        return self.requests

    def free(self, request: int) -> None:
        block = self._live.pop(request)
        self.allocated_bytes -= block.size
        if block.after and block.after.free:
            self._take(block.after)
            _join(block, block.after)
        if (before := block.before) and before.free:
            self._take(before)
            _join(before, block)
            block = before
        self._keep(block)

    def empty_cache(self) -> None:
        """Only segments that are wholly free can go back to the driver."""
        for pool in self._pools.values():
            self.reserved_bytes -= sum(size for size, _, b in pool if not (b.before or b.after))
            pool[:] = [entry for entry in pool if entry[2].before or entry[2].after]

    def reset_peaks(self) -> None:
        self.peak_allocated_bytes = self.allocated_bytes
        self.peak_reserved_bytes = self.reserved_bytes

    def live_bytes(self) -> dict[int, int]:
        return {request: block.size for request, block in self._live.items()}

    def _new_segment(self, size: int, small: bool) -> _Block:
        if small:
            size = SMALL_SEGMENT
        else:
            size = MEDIUM_SEGMENT if size < MEDIUM_BYTES else rounded(size, LARGE_ROUNDING)
        if self.reserved_bytes + size > self.capacity_bytes:
            self.empty_cache()
            if self.reserved_bytes + size > self.capacity_bytes:
                raise OutOfMemory
        self.reserved_bytes += size
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.reserved_bytes)
        # The driver hands out falling addresses, which settle ties between blocks of one size.
        self._next_address -= size
        return _Block(self._next_address, size, small)

    def _keep(self, block: _Block) -> None:
        block.free = True
        insort(self._pools[block.small], (block.size, block.address, block))

    def _take(self, block: _Block) -> None:
        pool = self._pools[block.small]
        del pool[bisect_left(pool, (block.size, block.address))]


def _join(first: _Block, second: _Block) -> None:
    first.size += second.size
    first.after = second.after
    if second.after:
        second.after.before = first
