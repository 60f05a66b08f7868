"""The sandbox as its callers see it."""

import errno
import functools
import os
import sys
from pathlib import Path

import pytest

from forerun.domain.errors import ForerunError
from forerun.domain.units import MIB
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox import session
from forerun.sandbox.backends import check_backends, diagnose
from forerun.sandbox.helper import kernel, landlock
from forerun.sandbox.launch import OUTPUT_TAIL_BYTES, SetUpError
from forerun.sandbox.session import Sandbox


@pytest.fixture(params=["namespaces", "landlock", "ptrace", "none"])
def sandbox(request):
    if reason := failing_backends().get(request.param):
        pytest.skip(reason)
    with Sandbox(Policy(sandbox=request.param), Limits(gpus=1)) as opened:
        yield opened


@functools.cache
def failing_backends():
    return {status.backend: status.reason for status in check_backends()}


def run(sandbox, cwd, *command, **env):
    workload = Workload(command=command, cwd=cwd, env={"PATH": os.defpath, **env})
    job = sandbox.start(workload, timeout_s=30)
    assert job.wait(30)
    return job.finish()


@pytest.mark.timing
def test_the_channel_is_live_and_the_pids_are_the_jobs(sandbox, tmp_path):
    os.mkfifo(sandbox.channel / "pipe")
    command = ("sh", "-c", f"echo hello > {sandbox.channel}/pipe; exec sleep 600")
    job = sandbox.start(Workload(command=command, cwd=tmp_path, env=os.environ), timeout_s=30)

    assert (sandbox.channel / "pipe").read_text() == "hello\n"
    assert not job.wait(0.3)
    assert [Path(f"/proc/{pid}/comm").read_text() for pid in job.pids()] == ["sleep\n"]
    assert job.latest().at_s > job.started_at_s
    outcome = job.finish()
    assert (outcome.measurement.exit_code, outcome.stopped) == (137, None)
    assert outcome.measurement.ram_bytes < 5 * MIB


def test_each_start_has_a_fresh_view(sandbox, tmp_path):
    outputs = [run(sandbox, tmp_path, "sh", "-c", "echo a >> f; cat f").output for _ in range(2)]

    assert outputs == ["a\n", "a\na\n" if sandbox.backend == "none" else "a\n"]


def test_the_environment_is_the_workloads_and_helpers_ignore_it(sandbox, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    lines = run(sandbox, tmp_path, "env", PYTHONPATH=str(tmp_path)).output.splitlines()

    found = dict(line.split("=", 1) for line in lines)
    assert found == {"PATH": os.defpath, "PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0"}


def test_input_is_empty_and_output_is_a_bounded_tail(sandbox, tmp_path):
    outcome = run(sandbox, tmp_path, "sh", "-c", "cat; seq 200000; echo end > /dev/stderr; exit 3")

    assert outcome.measurement.exit_code == 3
    assert outcome.output.endswith("200000\nend\n")
    assert len(outcome.output) == OUTPUT_TAIL_BYTES


def test_a_script_named_by_its_full_path_writes_beside_itself(sandbox, tmp_path):
    script = tmp_path / "job.py"
    script.write_text("import pathlib; pathlib.Path(__file__).resolve().with_name('o').touch()")

    outcome = run(sandbox, tmp_path, sys.executable, str(script))

    assert outcome.measurement.exit_code == 0, outcome.output
    assert (tmp_path / "o").exists() == (sandbox.backend == "none")


def test_commands_that_cannot_start_are_named(sandbox, tmp_path):
    (tmp_path / "plain").write_text("echo ran")
    for name, code in (("absent", "command_not_found"), ("./plain", "command_not_executable")):
        with pytest.raises(ForerunError, match=name) as raised:
            run(sandbox, tmp_path, name)
        assert raised.value.code == code
    (tmp_path / "plain").chmod(0o755)
    assert run(sandbox, tmp_path, "./plain").output == "ran\n"


def test_an_abandoned_scratch_folder_is_cleared_and_a_live_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("FORERUN_SCRATCH", str(tmp_path))
    with Sandbox(Policy(sandbox="none"), Limits()) as live:
        (abandoned := tmp_path / "forerun-box-old").mkdir()
        (abandoned / "cgroups").touch()
        with Sandbox(Policy(sandbox="none"), Limits()):
            assert live.channel.exists()
            assert not abandoned.exists()


def test_with_no_working_backend_the_job_is_refused_with_each_cause(monkeypatch, tmp_path):
    def refuse(spec, *_):
        raise SetUpError("policy", errno.EPERM, spec.backend[::-1])

    monkeypatch.setattr(session, "Job", refuse)

    with pytest.raises(ForerunError) as raised, Sandbox(Policy(), Limits()) as sandbox:
        run(sandbox, tmp_path, "true")

    assert raised.value.code == "no_sandbox"
    parts = ("secapseman", "kcoldnal", "ecartp", "--sandbox none")
    assert all(part in raised.value.message for part in parts)


def test_other_systems_are_told_so(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    assert all(not status.works and "Linux" in status.reason for status in check_backends())
    with pytest.raises(ForerunError, match="needs Linux"), Sandbox(Policy(), Limits()):
        pass


@pytest.mark.parametrize(
    ("backend", "step", "code", "file", "remedy"),
    [
        (
            "namespaces",
            "map",
            errno.EPERM,
            "proc/sys/kernel/apparmor_restrict_unprivileged_userns",
            "apparmor_parser",
        ),
        ("namespaces", "proc", errno.EPERM, ".dockerenv", "systempaths=unconfined"),
        ("namespaces", "unshare", errno.EPERM, ".dockerenv", "seccomp profile"),
        ("namespaces", "unshare", errno.ENOSPC, "other", "max_user_namespaces"),
        ("namespaces", "overlay", errno.EINVAL, "other", "FORERUN_SCRATCH"),
        ("landlock", "landlock", errno.EOPNOTSUPP, "other", "lsm="),
        ("landlock", "landlock", errno.ENOSYS, "other", "ptrace sandbox"),
        ("ptrace", "ptrace", errno.EPERM, "other", "debugger"),
    ],
)
def test_a_failed_step_gets_its_own_remedy(tmp_path, backend, step, code, file, remedy):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("1\n")

    status = diagnose(backend, SetUpError(step, code, os.strerror(code)), tmp_path)

    assert not status.works
    assert remedy in status.remedy


def test_landlock_does_without_scopes_where_the_kernel_refuses_one(monkeypatch):
    def as_on_rhel(number, attributes, *_):
        if any(attributes[16:]):
            raise OSError(errno.EINVAL, "")
        return 7

    monkeypatch.setattr(kernel, "syscall", as_on_rhel)

    assert landlock._new_ruleset(handled=2, scoped=0b11) == 7
