"""A job sees the same files, and can do the same with them, in each sandbox as in none."""

import json
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.system
JOB = Path(__file__).with_name("conformance_job.py")


def test_a_job_sees_what_it_would_with_no_sandbox(box):
    runpy.run_path(JOB)["prepare"](box.cwd)
    before = box.snapshot()

    sandboxed = json.loads(box.succeed(JOB.read_text(), timeout_s=600).output)

    assert box.snapshot() == before
    box.backend = "none"
    truth = json.loads(box.succeed(JOB.read_text(), timeout_s=600).output)
    assert not [seen for seen in truth.values() if str(seen).startswith("failed")]
    assert truth["walking"][0] > 600
    assert sandboxed == truth
