import io
import sys

from forerun.doctor import examine
from forerun.report.checkup import checkup_text


def test_doctor_answers_on_other_systems(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    checkup = examine()

    assert not checkup.can_probe
    assert "needs Linux" in checkup_text(checkup, io.StringIO())
