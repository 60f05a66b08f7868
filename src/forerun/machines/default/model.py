"""The default model, as it is saved and asked."""

from dataclasses import dataclass, field, replace

import numpy as np

from forerun.domain.estimates import Z_90
from forerun.machines.default.hardware_prior import Expectation, Kinship
from forerun.machines.default.monotone import never_rising
from forerun.machines.default.posterior import Belief, OneFactor
from forerun.machines.default.prior import Part, Prior
from forerun.machines.default.time_matrix import Atlas
from forerun.machines.interface import Ranges, by_runs
from forerun.machines.records import Floats, Group, Ints, Key, Layout, Records

BEYOND_DEVIATION = 0.4  # of log time, for each deviation by which a row lies outside the training
KNOWN_DRIFT_VARIANCE = 0.02**2


@dataclass(frozen=True)
class KnownMachines:
    """The machines of some records."""

    names: list[str]
    atlas: Atlas
    kinship: Kinship

    def prior(self, rows: Records) -> Prior:
        return Prior.of(self.atlas.chart(rows), self.kinship.speeds, self.expect(rows))

    def expect(self, rows: Records) -> Expectation:
        return self.kinship.expect(hardware_of(rows.hardware.keys))


@dataclass(frozen=True)
class ErrorScales:
    """The deviation of log time that gives a known machine a 90% range, by what was unseen."""

    repeat: float
    configuration: float
    task: float
    setting: float | None = None  # new numbers or a new mix of options, for a known task


@dataclass(frozen=True)
class DefaultModel:
    layout: Layout
    known: KnownMachines
    variances: Floats
    reaches: dict[int, float]
    misses: ErrorScales
    simple: OneFactor = field(default_factory=OneFactor)

    def outlook(self, rows: Records) -> "DefaultOutlook":
        known, misses = self.known, self.misses
        chart = known.atlas.chart(rows)
        prior, placed = Prior.of(chart, known.kinship.speeds, known.expect(rows)), chart.placed
        familiar = _has_known_words(chart.rows.tasks, known.atlas.space.kinds[-1].labels)
        unseen = np.where(familiar, misses.setting or misses.task, misses.task)
        new_task = Part(np.where(placed.ids[-2] < 0, unseen, 0.0)[:, None], placed.alike[-2])
        unknowns = np.hypot(BEYOND_DEVIATION * chart.beyond, known.atlas.unsaid(chart))
        trend, novelties = prior.mean, [new_task, Part(unknowns[:, None], placed.alike[-1])]
        if (name := rows.environments()[0][0]) not in known.names:
            belief = Belief.of(prior, self.variances, *novelties).against(self.simple, *novelties)
            return DefaultOutlook(rows, belief, self.reaches, trend, novelties)
        at = known.names.index(name)
        table = known.atlas.own.tables[-1]
        measured = table[at, np.minimum(placed.ids[-1], table.shape[1] - 1)] != 0
        own = Part(
            np.where(measured, misses.repeat, misses.configuration)[:, None], placed.alike[-1]
        )
        itself = Expectation(np.ones(1), np.ones(1), np.zeros((1, 1)), 0.0, KNOWN_DRIFT_VARIANCE)
        prior = Prior(chart.logs[at], np.zeros((1, len(rows))), itself, [])
        belief = Belief(prior, [own, *novelties])
        # Runs of a known machine are brought because it may have changed.
        changed = replace(
            belief, prior=replace(prior, expected=replace(itself, speed_variance=0.1))
        )
        return DefaultOutlook(
            rows, belief, {0: Z_90}, trend, novelties, changed, np.flatnonzero(measured)
        )


@dataclass(frozen=True)
class DefaultOutlook:
    rows: Records
    belief: Belief
    reaches: dict[int, float]
    trend: Floats  # of the known machines
    novelties: list[Part]  # what no known machine can tell of these rows
    with_runs: Belief | None = None
    measured: Ints | None = None  # in training

    def given(self, runs: Ints, times_s: Floats) -> Ranges:
        belief = self.with_runs if len(runs) and self.with_runs else self.belief
        middle, deviation = belief.after(runs, np.log(times_s))
        fixed = runs if self.measured is None else np.r_[runs, self.measured]
        middle = never_rising(self.rows, middle, self.trend, fixed)
        # A machine that proves easy to predict narrows its ranges, but says nothing of a novelty.
        least = Z_90 * np.sqrt(sum(part.variances_unseen_in(runs) for part in self.novelties))
        reach = by_runs(self.reaches, len(runs)) * deviation
        return Ranges.of_logs(middle, np.maximum(reach, least))

    def choose(self, count: int, among: Ints, targets: Ints, made: Ints) -> Ints:
        return (self.with_runs or self.belief).choose(count, among, targets, made)


def _has_known_words(tasks: Group, known: list[Key]) -> Floats:
    """For each row, whether its task's name and all its other text were seen in training."""
    if "task_name" not in tasks.names:
        return np.zeros(len(tasks.codes))
    name = tasks.names.index("task_name")
    found = np.ones(len(tasks.keys))
    for at, cells in enumerate(zip(*tasks.keys, strict=True)):
        if at == name or str in set(map(type, cells)):
            seen = {key[at] for key in known}
            found *= [cell in seen for cell in cells]
    return np.asarray(found[tasks.codes])


def hardware_of(keys: list[Key]) -> Key:
    """One machine's, from rows of which some may leave cells empty."""
    columns = zip(*keys, strict=True)
    return tuple(next((cell for cell in cells if cell is not None), None) for cells in columns)
