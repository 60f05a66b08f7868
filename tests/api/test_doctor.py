import io
import sys

import pytest

from forerun.doctor import examine
from forerun.report.checkup import checkup_text
from forerun.sandbox.backends import BACKENDS


def test_doctor_answers_on_other_systems(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    checkup = examine()

    assert not checkup.can_probe
    assert "needs Linux" in checkup_text(checkup, io.StringIO())


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_with_no_scratch_folder_it_does_not_advise_dropping_the_sandbox(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FORERUN_SCRATCH", str(tmp_path / "file/scratch"))

    (remedy,) = {check.remedy for check in examine().checks if check.name in BACKENDS}

    assert "FORERUN_SCRATCH" in remedy and "--sandbox none" not in remedy
