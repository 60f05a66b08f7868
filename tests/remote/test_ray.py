import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from forerun.history.interface import Selection
from forerun.history.store import Store

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs Ray")


@pytest.mark.ray
@pytest.mark.skipif(not all(map(shutil.which, ("ip", "unshare"))), reason="needs iproute2")
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for a network namespace")
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.timeout(400)
def test_two_real_nodes(tmp_path, home, isolated):
    alone = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # Their paths must be short.
        output = subprocess.check_output(
            [*alone, sys.executable, Path(__file__).with_name("two_nodes.py"), sockets],
            cwd=tmp_path,
            env=os.environ | {"HOME": str(tmp_path)},
            stdin=subprocess.DEVNULL,
            timeout=380,
        )
    said = json.loads(output)

    nodes = {
        n["profile"]["hardware"]["cores"]: n for n in json.loads(said["nodes"]["out"])["nodes"]
    }
    assert sorted(nodes) == [1, 2]
    assert (said["run"]["status"], said["run"]["out"]) == (0, "2\n"), said["run"]
    assert json.loads(said["cheap"]["out"])["node"] == nodes[1]["name"]
    assert said["vast"]["status"] == 3 and "No node can take" in said["vast"]["err"]
    rows = csv.DictReader((tmp_path / "records.csv").read_text().splitlines())
    assert {row["environment"] for row in rows} == {node["name"] for node in nodes.values()}
    assert json.loads(said["sweep"]["out"])["total_s"]["value"] > 0.3
    for folder in (home, tmp_path / "small"):
        with Store(folder) as store:
            assert len(store.select(Selection(kind="run"), 9)) == 1
    assert said["death"]["status"] == 1 and "died" in said["death"]["err"]


@pytest.mark.ray
def test_no_cluster_is_no_hang(forerun):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = forerun("fleet", "nodes", "--address", f"127.0.0.1:{unheard.getsockname()[1]}")

    assert result.returncode == 1 and "Nothing answers" in result.stderr
