import json
import subprocess
import sys

import pytest

import forerun


def printed(*words):
    command = [sys.executable, "-m", "forerun", "history", *map(str, words), "--json"]
    return json.loads(subprocess.check_output(command))


def test_each_result_is_a_dictionary_as_the_command_prints_it(tmp_path):
    table = tmp_path / "runs.csv"
    table.write_text("environment,task_name,time_s\nlab,align,30\nlab,align,32\n")
    history = forerun.History()

    assert history.import_files(table)[0].as_dict()["added"] == 2
    entry, (job,) = history.list(1)[0], history.rightsize()
    assert entry.as_dict() == printed("show", entry.id)
    assert [job.as_dict()] == printed("rightsize")["jobs"]


@pytest.mark.parametrize(
    ("method", "given"),
    [
        ("list", "align"),
        ("list", -1),
        ("show", 3),
        ("forget", ["3fa2"]),
        ("import_files", ["runs.csv"]),
        ("workflow", ["trace.txt"]),
    ],
)
def test_a_wrong_argument_is_a_usage_error(method, given):
    with pytest.raises(forerun.ForerunError) as raised:
        getattr(forerun.History(), method)(given)

    assert raised.value.code == "usage"
