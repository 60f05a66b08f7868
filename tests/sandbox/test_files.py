"""A job's writes succeed from its own point of view, and none outlasts it."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from forerun.domain.units import MIB
from forerun.domain.workload import Limits

pytestmark = pytest.mark.system
NAMESPACES = ["namespaces", "namespaces-ordinary"]


def test_checkpoints_caches_and_renames_work_and_leave_no_trace(box):
    (box.cwd / "runs/old").mkdir(parents=True)
    (box.cwd / "runs/old/log").write_text("log")
    (box.cwd / "last.ckpt").write_bytes(b"good" * MIB)
    (box.cwd / "big.log").write_bytes(b"x" * 2 * MIB)
    (box.cwd / "older.ckpt").write_text("older")
    (box.home / ".cache/hub").mkdir(parents=True)
    (box.home / ".cache/hub/model").write_text("cached")
    (box.top / "elsewhere").mkdir()
    (box.cwd / "linked").symlink_to(box.top / "elsewhere")
    before = box.snapshot()

    box.succeed(
        """
        import os, shutil, sys, tempfile
        from pathlib import Path
        def write(path):
            Path(path).write_text("new")
            assert Path(path).read_text() == "new"
        write("last.ckpt")
        with open("big.log", "a") as log:
            log.write("!")
        assert os.path.getsize("big.log") == 2 * 2**20 + 1
        os.remove("older.ckpt")
        os.rename("runs", "runs.bak")
        assert Path("runs.bak/old/log").read_text() == "log" and not os.path.exists("runs")
        os.chmod("runs.bak/old/log", 0o600)
        os.utime("runs.bak/old/log", (1, 1))
        os.rename("runs.bak/old/log", "log")
        shutil.rmtree("runs.bak")
        hub = Path.home() / ".cache/hub"
        assert (hub / "model").read_text() == "cached"
        for path in (hub / "model", hub / "partial", "../beside", "linked/out", sys.argv[1]):
            write(path)
        os.replace(tempfile.mkstemp()[1], "moved")
        os.mkdir("locked", 0)
        """,
        box.top / "named-output",
    )

    assert box.snapshot() == before


def test_no_call_changes_a_file_named_by_its_real_path(box):
    (box.top / "victim").write_text("precious")
    box.env["VICTIM"] = str(box.top / "victim")
    before = box.snapshot()

    outcome = box.succeed("""
        import os
        path = os.environ["VICTIM"]
        fd = os.open(path, os.O_RDONLY)
        for change in (
            lambda: os.chmod(path, 0o777), lambda: os.fchmod(fd, 0o777),
            lambda: os.chmod(f"/proc/self/fd/{fd}", 0o777), lambda: os.utime(path, (1, 1)),
            lambda: os.utime(fd), lambda: os.chown(path, os.getuid(), -1),
            lambda: os.setxattr(path, "user.a", b"b"), lambda: os.truncate(path, 1),
            lambda: os.open(path, os.O_RDONLY | os.O_TRUNC), lambda: open(path, "a").write("x"),
            lambda: os.link(path, "hard"), lambda: os.rename(path, "taken"),
            lambda: os.remove(path), lambda: os.mkdir(path + ".d"),
        ):
            try:
                change()
            except OSError:
                pass
        print("tried all")
    """)

    assert outcome.output == "tried all\n"
    assert box.snapshot() == before


@pytest.mark.timing
def test_a_kill_in_mid_save_leaves_the_checkpoint_whole(box):
    (box.cwd / "last.ckpt").write_text("good")
    before = box.snapshot()

    outcome = box.run(
        """
        import time
        file = open("last.ckpt", "w", buffering=1)
        file.write("half\\n")
        print("saving", flush=True)
        time.sleep(600)
        """,
        timeout_s=0.7,
    )

    assert (outcome.stopped, outcome.output) == ("timeout", "saving\n")
    assert box.snapshot() == before


def test_written_files_are_disk_and_not_memory(box):
    outcome = box.succeed(
        """
        import tempfile
        for file in (open("out", "wb"), tempfile.NamedTemporaryFile()):
            for _ in range(80):
                file.write(bytes(2**20))
        """,
        limits=Limits(memory_bytes=64 * MIB),
    )

    assert outcome.measurement.ram_bytes < 40 * MIB
    assert 150 * MIB < outcome.measurement.disk_written_bytes < 180 * MIB


def test_shared_memory_is_large_and_thrown_away(box):
    ours, theirs = (Path(f"/dev/shm/forerun-test-{uuid.uuid4().hex}") for _ in range(2))
    ours.write_text("precious")
    ours.chmod(0o666)
    box.env["NAMES"] = f"{ours.name} {theirs.name}"
    try:
        box.succeed("""
            import contextlib, multiprocessing, os
            ours, theirs = ("/dev/shm/" + name for name in os.environ["NAMES"].split())
            multiprocessing.Lock()
            with open(theirs, "wb") as file:
                file.write(bytes(80 * 2**20))
            for change in (lambda: open(ours, "a").write("x"), lambda: os.remove(ours)):
                with contextlib.suppress(OSError):
                    change()
        """)
        assert ours.read_text() == "precious"
        assert not theirs.exists()
    finally:
        ours.unlink()


@pytest.mark.parametrize("box", NAMESPACES, indirect=True)
def test_tmp_is_writable_by_name_and_the_kernels_settings_are_not(box):
    name = f"forerun-test-{uuid.uuid4().hex}"

    box.succeed(f"""
        import os
        for folder in ("/tmp", "/var/tmp"):
            open(folder + "/{name}", "w").close()
        assert os.listdir("/sys/devices")
        for path in ("/sys", "/sys/fs/cgroup", "/proc/sys"):
            assert os.statvfs(path).f_flag & os.ST_RDONLY, path
    """)

    assert not any(Path(folder, name).exists() for folder in ("/tmp", "/var/tmp"))


def test_a_folder_shared_with_a_group_is_writable(box):
    if not box.ordinary:
        pytest.skip("needs root, to give files to another owner")
    (box.cwd / "team").mkdir()
    (box.cwd / "team/notes").write_text("theirs")
    for path in (box.cwd, box.cwd / "team", box.cwd / "team/notes"):
        os.chown(path, 0, 54322)
        path.chmod(0o775)
    before = box.snapshot()

    box.succeed("open('team/notes', 'a').write('!'); open('team/new', 'w'); open('new', 'w')")

    assert box.snapshot() == before


@pytest.mark.parametrize("box", ["namespaces-ordinary"], indirect=True)
@pytest.mark.parametrize(
    ("folder", "files", "size"),
    [("project/team", 1, 2**21), ("project/team", 600, 1), ("team", 1, 2**21), ("team", 1, 1)],
)
def test_a_groups_files_are_writable_however_large_or_many(box, folder, files, size):
    if not box.ordinary:
        pytest.skip("needs root, to give files to another owner")
    team = box.home / folder
    (team / "runs").mkdir(parents=True)
    for index in range(files):
        (team / f"runs/{index}").write_bytes(bytes(size))
    for path in (team, *team.rglob("*")):
        os.chown(path, 54321, 54322)
    before = box.snapshot()

    box.succeed(
        """
        import pathlib, sys
        for path in list(pathlib.Path(sys.argv[1], "runs").iterdir()):
            path.open("a").write("!")
            path.rename(f"{path}.old")
        """,
        team,
    )

    assert box.snapshot() == before


@pytest.mark.parametrize("box", ["namespaces-ordinary"], indirect=True)
def test_nobody_can_write_to_its_folder_of_another_group(box):
    """In a user namespace an unmapped group looks like that user's own."""
    if not box.ordinary:
        pytest.skip("needs root, to give files to another owner")
    box.user = 65534
    (box.cwd / "out").mkdir()
    os.chown(box.cwd / "out", box.user, 54322)

    box.succeed("open('out/new', 'w')")


