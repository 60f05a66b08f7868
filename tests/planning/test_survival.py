import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import forerun as api
from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.plans import Plan
from forerun.planning.goal import Goal
from forerun.planning.heaps import with_heap_room
from forerun.planning.survival import above_deaths
from forerun.sandbox.cgroup import JobCgroup

MIB, GIB = 2**20, 2**30
JAVA = """public class Hold { public static void main(String[] arguments) throws Exception {
    byte[][] held = new byte[1500][];
    for (int i = 0; i < 2000; i++) held[i % 1500] = new byte[50000];
    Thread.sleep(300);
} }"""
NODE = """const held = [];
for (let i = 0; i < 250; i++) held[i % 200] = new Array(80000).fill(i + 0.5);
setTimeout(() => held.length, 300);"""
GO = """package main
import "time"
func main() {
    held := make([][]byte, 100)
    for i := 0; i < 250; i++ {
        held[i%100] = make([]byte, 1<<20)
        for j := 0; j < 1<<20; j += 4096 { held[i%100][j] = 1 }
    }
    time.Sleep(300 * time.Millisecond)
}"""


@pytest.fixture
def plan(forecast):
    found = forecast(100, ram_bytes=GIB)
    return Plan(machine="m", cpus=1, memory_bytes=1200 * MIB, time_limit_s=200, forecast=found)


@pytest.fixture
def limited(isolated):
    with JobCgroup(cpus=0.5, memory_bytes=64 * MIB) as cgroup:
        if cgroup.unenforced:
            pytest.skip("needs a writable cgroup")


def test_the_limit_grows_until_a_trial_ends_well(plan):
    def trial(tried):
        if tried.memory_bytes < 2 * GIB:
            raise ForerunError("job_failed", "heap")
        return tried.forecast

    found = with_heap_room(plan, Goal(), ["other"], text="", env={}, trial=trial)

    assert 2 * GIB < found.memory_bytes <= 3 * GIB
    with pytest.raises(NoFit, match="heap"):
        own = Goal(memory_bytes=plan.memory_bytes)
        with_heap_room(plan, own, ["other"], text="", env={}, trial=trial)


def test_the_jvms_heap_holds_the_peak_with_or_without_our_variable(plan):
    def sized(env, text=""):
        return with_heap_room(plan, Goal(), ["jvm"], text=text, env=env, trial=None)

    assert sized(None).memory_bytes == 4 * GIB
    assert sized({"JAVA_TOOL_OPTIONS": "-Da=b"}).environment["JAVA_TOOL_OPTIONS"].endswith("-Da=b")
    assert 0.7 * sized({}).memory_bytes > 1.5 * GIB
    assert sized({}, "java -Xmx8g Main").memory_bytes > 8 * GIB


def test_each_death_doubles_the_limit_but_one_far_above_it_does_not(plan):
    def limit_mib(*died_mib):
        return above_deaths(plan, Goal(), [n * MIB for n in died_mib], 64 * GIB).memory_bytes / MIB

    assert [limit_mib(1190), limit_mib(2400, 1200)] == [2380, 4800]
    assert limit_mib(100) == limit_mib(30000) == 1200


@pytest.mark.system
@pytest.mark.parametrize(
    ("file", "source", "build", "command"),
    [
        ("Hold.java", JAVA, ["javac", "Hold.java"], ["java", "Hold"]),
        ("hold.js", NODE, ["node", "--version"], ["node", "hold.js"]),
        ("hold.go", GO, ["go", "build", "hold.go"], ["./hold"]),
    ],
    ids=["jvm", "node", "go"],
)
def test_a_runtime_ends_under_its_plan(limited, file, source, build, command):
    if not shutil.which(build[0]):
        pytest.skip(f"needs {build[0]}")
    Path(file).write_text(source)
    subprocess.run(build, check=True)

    run = api.run(command, deadline="10m", cpus=1)
    later = api.plan(command, cpus=1, check=False)

    assert run.exit_code == 0
    assert later.environment.keys() & {"JAVA_TOOL_OPTIONS", "NODE_OPTIONS", "GOMEMLIMIT"}


@pytest.mark.system
def test_a_job_that_fails_under_its_plan_gets_another(limited):
    # It fails only in a real run, whose output is not the probe's.
    Path("job.py").write_text(
        f"import os; x = b'x' * 2**26; os._exit(os.fstat(1).st_ino == {os.fstat(1).st_ino})"
    )
    command = [sys.executable, "-S", "job.py"]
    first = api.plan(command, deadline="10m", cpus=1)

    assert api.run(command, deadline="10m", cpus=1).exit_code == 1
    assert api.plan(command, deadline="10m", cpus=1).memory_bytes == 2 * first.memory_bytes
