import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_digits.py"
LONG_JOB = "import time\nfor step in range(9000):  # größe\n    time.sleep(0.02)\n"


@pytest.mark.timing
def test_the_bundled_example_is_forecast_and_saves_nothing(forerun, tmp_path):
    result = forerun("predict", "--json", "--", sys.executable, EXAMPLE, OPENBLAS_NUM_THREADS="1")

    assert (result.returncode, result.stderr) == (0, "")
    forecast = json.loads(result.stdout)
    assert forecast["method"] == "leap"
    assert 200 in [phase["iterations"] for phase in forecast["phases"]]
    assert isinstance(forecast["ram_bytes"]["high"], int)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.system
def test_the_summary_in_an_ascii_locale(forerun, tmp_path):
    (tmp_path / "jöb.py").write_text(LONG_JOB, encoding="utf-8")

    result = forerun("predict", sys.executable, "jöb.py", PYTHONIOENCODING="ascii", COLUMNS="100")

    assert result.returncode == 0, result.stderr
    assert "b.py:2" in result.stdout
    assert "for step in range(9000):" in result.stdout
    assert result.stdout.isascii()


def test_a_failing_job_shows_its_own_error(forerun, tmp_path):
    (tmp_path / "job.py").write_text("raise ValueError('no [bold]data\\x07')\n")

    as_text = forerun("predict", "--", sys.executable, "job.py")
    as_json = forerun("predict", "--json", "--", sys.executable, "job.py")

    assert (as_text.returncode, as_text.stdout, as_json.returncode) == (1, "", 1)
    assert "ValueError: no [bold]data" in as_text.stderr
    assert "\x07" not in as_text.stderr
    assert json.loads(as_json.stdout)["error"]["code"] == "job_failed"


@pytest.mark.system
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_probe_restores_the_terminal(tmp_path, stop):
    (tmp_path / "job.py").write_text("import threading\nthreading.Event().wait(600)\n")
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "forerun", "predict", "--json", "--", sys.executable, "job.py"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while b"covered" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(stop)
        output, _ = process.communicate(timeout=30)
    with suppress(OSError), open(screen, "rb", buffering=0) as rest:  # A closed pty reads as EIO.
        while chunk := rest.read(4096):
            shown += chunk

    assert process.returncode == 128 + stop
    assert json.loads(output)["error"]["code"] == "interrupted"
    assert b"Traceback" not in shown
    assert b"\x1b[?25h" in shown  # The cursor is back.


@pytest.mark.timing
def test_ctrl_c_keeps_what_the_probe_has_learnt(tmp_path):
    (tmp_path / "job.py").write_text(
        "import threading, time\n"
        "for step in range(6000):\n    time.sleep(0.01)\n"
        "threading.Event().wait(600)\n"
    )
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-m", "forerun", "predict", "--json", "--", sys.executable, "job.py"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(terminal)
        shown = b""
        while b"or more covered" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        answer = json.loads(process.communicate(timeout=30)[0])
    os.close(screen)

    assert process.returncode == 130
    assert answer["warnings"][0]["code"] == "interrupted"
    assert 3 * answer["evidence"]["observed_s"] < answer["wall_s"]["low"] < 70
