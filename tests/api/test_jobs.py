import sys

import pytest

import forerun
from forerun.domain.units import MIB


@pytest.mark.parametrize("function", [forerun.predict, forerun.run])
@pytest.mark.parametrize(
    ("command", "options", "complaint"),
    [
        ("python 'a b.py'", {}, r"not a string. Pass \['python', 'a b.py'\]"),
        ([], {}, "no command"),
        (None, {}, "list of words"),
        (["sleep", 1], {}, "string or a path, not 1"),
        (["a\0"], {}, "null characters"),
        (["true"], {"cwd": "/no/such/folder"}, "not a folder"),
        (["true"], {"env": {"SEED": 1}}, r"env\['SEED'\] must be a string"),
        (["true"], {"cpus": 0}, "cpus: 0 must be at least"),
        (["true"], {"cpus": float("nan")}, "not a number of cores"),
        (["true"], {"cpus": True}, "not a number of cores"),
        (["true"], {"memory": 2}, "under 1 MiB"),
        (["true"], {"memory": "lots"}, "not a size"),
        (["true"], {"gpus": 1.5}, "whole number"),
    ],
)
def test_a_wrong_request_says_what_is_wrong(function, command, options, complaint):
    with pytest.raises(forerun.ForerunError, match=complaint) as raised:
        function(command, **options)

    assert raised.value.code == "usage"


@pytest.mark.parametrize("function", [forerun.predict, forerun.run])
def test_other_systems_are_told_plainly(function, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")

    with pytest.raises(forerun.ForerunError, match="needs Linux") as raised:
        function(["true"])

    assert raised.value.code == "unsupported_platform"


def test_the_public_names():
    assert [getattr(forerun, name).__name__ for name in forerun.__all__] == forerun.__all__
    assert not hasattr(forerun, "perdict")


def test_run_uses_the_given_folder_and_environment(tmp_path):
    job = tmp_path / "job.py"
    job.write_text(
        "import os, sys, time\n"
        "held = b'x' * (100 * 2**20)\n"
        "open('out', 'w').write(os.environ['WORD'])\n"
        "time.sleep(0.3)\n"
        "sys.exit(7)\n"
    )

    measurement = forerun.run([sys.executable, job], cwd=tmp_path, env={"WORD": "hello"})

    assert isinstance(measurement, forerun.Measurement)
    assert measurement.exit_code == 7
    assert 100 * MIB <= measurement.ram_bytes <= 150 * MIB
    assert (tmp_path / "out").read_text() == "hello"


def test_predict_reports_progress_and_leaves_no_file(tmp_path):
    job = tmp_path / "job.py"
    job.write_text(
        "import time\nfor step in range(9000):\n    time.sleep(0.02)\nopen('out', 'w')\n"
    )
    seen = []

    forecast = forerun.predict([sys.executable, job], cwd=tmp_path, on_progress=seen.append)

    assert isinstance(forecast, forerun.Forecast)
    assert 9000 in [phase.iterations for phase in forecast.phases]
    assert seen
    assert list(tmp_path.iterdir()) == [job]
