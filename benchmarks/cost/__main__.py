"""Split a probe's cost into its parts, and time `plan` and the seed paper's strategy 3 beside it.

Every command has an empty history, and each job a hundred times its usual length.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import catalogue, meter
from benchmarks.catalogue import BenchmarkError, Job
from benchmarks.cost.split import PARTS, split_s
from benchmarks.runner import Runner
from benchmarks.tables import saved_output, table

JOBS = ("while-counter", "nested-module", "rare-branch", "mlp", "resmlp")
SIZE = "longer"
DEADLINE = 3  # times the forecast, which puts most plans below one core
PAPER_JOB, PAPER_BUDGET_S = "resmlp", 60
STRATEGY_3 = (
    f"--method ecvss --strategy 3 --sample-step 64 --budget {PAPER_BUDGET_S} --knob epochs=400 "
    "--knob samples=1300 -- python resmlp.py --epochs {epochs} --samples {samples}"
)
TIMED_FORERUN = Path(__file__).with_name("timed_forerun.py")


@dataclass(frozen=True)
class Answer:
    said: dict
    began_s: float
    wall_s: float
    spans: list

    @property
    def runs(self) -> int:
        return sum(name == "Sandbox.start" for name, *_ in self.spans)


class Costs(Runner):
    def start_up_s(self, job: Job) -> float:
        """Until the bare job prints that its work begins."""
        with self._scratch(job) as (cwd, environment):
            began_s = time.monotonic()
            with subprocess.Popen(
                job.argv(SIZE), cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True
            ) as process:
                started = any(re.search(job.started, line) for line in process.stdout)
                took_s = time.monotonic() - began_s
                process.kill()
        if not started:
            raise BenchmarkError(f"{job.name} did not start. Does --python have its libraries?")
        return took_s

    def ask(self, job: Job, command: str, *words: str) -> Answer:
        with self._scratch(job) as (cwd, environment):
            spans = cwd.parent / "spans.json"
            argv = [sys.executable, str(TIMED_FORERUN), str(spans), command, "--json", *words]
            began_s = time.monotonic()
            run = meter.run(argv, cwd, environment)
            if not run.log:
                raise BenchmarkError(f"forerun {command} failed on {job.name}: {run.stderr_tail}")
            said = json.loads("\n".join(line for _, line in run.log))
            return Answer(said, began_s, run.wall_s, json.loads(spans.read_text()))


def measure(costs: Costs, jobs: list[Job]) -> None:
    splits, plans, papers, beyond_s, ratios = [], [], [], [], []
    for job in jobs:
        start_up_s = min(costs.start_up_s(job) for _ in range(2))  # The first fills the file cache.
        probe = costs.ask(job, "predict", *job.predict_arguments(SIZE))
        parts_s = split_s(probe.spans, probe.began_s, probe.wall_s, start_up_s)
        beyond_s.append(probe.wall_s - start_up_s)
        figures_s = (start_up_s, *parts_s.values(), probe.wall_s, beyond_s[-1])
        splits.append([job.name, *(f"{figure_s:.2f}" for figure_s in figures_s)])
        if wall_s := probe.said.get("wall_s", {}).get("value"):
            deadline = f"--deadline={DEADLINE * wall_s:.0f}s"
            plan = costs.ask(job, "plan", deadline, *job.predict_arguments(SIZE))
            ratios.append(plan.wall_s / probe.wall_s)
            cores = plan.said["error"]["code"] if "error" in plan.said else plan.said["cpus"]
            times = f"{probe.wall_s:.1f}", f"{plan.wall_s:.1f}", f"{ratios[-1]:.2f}"
            plans.append([job.name, *times, f"{probe.runs}, {plan.runs}", str(cores)])
        if job.name == PAPER_JOB:
            paper = costs.ask(job, "predict", *shlex.split(STRATEGY_3))
            papers += [_method(job, "default", probe), _method(job, "strategy 3", paper)]
    header = "|".join(("job", "bare start-up", *PARTS, "total", "beyond start-up"))
    print(table("A probe's cost, in seconds", header, splits))
    middle_s, high_s = np.quantile(beyond_s, [0.5, 0.9])
    print(f"Beyond start-up: median {middle_s:.1f} s (target 5), p90 {high_s:.1f} s (target 15).\n")
    header = "job|predict s|plan s|ratio|runs of the job|cores planned"
    print(table("A plan against a forecast", header, plans))
    if ratios:
        print(f"Ratio: median {np.median(ratios):.2f}, most {max(ratios):.2f} (target 2).\n")
    print(table("The seed paper's method", "job|method|cost s|runs|forecast s|outcome", papers))


def _method(job: Job, name: str, answer: Answer) -> list[str]:
    said = answer.said
    wall_s = said.get("wall_s", {}).get("value")
    outcome = said["error"]["code"] if "error" in said else said["evidence"]["outcome"] or ""
    figure = f"{wall_s:.0f}" if wall_s else "none"
    return [job.name, name, f"{answer.wall_s:.1f}", str(answer.runs), figure, outcome]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("--python", type=Path, default=sys.executable, help="the jobs' Python")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS)
    args = parser.parse_args()
    jobs = {job.name: job for job in catalogue.load(catalogue.BUNDLED)}
    costs = Costs(forerun=str(TIMED_FORERUN), python=args.python.absolute())
    try:
        with saved_output("cost"):
            measure(costs, [jobs[name] for name in args.only])
    except BenchmarkError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
