import json

import pytest

import forerun
from forerun.domain.errors import UsageError
from forerun.domain.workload import Constraints
from forerun.requests.workload_file import read_workload


@pytest.fixture
def file(tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "train.py").touch()
    (tmp_path / "job" / "rows.csv").touch()
    return tmp_path / "w.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_workload_as_people_write_it(file, encoding):
    fields = {
        "Script": "train.py",
        "args": ["--data", "{dataset}", "--epochs", "{epochs}", "--seed", 7, "{print $1}"],
        "cwd": "job",
        "dataset": "rows.csv",
        "knobs": {"epochs": 3},
        "constraints": {"CUDA": "yes", "max-memory": "2G", "deadline": None},
    }
    file.write_text(json.dumps(fields), encoding=encoding)

    workload = read_workload(file, None, {"epochs": "30"})

    rows = file.parent / "job" / "rows.csv"
    words = ("./train.py", "--data", str(rows), "--epochs", "30", "--seed", "7", "{print $1}")
    assert workload.at(workload.knobs).command[1:] == words
    assert (workload.cwd, workload.dataset) == (rows.parent, rows)
    assert workload.constraints == Constraints(cuda=True, max_memory_bytes=2**31)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"command": ["true"],}', "not valid JSON.*line 1"),
        ("[]", "JSON object"),
        pytest.param("[" * 500_000, "nested|not valid", id="deep"),
        pytest.param(" " * 2**21, "1 MiB", id="large"),
        ("{}", '"command"'),
        ('{"command": "python train.py"}', "list of words"),
        ('{"command": ["true"], "comand": 1}', "'comand' is not a key"),
        ('{"command": ["true"], "Command": ["false"]}', "twice"),
        ('{"script": "absent.py"}', "absent.py does not exist"),
        ('{"command": ["true"], "dataset": "absent.csv"}', "absent.csv does not exist"),
        ('{"command": ["true"], "dataset": "."}', "own folder"),
        ('{"command": ["sleep", "{N}"], "knobs": {"n": 5}}', "n is unused.*only {N}"),
        ('{"command": ["sleep", "{n}"], "knobs": {"n": "1,000"}}', "not a number"),
        ('{"command": ["true"], "constraints": {"deadline": "4:00"}}', "deadline: '4:00'"),
    ],
)
def test_a_bad_file_names_itself_and_the_cause(file, text, cause):
    file.write_text(text)

    with pytest.raises(UsageError, match=f"w.json: .*({cause})"):
        forerun.predict(workload=file)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "ladder"}, "--knob"),
        ({"strategy": 2}, "only with --method ecvss"),
        ({"workload": "w.json"}, "names the command"),
        ({"knobs": ["n=5"]}, "map names"),
    ],
)
def test_options_that_do_not_go_together(options, cause):
    with pytest.raises(UsageError, match=cause):
        forerun.predict(["true"], **options)
