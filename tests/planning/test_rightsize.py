import json
from pathlib import Path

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
