"""Replay a log's requests for memory, and hold the result against a card's size."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from forerun.domain.forecast import Estimate, Fit, VramDetail
from forerun.domain.units import MIB
from forerun.estimators.card.logs import Log
from forerun.estimators.leap.trace import SourceLine
from forerun.standin.allocator import Allocator, OutOfMemory

CONTEXT_BYTES = 550 * MIB  # measured on an L40S with 142 multiprocessors
NCCL_BYTES = 600 * MIB  # for each of several cards
# cuDNN's and cuBLAS's workspaces, and the order in which a card frees things, are not known here.
MARGIN = 0.15
MARGIN_BYTES = 256 * MIB
HOLDERS = ("weights", "gradients", "optimizer", "activations")


def safe_bytes(reserved_bytes: float, context_bytes: int) -> int:
    return math.ceil((1 + MARGIN) * reserved_bytes + context_bytes + MARGIN_BYTES)


@dataclass(frozen=True)
class Verdict:
    fit: Fit
    need: Estimate  # of one card
    detail: VramDetail
    fails_at: SourceLine | None = None


class Replay:
    """`grown_bytes` is what the iterations that were skipped would have left behind."""

    def __init__(self, log: Log, cards: int, grown_bytes: float) -> None:
        self._log, self._grown_bytes = log, int(grown_bytes)
        self._context_bytes = CONTEXT_BYTES + NCCL_BYTES * (cards > 1)
        self._roomy, _ = self._under(math.inf)

    def verdict(self, capacity_bytes: int) -> Verdict:
        """A full allocator gives its cache back, so a job may fit in less than it would reserve."""
        room_bytes = capacity_bytes - self._context_bytes - self._grown_bytes
        safe_room_bytes = (room_bytes - MARGIN_BYTES) / (1 + MARGIN) - MARGIN * self._grown_bytes
        allocator, fits = self._roomy, True
        if allocator.peak_reserved_bytes > room_bytes:
            allocator, fits = self._under(room_bytes)
        is_safe = fits and (
            self._roomy.peak_reserved_bytes <= safe_room_bytes or self._under(safe_room_bytes)[1]
        )
        used = allocator if fits else self._roomy
        allocated_bytes = used.peak_allocated_bytes + self._grown_bytes
        reserved_bytes = used.peak_reserved_bytes + self._grown_bytes
        value_bytes = reserved_bytes + self._context_bytes
        high_bytes = safe_bytes(reserved_bytes, self._context_bytes)
        need = Estimate(
            value=value_bytes,
            low=int(0.95 * allocated_bytes) + self._context_bytes // 2,
            high=min(high_bytes, capacity_bytes) if is_safe else high_bytes,
        )
        detail = VramDetail(
            allocated_bytes=allocated_bytes,
            reserved_bytes=reserved_bytes,
            floor_bytes=allocated_bytes + self._context_bytes,
            startup_peak_bytes=None,
            held_bytes=self._holders,
        )
        if fits:
            return Verdict("yes" if is_safe else "tight", need, detail)
        fails_at = self._log.place_of(allocator.requests or self._roomy.peak_request)
        return Verdict("no", need, detail, fails_at)

    def _under(
        self, capacity_bytes: float, last_request: float = math.inf
    ) -> tuple[Allocator, bool]:
        allocator = Allocator(capacity_bytes)
        try:
            for event in self._log.events:
                allocator.apply(event)
                if allocator.requests >= last_request:
                    break
        except OutOfMemory:
            return allocator, False
        return allocator, True

    @cached_property
    def _holders(self) -> dict[str, int]:
        holder_of = {
            request: holder
            for line in self._log.lines
            for holder, requests in line.holders.items()
            for request in requests
        }
        held = Counter({"activations": self._grown_bytes})
        for request, size in (
            self._under(math.inf, self._roomy.peak_request)[0].live_bytes().items()
        ):
            held[holder_of.get(request, "activations")] += size
        return {holder: held[holder] for holder in HOLDERS}
