import json
from pathlib import Path

import pytest

from forerun import ForerunError, History, plan

GIB = 2**30
SACCT = """\
JobID|JobName|State|Elapsed|TotalCPU|AllocCPUS|ReqMem|MaxRSS|Timelimit
1|greedy|COMPLETED|02:00:00|02:00:00|8|64G||1-00:00:00
1.batch|batch|COMPLETED|02:00:00|02:00:00|8||4G|
2|cached|COMPLETED|01:00:00|01:00:00|1|10G||02:00:00
2.batch|batch|COMPLETED|01:00:00|01:00:00|1||9.98G|
3|killed|OUT_OF_MEMORY|00:10:00|00:10:00|1|2G||02:00:00
3.batch|batch|OUT_OF_MEMORY|00:10:00|00:10:00|1||1G|
4|blind|COMPLETED|01:00:00|00:30:00|1|2G||02:00:00
"""


def test_requests_are_held_against_needs(forerun):
    Path("sacct.txt").write_text(SACCT)
    forerun("history", "import", "sacct.txt")

    jobs = {
        j["name"]: j for j in json.loads(forerun("history", "rightsize", "--json").stdout)["jobs"]
    }

    greedy = jobs["greedy"]
    assert next(iter(jobs)) == "greedy"
    assert (greedy["wasted_core_hours"], greedy["wasted_gib_hours"]) == (14, 120)
    assert greedy["suggested"]["cpus"] == 1
    assert 4 * GIB < greedy["suggested"]["memory_bytes"] < 5 * GIB
    assert 7200 < greedy["suggested"]["time_s"] < 4 * 3600
    assert jobs["cached"]["suggested"]["memory_bytes"] == 10 * GIB
    assert jobs["killed"]["suggested"]["memory_bytes"] > 2 * GIB
    assert jobs["killed"]["suggested"]["time_s"] == 7200
    assert jobs["blind"]["suggested"]["memory_bytes"] is jobs["blind"]["wasted_gib_hours"] is None
    assert "--cpus-per-task=1 --mem=" in forerun("history", "rightsize").stdout
    assert "#SBATCH --mem=4" in forerun("plan", "--name", "greedy", "--for", "slurm").stdout


def test_a_run_that_timed_out_still_tells_its_cores_and_memory(forerun):
    Path("sacct.txt").write_text(
        SACCT
        + "5|slow|TIMEOUT|01:00:00|02:00:00|2|4G||01:00:00\n"
        + "5.batch|batch|CANCELLED|01:00:00|02:00:00|2||3G|\n"
        + "6|greedy|TIMEOUT|01:00:00|01:00:00|8|64G||01:00:00\n"
        + "6.batch|batch|CANCELLED|01:00:00|01:00:00|8||9G|\n"
    )
    forerun("history", "import", "sacct.txt")

    own = ("--time-limit", "3h", "--memory", "6G", "--json")
    planned = json.loads(forerun("plan", "--name", "slow", *own).stdout)
    greedy = json.loads(forerun("predict", "--name", "greedy", "--json").stdout)
    jobs = json.loads(forerun("history", "rightsize", "--json").stdout)["jobs"]

    assert (planned["cpus"], planned["forecast"]["ram_bytes"]["low"]) == (2, 3 * GIB)
    assert greedy["ram_bytes"]["high"] > 9 * GIB
    assert [job["suggested"]["memory_bytes"] for job in jobs if job["name"] == "slow"] == [4 * GIB]


