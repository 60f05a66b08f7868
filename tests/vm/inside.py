"""The checks that an ordinary user runs in a guest, where pytest takes too long to start."""

import functools
import json
import os
import runpy
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import traceback
from contextlib import chdir, contextmanager
from pathlib import Path

from hosts import HOSTS

import forerun
from forerun.doctor import examine
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox.session import Sandbox

JOB = """\
import os, sys, time
rows = sum(len(files) for _, _, files in os.walk("data"))
held = b"x" * (60 * 2**20)
for step in range(rows * int(sys.argv[1])):
    time.sleep(0.02)
for path in ("model.ckpt", "../beside", "{folder}/data/0"):
    with open(path, "w") as file:
        file.write("half-trained")
with open("/proc/self/status") as status, open("bytes", "w") as file:
    file.write(str(*(int(line.split()[1]) * 1024 for line in status if "RssAnon" in line)))
"""
SHORT_JOB, LONG_JOB = ([sys.executable, "job.py", steps] for steps in ("1", "3000"))
ITERATIONS = 30_000
CONFORMANCE_JOB = Path(__file__).parents[1] / "sandbox/conformance_job.py"
SHOW_LIMITS = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); cat cpu.max memory.max"


def expect(name, found, wanted, within=None):
    error = None if within is None else found / wanted - 1
    assert found == wanted if error is None else abs(error) <= within, (name, found, wanted)
    print(f"  {name}: {found if error is None else f'{error:+.1%}'}")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path("..").rglob("*")}


@functools.cache
def checkup(host):
    found = examine()
    return found.sandbox, {check.name: check for check in found.checks}


def sandboxed(backend, *command):
    with Sandbox(Policy(sandbox=backend, history=False), Limits()) as sandbox:
        workload = Workload(command=command, cwd=Path.cwd(), env=dict(os.environ))
        job = sandbox.start(workload, timeout_s=600)
        job.wait(None)
        outcome = job.finish()
    assert not outcome.measurement.exit_code, outcome.output
    return outcome.output


def main_job(host):
    before = contents()
    chosen, checks = checkup(host)
    forecast = forerun.predict(LONG_JOB)
    expect("files unchanged", contents() == before, True)
    expect("doctor and the probe", (chosen, forecast.evidence.sandbox), (host.sandbox,) * 2)
    expect("traced", "overlays" not in checks[chosen].detail, host.traced)
    subprocess.run(SHORT_JOB, check=True)
    expect("iterations", max(phase.iterations or 0 for phase in forecast.phases), ITERATIONS)
    expect("memory", forecast.ram_bytes.value, int(Path("bytes").read_text()), within=0.03)


def refusal(host):
    expect("doctor", checkup(host)[0], None)
    try:
        forerun.predict(LONG_JOB)
    except forerun.ForerunError as error:
        expect(
            "the probe", (error.code, "ptrace_scope is 2" in error.message), ("no_sandbox", True)
        )
    else:
        raise AssertionError("it was probed")


def limits(host):
    checks = checkup(host)[1]
    code = "import time\nwhile time.process_time() < 0.15: pass\nheld = b'x' * (60 * 2**20)"
    run = forerun.run([sys.executable, "-Sc", code], cpus=0.2, memory="30M", history=False)
    for name, held in (("CPU", run.cpu_cores < 0.35), ("memory", run.out_of_memory)):
        check, wanted = checks[f"{name} limit"], name.lower() in host.limits
        expect(f"{name} limit, by doctor and a run", (check.works, held), (wanted, wanted))
        if not wanted:
            cause = "does not give users" if host.limits else "cgroup v1"
            assert cause in check.remedy, check.remedy


def service(host):
    """There a probe's cleanup process shares forerun's cgroup."""
    code = (
        "from forerun.sandbox.scratch import Scratch\n"
        "from forerun.sandbox.cgroup import JobCgroup\n"
        "scratch = Scratch()\n"
        "with JobCgroup(cpus=1, memory_bytes=2**30) as group: print(*group.unenforced, end='')\n"
        "scratch.close()"
    )
    unit = ("systemd-run", "--user", "--pipe", "--quiet", "-pDelegate=yes", "-EPYTHONPATH")
    loose = subprocess.check_output([*unit, sys.executable, "-Sc", code], text=True)
    expect("limits that a service loses", loose, "")


def deadline(host):
    run = forerun.run(SHORT_JOB, deadline="10m")
    expect("exit status under a plan", run.exit_code, 0)
    expect("a run's memory", run.ram_bytes, int(Path("bytes").read_text()), within=0.03)
    if host.limits:
        plan = forerun.plan(SHORT_JOB, system="systemd")
        scope = plan.text.partition(sys.executable)[0]
        line = f"{plan.text} && {scope} sh -c '{SHOW_LIMITS}'"
        expect_limits(plan, subprocess.check_output(line, shell=True))


