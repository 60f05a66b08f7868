"""Only file systems that are known to bear it become layers of an overlay."""

import json
import subprocess
import sys

import pytest

from forerun.sandbox.backends import check_backends

pytestmark = pytest.mark.system
# No GPFS can be had here, so a real tmpfs is given its name in the supervisor's mount table.
PROBE = """
import json, os, sys
from pathlib import Path
from forerun.sandbox.helper import kernel, mounts, namespaces
top, kind, cwd, scratch = sys.argv[1:]
namespaces.unshare(namespaces.NEW_MOUNTS)
kernel.mount(None, "/", None, mounts.MS_REC | mounts.MS_PRIVATE)
kernel.mount("tmpfs", f"{top}/cluster", "tmpfs", 0, "size=5m" if kind == "full" else None)
for folder in (cwd, scratch, "cluster/data"):
    os.makedirs(f"{top}/{folder}", exist_ok=True)
Path(top, "cluster/data/rows").write_text("real")

from forerun.domain.errors import ForerunError
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox import launch
from forerun.sandbox.session import Sandbox
launch._BOOTSTRAP = launch._BOOTSTRAP.replace("from forerun", (
    "from forerun.sandbox.helper import mounts; table = mounts.mount_table; "
    f"mounts.mount_table = lambda: table() | dict([('{top}/cluster', '{kind}')]); from forerun"
))
os.environ["FORERUN_SCRATCH"] = f"{top}/{scratch}"
line = f"cd {top}/cluster; echo ' more' >> data/rows; cat data/rows; stat -f -c %T ."
try:
    with Sandbox(Policy(sandbox="namespaces"), Limits()) as sandbox:
        job = Workload(command=("sh", "-c", line), cwd=Path(top, cwd), env={"PATH": os.defpath})
        job = sandbox.start(job, timeout_s=60)
        job.wait(None)
        seen = job.finish().output.splitlines()
except ForerunError as error:
    seen = [error.code, error.message]
print(json.dumps([*seen, Path(top, "cluster/data/rows").read_text()]))
"""


@pytest.fixture
def probe(tmp_path):
    if not check_backends()[0].works:
        pytest.skip("needs the namespaces sandbox")
    (tmp_path / "cluster").mkdir()

    def call(kind, cwd="project", scratch="scratch"):
        words = [sys.executable, "-c", PROBE, tmp_path, kind, cwd, scratch]
        return json.loads(subprocess.check_output(words))

    return call


@pytest.mark.parametrize(
    ("kind", "places"),
    [
        ("gpfs", {}),
        ("lustre", {"cwd": "cluster/work"}),
        ("never-heard-of", {"scratch": "cluster/work"}),
    ],
)
def test_on_any_other_a_job_reads_real_files_and_writes_copies(probe, kind, places):
    assert probe(kind, **places) == ["real more", "tmpfs", "real"]


def test_a_known_file_system_is_overlaid(probe):
    if check_backends()[0].traced:
        pytest.skip("needs overlays")

    assert probe("tmpfs") == ["real more", "overlayfs", "real"]


def test_a_full_scratch_disk_is_named_with_its_remedy(probe):
    code, message, _ = probe("full", scratch="cluster/work")

    assert code == "no_scratch"
    assert "cluster/work is full" in message and "FORERUN_SCRATCH" in message
