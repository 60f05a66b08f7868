import json
import os
import signal
import subprocess
import sys

import pytest


def test_the_job_keeps_its_streams_words_and_status(forerun, tmp_path):
    job = 'cat; echo "$@"; echo problem >&2; exit 3'

    result = forerun(
        "run", "--json-file", "m.json", "--", "sh", "-c", job, "sh", "--help", "--", input="in\n"
    )

    assert (result.returncode, result.stdout) == (3, "in\n--help --\n")
    assert result.stderr.startswith("problem\nforerun: exit status 3 after ")
    measured = json.loads((tmp_path / "m.json").read_text())
    assert measured["exit_code"] == 3
    assert measured["wall_s"] > 0
    assert isinstance(measured["ram_bytes"], int)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--json-file missing/m.json -- touch ran", "folder does not exist"),
        ("--json-file . -- touch ran", "names a folder"),
        ("--memory lots -- touch ran", "not a size"),
        ("--bogus -- touch ran", "--bogus"),
        ("-- no-such-command", "no-such-command"),
    ],
)
def test_its_own_failure_is_125_and_starts_nothing(forerun, tmp_path, words, complaint):
    result = forerun("run", *words.split())

    assert (result.returncode, result.stdout) == (125, "")
    assert complaint in result.stderr
    assert not (tmp_path / "ran").exists()


def test_ctrl_c_is_the_jobs_to_handle():
    job = (
        "import sys, time\n"
        "try:\n"
        "    print('ready', flush=True)\n"
        "    time.sleep(60)\n"
        "except KeyboardInterrupt:\n"
        "    sys.exit(9)\n"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "forerun", "run", "--", sys.executable, "-c", job],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline() == "ready\n"
        os.kill(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=30)

    assert process.returncode == 9
    assert "Traceback" not in errors


def test_run_does_not_pay_for_the_probe_or_for_rich(forerun):
    imports = forerun("run", "--", "true", PYTHONPROFILEIMPORTTIME="1").stderr

    assert "forerun.sandbox.direct" in imports
    assert " rich\n" not in imports
    assert "forerun.estimators.leap" not in imports
