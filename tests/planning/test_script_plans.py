"""`plan --script` and `predict --script`, on real jobs."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

import forerun as api

pytestmark = [pytest.mark.usefixtures("isolated"), pytest.mark.system]
MIB = 2**20
PYTHON = f"{sys.executable} -S"
HOLD = "import sys; held = b'x' * (int(sys.argv[1]) << 20)"


@pytest.fixture(autouse=True)
def job(monkeypatch):
    monkeypatch.setenv("SLURM_CONF", os.devnull)  # No cluster is asked for its partitions.
    Path("hold.py").write_text(HOLD)


def script(*lines):
    Path("job.sbatch").write_text("\n".join(["#!/bin/bash", *lines, ""]))
    return "job.sbatch"


def record_end(name, state, plan):
    end = time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(time.time() + 30))
    Path("sacct.txt").write_text(
        "JobID|JobName|State|End|Elapsed|Timelimit|AllocCPUS|ReqMem|MaxRSS\n"
        f"7|{name}|{state}|{end}|00:00:09|00:01:00|1|{plan.memory_bytes // MIB}M|\n"
    )
    api.History().import_files("sacct.txt")


def test_a_script_comes_back_with_only_its_amounts_changed(forerun):
    name = script(
        "#SBATCH -J fit -A lab -c 16   # plenty",
        "#SBATCH --mem-per-cpu=4G --time=2-00:00:00 --export=ALL,SIZE=100",
        'set -u; [[ $SLURM_JOB_NAME = fit && $1 = "a b" ]] || exit 9',
        "module load python",
        f"srun --cpu-bind=cores -n 1 {PYTHON} hold.py $SIZE >result",
        "sbatch job.sbatch",
    )
    old, module = Path(name).read_text(), {"BASH_FUNC_module%%": "() { :; }"}

    planned = forerun("plan", "--script", name, "a b", **module)
    plan = json.loads(forerun("plan", "--script", name, "--json", "a b", **module).stdout)
    diff = forerun("plan", "--script", name, "--diff", "--via", "env", "a b", **module)

    mib = plan["memory_bytes"] // MIB
    assert 300 < mib < 350
    new = old.replace("-c 16", "-c 1").replace("4G", f"{mib}M").replace("2-00:00", "00:01")
    # On a busy machine each call probes anew, and may find a MiB more or less.
    alike = partial(re.sub, "=3[0-4][0-9]M", f"={mib}M")
    assert alike(planned.stdout) == plan["text"] == new
    assert plan["script"]["asked"] == {"cpus": 16, "memory_bytes": 2**36, "time_s": 172800}
    assert "64 GiB" in diff.stderr
    assert subprocess.run(["patch", "-s", name], input=diff.stdout, text=True).returncode == 0
    assert alike(Path(name).read_text()) == new
    assert not Path("result").exists()


def test_a_program_that_fails_gives_no_plan_though_the_script_goes_on():
    name = script("#SBATCH -t 60", "mkdir .", f"{PYTHON} missing.py | tee log", "echo done")

    with pytest.raises(api.ForerunError, match=r"(?s)missing\.py.*line 4"):
        api.plan(script=name)


def test_a_chain_that_breaks_in_a_script_of_stages_gives_no_plan():
    name = script(f"{PYTHON} hold.py 1", f"{PYTHON} missing.py && {PYTHON} hold.py 9", "echo done")

    with pytest.raises(api.ForerunError, match=r"line 3: `.*missing\.py` failed"):
        api.plan(script=name)


def test_a_script_that_skips_its_work_gives_no_plan():
    name = script("#SBATCH -t 60", f"[ -f hold.py ] || {PYTHON} hold.py 900")

    with pytest.raises(api.ForerunError, match="next to nothing"):
        api.plan(script=name)
    assert "-t 00:05:00" in api.plan(script=name, memory="1G", time_limit="5m").text


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine with no GPU")
def test_a_script_for_a_gpu_is_sized_on_the_cpu_only_on_request():
    name = script("#SBATCH --gres=gpu:2 --mem=8G", f"{PYTHON} hold.py 10")

    with pytest.raises(api.ForerunError, match="--via"):
        api.plan(script=name)
    assert "--gres=gpu:2 --mem=2" in api.plan(script=name, gpus=0).text


def test_an_array_is_sized_for_its_largest_task_and_may_be_split():
    name = script(
        "#SBATCH --array=1-3%2 --mem=8G",
        f"{PYTHON} hold.py $((SLURM_ARRAY_TASK_ID == 2 ? 300 : 1))",
    )

    plan, forecast = api.plan(script=name), api.predict(script=name)

    assert 500 * MIB < plan.memory_bytes < 600 * MIB
    assert 300 * MIB < forecast.ram_bytes.value < 350 * MIB
    assert [task.index for task in plan.script.probed] == [1, 2, 3]
    small, large = plan.script.split
    assert "--array=1,3%2" in small and "--mem=2" in small
    assert "--array=2%2" in large and f"--mem={plan.memory_bytes // MIB}M" in large


def test_memory_is_for_the_workers_of_the_planned_cores():
    name = script("#SBATCH -c 8 --mem=8G", f"{PYTHON} hold.py $((20 * SLURM_CPUS_PER_TASK))")

    assert api.plan(script=name, levels=[1, 8]).memory_bytes < 260 * MIB


def test_tasks_run_side_by_side_and_are_kept():
    Path("rank.py").write_text(
        "import os, pathlib, time\nheld = b'x' * (60 << 20)\n"
        "pathlib.Path('rank' + os.environ['SLURM_PROCID']).touch()\n"
        "while not all(os.path.exists(f'rank{n}') for n in range(3)): time.sleep(0.05)\n"
        "time.sleep(0.3)"
    )

    plan = api.plan(script=script("#SBATCH -N 1 -n 3 -p wide --mem=9G", f"srun {PYTHON} rank.py"))

    assert "#SBATCH -N 1 -n 3 -p wide --mem=" in plan.text
    assert (plan.tasks, plan.cpus) == (3, 1)
    assert 380 * MIB < plan.memory_bytes < 520 * MIB


@pytest.mark.parametrize(
    ("head", "variable", "line"),
    [
        ("#PBS -l nodes=1:ppn=1,walltime=9:00:00 -t 70", "PBS_ARRAYID", "walltime=00:01:00"),
        ("#BSUB -W 9:00 -J fit[70]", "LSB_JOBINDEX", "-W 0:01"),
    ],
)
def test_pbs_and_lsf_scripts_get_their_variables(head, variable, line):
    name = script(head, "cd ${PBS_O_WORKDIR:-$LS_SUBCWD}", f"{PYTHON} hold.py ${variable}")

    plan = api.plan(script=name)

    assert line in plan.text
    assert 70 * MIB < plan.forecast.ram_bytes.value < 100 * MIB


def test_a_job_that_died_under_its_plan_gets_more():
    name = script("#SBATCH -J fit --mem=8G", f"{PYTHON} hold.py 10")
    first = api.plan(script=name)
    record_end("fit", "OUT_OF_MEMORY", first)
    Path(name).write_text(first.text)

    second = api.plan(script=name)

    assert second.memory_bytes == 2 * first.memory_bytes
    assert "died_before" in [notice.code for notice in second.warnings]


def test_a_job_too_wide_to_probe_is_planned_from_its_runs(forerun):
    name = script("#SBATCH -J flow -N 400 -n 12800 --mem=200G -t 9:00:00", "srun ./flow")
    with pytest.raises(api.ForerunError, match="history import"):
        api.plan(script=name)
    Path("sacct.txt").write_text(
        "JobID|JobName|State|NNodes|NTasks|AllocCPUS|ReqMem|MaxRSS|Elapsed|TotalCPU\n"
        "8|flow|COMPLETED|400||12800|200Gn||01:00:00|500-00:00:00\n"
        "8.0|flow|COMPLETED|400|12800|12800||2G|01:00:00|500-00:00:00\n"
    )
    forerun("history", "import", "sacct.txt")

    plan = api.plan(script=name)

    assert "-N 400 -n 12800 --mem=" in plan.text
    assert 64 * 2**30 < plan.memory_bytes < 75 * 2**30
    assert 3600 < plan.time_limit_s < 7200


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_scripts_runtime_keeps_the_heap_that_it_states():
    name = script("#SBATCH --mem=64G", "node --max-old-space-size=1000 -e 'setTimeout(()=>0, 300)'")

    first = api.plan(script=name, check=False)
    record_end("job.sbatch", "FAILED", first)

    assert 1300 * MIB < first.memory_bytes < 1500 * MIB
    assert api.plan(script=name, check=False).memory_bytes == 2 * first.memory_bytes
