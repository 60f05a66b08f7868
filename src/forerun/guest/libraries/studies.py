"""Optuna's `Study.optimize`."""

from __future__ import annotations

from datetime import datetime, timedelta
from itertools import cycle, islice
from statistics import fmean, pstdev
from time import monotonic
from typing import Any

from .adapter import LoopAdapter

MOST_FILLING_S = 1.0  # for one jump; a database takes its time over each trial
UNLIKE = 0.5  # the spread of the trials' times over their mean


class Trials(LoopAdapter):
    def begin(self) -> None:
        self.study, self.limit = self.local("study"), self.local("n_trials")
        sampler, calls = self.study.sampler, self.runtime.code.program.calls
        if grid := getattr(sampler, "_all_grids", None):
            self.limit = min(self.limit or len(grid), max(len(grid) - self._tried_before(), 1))
            self.movable = False  # It would go on to the points that were skipped.
        # A pruner is idle at first and then ever stricter, so later trials may cost little.
        self.prunes = "should_prune" in calls or any("Pruning" in name for name in calls)
        exhausts = type(sampler).__name__ == "BruteForceSampler"
        self.optional = self.prunes or exhausts or "stop" in calls or self._may_be_stopped()
        self.before = self.position = 0
        self.real: list[Any] = []

    def look(self, position: int) -> None:
        self.position = position

    def left(self) -> int | None:
        return None if self.limit is None else max(int(self.limit) - self.position, 0)

    def seconds_left(self) -> float | None:
        if (timeout_s := self.local("timeout")) is None:
            return None
        passed_s = (datetime.now() - self.local("time_start")).total_seconds()
        return float(timeout_s - passed_s - self.runtime.clock.skipped_s)

    def skip(self, count: int) -> None:
        """A sampler's cost grows with the study's history, so that is filled with copies."""
        self._move(count)
        self.position += count
        trials = self.study.get_trials(deepcopy=False)[self.before :]
        self.real += [trial for trial in trials if trial.state.is_finished()]
        until_s = monotonic() + MOST_FILLING_S
        for trial in islice(cycle(self.real), count):
            if monotonic() > until_s:
                self.runtime.trace.note("short_history", *self.runtime.user_place(self.frame))
                break
            self.study.add_trial(trial)
        self.before = len(self.study.get_trials(deepcopy=False))

    def finish(self, skipped: int) -> None:
        times_s = [t.duration.total_seconds() for t in self.real]
        steered = not type(self.study.sampler).__name__.startswith(("Random", "QMC"))
        if self.prunes:
            self.runtime.trace.note("pruned_trials", *self.runtime.user_place(self.frame))
        elif steered and len(times_s) > 2 and pstdev(times_s[1:]) > UNLIKE * fmean(times_s[1:]):
            self.runtime.trace.note("unlike_trials", *self.runtime.user_place(self.frame))

    def _tried_before(self) -> int:
        began = self.local("time_start") - timedelta(seconds=self.runtime.clock.skipped_s)
        trials = self.study.get_trials(deepcopy=False)
        return sum(t.state.is_finished() and t.datetime_complete < began for t in trials)

    def _move(self, count: int) -> None:
        self.add_to_local("i_trial", count)

    def _may_be_stopped(self) -> bool:
        """A callback ends a study by calling its `stop`."""
        for callback in self.local("callbacks") or ():
            function = callback if hasattr(callback, "__code__") else callback.__call__
            if not hasattr(function, "__code__") or "stop" in function.__code__.co_names:
                return True
        return False


class ThreadedTrials(Trials):
    feeds_pool = True

    def _move(self, count: int) -> None:
        self.items.skip(count)
