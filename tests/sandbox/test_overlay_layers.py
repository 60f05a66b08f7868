"""A cluster's parallel file system never becomes a layer of an overlay."""

import subprocess
import sys

import pytest

from forerun.sandbox.backends import check_backends

pytestmark = pytest.mark.system
# No GPFS can be had here, so a real tmpfs is given its name in the mount table.
BUILD = """
import os, sys
from forerun.sandbox.helper import kernel, mounts, namespaces, overlays, protocol
top, kind, cwd, scratch = sys.argv[1:]
privileged = namespaces.unshare(namespaces.NEW_MOUNTS)
kernel.mount(None, "/", None, mounts.MS_REC | mounts.MS_PRIVATE)
kernel.mount("tmpfs", f"{top}/cluster", "tmpfs", 0)
for folder in (cwd, scratch, "cluster/data"):
    os.makedirs(f"{top}/{folder}", exist_ok=True)
spec = protocol.JobSpec(
    backend="namespaces", command=("true",), cwd=f"{top}/{cwd}", env={}, network=False,
    folder=f"{top}/{scratch}", channel=top, procs_files=(), landlock_abi=None,
)
tree = overlays.OverlayTree(spec, privileged=privileged)
tree.table[f"{top}/cluster"] = kind
try:
    tree.build()
except OSError as error:
    sys.exit(error.strerror)
shown = f"{tree.root}{top}/cluster/data"
print(mounts.file_system_of(shown, mounts.mount_table()), os.statvfs(shown).f_flag & os.ST_RDONLY)
"""


@pytest.fixture
def build(tmp_path):
    if not check_backends()[0].works:
        pytest.skip("needs the namespaces sandbox")
    (tmp_path / "cluster").mkdir()

    def call(kind, cwd="project", scratch="scratch"):
        words = [sys.executable, "-c", BUILD, tmp_path, kind, cwd, scratch]
        return subprocess.run(words, capture_output=True, text=True)

    return call


@pytest.mark.parametrize("kind", ["gpfs", "lustre", "panfs", "dpc", "ecryptfs"])
def test_it_is_shown_read_only(build, kind):
    assert build(kind).stdout.split() == ["tmpfs", "1"]


def test_an_ordinary_file_system_is_overlaid(build):
    assert build("tmpfs").stdout.split() == ["overlay", "0"]


@pytest.mark.parametrize("place", ["cwd", "scratch"])
def test_a_job_that_must_write_there_is_left_to_another_sandbox(build, place):
    assert "is on gpfs" in build("gpfs", **{place: "cluster/work"}).stderr
