"""What the history can say of a job as it is today."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from forerun.domain.estimates import widened
from forerun.domain.files import SERVER, Mark
from forerun.domain.forecast import Forecast, codes, doubted, has_trait
from forerun.domain.history import Basis, Entry
from forerun.domain.notices import Code, Trait
from forerun.domain.plans import PLAN_VARIABLES
from forerun.domain.units import KIB
from forerun.domain.workload import Limits, Policy, Workload
from forerun.estimators.recall import calibration
from forerun.estimators.recall.blend import Blend, blend
from forerun.history.file_state import ABSENT, IN_FLUX, Present
from forerun.history.identity import Identity, arguments
from forerun.history.interface import EVIDENCE, HistoryStore, Selection, last_drift_s

MOST_OF_JOB = 12
MOST_OF_FAMILY = 40
MOST_TRIALS = 50
SERVER_REACH = 1.5  # until the job's own runs show how much it varies
LEAST_DATA_BYTES = 64 * KIB  # A smaller file may be settings, whose size says nothing.


@dataclass(frozen=True, kw_only=True)
class Recalled:
    """With an `objection`, it may be held against a real run but is no answer."""

    forecast: Forecast
    basis: Basis
    objection: str | None
    outdated: bool = False  # it is all from before a drift


class Recall:
    def __init__(self, store: HistoryStore, identity: Identity, workload: Workload) -> None:
        self._store, self._identity, self._workload = store, identity, workload
        self._present = Present(workload.env)
        self._marks = cache(store.marks)
        self._changes = cache(self._changes_to)
        self._drift_s = last_drift_s(store, identity.host, identity.family)
        self._known = self._of_each_kind(Selection(job=identity.job), MOST_OF_JOB)
        self.valid = [entry for entry in self._known if self._changes(entry.fingerprint) == []]

    def best(self, limits: Limits, policy: Policy) -> Recalled | None:
        if same := self.with_entries(()):
            found = self._with_server_doubt(same.forecast, self.valid)
            basis = Basis(method=same.method, wall_s=found.wall_s, ram_bytes=found.ram_bytes)
            objection = self._objection(same, limits, policy) or self._unfit(found, limits)
            outdated = all((entry.at_s or 0) < self._drift_s for entry in self.valid)
            return Recalled(forecast=found, basis=basis, objection=objection, outdated=outdated)
        return self._scaled(limits)

    def with_entries(self, fresh: Sequence[Entry]) -> Blend | None:
        return blend([*self.valid, *fresh], self._drift_s)

    def why_unknown(self) -> str:
        if not self._known:
            return "This job is not in the history."
        newest = max(self._known, key=lambda entry: entry.at_s or 0)
        if not (changes := self._changes(newest.fingerprint)):
            return "The history has only a lower bound for this job."
        first = min(changes, key=lambda change: change[0].role == "folder")
        more = f" (and {len(changes) - 1} more)" if len(changes) > 1 else ""
        return f"The history's answer no longer holds: {self._change(*first)}{more}."

    def holds_but_for_plan(self, entry: Entry) -> bool:
        changes = self._changes(entry.fingerprint)
        return changes is not None and all(old.path in PLAN_VARIABLES for old, _ in changes)

    def _with_server_doubt(self, forecast: Forecast, entries: Sequence[Entry]) -> Forecast:
        if not any(SERVER in (self._marks(key) or ()) for key in {e.fingerprint for e in entries}):
            return forecast
        if forecast.evidence.real_runs < 3:
            wall = widened(forecast.wall_s, under=SERVER_REACH, over=SERVER_REACH)
            forecast = replace(forecast, wall_s=wall)
        message = (
            "The job talks to a server, and forerun can't see whether the data there have changed "
            "since it was measured. If they have, measure it again."
        )
        return doubted(forecast, Code.UNSEEN_INPUT, message)

    def _of_each_kind(self, selection: Selection, most: int) -> list[Entry]:
        """Runs, then probes. They are counted apart so that many runs can't hide the probe."""
        runs = self._store.select(replace(selection, kind="run"), most)
        return runs + self._store.select(replace(selection, kind="probe"), most)

    def _changes_to(self, key: str | None) -> list[tuple[Mark, Mark]] | None:
        marks = self._marks(key)
        return None if marks is None else self._present.changes(marks)

    def _change(self, old: Mark, new: Mark) -> str:
        if old.role == "variable":
            return f"the variable {old.path} has changed"
        path = old.path.removeprefix(os.path.realpath(self._workload.cwd) + "/")
        if old.size_bytes == IN_FLUX:
            return f"{path} changed while the job ran"
        if ABSENT in (old.size_bytes, new.size_bytes):
            return f"{path} is {'gone' if new.size_bytes == ABSENT else 'new'}"
        return f"{'the files in ' * (old.role == 'folder')}{path} changed"

    def _objection(self, same: Blend, limits: Limits, policy: Policy) -> str | None:
        if same.stale:
            return "A real run showed that the job's speed has changed since."
        if max(self.valid, key=lambda entry: entry.at_s or 0).status != "finished":
            return "The job's last run or probe did not finish."
        if same.method == "runs" or not same.probe or not same.probe.forecast:
            return None
        probed = same.probe.forecast
        if probed.confidence != "high" and Code.MACHINE_BUSY in codes(probed):
            return "The earlier probe was disturbed by other work."
        if probed.confidence != "high" and policy.budget_s > (same.probe.budget_s or 0):
            return "The earlier probe had doubts, and a smaller budget."
        if has_trait(probed, Trait.MEMORY_LIMIT) and limits != probed.limits:
            return "The earlier probe had another memory limit."
        return None

    def _unfit(self, found: Forecast, limits: Limits) -> str | None:
        ram, limit_bytes = found.ram_bytes, limits.memory_bytes
        tried = any(e.requested_bytes == limit_bytes and e.status == "finished" for e in self.valid)
        if limit_bytes and ram and (ram.high or 0) > limit_bytes and not tried:
            return "The job has not been tried under so tight a memory limit."
        unused = found.vram_bytes is None and Code.GPU_UNUSED not in codes(found)
        if self._workload.constraints.cuda and unused:
            return "The workload needs CUDA, and the history's runs used no GPU."
        return None

    def _scaled(self, limits: Limits) -> Recalled | None:
        selection = Selection(family=self._identity.family, kind=EVIDENCE)
        family = self._store.select(selection, MOST_OF_FAMILY)
        groups: dict[tuple[str | None, float], list[Entry]] = defaultdict(list)
        for entry in family:
            if ratio := _data_ratio(self._changes(entry.fingerprint)):
                groups[entry.job, ratio].append(entry)
        if not groups:
            return None
        from forerun.estimators.recall.loop_counts import JobSource
        from forerun.estimators.recall.scaling import KnownSize, scaled

        cwd, known = self._workload.cwd, []
        source = cache(lambda paths: JobSource(paths, cwd))
        for (_, ratio), entries in groups.items():
            found = blend(entries, self._drift_s)
            if found and not found.stale and found.forecast.confidence == "high":
                marks = self._marks((found.probe or entries[0]).fingerprint) or ()
                data = [m.path for m in marks if m.role in ("data", "folder") and m.size_bytes > 0]
                known.append(
                    KnownSize(
                        blend=found,
                        arguments=arguments(entries[0].words, cwd),
                        data_ratio=ratio,
                        data_paths=[
                            "/".join(os.path.relpath(p, cwd).split("/")[-2:]) for p in data
                        ],
                        source=source(tuple(m.path for m in marks if m.role == "code")),
                    )
                )
        if not (answer := scaled(arguments(self._identity.words, cwd), known)):
            return None
        forecast, distance = self._with_server_doubt(answer[0], family), answer[1]
        trials = self._of_each_kind(Selection(host=self._identity.host), MOST_TRIALS)
        objection = self._unfit(forecast, limits)
        if distance > (most := calibration.threshold(trials)):
            objection = (
                f"Scaling from other sizes would err by about {distance:.0%}, over {most:.0%}."
            )
        elif self.valid:
            objection = "The job did not finish when it was last tried at this size."
        basis = Basis(
            method="scaled", wall_s=forecast.wall_s, ram_bytes=forecast.ram_bytes, distance=distance
        )
        return Recalled(forecast=forecast, basis=basis, objection=objection)


def _data_ratio(changes: list[tuple[Mark, Mark]] | None) -> float | None:
    """The data's size then over its size now, if that is all that has changed."""
    if not changes:
        return None if changes is None else 1.0
    for old, new in changes:
        sizes = old.size_bytes, new.size_bytes
        resized = min(sizes) >= LEAST_DATA_BYTES and max(sizes) > 1.002 * min(sizes)
        if old.role not in ("data", "folder") or not resized:
            return None
    then_bytes, now_bytes = (sum(pair[n].size_bytes for pair in changes) for n in (0, 1))
    return then_bytes / now_bytes if then_bytes != now_bytes else None
