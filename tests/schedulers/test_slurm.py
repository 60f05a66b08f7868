import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare")
NAME = 'it\'s "a" #1 \\ $job'
STEPS = """
set -e
"$1" -m forerun plan --via 'srun --mem=500M' --deadline 1h --for slurm --json --name "$2" \
    -- "$1" job.py 'a b' </dev/null >plan.json
"$1" -c 'import json; print(json.load(open("plan.json"))["text"])' >job.sbatch
id=$(sbatch --parsable --output=out job.sbatch)
"$1" -m forerun plan --script array.sbatch >new.sbatch 2>advice
sbatch --partition=all new.sbatch
while [ -n "$(squeue -h)" ]; do sleep 0.2; done
scontrol show job "$id" >record
scontrol --oneliner show job | grep ArrayTaskId >tasks
"""
JOB = """
import json, os, sys
assert os.environ["SLURM_JOB_ID"] and sys.argv[1] == "a b"
held = b"x" * 2**26
print(json.dumps(dict(os.environ)))
"""
ARRAY = """#!/bin/bash
#SBATCH --array=1-2 --partition=small --output=task%a
#SBATCH -c 8 --mem-per-cpu=4G --time=1-0
srun {python} -Sc "x = b'x' * ($SLURM_ARRAY_TASK_ID * 50 << 20); print($SLURM_MEM_PER_CPU)"
"""


@pytest.mark.slurm
@pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason="needs Slurm, munge and iproute2")
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to start Slurm")
def test_a_plan_and_a_rewritten_array_complete_under_sbatch(isolated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    Path("job.py").write_text(JOB)
    Path("array.sbatch").write_text(ARRAY.format(python=sys.executable))
    Path("more.conf").write_text("PartitionName=small Nodes=node MaxMemPerNode=256 State=UP\n")
    alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    cluster = ["bash", Path(__file__).with_name("slurm_cluster.sh")]

    subprocess.run(
        [*alone, *cluster, "sh", "-c", STEPS, "sh", sys.executable, NAME],
        env=os.environ | {"HOME": str(tmp_path)},
        check=True,
        timeout=300,
    )

    plan, env = (json.loads(Path(file).read_text()) for file in ("plan.json", "out"))
    record = Path("record").read_text()
    assert "JobState=COMPLETED" in record
    assert f"TimeLimit=00:{math.ceil(plan['time_limit_s'] / 60):02}:00" in record
    assert int(env["SLURM_MEM_PER_NODE"]) * 2**20 == plan["memory_bytes"] > 264 * 2**20
    assert env["SLURM_CPUS_PER_TASK"] == env["OMP_NUM_THREADS"] == "1"
    assert env["SLURM_JOB_NAME"] == NAME
    tasks = Path("tasks").read_text()
    assert tasks.count("JobState=COMPLETED") == tasks.count("TimeLimit=00:01:00") == 2
    assert 300 < int(Path("task1").read_text()) == int(Path("task2").read_text()) < 350
    advice = " ".join(Path("advice").read_text().split())
    assert "small, which allows 256 MiB a node. It would fit all." in advice
