"""A loop that is under way, as the loops and pools inside it see it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from types import FrameType

from .clock import Clock
from .sites import LoopSite
from .sources import FEW_ITEMS, Source

VISITS = 4  # iterations of an outer loop that are expected to run


class RunningLoop:
    def __init__(
        self, key: str, site: LoopSite, frame: FrameType, find: Callable[[], Source], clock: Clock
    ) -> None:
        self.key, self.site, self.frame, self._find = key, site, frame, find
        site.entries += 1
        self.entry = site.entries
        self.parent: RunningLoop | None = None
        self.started_s = self.stride_started_s = clock.read()
        self.own_s, self.skipped_s = clock.overhead.total_s, clock.skipped_s
        self.leaps = clock.leaps
        self.quieted: list[str] = []  # inner loops that run as written for now
        # Known once it has proved long:
        self.id = 0
        self.cap_s = 0.0  # the most real time that it may take
        self.bound: int | None = None  # its number of iterations

    @cached_property
    def source(self) -> Source:
        """Found late, since a generator shows what it walks only once it has started."""
        try:
            return self._find()
        except Exception:  # An iterator that isn't built as we expect is one we can't move.
            return Source()

    @property
    def skipped(self) -> int:
        """Iterations, so far."""
        return 0

    def hold(self) -> None:
        """Makes it run whole from here on."""
        self.site.held = True

    @property
    def is_short_list(self) -> bool:
        return self.source.listed and (self.bound or VISITS) <= FEW_ITEMS

    def iteration_cap_s(self) -> float:
        bound = self.bound or VISITS
        return self.cap_s / max(bound / 2 * self.is_short_list, min(bound, VISITS))
