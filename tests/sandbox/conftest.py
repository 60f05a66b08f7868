"""Runs jobs in real sandboxes, as the current user and, for root, as an ordinary one too."""

import functools
import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import forerun
from forerun.domain.units import MIB
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox.cgroup import JobCgroup
from forerun.sandbox.helper.files import remove_tree

ORDINARY_ID = 54321
DRIVER = """
import pickle, sys
from forerun.domain.errors import ForerunError
from forerun.sandbox.session import Sandbox
policy, limits, options, workload, timeout_s = pickle.load(sys.stdin.buffer)
with Sandbox(policy, limits, **options) as sandbox:
    job = sandbox.start(workload, timeout_s=timeout_s)
    job.wait(None)
    try:
        pickle.dump(job.finish(), sys.stdout.buffer)
    except ForerunError as error:
        pickle.dump(error, sys.stdout.buffer)
"""


@functools.cache
def _python(ordinary):
    """An interpreter that the user can run; root's own may lie in its home."""
    if not ordinary:
        return sys.executable
    for path in (sys.executable, shutil.which("python3", path=os.defpath)):
        check = [path, "-c", "import sys, ctypes; sys.exit(sys.version_info < (3, 11))"]
        try:
            if path and not subprocess.run(check, cwd="/", **_identity(ordinary)).returncode:
                return path
        except OSError:
            continue
    return None


def _identity(ordinary, user=ORDINARY_ID):
    ids = {"user": user, "group": user, "extra_groups": [ORDINARY_ID + 1]}
    return ids if ordinary else {}


@functools.cache
def _why_not(backend, ordinary, library):
    code = """
from forerun.sandbox.backends import check_backends
for status in check_backends():
    print(status.backend, status.reason or "")
"""
    lines = subprocess.check_output(
        [_python(ordinary), "-c", code],
        env={"PYTHONPATH": library},
        cwd="/",
        text=True,
        **_identity(ordinary),
    )
    return dict(line.split(" ", 1) for line in lines.splitlines()).get(backend)


class Box:
    """A user with a home, a project folder and a scratch folder, all under /tmp."""

    def __init__(self, top, library, backend, *, ordinary, options):
        self.top, self.library, self.backend, self.ordinary = top, library, backend, ordinary
        self.options, self.user = options, ORDINARY_ID
        self.python = _python(ordinary)
        self.home, self.cwd = top / "home", top / "home/project"
        self.cwd.mkdir(parents=True)
        self.scratch = Path(tempfile.mkdtemp(dir="/var/tmp"))
        self.env = {"HOME": str(self.home), "PATH": os.defpath, "LANG": "C.UTF-8"}

    def hand_over(self):
        if self.ordinary:
            for path in (self.scratch, self.top, *self.top.rglob("*")):
                if path.lstat().st_uid == path.lstat().st_gid == 0:
                    os.lchown(path, self.user, self.user)

    def launch(self, code, *arguments, network=False, limits=None, timeout_s=30, **options):
        """Start a process that plays forerun, with `code` as its job."""
        self.hand_over()
        command = (self.python, "-S", "-c", textwrap.dedent(code), *map(str, arguments))
        request = (
            Policy(sandbox=self.backend, network=network),
            limits or Limits(),
            self.options | options,
            Workload(command=command, cwd=self.cwd, env=self.env),
            timeout_s,
        )
        bus = {name: os.environ[name] for name in ["XDG_RUNTIME_DIR"] if name in os.environ}
        driver = subprocess.Popen(
            [self.python, "-c", DRIVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd="/",
            env={"PYTHONPATH": self.library, "FORERUN_SCRATCH": str(self.scratch), **bus},
            start_new_session=True,
            **_identity(self.ordinary, self.user),
        )
        driver.stdin.write(pickle.dumps(request))
        driver.stdin.flush()
        return driver

    def run(self, code, *arguments, **options):
        answer, _ = self.launch(code, *arguments, **options).communicate()
        assert not list(self.scratch.iterdir())
        return pickle.loads(answer)

    def succeed(self, code, *arguments, **options):
        outcome = self.run(code, *arguments, **options)
        assert (outcome.measurement.exit_code, outcome.stopped) == (0, None), outcome.output
        return outcome

    def snapshot(self):
        self.hand_over()
        return {
            path: (
                (status := path.lstat()).st_mode,
                status.st_mtime_ns,
                status.st_ctime_ns,
                path.read_bytes() if path.is_file() else None,
            )
            for path in (self.top, *self.top.rglob("*"))
        }

    def processes(self):
        """Those that name this box on their command line."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                words = path.read_bytes()
            except OSError:
                continue
            if os.fsencode(self.top) in words:
                found.append(int(path.parent.name))
        return found


@pytest.fixture
def writable():
    with JobCgroup(cpus=1, memory_bytes=64 * MIB, max_processes=9) as group:
        if group.unenforced:
            pytest.skip(f"no writable cgroup for {', '.join(group.unenforced)}")


@pytest.fixture(scope="session")
def readable_library():
    """A copy of forerun that any user can import."""
    if os.geteuid():
        yield str(Path(forerun.__file__).parents[1])
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.copytree(Path(forerun.__file__).parent, f"{folder}/forerun")
        if dependency := importlib.util.find_spec("inotify_simple"):  # Linux only
            shutil.copy(dependency.origin, folder)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


@pytest.fixture(
    params=[
        "namespaces",
        "namespaces-ordinary",
        "namespaces-ordinary-traced",
        "landlock",
        "landlock-ordinary-abi1",
        "ptrace-ordinary",
    ],
)
def box(request, readable_library):
    backend, *traits = request.param.split("-")
    if sys.platform != "linux":
        pytest.skip("the sandbox needs Linux")
    ordinary = "ordinary" in traits and os.geteuid() == 0
    if not _python(ordinary):
        pytest.skip("no Python 3.11 that an ordinary user can run")
    if reason := _why_not(backend, ordinary, readable_library):
        pytest.skip(reason)
    made = Box(
        Path(tempfile.mkdtemp(dir=os.environ.get("FORERUN_TEST_FOLDER", "/tmp"))),
        readable_library,
        backend,
        ordinary=ordinary,
        options={
            "landlock_abi": 1 if "abi1" in traits else None,
            "overlays": "traced" not in traits,
        },
    )
    yield made
    remove_tree(str(made.top))
    remove_tree(str(made.scratch))
