"""Plan ten scripts that ask for too much, and run the results under a Slurm that enforces them.

Run as root: python -m benchmarks.batch_scripts [FOLDER]
It needs Slurm, munge, Node and the memory controller of cgroup v1. FOLDER keeps the plans, and a
later run reuses them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.tables import saved_output, table

HERE = Path(__file__).resolve().parent
CLUSTER = HERE.parents[1] / "tests/schedulers/slurm_cluster.sh"
MEMORY = Path("/sys/fs/cgroup/memory")
MIB = 2**20
# Slurm sees our own cgroup as the root, so it makes none outside of it.
ENTER = f"""echo $$ >"$1/cgroup.procs"; shift
exec unshare --cgroup --net --pid --mount-proc --kill-child sh -c \
'umount -l {MEMORY} && mount -t cgroup -o memory cgroup {MEMORY} && exec "$@"' sh "$@"
"""
# The last job must be killed, or the limits are not enforced.
SUBMIT = """for script in *.new; do sbatch --output=%x-%j.out "$script"; done
sbatch -J control --mem=200M -t 1 --wrap 'python work.py hold 400'
while [ -n "$(squeue -h)" ]; do sleep 1; done
scontrol --oneliner show job >records
"""
EPILOG = f"""#!/bin/sh
cat {MEMORY}/slurm*/uid_0/job_$SLURM_JOB_ID/memory.max_usage_in_bytes >"$HOME/peak-$SLURM_JOB_ID"
"""


def planned(script, env):
    command = [sys.executable, "-m", "forerun", "plan", "--json", "--script", script.name]
    if not (kept := script.with_suffix(".plan")).exists():
        done = subprocess.run(command, cwd=kept.parent, env=env, stdout=subprocess.PIPE, input=b"")
        kept.write_bytes(done.stdout)
    plan = json.loads(kept.read_text())
    if "text" in plan:
        script.with_suffix(".new").write_text(plan["text"])
        print(f"{script.stem}: planned in {plan['forecast']['cost_s']:.0f} s", file=sys.stderr)
    else:
        print(f"{script.stem} got no plan: {plan['error']['message']}")
    return plan


def run_under_slurm(folder, env):
    for old in ("state", "spool"):
        shutil.rmtree(folder / old, ignore_errors=True)
    (folder / "munge.socket").unlink(missing_ok=True)
    (folder / "epilog").write_text(EPILOG)
    (folder / "epilog").chmod(0o755)
    (folder / "more.conf").write_text(
        f"TaskPlugin=task/cgroup,task/affinity\nTaskEpilog={folder}/epilog\nMinJobAge=3600\n"
    )
    (folder / "cgroup.conf").write_text(
        "CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n"
    )
    own = re.search(r":memory:/(.*)", Path("/proc/self/cgroup").read_text())[1]
    (cgroup := MEMORY / own / f"batch-scripts-{os.getpid()}").mkdir()
    try:
        command = ["sh", "-c", ENTER, "sh", cgroup, "bash", CLUSTER, "sh", "-c", SUBMIT]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=900, stdout=sys.stderr)
    finally:
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)
    lines = (folder / "records").read_text().splitlines()
    return [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]


def main(folder):
    shutil.copytree(HERE / "jobs", folder, dirs_exist_ok=True)
    env = os.environ | {"HOME": str(folder), "FORERUN_HOME": str(folder / "forerun")}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "SLURM_CONF": os.devnull}
    plans = {script.stem: planned(script, env) for script in sorted(folder.glob("*.sbatch"))}
    records = run_under_slurm(folder, env)
    rows, unused = [], []
    for name, plan in plans.items():
        if own := [record for record in records if record["JobName"] == name]:
            peak = max(int((folder / f"peak-{record['JobId']}").read_text()) for record in own)
            sizes = (plan["script"]["asked"]["memory_bytes"], plan["memory_bytes"], peak)
            unused.append(1 - peak / plan["memory_bytes"])
            states = ", ".join(sorted({record["JobState"] for record in own}))
            cores = f"{plan['script']['asked']['cpus']:g} to {plan['cpus']:g}"
            rows.append([name, states, cores, *(str(x // MIB) for x in sizes), f"{unused[-1]:.0%}"])
    print(table("Under Slurm", "script|state|cores|asked MiB|planned MiB|peak MiB|unused", rows))
    print(f"Median unused memory: {median(unused):.1%}")
    control = next(record["JobState"] for record in records if record["JobName"] == "control")
    print(f"A job of 400 MiB that asked for 200: {control}")


if __name__ == "__main__":
    with saved_output("batch-scripts"), tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