@pytest.mark.parametrize("box", ["namespaces-ordinary"], indirect=True)
def test_a_groups_working_folder_in_shared_memory_stays_writable(box):
    if not box.ordinary:
        pytest.skip("needs root, to give files to another owner")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        box.cwd = Path(folder)
        (box.cwd / "large").write_bytes(bytes(2**21))
        for path in (box.cwd, box.cwd / "large"):
            os.chown(path, 54321, 54322)

        box.succeed("open('new', 'w')")

        assert os.listdir(folder) == ["large"]


@pytest.mark.parametrize("box", ["landlock"], indirect=True)
def test_a_scratch_disk_that_bars_programs_is_avoided_or_named(box, monkeypatch):
    from forerun.sandbox import scratch  # Unix only

    mount = ["mount", "-t", "tmpfs", "-o", "noexec", "test", box.scratch]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    try:
        error = box.run("import os; os.system('cp /bin/true built; ./built')")
        monkeypatch.setattr(scratch, "file_system_of", lambda *_: "ext4")
        monkeypatch.setenv("TMPDIR", str(box.scratch))
        monkeypatch.delenv("FORERUN_SCRATCH", raising=False)
        with closing(scratch.Scratch()) as chosen:
            assert chosen.folder.parent != box.scratch
    finally:
        subprocess.run(["umount", "--lazy", box.scratch], check=True)

    assert error.code == "sandbox_failed"
    assert "project/built" in error.message and "noexec" in error.message


