"""Real cgroups beneath our own, and a fake v2 tree for what this kernel may not offer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from forerun.domain.units import MIB
from forerun.sandbox import cgroup as cgroup_module
from forerun.sandbox.cgroup import JobCgroup
from forerun.sandbox.cgroup_parents import parent_folders


def start(group, code):
    def join():
        for path in group.procs_files:
            path.write_text("0")

    command = [sys.executable, "-c", f"import os, signal, time\n{code}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=join)


def test_leaving_ends_a_stubborn_grandchild_and_removes_the_groups(writable):
    code = """if not os.fork():
        os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True)
        time.sleep(600)"""
    with JobCgroup() as group:
        job = start(group, code)
        job.stdout.readline()
        job.wait()
        assert len(group.counters.pids()) == 1

    assert job.communicate(timeout=10)[0] == b""  # The pipe closes only when its holder dies.
    assert not any(folder.exists() for folder in group.folders)


def test_forks_stop_at_the_process_limit(writable):
    code = """try:
    for _ in range(20):
        if not os.fork(): break
    else: print("unlimited", flush=True)
except BlockingIOError: print("refused", flush=True)
time.sleep(600)"""
    with JobCgroup(max_processes=5) as group, start(group, code) as job:
        outcome, count = job.stdout.readline(), len(group.counters.pids())
        group.kill()

        assert (outcome, count) == (b"refused\n", 5)
        assert group.counters.pids() == set()


def test_a_memory_limit_cannot_be_dodged_by_swapping(writable):
    with JobCgroup(memory_bytes=100 * MIB) as group, start(group, "b'x' * (300 << 20)") as job:
        assert job.wait() == -9
        assert group.counters.oom_kills() == 1


def test_groups_of_a_dead_forerun_are_removed_and_live_ones_kept(writable):
    code = "from forerun.sandbox.cgroup import *; print(*JobCgroup().__enter__().folders)"
    with JobCgroup() as live:
        stale = subprocess.check_output([sys.executable, "-c", code], text=True).split()
        if not stale or Path(stale[0]).parent != live.folders[0].parent:
            pytest.skip("a child process gets its cgroups elsewhere on this machine")

        with JobCgroup():
            assert not any(map(os.path.exists, stale))
        assert all(folder.exists() for folder in live.folders)


def test_without_a_writable_cgroup_the_limits_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr(cgroup_module, "parent_folders", lambda: {"memory": tmp_path / "absent"})

    with JobCgroup(cpus=1, memory_bytes=100 * MIB, max_processes=9) as group:
        group.kill()

    assert (group.counters, group.procs_files) == (None, ())
    assert group.unenforced == ("cpus", "memory", "processes")
    assert [notice.code for notice in group.warnings] == ["limit_not_enforced"]


V2_FILES = ("cgroup.procs", "cgroup.subtree_control", "memory.max", "memory.swap.max")
V2_FILES += ("cpu.max", "pids.max")


@pytest.fixture
def v2(tmp_path, monkeypatch):
    """Puts this process in a group of a fake tree, where new folders come with their files."""
    top, proc = tmp_path / "cg", tmp_path / "proc"
    (proc / "self").mkdir(parents=True)
    (proc / "self/mountinfo").write_text(f"1 0 0:1 / {top} rw - cgroup2 cgroup2 rw\n")

    def mkdir(folder, **_):
        os.makedirs(folder, exist_ok=True)
        for name in V2_FILES:
            (folder / name).touch()
        (folder / "cgroup.controllers").write_text("cpu io memory pids\n")

    def place(path, pids):
        for folder in (top / path, *(top / above for above in Path(path).parents)):
            folder.mkdir()
        (top / path / "cgroup.procs").write_text("\n".join(map(str, pids)))
        (proc / "self/cgroup").write_text(f"0::/{path}\n")
        return top / path

    monkeypatch.setattr(Path, "mkdir", mkdir)
    monkeypatch.setattr(cgroup_module, "parent_folders", lambda: parent_folders(proc))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    # A stand-in for systemd, which moves its caller into the scope that it names.
    (tmp_path / "busctl").write_text(
        f'#!/bin/sh\nmkdir -p {top}/$9/forerun-main; cd {top}/$9; echo "$@" > {tmp_path}/call\n'
        "echo cpu memory pids > cgroup.controllers; echo $PPID > cgroup.procs\n"
        f"touch cgroup.subtree_control; echo 0::/$9 > {proc}/self/cgroup\n"
    )
    (tmp_path / "busctl").chmod(0o755)
    return place


def test_v2_limits_beneath_a_group_that_is_ours_alone(v2):
    own = v2("job", [os.getpid()])

    with JobCgroup(cpus=1.5, memory_bytes=100 * MIB, max_processes=9) as group:
        (folder,) = group.folders
        settings = [(folder / name).read_text() for name in V2_FILES[2:]]

    assert (folder.parent, group.unenforced) == (own, ())
    assert settings == [str(100 * MIB), "0", "150000 100000", "9"]
    assert (own / "forerun-main/cgroup.procs").read_text() == str(os.getpid())


def test_v2_takes_our_own_helpers_along_into_the_leaf(v2):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as helper:
        v2("service", [os.getpid(), helper.pid])

        with JobCgroup(cpus=1, memory_bytes=100 * MIB) as group:
            assert group.unenforced == ()


SESSION = f"user.slice/user-{os.getuid()}.slice/session-1.scope"


def test_v2_in_a_login_session_asks_systemd_for_a_scope(v2, tmp_path):
    v2(SESSION, [1, os.getpid()])

    with JobCgroup(memory_bytes=100 * MIB) as group:
        assert group.folders[0].parent.match("forerun-*.scope")

    assert group.unenforced == ()
    assert f"PIDs au 1 {os.getpid()} Delegate b true" in (tmp_path / "call").read_text()


@pytest.mark.parametrize(
    ("path", "limit"), [(SESSION, "1073741824"), ("system.slice/slurmstepd.scope/job_1", "max")]
)
def test_v2_never_leaves_a_limit_or_a_schedulers_job(v2, tmp_path, path, limit):
    (v2(path, [1, os.getpid()]) / "memory.max").write_text(limit)

    with JobCgroup(memory_bytes=100 * MIB) as group:
        assert group.unenforced == ("memory",)

    assert not (tmp_path / "call").exists()