def test_an_mpi_job_keeps_its_nodes_and_tasks(forerun):
    Path("sacct.txt").write_text(
        "JobID|JobName|State|NNodes|NTasks|AllocCPUS|ReqMem|MaxRSS|Elapsed|Timelimit|TotalCPU\n"
        "810|flow|COMPLETED|4||128|400G||01:00:00|02:00:00|5-06:00:00\n"
        "810.batch|batch|COMPLETED|1|1|32||20M|01:00:00||00:00:01\n"
        "810.0|flow|COMPLETED|4|128|128||2G|01:00:00||5-05:59:59\n"
        "811|idle|COMPLETED|1||1|4G||01:00:00|02:00:00|00:00:09\n"
        "811.batch|batch|COMPLETED|1|1|1||2G|01:00:00||00:00:09\n"
    )
    History().import_files("sacct.txt")

    flow = plan(name="flow", system="slurm")
    told = " ".join(forerun("history", "rightsize").stdout.split())

    assert (flow.nodes, flow.tasks, flow.cpus) == (4, 128, 1)
    assert 70 * GIB < flow.memory_bytes < 73 * GIB
    assert "--nodes=4\n#SBATCH --ntasks=128\n" in flow.text
    assert "--nodes=4 --ntasks=128 --ntasks-per-node=32 --cpus-per-task=1 --mem=7" in told
    assert "64 GiB a node" in told
    assert "needed 0.01 cores" in told


def test_a_gpu_job_keeps_its_gpus():
    Path("sacct.txt").write_text(
        "JobID|JobName|State|Elapsed|AllocCPUS|TotalCPU|ReqMem|MaxRSS|AllocTRES\n"
        "41|tune|COMPLETED|02:00:00|4|02:10:00|32G||cpu=4,gres/gpu=2,mem=32G,node=1\n"
        "41.batch|batch|COMPLETED|02:00:00|4|02:10:00||10G|cpu=4,gres/gpu=2,mem=32G,node=1\n"
    )
    History().import_files("sacct.txt")

    assert "--gres=gpu:2\n#SBATCH --cpus-per-task=2\n" in plan(name="tune", system="slurm").text
    assert 'nvidia.com/gpu: "2"' in plan(name="tune", system="k8s").text


def imported(*rows):
    head = "JobID|JobName|State|Elapsed|TotalCPU|ReqMem|MaxRSS|AllocTRES"
    Path("sacct.txt").write_text("\n".join([head, *rows, ""]))
    History().import_files("sacct.txt")


def test_a_job_that_ended_between_two_samples_gets_no_memory_limit():
    imported(
        "8|quick|COMPLETED|00:00:12|00:00:11|16G||cpu=1,mem=16G,node=1",
        "8.batch|batch|COMPLETED|00:00:12|00:00:11||1200K|",
    )

    with pytest.raises(ForerunError, match="ended within a minute"):
        plan(name="quick")
    assert History().rightsize()[0].suggested.memory_bytes is None


def test_the_parts_of_a_heterogeneous_job_are_planned_apart():
    imported(
        "14+0|pair|COMPLETED|01:00:00|00:55:00|16G||cpu=1,gres/gpu=1,mem=16G,node=1",
        "14+0.batch|batch|COMPLETED|01:00:00|00:55:00||2G|",
        "14+1|pair|COMPLETED|01:00:00|1-00:00:00|160G||cpu=32,mem=160G,node=1",
        "14+1.0|solve|COMPLETED|01:00:00|1-00:00:00||100G|",
    )

    first, second = plan(name="pair+0"), plan(name="pair+1")

    assert (first.gpus, second.gpus) == (1, 0)
    assert first.memory_bytes < 3 * GIB < 100 * GIB < second.memory_bytes


def test_ranks_that_mpirun_starts_keep_their_slots():
    imported(
        "9|flow|COMPLETED|01:00:00|3-23:00:00|384G||cpu=96,mem=384G,node=3",
        "9.batch|batch|COMPLETED|01:00:00|1-07:00:00||50G|",
        "9.0|orted|COMPLETED|01:00:00|2-16:00:00||50G|",
    )

    found = plan(name="flow")

    assert (found.nodes, found.tasks, found.cpus) == (3, 96, 1)
    assert 50 * GIB < found.memory_bytes < 60 * GIB
