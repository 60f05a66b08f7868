"""What lies ahead in one run of a loop: where it ends, and which iterations are unlike the rest."""

from __future__ import annotations

import math
from typing import Any

from . import sizes
from .convergence import Convergence
from .costs import Shape, Span
from .native import read_locals
from .running import RunningLoop
from .runtime import Runtime
from .schedule import Ending, Schedule
from .size_law import ItemSizes
from .sizes import SizeTable
from .threshold_branches import ThresholdWatch

RARE_S = 0.01  # a branch that fires more often than this is averaged with the rest


class Horizon:
    def __init__(self, runtime: Runtime, loop: RunningLoop, thresholds: ThresholdWatch) -> None:
        self.loop, self.thresholds, self._runtime = loop, thresholds, runtime
        self.table = SizeTable([])
        self.sizes: ItemSizes | None = None
        self.too_large: set[int] = set()  # iterations that the budget can't pay for
        self._is_measured = False
        self.schedule = Schedule(loop.site, runtime.code)
        self.shape, self.ending = Shape(), Ending()
        self.convergence = Convergence(runtime, loop, self.schedule)

    @property
    def may_stop_early(self) -> bool:
        return self.ending.earliest < (self.loop.bound or math.inf) - 1

    def read_tests(self, position: int) -> None:
        scope = self._scope() if self.loop.site.tests else {}
        self.schedule.read(position, self._runtime.clock.now_s(), scope, self.loop.frame.f_globals)

    def measure(self, position: int, spans: list[Span]) -> None:
        """Find the sizes of the loop's items, once, and sum them over the spans that ran."""
        loop, bound = self.loop, self.loop.bound or 0
        if not self._is_measured and position > 1 and bound <= sizes.MOST_ITEMS:
            self._is_measured = True
            body = self._runtime.code.body(loop.site)
            lists = list(sizes.walked(loop.source, position, bound))
            lists += sizes.indexed(body, loop.frame.f_globals, self._scope(), bound, lists)
            what = [(id(items), bound, *map(id, items[:: bound // 8 + 1])) for items in lists]
            if not lists or what != loop.site.sizes[0]:
                columns = [column for items in lists for column in sizes.columns_of(items)]
                columns += sizes.branch_columns(
                    loop.site, body, loop.frame.f_globals, self._scope(), lists
                )
                given = loop.source.sizes()
                columns += [list(given)] if given is not None and len(given) == bound else []
                loop.site.sizes = what, SizeTable(columns)
            self.table = loop.site.sizes[1]
        self.sizes = self.table.of(spans, self.sizes)

    def _scope(self) -> dict[str, Any]:
        return read_locals(self.loop.frame) if self.loop.frame.f_code.co_flags & 1 else {}

    def look(self, position: int, rate_s: float) -> None:
        """Sets the loop's bound too. `rate_s` is the job's time for an iteration."""
        loop, source = self.loop, self.loop.source
        source.look(position)
        left = source.left()
        self.ending = self.schedule.ending(position)
        bound = min(math.inf if left is None else position + left, self.ending.certain)
        if (left_s := source.seconds_left()) is not None:
            bound = min(bound, position + max(math.ceil(left_s / max(rate_s, 1e-9)), 1))
        if source.optional:
            self.ending = self.ending._replace(earliest=position)
        loop.bound = None if bound == math.inf else int(bound)
        periodics = [*self.schedule.costly_periodics, *source.periodics(position)]
        rare = {periodic for periodic in periodics if periodic.period * rate_s >= RARE_S}
        rare.update(self.thresholds.periodics.values())
        has_phases = self._runtime.trace.loop_count > loop.id and (loop.bound or 0) <= 1000
        ragged = loop.bound and (self.ending.certain == bound or source.ragged or not has_phases)
        largest = tuple(at for at in self.table.largest if at not in self.too_large)
        self.shape = Shape(
            tuple(rare),
            self.schedule.flips(loop.bound or 0),
            int(bound) - 1 if ragged else None,
            largest,
        )