def expect_limits(plan, shown):
    quota_us, period_us, memory_bytes = map(int, shown.split())
    expect("the plan's cores", quota_us / period_us, plan.cpus, within=0.05)
    expect("the plan's memory", memory_bytes, plan.memory_bytes, within=0.02)


def conformance(host):
    Path("job").mkdir()
    with chdir("job"):
        runpy.run_path(CONFORMANCE_JOB)["prepare"](Path.cwd())
        before = contents()
        seen = json.loads(sandboxed("auto", sys.executable, "-S", str(CONFORMANCE_JOB)))
        expect("files unchanged", contents() == before, True)
        truth = json.loads(subprocess.check_output([sys.executable, "-S", CONFORMANCE_JOB]))
    wrong = {name: (seen[name], true) for name, true in truth.items() if seen[name] != true}
    expect(f"of {len(truth)} cases, those that differ", wrong, {})
    expect("cases that fail anyway", [x for x in truth.values() if "failed" in str(x)], [])


def sockets(host):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            "import _socket as s; own = s.socket(); own.bind(('127.0.0.1', 0)); own.listen()\n"
            f"for address in (own.getsockname(), {server.getsockname()}):\n"
            "    print(s.socket().connect_ex(address) == 0)"
        )
        reached = sandboxed("auto", sys.executable, "-Sc", code).split()
        expect("reaches its own port, and the host's", reached, ["True", "False"])
        assert not select.select([server], [], [], 0)[0]


def podman(host):
    plan, root = forerun.plan(SHORT_JOB, system="docker"), Path(tempfile.mkdtemp())
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    (root / "tmp").mkdir()
    mounts = Path("/proc/mounts").read_text().splitlines()
    shown = [*(line.split()[1] for line in mounts if " 9p " in line), "/forerun", Path.cwd().parent]
    words = ["podman", "--events-backend=none", "--storage-driver=vfs", "run", "--rm"]
    words += ["--network=none", "--env=PYTHONPATH", "--env=HOME=/tmp", "--workdir", Path.cwd()]
    words += [f"--volume={path}:{path}" for path in shown]

    def inside(flags, line):
        return subprocess.check_output([*words, *flags, "--rootfs", root, "sh", "-c", line])

    expect_limits(plan, inside(shlex.split(plan.text), f"{shlex.join(SHORT_JOB)} && {SHOW_LIMITS}"))
    Path("model.ckpt").write_text("good")
    before = contents()
    probe = f"{sys.executable} -m forerun predict --json -- {shlex.join(LONG_JOB)} || true"
    forecast = json.loads(inside([], probe))
    assert "error" not in forecast, forecast
    iterations = max(phase["iterations"] or 0 for phase in forecast["phases"])
    expect(f"iterations, in {forecast['evidence']['sandbox']}", iterations, ITERATIONS)
    expect("files unchanged", contents() == before, True)


def change_setting(name, value):
    Path("/run/ask").write_text(f"{name.replace('.', '/')} {value}\n")
    return Path("/run/answer").read_text().strip()


@contextmanager
def new_project(host):
    folder = Path(tempfile.mkdtemp(dir=host.folder), "project")
    (folder / "data").mkdir(parents=True)
    for name in ("model.ckpt", *(f"data/{index}" for index in range(10))):
        (folder / name).write_text("good")
    (folder / "job.py").write_text(JOB.format(folder=folder))
    os.environ["FORERUN_HOME"] = tempfile.mkdtemp()
    with chdir(folder):
        yield


def passes(host, tests):
    if tests:
        words = [sys.executable, "-m", "pytest", "-p", "timeout", "-W", "ignore", "--tb=short"]
        words += ["-o", "addopts=--import-mode=importlib", "--color=no", "-v", *tests]
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "FORERUN_TEST_FOLDER": host.folder}
        return not subprocess.call(words, cwd="/forerun", env=os.environ | variables)
    passed = True
    for name in host.checks.split():
        try:
            with new_project(host):
                globals()[name](host)
        except Exception:
            traceback.print_exc()
            passed = False
    return passed


if __name__ == "__main__":
    end = sys.argv.index("--")
    for name in sys.argv[1:end]:
        print(f"== {name}: Linux {os.uname().release}, as user {os.getuid()}")
        settings = dict(setting.split("=") for setting in HOSTS[name].settings)
        old = {setting: change_setting(setting, value) for setting, value in settings.items()}
        print("PASSED" if passes(HOSTS[name], sys.argv[end + 1 :]) else "FAILED", "host", name)
        for setting, value in old.items():
            change_setting(setting, value)
