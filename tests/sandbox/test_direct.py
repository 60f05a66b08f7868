"""A real run behaves as the job would by itself."""

import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from forerun.domain.errors import ForerunError
from forerun.domain.units import MIB
from forerun.domain.workload import Limits, Workload
from forerun.sandbox import cgroup as cgroup_module
from forerun.sandbox.direct import run_direct

CALLER = """
import os, pathlib, sys
from forerun.sandbox.direct import Limits, Workload, run_direct
job = Workload(command=tuple(sys.argv[1:]), cwd=pathlib.Path.cwd(), env=os.environ)
sys.exit(run_direct(job, Limits()).exit_code)
"""
COUNTS_SIGNALS = """
import signal, sys
number = int(sys.argv[1])
signal.pthread_sigmask(signal.SIG_BLOCK, [number])
for _ in range(2):
    print("ready", flush=True)
    count = 0
    while signal.sigtimedwait([number], 0.25 if count else 20): count += 1
    print("got", count, flush=True)
"""


def through_forerun(code, *arguments):
    return [sys.executable, "-c", CALLER, sys.executable, "-c", code, *map(str, arguments)]


@pytest.fixture
def run(tmp_path):
    def run(*command, env=os.environ, **limits):
        return run_direct(Workload(command=command, cwd=tmp_path, env=env), Limits(**limits))

    return run


@pytest.fixture
def no_cgroup(monkeypatch):
    monkeypatch.setattr(cgroup_module, "parent_folders", dict)


def codes(result):
    return {notice.code for notice in result.warnings}


def test_input_output_descriptors_and_status_are_the_jobs_own():
    read_fd, write_fd = os.pipe()
    code = "import os, sys; print(input()); os.write(int(sys.argv[1]), b'fd'); sys.exit('bad')"

    done = subprocess.run(
        through_forerun(code, write_fd), input=b"hi\n", capture_output=True, pass_fds=[write_fd]
    )

    os.close(write_fd)
    with open(read_fd, "rb") as extra:
        assert extra.read() == b"fd"
    assert (done.returncode, done.stdout, done.stderr) == (1, b"hi\n", b"bad\n")


def test_the_environment_arrives_unchanged_but_for_the_gpus(run, tmp_path):
    env = {"BASH_FUNC_module%%": "() { :; }", "LC_ALL": "C.UTF-8", "CUDA_VISIBLE_DEVICES": "2,3"}
    code = "import json, os; json.dump(dict(os.environ), open('env', 'w'))"

    run(sys.executable, "-c", code, env=env, gpus=1)

    seen = json.loads((tmp_path / "env").read_text())
    seen.pop("FORERUN_RUN_ID", None)
    assert seen == env | {"CUDA_VISIBLE_DEVICES": "2"}


@pytest.mark.system
@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.kill, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.kill, signal.SIGHUP),
        (os.kill, signal.SIGUSR1),
        (os.killpg, signal.SIGINT),
        (os.killpg, signal.SIGTERM),
    ],
)
def test_a_signal_to_us_or_to_our_group_reaches_the_job_once(send, number):
    with subprocess.Popen(
        through_forerun(COUNTS_SIGNALS, int(number)),
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as caller:
        counts = []
        for _ in range(2):
            caller.stdout.readline()
            send(caller.pid, number)
            counts.append(caller.stdout.readline())

    assert (counts, caller.returncode) == ([b"got 1\n"] * 2, 0)


@pytest.mark.system
def test_the_job_has_the_terminal_and_gets_ctrl_c_once():
    master, slave = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.login_tty(slave)

    code = "import os; assert os.tcgetpgrp(0) == os.getpgrp()" + COUNTS_SIGNALS
    command = through_forerun(code, int(signal.SIGINT))
    with subprocess.Popen(command, preexec_fn=take_terminal, pass_fds=[slave]) as caller:
        os.close(slave)
        lines = []
        with contextlib.suppress(OSError), open(master, "rb") as terminal:
            for line in terminal:
                lines.append(line)
                if b"ready" in line:
                    os.write(master, b"\x03")

    assert b"".join(lines).count(b"got 1") == 2
    assert caller.returncode == 0


def test_nohup_still_holds_for_the_job():
    code = "import signal; assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN"

    assert subprocess.run(["nohup", *through_forerun(code)], capture_output=True).returncode == 0


def test_a_library_caller_keeps_its_handlers_and_descriptors(run):
    run("true")
    before = signal.getsignal(signal.SIGINT), os.listdir("/proc/self/fd")

    assert run("sh", "-c", "kill -TERM $$").exit_code == 128 + signal.SIGTERM
    assert (signal.getsignal(signal.SIGINT), os.listdir("/proc/self/fd")) == before


def test_jobs_can_run_from_several_threads(run):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda n: run("sh", "-c", f"sleep 0.1; exit {n}"), range(3)))

    assert [result.exit_code for result in results] == [0, 1, 2]


@pytest.mark.system
@pytest.mark.parametrize("cgroup", [True, False])
def test_a_large_caller_is_not_charged_to_the_job(cgroup):
    code = "import sys; ballast = b'x' * (400 << 20)\n"
    code += "" if cgroup else "import forerun.sandbox.cgroup as c; c.parent_folders = dict\n"
    code += CALLER.replace("sys.exit", "print").replace("exit_code", "ram_bytes")

    assert int(subprocess.check_output([sys.executable, "-c", code, "true"])) < 10 * MIB


def test_a_memory_limit_stops_the_job(run, writable):
    result = run(sys.executable, "-c", "b'x' * (300 << 20)", memory_bytes=100 * MIB)

    assert (result.exit_code, result.out_of_memory) == (137, True)


@pytest.mark.timing
def test_without_a_cgroup_the_job_runs_and_the_limit_is_said_not_to_hold(run, no_cgroup):
    code = "import time; data = b'x' * (150 << 20); time.sleep(0.3)"

    result = run(sys.executable, "-c", code, memory_bytes=100 * MIB)

    assert (result.exit_code, result.out_of_memory) == (0, False)
    assert result.ram_bytes >= 150 * MIB
    assert "limit_not_enforced" in codes(result)


def test_a_daemon_outlives_the_run_and_is_reported(run, tmp_path):
    result = run("sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $! > pid")

    pid = int((tmp_path / "pid").read_text())
    try:
        with open(f"/proc/{pid}/cgroup") as its, open("/proc/self/cgroup") as ours:
            assert its.read() == ours.read()
    finally:
        os.kill(pid, signal.SIGKILL)
    assert "processes_left_running" in codes(result)


def test_a_script_without_a_first_line_runs_as_in_a_shell(run, tmp_path):
    (tmp_path / "job").write_text("exit $1\n")
    (tmp_path / "job").chmod(0o755)

    assert run("./job", "7").exit_code == 7


@pytest.mark.parametrize(
    ("program", "code", "advice"),
    [
        ("no-such-program", "command_not_found", "PATH"),
        ("job", "command_not_found", "./job"),
        ("./job", "command_not_found", "interpreter on its first line"),
        ("./plain.py", "command_not_executable", "python train.py"),
    ],
)
def test_a_command_that_cannot_start(run, tmp_path, program, code, advice):
    (tmp_path / "plain.py").touch()
    (tmp_path / "job").write_text("#!/no/such/interpreter\n")
    (tmp_path / "job").chmod(0o755)

    with pytest.raises(ForerunError) as raised:
        run(program)

    assert raised.value.code == code
    assert advice in raised.value.message
