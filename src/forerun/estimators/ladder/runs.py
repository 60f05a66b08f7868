"""Run a job at a size of our choosing."""

import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from forerun.domain.errors import UsageError
from forerun.domain.forecast import SmallerRun
from forerun.estimators.ladder.dataset import Dataset, open_dataset
from forerun.estimators.ladder.laws import Curve, Laws
from forerun.estimators.leap.injection import probe_variables
from forerun.estimators.probing.context import Probe
from forerun.sandbox.session import Outcome

Size = dict[str, int | float]

SAMPLES = "samples"
LOOK_S = 0.2


@dataclass(frozen=True)
class Run:
    size: Size
    outcome: Outcome
    late_peaks: tuple[tuple[float, int], ...] = ()  # the most RAM from each second of the run on

    @property
    def ended(self) -> str:
        return self.outcome.stopped or (
            "failed" if self.outcome.measurement.exit_code else "finished"
        )

    @property
    def wall_s(self) -> float:
        return self.outcome.measurement.wall_s

    @property
    def step(self) -> SmallerRun:
        ram_bytes = self.outcome.measurement.ram_bytes
        return SmallerRun(
            knobs=self.size, wall_s=self.wall_s, ram_bytes=ram_bytes, ended=self.ended
        )


class Runner:
    """A dataset is one more knob, `samples`, unless the job has a knob of that name for it."""

    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self.runs: list[Run] = []
        self.variables = probe_variables(probe.workload.env)
        self.full: Size = dict(probe.workload.knobs)
        self._dataset: Dataset | None = None
        self.groups: dict[str, Curve] = {}
        if probe.workload.dataset and SAMPLES not in self.full:
            self._dataset = open_dataset(probe.workload.dataset, self._new_folder())
            self.full[SAMPLES], self.groups = self._dataset.count, self._dataset.groups
        if probe.policy.network and not probe.policy.leap_with_network:
            raise UsageError(
                "Smaller runs make wrong results, which a job with --network could upload. "
                "Allow that with --leap-with-network, or drop --network."
            )

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.ended == "finished"]

    def share(self, size: Size) -> float:
        return math.prod(size[knob] / full for knob, full in self.full.items())

    def laws(
        self, runs: Sequence[Run], read: Callable[[Run], float], *, noise: float, floor: float
    ) -> Laws:
        sizes, values = [run.size for run in runs], [read(run) for run in runs]
        return Laws(sizes, values, noise=noise, floor=floor, curves={SAMPLES: self.groups})

    def run(self, size: Size, timeout_s: float = math.inf) -> Run:
        probe, folder, sample = self.probe, self._new_folder(), None
        if self._dataset and size[SAMPLES] < self._dataset.count:
            sample = folder / "sample"
            size = size | {SAMPLES: self._dataset.sample(int(size[SAMPLES]), sample) or 1}
        workload = probe.workload.at(size)
        probe.runs += 1
        probe.distorted |= size != self.full
        job = probe.sandbox.start(
            replace(workload, env={**workload.env, **self.variables}),
            timeout_s=max(min(timeout_s, probe.left_s), 0.1),
            sample=sample,
        )
        while not job.wait(LOOK_S):
            if seen := job.latest():
                covered_s = max([seen.at_s - job.started_at_s, *(r.wall_s for r in self.runs)])
                probe.tell(f"trying {named(size)}", covered_s=covered_s, ram_bytes=seen.ram_bytes)
        outcome = job.finish()
        shutil.rmtree(folder, ignore_errors=True)
        # Only the last sample is read later, and ECVSS may make thousands of runs.
        late_peaks: list[tuple[float, int]] = []
        for seen in reversed(outcome.samples):
            if not late_peaks or seen.ram_bytes > late_peaks[-1][1]:
                late_peaks.append((seen.at_s - job.started_at_s, seen.ram_bytes))
        brief = replace(outcome, samples=outcome.samples[-1:])
        self.runs.append(Run(size, brief, tuple(late_peaks)))
        return self.runs[-1]

    def _new_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.probe.sandbox.channel))
        folder.chmod(0o755)
        return folder


def named(size: Size) -> str:
    return ", ".join(f"{knob}={value}" for knob, value in size.items())
