"""`python -m benchmarks.plans deadlines|sweep --python JOBS_PYTHON` prints tables."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

from benchmarks.tables import saved_output

HERE = Path(__file__).parents[1]
# Each takes 10 to 50 s. A deadline is a multiple of the job's own time with no limit.
JOBS = {
    "mlp": ("vision", "python mlp.py 5"),
    "inference": ("vision", "python inference.py --images 6000"),
    "mlp-mixer": ("vision", "python mixer.py --steps 40"),
    "tabular-resnet": ("tabular", "python tabular_resnet.py --rows 36000 --epochs 4"),
    "ft-transformer": ("tabular", "python ft_transformer.py --epochs 1 --rows 30000"),
    "pandas": ("tabular", "python delay_report.py --resamples 25"),
    "factory": ("operations", "python factory.py --days 190"),
    "producer": ("traps", "python producer.py 3600"),
    "growing-memory": ("traps", "python growing_memory.py --frames 800"),
    "rare-branch": ("traps", "python rare_branch.py --steps 3000"),
    "two threads": ("quota", "python work.py --threads 2 --blocks 100"),
    "half waiting": ("quota", "python work.py --wait 0.3 --blocks 30"),
}
SLACKS = (1.35, 1.7, 2.3)
GRID = {
    "epochs": "1,2,3,5",
    "hidden": "32,64,128,256,512",
    "batch": "64,256",
    "rate": "0.005,0.01,0.02,0.05,0.1",
}
SWEPT = "--epochs {epochs} --hidden {hidden} --batch-size {batch} --learning-rate {rate}"


def forerun(*words, env=None):
    command = [sys.executable, "-m", "forerun", *map(str, words)]
    return subprocess.run(command, input="", capture_output=True, text=True, env=env).stdout


def real_run(job, *limits, env=None):
    """It teaches forerun nothing."""
    forerun("run", "--no-history", "--json-file", "run.json", *limits, "--", *job, env=env)
    return json.loads(Path("run.json").read_text())


def pair(job, free, deadline_s):
    asked = ("plan", "--json", "--deadline", deadline_s)
    plan = json.loads(forerun(*asked, "--", *job))
    if "error" in plan:
        return {"error": plan["error"]["message"]}
    alpha = json.loads(forerun(*asked, "--margin", "alpha", "--no-check", "--", *job))
    if "error" in alpha:
        print(f"The alpha rule gets every core: {alpha['error']['message']}", file=sys.stderr)
    limits = ("--cpus", plan["cpus"], "--memory", plan["memory_bytes"])
    run = real_run(job, *limits, env=os.environ | plan["environment"])
    # A job that fills its quota takes time in inverse proportion to it. Its waits stay as they are.
    waits_s = max(run["wall_s"] * (1 - run["cpu_cores"] / min(plan["cpus"], 1)), 0)
    waits_s = min(waits_s, free["wall_s"])
    least = plan["cpus"] * (run["wall_s"] - waits_s) / (deadline_s - waits_s)
    safe = plan["forecast"]["ram_bytes"]
    return {
        "run": run,
        "cost_s": plan["forecast"]["cost_s"],
        "least": least,
        "forerun": (plan["cpus"], plan["memory_bytes"]),
        "alpha": (alpha.get("cpus", os.cpu_count()), safe["value"] / 0.9),
        "doubling": (2 * 0.9 * alpha.get("cpus", os.cpu_count()), 2 * safe["value"]),
    }


def deadlines(only):
    print(
        "| job | deadline s | took s | cores | least | unused memory | plan s |\n"
        + "|---" * 7
        + "|"
    )
    pairs, refused = [], 0
    for name in only or JOBS:
        folder, command = JOBS[name]
        shutil.copytree(HERE / "jobs" / folder, name)
        os.chdir(name)
        free = real_run(job := shlex.split(command))
        for slack in SLACKS:
            found = pair(job, free, deadline_s := round(slack * free["wall_s"], 1))
            if "error" in found:
                print(f"| {name} | {deadline_s} | {found['error']} |", flush=True)
                refused += 1
                continue
            run, (cpus, limit_bytes) = found["run"], found["forerun"]
            pairs.append(found | {"met": not run["exit_code"] and run["wall_s"] <= deadline_s})
            unused = (
                "killed" if run["out_of_memory"] else f"{1 - run['ram_bytes'] / limit_bytes:.0%}"
            )
            figures = f"{run['wall_s']:.1f} | {cpus:g} | {found['least']:.2f} | {unused}"
            print(f"| {name} | {deadline_s} | {figures} | {found['cost_s']:.0f} |", flush=True)
        os.chdir("..")
    print(f"\n{len(pairs)} pairs ran, and {refused} got no plan.\n")
    print(
        "| rule | killed | deadlines met | unused memory | CPU over the least |\n"
        + "|---" * 5
        + "|"
    )
    for rule in ("forerun", "alpha", "doubling"):
        rows = [(p, *p[rule]) for p in pairs]
        killed = sum(p["run"]["out_of_memory"] or p["run"]["ram_bytes"] > m for p, _, m in rows)
        met = sum(p["met"] if rule == "forerun" else n >= p["least"] for p, n, _ in rows)
        unused = median(1 - p["run"]["ram_bytes"] / m for p, _, m in rows)
        over = median(n / p["least"] for p, n, _ in rows)
        print(f"| {rule} | {killed} | {met} of {len(rows)} | {unused:.1%} | {over:.2f} |")


def sweep(_):
    """The baseline is the mean of the same probes, times the number of jobs."""
    os.environ["OMP_NUM_THREADS"] = "1"
    grid = [word for name, values in GRID.items() for word in ("--grid", f"{name}={values}")]
    job = ["python", HERE.parent / "examples/train_digits.py", *SWEPT.split()]
    found = json.loads(forerun("sweep", "--json", *grid, "--", *job))
    jobs, true_s = found["jobs"], []
    for swept in jobs:
        began_s = time.monotonic()
        subprocess.run(swept["command"], check=True, capture_output=True)
        true_s.append(time.monotonic() - began_s)
    said = [swept["wall_s"] for swept in jobs]
    probed = [
        (swept["wall_s"]["value"], job_s)
        for swept, job_s in zip(jobs, true_s, strict=True)
        if swept["source"] == "probe"
    ]
    print(f"{len(jobs)} jobs of {min(true_s):.2f} to {max(true_s):.1f} s took {sum(true_s):.0f} s.")
    print(f"{found['probes']} probes took {found['cost_s']:.0f} s, and gave {found['total_s']}.")
    print(f"Total: {found['total_s']['value'] / sum(true_s) - 1:+.1%}")
    print(f"Baseline: {fmean(s for s, _ in probed) * len(jobs) / sum(true_s) - 1:+.1%}")
    both = list(zip(said, true_s, strict=True))
    print("Probes, against their jobs' truth:", ", ".join(f"{s:.2f}/{t:.2f}" for s, t in probed))
    print(f"Median for one job: {median(abs(s['value'] / t - 1) for s, t in both):.1%}")
    print(f"In range: {sum(s['low'] <= t <= s['high'] for s, t in both)}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", choices=("deadlines", "sweep"))
parser.add_argument("--python", type=Path, required=True, help="with benchmarks/requirements.txt")
parser.add_argument("--only", nargs="+", choices=JOBS)
arguments = parser.parse_args()
os.environ["PATH"] = f"{arguments.python.absolute().parent}:{os.environ['PATH']}"
with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
    os.environ["FORERUN_HOME"] = f"{scratch}/state"
    os.chdir(scratch)
    with saved_output(f"plans-{arguments.part}{'-subset' if arguments.only else ''}"):
        {"deadlines": deadlines, "sweep": sweep}[arguments.part](arguments.only)
