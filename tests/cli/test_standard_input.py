import json
import subprocess
import sys
from pathlib import Path

import pytest

from forerun.sandbox.backends import check_backends

WAYS = (
    [status.backend for status in check_backends() if status.works]
    if sys.platform == "linux"
    else []
)
JOB = [sys.executable, "-c", "import sys; held = b'x' * (int(input()) << 20)"]


@pytest.mark.system
@pytest.mark.parametrize("way", WAYS)
def test_a_file_on_standard_input_reaches_the_job_and_tells_jobs_apart(way):
    found = []
    for name, mib in (("a", 20), ("b", 200), ("a", 20)):
        Path(name).write_text(f"{mib}\n")
        with open(name) as file:
            command = [sys.executable, "-m", "forerun", "predict", "--json", "--sandbox", way]
            found.append(json.loads(subprocess.check_output([*command, "--", *JOB], stdin=file)))

    assert [f["ram_bytes"]["value"] > 150 << 20 for f in found] == [False, True, False]


@pytest.mark.skipif(not WAYS, reason="no sandbox works here")
def test_piped_data_is_not_passed_over_in_silence(forerun):
    forecast = json.loads(forerun("predict", "--json", "--", "cat", input="data\n").stdout)

    assert forecast["confidence"] == "low"
    assert "piped_input" in [warning["code"] for warning in forecast["warnings"]]
