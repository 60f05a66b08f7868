"""A lasting copy of the jobs and a history, as one user would have them."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

from benchmarks import meter
from benchmarks.catalogue import BenchmarkError
from benchmarks.memory import MemoryMeter

JOBS = Path(__file__).parent.parent / "jobs"


class Workspace:
    def __init__(self, root: Path, forerun: str, python: Path) -> None:
        self.root, self._forerun = root, forerun
        shutil.copytree(JOBS, root / "jobs", dirs_exist_ok=True)
        self._environment = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"}

    def call(self, home: str, *words: str, folder: str = ".", **variables: str) -> meter.Run:
        environment = self._environment | {"FORERUN_HOME": str(self.root / home), **variables}
        run = meter.run([self._forerun, *words], self.root / "jobs" / folder, environment)
        if run.exit_code:
            raise BenchmarkError(f"forerun {' '.join(words)} failed: {run.stderr_tail}{run.log}")
        return run

    def predict(self, home: str, *words: str, folder: str = ".", **variables: str) -> dict:
        run = self.call(home, "predict", "--json", *words, folder=folder, **variables)
        forecast = json.loads("".join(line for _, line in run.log))
        return {"cost_s": run.wall_s, "forecast": forecast}

    def truth(self, command: list[str], folder: str) -> dict:
        with closing(MemoryMeter()) as memory:
            cwd = self.root / "jobs" / folder
            run = meter.run(memory.wrap(command), cwd, self._environment, memory.sample)
            memory.finish(run.largest_rss_bytes)
        if run.exit_code:
            raise BenchmarkError(f"{' '.join(command)} failed: {run.stderr_tail}")
        cores = run.cpu_s / run.wall_s
        return {"wall_s": run.wall_s, "cpu_cores": cores, "ram_bytes": memory.peak_bytes}
