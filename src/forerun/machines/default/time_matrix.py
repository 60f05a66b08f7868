"""Every known machine's time for any configuration: as measured, or else inferred."""

from dataclasses import dataclass, replace

import numpy as np

from forerun.domain.estimates import Z_90
from forerun.machines.default.imputation import stand_ins
from forerun.machines.default.interpolation import corners
from forerun.machines.default.option_effects import MOST_ROWS, fit_terms
from forerun.machines.default.space import Placed, Space
from forerun.machines.default.surface import Cells, Surfaces, fit_surfaces
from forerun.machines.records import Floats, Ints, Records

SWEEPS = 3
COMMON_RIDGE = 0.1
OWN_RIDGE = 3.0
FEW_RUNS = 3  # of one configuration, over all machines
MOST_THIN = 0.5  # the share of rows with so few, up to which the table of times is enough


@dataclass(frozen=True)
class Chart:
    """Log times, with a line for each known machine and a column for each row asked about."""

    logs: Floats
    smooth: Floats  # each machine's departure from the others, without its quirks in single tasks
    placed: Placed
    beyond: Floats  # how far each row's numbers lie outside those of training, in deviations
    rows: Records  # with their tasks completed


@dataclass(frozen=True)
class Atlas:
    space: Space
    common: Surfaces
    own: Surfaces
    scale: tuple[float, float]  # the mean and the deviation of the common surface
    broad_kinds: int
    extent: Floats  # the least and the most of each axis

    @classmethod
    def of(cls, records: Records, machines: Ints, rng: np.random.Generator) -> "Atlas":
        first, at = records.configurations()
        configurations = records.take(first)
        space = Space.of(configurations, rng)
        placed, sizes, logs = space.place(configurations), space.sizes, np.log(records.times_s)
        broad_kinds = sum(size <= 30 for size in sizes[:-3])
        own = _speeds(machines, at, logs)
        if np.mean(np.bincount(at)[at] <= FEW_RUNS) > MOST_THIN:
            some = rng.permutation(len(at))[:MOST_ROWS]
            smooth = np.hstack([placed.axes[at[some]], placed.fine[at[some]]])
            given = space.cells(records.take(some))
            if found := fit_terms(given, smooth, machines[some], logs[some], rng):
                space = replace(space, terms=found[0])
                placed = space.place(configurations)
                own = np.pad(found[1], (0, machines.max() + 1 - len(found[1])))[machines]
        common_features = np.hstack([placed.axes, placed.fine])
        for sweep in range(SWEEPS):
            cells = Cells(np.zeros_like(at), at, logs - own)
            common, fitted = fit_surfaces(
                cells, common_features, placed.ids, sizes, COMMON_RIDGE, exact=False
            )
            typical = (common.smooth(common_features) + sum(common.offsets(placed.ids)))[0]
            scale = float(typical.mean()), float(typical.std() + 0.1)
            last = sweep == SWEEPS - 1
            surfaces, own = fit_surfaces(
                Cells(machines, at, logs - fitted),
                _own_features(placed, typical, scale),
                *(placed.ids, sizes if last else sizes[:broad_kinds], OWN_RIDGE),
                exact=last,
            )
        extent = np.array([placed.axes.min(axis=0), placed.axes.max(axis=0)])
        return cls(space, common, surfaces, scale, broad_kinds, extent)

    def chart(self, rows: Records) -> Chart:
        rows = replace(rows, tasks=self.space.completed(rows.tasks))
        placed = self.space.place(rows)
        outside = np.maximum(self.extent[0] - placed.axes, placed.axes - self.extent[1])
        beyond = np.linalg.norm(np.maximum(outside, 0), axis=1)
        if not (between := corners(rows, self.space.kinds[-2].labels)):
            return Chart(*self._logs(placed), placed, beyond, rows)
        logs, smooth = map(between.blend, self._logs(self.space.place(between.rows)))
        return Chart(logs + between.slower, smooth, placed, beyond, rows)

    def unsaid(self, chart: Chart) -> Floats:
        """Each row's deviation of log time, such that its range spans what its blanks could be."""
        levels, tasks = (kind.labels for kind in self.space.kinds[-2:])
        reach = np.zeros(len(chart.rows))
        for filled in stand_ins(chart.rows, tasks, levels):
            reach = np.maximum(reach, np.abs(np.mean(self.chart(filled).logs - chart.logs, axis=0)))
        return reach / Z_90

    def _logs(self, placed: Placed) -> tuple[Floats, Floats]:
        typical = self.common.smooth(np.hstack([placed.axes, placed.fine]))
        typical += sum(self.common.offsets(placed.ids))
        offsets = self.own.offsets(placed.ids)
        smooth = self.own.smooth(_own_features(placed, typical[0], self.scale))
        smooth += sum(offsets[: self.broad_kinds])
        return typical + smooth + sum(offsets[self.broad_kinds :]), smooth


def _own_features(placed: Placed, typical: Floats, scale: tuple[float, float]) -> Floats:
    length = (typical - scale[0]) / scale[1]  # A fast machine gains less on short tasks.
    return np.column_stack([placed.axes, placed.broad, length, np.abs(length)])


def _speeds(machines: Ints, at: Ints, logs: Floats) -> Floats:
    """Each row's machine's overall offset, allowing for which configurations it ran."""
    offsets = np.zeros(len(logs))
    for _ in range(20):
        typical = np.bincount(at, logs - offsets - logs.mean()) / (np.bincount(at) + 0.1)
        left = logs - logs.mean() - typical[at]
        offsets = (np.bincount(machines, left) / np.bincount(machines))[machines]
    return offsets
