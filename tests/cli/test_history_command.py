import json
import os
import sys

import pytest


@pytest.mark.timing
def test_from_a_run_to_an_export_and_back(forerun, tmp_path):
    (tmp_path / "job.py").write_text("import time\ntime.sleep(2.1)\n")
    job = ("--", os.path.realpath(sys.executable), "job.py", "[red]\x1b[2J")
    first, second = (forerun("run", "--name", "nap", *job) for _ in range(2))
    assert ("left" in first.stderr, "s left (up to" in second.stderr) == (False, True)

    newest, _ = json.loads(forerun("history", "list", "--json").stdout)["entries"]
    shown = json.loads(forerun("history", "show", newest["id"][:8], "--json").stdout)
    assert shown["measurement"]["wall_s"] == newest["wall_s"] > 2
    assert shown["forecast"]["method"] == "recall"
    text = forerun("history", "show", newest["id"], COLUMNS="200").stdout
    assert "[red]\\x1b[2J" in text.replace("\n", "").replace(" ", "") and "Forecast" in text
    assert "nap" in forerun("history").stdout
    assert "earlier runs" in forerun("history", "accuracy").stdout

    forerun("history", "export", "all.jsonl")
    assert forerun("history", "forget").returncode == 2
    assert forerun("history", "forget", "--name", "nap").stdout == "Forgot 2 entries.\n"
    assert forerun("predict", "--method", "recall", *job).returncode == 1
    assert "2 runs added" in forerun("history", "import", "all.jsonl").stdout
    assert "0 runs added, 2 known" in forerun("history", "import", "all.jsonl").stdout

    recalled = forerun("predict", "--explain", *job, PYTHONPROFILEIMPORTTIME="1")
    assert "1. Recalled from 2 real runs" in recalled.stdout
    assert "numpy" not in recalled.stderr and "forerun.estimators.leap" not in recalled.stderr


def test_a_bad_file_or_id_is_an_error_without_a_traceback(forerun):
    for words, code in ((["import", "absent.txt"], "bad_file"), (["show", "ff"], "not_known")):
        result = forerun("history", *words, "--json")
        assert (result.returncode, json.loads(result.stdout)["error"]["code"]) == (1, code)
