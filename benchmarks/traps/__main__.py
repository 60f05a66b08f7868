"""Forecast each trap with the command, and score it against the sum of the job's sleeps."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles

from benchmarks.tables import saved_output, table
from benchmarks.traps.jobs import CARRIED, NAMES, NOT_CARRIED, SIZED

PRELUDE = "import sys, time; check = lambda holds: holds or sys.exit('check failed')\n"
# Runs the job on a clock that only its sleeps move.
TRUTH = """
import time
now = [0.0]
time.sleep = lambda seconds: now.__setitem__(0, now[0] + seconds)
time.time = time.perf_counter = lambda: now[0]
time.time_ns = lambda: int(now[0] * 1e9)
exec(open("job.py").read(), {})
print(now[0])
"""
JOBS = {
    "steady": "for step in range(5000):\n    time.sleep(0.02)",
    "epochs": "for epoch in range(30):\n    for step in range(400):\n        time.sleep(0.02)",
    **CARRIED,
    **NOT_CARRIED,
    **SIZED,
    **NAMES,
}


def output_of(command: list[str], source: str) -> str:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        Path(folder, "job.py").write_text(PRELUDE + textwrap.dedent(source))
        env = os.environ | {"FORERUN_HOME": home, "FORERUN_REPROFILES": "0", "OMP_NUM_THREADS": "1"}
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True).stdout


def score(forerun: str, name: str) -> dict:
    true_s = float(output_of([sys.executable, "-c", TRUTH], JOBS[name]))
    command = [forerun, "predict", "--json", "--", sys.executable, "job.py"]
    answer = json.loads(output_of(command, JOBS[name]))
    wall = answer.get("wall_s", {"value": None, "low": float("inf"), "high": None})
    return {
        "true_s": true_s,
        "error": wall["value"] / true_s - 1 if wall["value"] else None,
        "holds": wall["low"] <= true_s <= (wall["high"] or float("inf")),
        "confidence": answer.get("confidence", "failed"),
        "cost_s": answer.get("cost_s", 0.0),
    }


def summary(version: str, scores: list[dict]) -> list[str]:
    errors = [1.0 if x["error"] is None else abs(x["error"]) for x in scores]
    sure = [error for error, x in zip(errors, scores, strict=True) if x["confidence"] == "high"]
    costs_s = [x["cost_s"] for x in scores]
    return [
        version,
        f"{median(errors):.1%} / {quantiles(errors, n=10)[-1]:.1%}",
        f"{sum(x['holds'] for x in scores)} of {len(scores)}",
        str(len(sure)),
        str(sum(error > 0.25 for error in sure)),
        f"{median(costs_s):.1f} s / {quantiles(costs_s, n=10)[-1]:.1f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traps", description=__doc__)
    parser.add_argument("--baseline", metavar="PATH", help="another forerun, to score beside this")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS), metavar="JOB")
    parser.add_argument("--at-once", type=int, default=6, help="probes side by side (default 6)")
    options = parser.parse_args()
    versions = {"this": str(Path(sys.executable).with_name("forerun"))}
    versions |= {"baseline": options.baseline} if options.baseline else {}
    runs = [(version, name) for name in options.only for version in versions]
    scores: dict[str, list[dict]] = {version: [] for version in versions}
    with saved_output("traps"), ThreadPoolExecutor(options.at_once) as pool:
        print(
            "| job | version | truth | error | in range | confidence | cost |\n"
            + "| --- " * 7
            + "|"
        )
        found = pool.map(lambda run: score(versions[run[0]], run[1]), runs)
        for (version, name), x in zip(runs, found, strict=True):
            scores[version].append(x)
            error = "no number" if x["error"] is None else f"{x['error']:+.1%}"
            cells = f"{x['true_s']:.0f} s", error, "yes" if x["holds"] else "no", x["confidence"]
            print(f"| {name} | {version} | {' | '.join(cells)} | {x['cost_s']:.1f} s |")
        header = (
            "version|error, median / p90|in range|confident|confident, 25% out|cost, median / p90"
        )
        rows = [summary(*each) for each in scores.items() if len(each[1]) > 1]
        print("\n" + table("All jobs", header, rows))


if __name__ == "__main__":
    main()
