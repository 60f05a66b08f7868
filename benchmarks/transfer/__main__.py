"""`python -m benchmarks.transfer PART...` prints a table for each part."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.tables import saved_output
from benchmarks.transfer import plain_network
from benchmarks.transfer.option_records import SHAPES, made_up_settings
from forerun.domain.scores import Protocol
from forerun.machines.default.training import train
from forerun.machines.evaluation import evaluate
from forerun.machines.interface import predict
from forerun.machines.methods import trainer
from forerun.machines.records import from_rows

JOB = [sys.executable, str(Path(__file__).parent.parent / "jobs/quota/work.py")]
JOBS = {"CPU-bound": [], "two threads": ["--threads", "2"], "half waiting": ["--wait", "0.3"]}
QUOTAS = (0.1, 0.25, 0.5, 1, 2)


def forerun(*words: object) -> str:
    command = [sys.executable, "-m", "forerun", *map(str, words)]
    return subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout


def quotas() -> None:
    """The baseline divides the probe's time by the quota. The real runs teach forerun nothing."""
    errors = []
    print("| job | quota | true s | forerun | in range | baseline |\n" + "|---" * 6 + "|")
    for name, options in JOBS.items():
        job = ["--", *JOB, *options]
        free_s = json.loads(forerun("predict", "--json", *job))["wall_s"]["value"]
        for cpus in QUOTAS:
            asked = ("predict", "--json", "--method", "recall", "--cpus", cpus)
            said = json.loads(forerun(*asked, *job))["wall_s"]
            forerun("run", "--no-history", "--json-file", "run.json", "--cpus", cpus, *job)
            true_s = json.loads(Path("run.json").read_text())["wall_s"]
            errors.append((said["value"] / true_s - 1, free_s / min(cpus, 1) / true_s - 1))
            held = "yes" if said["low"] <= true_s <= said["high"] else "no"
            ours, theirs = errors[-1]
            print(f"| {name} | {cpus:.0%} | {true_s:.1f} | {ours:+.1%} | {held} | {theirs:+.1%} |")
    for what, pick in (("median", np.median), ("worst", np.max)):
        print("| {} | | | {:.1%} | | {:.1%} |".format(what, *pick(np.abs(errors), axis=0)))


def indices() -> None:
    seen, costs_s = [], []
    for _ in range(5):
        began_s = time.monotonic()
        seen.append(json.loads(forerun("machine", "show", "--fresh", "--json"))["indices"])
        costs_s.append(time.monotonic() - began_s)
    print(f"The longest of five took {max(costs_s):.1f} s.")
    for name in seen[0]:
        figures = [found[name] for found in seen]
        farthest = max(abs(figure / median(figures) - 1) for figure in figures)
        print(f"{name}: {figures}, at most {farthest:.1%} from the median")


def speed() -> None:
    for machines, tasks in ((25, 2000), (250, 2000), (25, 20_000)):
        records = _made_up(machines + 1, tasks)
        began_s = time.monotonic()
        model = train(records.take(np.arange(machines * tasks)))
        train_s, asked_s = time.monotonic() - began_s, []
        runs, rows = (records.take(len(records) - 1 - at) for at in np.split(np.arange(1005), [5]))
        for _ in range(9):
            began_s = time.monotonic()
            predict(model, rows, runs)
            asked_s.append(time.monotonic() - began_s)
        print(
            f"{machines} machines, {tasks} tasks: trained in {train_s:.1f} s; "
            f"5 runs and 1,000 rows in {1000 * median(asked_s):.0f} ms"
        )


def settings() -> None:
    """The other models are scaled by one factor from the same five runs."""
    trainers = {name: trainer(name, "absolute") for name in ("default", "care-d", "lightgbm")}
    trainers["plain network"] = plain_network.train
    print("| records | model | within 10% | in range |\n" + "|---" * 4 + "|")
    for shape in SHAPES:
        protocol = Protocol(runs=(5,), folds=3, draws=10)
        for model in evaluate(made_up_settings(shape), trainers, protocol, lambda *_: None).methods:
            (score,) = model.scores
            held = "" if np.isnan(score.coverage) else f"{score.coverage:.0%}"
            print(f"| {shape} | {model.name} | {score.within_10:.0%} | {held} |")


def _made_up(machines: int, tasks: int):
    rng = np.random.default_rng(0)
    hardware, features = rng.lognormal(size=(machines, 3)), rng.lognormal(size=(tasks, 3))
    times_s = hardware @ features.T * rng.lognormal(0, 0.1, (machines, tasks))
    names = ["environment", "hw_a", "hw_b", "task_name", "task_a", "task_b", "task_kind"]
    cells = [[f"t{t}", *features[t, :2].tolist(), f"k{t % 7}"] for t in range(tasks)]
    return from_rows(
        names,
        (
            ([f"m{m}", *hardware[m, :2].tolist(), *cells[t]], times_s[m, t])
            for m in range(machines)
            for t in range(tasks)
        ),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quotas, indices, speed, settings)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transfer", description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    chosen = parser.parse_args().parts
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chdir(folder)
        os.environ["FORERUN_HOME"] = f"{folder}/home"
        for name in chosen:
            with saved_output(f"transfer-{name}"):
                parts[name]()
