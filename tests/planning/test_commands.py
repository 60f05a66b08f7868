"""`plan`, `run --deadline` and `--via`, on real jobs."""

import json
import os
import platform
import sys
from pathlib import Path

import pytest

import forerun as api
from forerun.sandbox.cgroup import JobCgroup

pytestmark = pytest.mark.usefixtures("isolated")
PYTHON = sys.executable
MIB = 2**20


@pytest.fixture
def limited():
    with JobCgroup(cpus=0.5, memory_bytes=64 * MIB) as cgroup:
        if cgroup.unenforced:
            pytest.skip("needs a writable cgroup")


@pytest.mark.timing
def test_a_run_with_a_deadline_gets_the_plans_limits(forerun, limited):
    Path("job.py").write_text("import os; x = b'x' * 2**26; print(os.getenv('OMP_NUM_THREADS'))")

    ran = forerun("run", "--deadline", "10m", "--", PYTHON, "job.py")
    plan = api.plan([PYTHON, "job.py"], deadline=600, system="docker")

    assert (ran.returncode, ran.stdout) == (0, "1\n")
    (entry,) = json.loads(forerun("history", "list", "--kind", "run", "--json").stdout)["entries"]
    assert entry["requested_cpus"] == plan.cpus == 0.1
    assert 64 * MIB < entry["ram_bytes"] < entry["requested_bytes"] < 100 * MIB
    assert plan.checked and plan.machine == platform.node()
    assert plan.text.startswith("--cpus=0.1 --memory=")


@pytest.mark.system
def test_nothing_fits_or_a_gpu_is_missing(forerun):
    Path("gpu.py").write_text(
        "class cuda: is_available = lambda: False\nclass torch: cuda = cuda\n"
        "device = 'cuda' if torch.cuda.is_available() else 'cpu'"
    )

    late = forerun("plan", "--deadline", "0.1", "--for", "slurm", "--", "sleep", "0.5")
    gpu = forerun("plan", "--json", PYTHON, "gpu.py")
    cpu = forerun("plan", "--gpus", "0", "--no-check", "--for", "ray", PYTHON, "gpu.py")

    assert (late.returncode, late.stdout) == (3, "")
    assert "nearest" in late.stderr
    assert (gpu.returncode, json.loads(gpu.stdout)["error"]["code"]) == (1, "gpu_missing")
    assert json.loads(cpu.stdout)["num_gpus"] == 0
    assert "does not enforce" in cpu.stderr


@pytest.mark.system
def test_a_kill_for_memory_is_remembered_and_rerun_only_if_asked(forerun, limited):
    # Only a real run takes the memory.
    Path("job.py").write_text(
        "import os; print('start', flush=True)\n"
        "x = b'x' * (1 if os.getenv('FORERUN_' + 'GUEST_CHANNEL') else 50 * 2**20)"
    )
    job = ("--", PYTHON, "job.py")

    killed = forerun("run", "--deadline", "10m", *job)
    refused = forerun("plan", "--cpus", "1", *job)
    rerun = forerun("run", "--cpus", "0.9", "--memory", "40M", "--rerun-on-oom", *job)
    plan = forerun("plan", "--json", "--no-check", *job)

    assert (killed.returncode, killed.stdout) == (137, "start\n")
    assert "Ask for --memory 64M" in killed.stderr
    assert refused.returncode == 1 and "above 32 MiB" in refused.stderr
    assert (rerun.returncode, rerun.stdout) == (0, "start\nstart\n")
    assert json.loads(plan.stdout)["memory_bytes"] > 55 * MIB


@pytest.mark.timing
def test_an_endless_loop_is_planned_by_its_steps_without_its_pacing_sleep():
    Path("job.py").write_text(
        "import time\nfor _ in range(30): time.sleep(0.001)\n"
        "due = time.monotonic()\nwhile True:\n    for _ in range(9): pass\n"
        "    due += 0.03; time.sleep(max(due - time.monotonic(), 0))"
    )

    plan = api.plan([PYTHON, "job.py"], step_deadline="1s", levels=[0.5, 1], budget=2.5)

    (steps, _) = plan.steps
    assert (plan.cpus, plan.time_limit_s) == (0.5, None)
    assert (steps.where, steps.paced) == ("job.py:4", True)
    assert steps.median_s < 0.02


@pytest.mark.timing
@pytest.mark.parametrize(
    ("body", "deadline", "code"),
    [
        ("time.sleep(0.05 if n % 40 == 0 else 0.002)", "40ms", "no_fit"),
        ("time.sleep(0.002); kept.append(b'x' * 99999)", "1s", "lower_bound"),
        ("time.sleep(1)", "2s", "no_loop"),
    ],
)
def test_a_slow_tail_or_a_leak_gets_no_plan(body, deadline, code):
    Path("job.py").write_text(f"import time; n = 0; kept = []\nwhile True:\n    n += 1; {body}")

    with pytest.raises(api.ForerunError) as raised:
        api.plan([PYTHON, "job.py"], step_deadline=deadline, budget=2)

    assert raised.value.code == code


@pytest.mark.system
def test_via_works_through_a_prefix_that_joins_its_words_for_a_shell(forerun, tmp_path):
    # As ssh does: a banner, another folder and another environment.
    Path("ssh").write_text(
        f'#!/bin/sh\necho Welcome; shift; cd /; exec env -i PATH="$PATH" THERE=1 '
        f'FORERUN_HOME={tmp_path}/there sh -c "$*"\n'
    )
    os.chmod("ssh", 0o755)
    Path("job.py").write_text(
        "import os, sys; assert os.environ['THERE'] and sys.argv[1] == \"a '$b\""
    )

    answer = forerun("predict", "--json", "--via", "./ssh board", PYTHON, "job.py", "a '$b")
    late = forerun("plan", "--via", "./ssh board", "--deadline", "0.01", "sleep", "0.1")
    broken = forerun("predict", "--via", "sh -c 'echo no route; exit 255'", "true")

    assert json.loads(answer.stdout)["method"] == "complete"
    assert (tmp_path / "there" / "history.sqlite").exists()
    assert late.returncode == 3
    assert broken.returncode == 1 and "no route" in broken.stderr
