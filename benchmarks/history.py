"""The history's speed and safety, beside another forerun's if one is named.

python -m benchmarks.history [--baseline OLD/bin/forerun] [--only import locked crowd recall]
"""

import argparse
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.tables import saved_output

ROWS = 1_000_000
FILES = 100_000
RUNS = 200
LOCKED_S = 5
JOB = (
    "import os, sys, time\nfiles = sum(len(f) for *_, f in os.walk(sys.argv[1]))\ntime.sleep(0.3)\n"
)


def call(program, home, *words, **how):
    env = os.environ | {"FORERUN_HOME": str(home), "PYTHONDONTWRITEBYTECODE": ""}
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    return subprocess.Popen([program, *map(str, words)], env=env, **quiet | how)


def timed(process):
    """Its output, seconds, seconds of CPU and peak in MB."""
    began_s, output = time.perf_counter(), process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output
    wall_s, cpu_s = time.perf_counter() - began_s, usage.ru_utime + usage.ru_stime
    return output, wall_s, cpu_s, usage.ru_maxrss * 1024 / 1e6


def accounting(path):
    """Jobs with a batch and an extern step each, as `import --slurm` would get them."""
    chance = random.Random(1)
    with path.open("w") as file:
        file.write(
            "JobID|Cluster|State|End|Elapsed|Timelimit|NNodes|AllocCPUS|NTasks|TotalCPU|ReqMem|"
            "MaxRSS|AllocTRES|TRESUsageInTot|JobName\n"
        )
        for job in range(ROWS // 3 + 1):
            end = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(1.7e9 + 40 * job))
            took = time.strftime("%H:%M:%S", time.gmtime(chance.randrange(1, 86400)))
            cpus, peak = 2 ** chance.randrange(6), chance.randrange(10**7)
            both, has = f"hill|COMPLETED|{end}|{took}", f"cpu={cpus},mem=16G,node=1"
            file.write(
                f"{job}|{both}|1-00:00:00|1|{cpus}||{took}|16G||{has}||job_{job % 5000}\n"
                f"{job}.batch|{both}||1|{cpus}|1|{took}||{peak}K|{has}|mem={peak}K|batch\n"
                f"{job}.extern|{both}||1|{cpus}|1|00:00:00||80K|{has}|mem=80K|extern\n"
            )


def importing(program, home, folder):
    if not (path := folder / "jobs.txt").exists():
        accounting(path)
    output, wall_s, cpu_s, peak_mb = timed(call(program, home, "history", "import", "--json", path))
    added = json.loads(output)["files"][0]["added"]
    return f"{wall_s:.1f} s ({cpu_s:.1f} s of CPU), {peak_mb:.0f} MB; {added:,} jobs"


def locked(program, home, _):
    timed(call(program, home, "run", "--", "true"))
    free_s = timed(call(program, home, "run", "--", "true"))[1]
    with closing(sqlite3.connect(home / "history.sqlite", isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        began_s, process = time.perf_counter(), call(program, home, "run", "--", "true")
        while process.poll() is None and time.perf_counter() - began_s < LOCKED_S:
            time.sleep(0.005)
        delay_s, ended = time.perf_counter() - began_s - free_s, process.returncode is not None
    process.wait()
    delay = f"{delay_s:.2f} s longer" if ended else f"waited for all {LOCKED_S} s of the lock"
    return f"{delay}; {count(program, home)} of 3 records"


def crowd(program, home, folder):
    (empty := folder / "empty").mkdir(exist_ok=True)
    runs = [
        call(program, home, "run", "--", "sleep", "5", stdout=None, cwd=empty) for _ in range(RUNS)
    ]
    ended = sum(process.wait() == 0 for process in runs)
    return f"{ended} ran; {count(program, home)} records"


def count(program, home):
    return len(json.loads(timed(call(program, home, "history", "list", "--json"))[0])["entries"])


def recall(program, home, folder):
    figures = []
    for name, files, each in (("few", 10, 10), ("flat", FILES, FILES), ("tree", FILES, 100)):
        if not (project := folder / name).exists():
            for n in range(files):
                (inner := project / "data" / str(n // each)).mkdir(parents=True, exist_ok=True)
                (inner / f"{n}.txt").touch()
            (project / "job.py").write_text(JOB)
            time.sleep(2)  # A file that is newer than that may still be in flux.
        job = ("--", sys.executable, "job.py", "data")
        timed(call(program, home, "run", *job, cwd=project))
        tries = [
            timed(call(program, home, "predict", "--json", *job, cwd=project)) for _ in range(9)
        ]
        assert all(json.loads(each[0])["method"] == "recall" for each in tries)
        wall_s, cpu_s = (median(each[n] for each in tries) for n in (1, 2))
        figures.append(f"{name}: {wall_s:.3f} s ({cpu_s:.3f} of CPU)")
    return "; ".join(figures)


PARTS = {
    "import": ("a million rows of sacct", importing),
    "locked": ("`run` with the history locked", locked),
    "crowd": (f"{RUNS} runs at once", crowd),
    "recall": (f"recall with few files, and {FILES:,} in one folder or in a tree", recall),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forerun", default=str(Path(sys.executable).with_name("forerun")))
    parser.add_argument("--baseline")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    programs = {"forerun": args.forerun, "baseline": args.baseline}
    with tempfile.TemporaryDirectory() as name, saved_output("history"):
        print("| what | version | result |\n| --- | --- | --- |")
        for part in args.only:
            title, measure = PARTS[part]
            for version, program in programs.items():
                if program and (part, version) != ("crowd", "baseline"):
                    home = Path(name, f"{part}-{version}")
                    result = measure(os.path.abspath(program), home, Path(name))
                    print(f"| {title} | {version} | {result} |", flush=True)


if __name__ == "__main__":
    main()
