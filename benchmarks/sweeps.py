"""`python -m benchmarks.sweeps` scores sweeps of made-up jobs, whose times are known.

No job runs: a probe is its true time with 5% of noise. So this scores only the choice of probes and
the model, and gives the same figures on any machine.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median

import numpy as np

from benchmarks.tables import saved_output, table
from forerun.domain.errors import ForerunError
from forerun.domain.estimates import drifting
from forerun.domain.forecast import Forecast
from forerun.planning.survey import Prober
from forerun.planning.sweep import sweep
from forerun.requests.sweep_jobs import from_grid

GRID = {
    "epochs": "5,10,20,40",
    "width": "64,128,256,512,1024",
    "batch": "16,64,256",
    "model": "a,b,c,d",
    "seed": "1..3",
}
COMMAND = ["train", *(f"--{name}={{{name}}}" for name in GRID)]
# Which jobs are hit, and by what factor. None is a failure.
CASES: dict[str, tuple[Callable[[dict], bool], float | None]] = {
    "smooth": (lambda job: False, 1),
    "one model fails": (lambda job: job["model"] == "c", None),
    "a corner fails": (lambda job: int(job["width"]) >= 512 and job["batch"] == "256", None),
    "a model fails at one end": (lambda job: job["model"] == "b" and job["batch"] == "16", None),
    "one model is slow": (lambda job: job["model"] == "d", 12),
    "a corner is slow": (lambda job: job["width"] == "1024" and job["batch"] == "256", 8),
    "slow beyond a size": (lambda job: int(job["width"]) >= 512, 6),
}


def trial(case: str, seed: int, probes: int | None) -> dict:
    rng, (is_hit, factor) = np.random.default_rng(seed), CASES[case]
    speeds = dict(zip("abcd", rng.lognormal(0, 0.3, 4), strict=True))
    power, overhead, start_s = rng.uniform(0.8, 1.8), rng.uniform(4, 30), rng.uniform(2, 20)
    jobs = from_grid(COMMAND, GRID)

    def true_s(job: dict) -> float | None:
        epoch_s = (0.5 + (int(job["width"]) / 128) ** power) * (1 + overhead / int(job["batch"]))
        work_s = int(job["epochs"]) * epoch_s * speeds[job["model"]]
        return start_s + work_s if not is_hit(job) else factor and start_s + work_s * factor

    truths_s = {command: true_s(values) for command, values in jobs}

    def probe(command: tuple[str, ...]) -> Forecast | ForerunError:
        if truths_s[command] is None:
            return ForerunError("job_failed", "It failed.")
        wall = drifting(truths_s[command] * rng.lognormal(0, 0.05), under_s=0, over_s=0)
        unknown = {"cpu_cores": None, "ram_bytes": None, "peak_cpu_cores": None}
        return Forecast(id="", machine="", method="leap", confidence="high", wall_s=wall, **unknown)

    found = sweep(jobs, Path(), Prober(forecasts=lambda cs: [*map(probe, cs)]), probes, None, {})
    total_s, codes = sum(filter(None, truths_s.values())), {n.code for n in found.warnings}
    timed = [(job.wall_s, truths_s[job.command]) for job in found.jobs]
    return {
        "probes": found.probes,
        "error": abs(found.total_s.value / total_s - 1),
        "held": found.total_s.low <= total_s <= found.total_s.high,
        "warned": bool(codes & {"job_failed", "slow_setting"}),
        "misjudged": fmean((wall is None) != (job_s is None) for wall, job_s in timed),
        "jobs held": fmean(wall.low <= s <= wall.high for wall, s in timed if wall and s),
    }


def row(case: str, trials: int, probes: int | None) -> list[str]:
    found = [trial(case, seed, probes) for seed in range(trials)]
    each = {key: [one[key] for one in found] for key in found[0]}
    return [
        case,
        f"{median(each['probes']):.0f}",
        *(f"{pick(each['error']):.1%}" for pick in (median, max)),
        *(f"{sum(each[key])}/{trials}" for key in ("held", "warned")),
        *(f"{fmean(each[key]):.1%}" for key in ("misjudged", "jobs held")),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweeps", description=__doc__)
    parser.add_argument("--trials", type=int, default=5, metavar="N", help="of each case")
    parser.add_argument("--probes", type=int, metavar="N", help="as for `forerun sweep`")
    args = parser.parse_args()
    header = "case|probes|total's error, median|worst|total in range|warned"
    header += "|jobs misjudged as failing or not|jobs in range"
    with saved_output(f"sweeps-{args.probes}-probes" if args.probes else "sweeps"):
        print(
            table("Sweeps of 720 jobs", header, (row(c, args.trials, args.probes) for c in CASES))
        )