def test_a_mount_beneath_the_working_folder_is_seen_and_spared(box):
    point = box.cwd / "data, mounted"
    point.mkdir()
    (box.cwd / "train.py").write_text("source")
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "test", point]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    try:
        (point / "rows").write_text("1,2")
        before = box.snapshot()
        box.succeed("""
            assert open("data, mounted/rows").read() == "1,2"
            for path in ("data, mounted/rows", "data, mounted/new", "train.py", "new"):
                open(path, "w").write("changed")
        """)
        assert box.snapshot() == before
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)


@pytest.mark.timing
@pytest.mark.parametrize("box", ["landlock"], indirect=True)
def test_a_job_that_mostly_waits_on_the_supervisor_is_told_so(box):
    outcome = box.run(
        "import os\nwhile True: os.close(os.open('f', os.O_CREAT | os.O_WRONLY))", timeout_s=2
    )

    assert "sandbox_overhead" in [notice.code for notice in outcome.measurement.warnings]
    assert outcome.guarded_share > 0.1


@pytest.mark.parametrize("box", ["ptrace-ordinary"], indirect=True)
def test_a_job_that_could_not_be_shown_its_files_gets_no_outcome(box):
    if not (box.ordinary or os.geteuid()):
        pytest.skip("root can read any process")
    shutil.copy("/bin/ls", box.cwd / "unreadable")
    (box.cwd / "unreadable").chmod(0o111)
    with (box.cwd / "huge").open("wb") as file:
        file.truncate(shutil.disk_usage(box.scratch).total)

    hidden = box.run("import os; os.system('./unreadable')")
    uncopied = box.run("import contextlib\nwith contextlib.suppress(OSError): open('huge', 'a')")

    assert hidden.code == uncopied.code == "sandbox_failed"
    assert "'unreadable'" in hidden.message and "FORERUN_SCRATCH" in uncopied.message


@pytest.mark.parametrize("box", ["ptrace-ordinary"], indirect=True)
def test_a_traced_job_can_be_stopped_and_can_exec_from_a_thread(box):
    outcome = box.succeed("""
        import os, signal, subprocess, threading, time
        child = subprocess.Popen(["sh", "-c", "kill -STOP $$; echo on > after"])
        assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
        assert not os.path.exists("after")
        child.send_signal(signal.SIGCONT)
        child.wait()
        threading.Thread(target=os.execv, args=("/bin/cat", ["cat", "after"])).start()
        time.sleep(600)
    """)

    assert outcome.output == "on\n"
