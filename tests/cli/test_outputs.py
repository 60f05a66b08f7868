"""No output replaces the history, or one of the command's inputs."""

import json
import os
import subprocess
import sys

import pytest

WRITERS = [
    "history export {}",
    "history export -o {}",
    "run --json-file {} -- true",
    "predict --report {} -- true",
    "plan --report {} -- true",
    "sweep -o {} --grid n=1,2 -- echo {{n}}",
    "machine show -o {}",
    "machine calibrate -o {}",
    "model train --history -o {}",
    "model collect -o {} -- true",
]


@pytest.mark.parametrize("line", WRITERS)
def test_the_history_is_never_an_output(forerun, home, line):
    forerun("history", "list")
    before = (home / "history.sqlite").read_bytes()

    done = forerun(*line.format(home / "history.sqlite").split())

    assert done.returncode in (2, 125)
    assert "would replace forerun's history" in done.stderr
    assert (home / "history.sqlite").read_bytes() == before


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_nor_is_a_link_to_it(forerun, home, tmp_path, link):
    forerun("history", "list")
    getattr(tmp_path / "used.json", link)(home / "history.sqlite")

    assert forerun("run", "--json-file", tmp_path / "used.json", "--", "true").returncode == 125


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--json-file", "./job.py", "--", "python", "job.py"],
        ["run", "--json-file", "job.py", "--", "sh", "-c", "python job.py>log"],
        ["predict", "--report", "job.py", "--", "tool", "--config=job.py"],
        ["predict", "--report", "job.py", "--workload", "job.json"],
        ["plan", "--report", "job.json", "--workload", "job.json"],
        ["model", "train", "job.py", "-o", "job.py"],
    ],
)
def test_an_input_is_never_an_output(forerun, tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    files = {"job.py": "print(1)", "job.json": json.dumps({"script": "job.py"})}
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert "would replace the input" in forerun(*words).stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_an_earlier_output_is_replaced(forerun, home):
    (home / "export.jsonl").write_text("old")

    assert forerun("history", "export", home / "export.jsonl").returncode == 0
    assert (home / "export.jsonl").read_text() != "old"


@pytest.mark.parametrize(
    "words", [("predict", "--json", "--", "true"), ("history", "list", "--json")]
)
def test_a_full_output_gets_a_message(words):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "forerun", *words]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)

    assert result.returncode == 1
    assert result.stderr == "forerun: Can't write the output: No space left on device.\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_output_that_is_a_link_or_a_stream_is_written_through(forerun, home, tmp_path):
    """These links are made like /dev/stdout, which a failing test as root would destroy."""
    forerun("history", "list")
    (private := tmp_path / "private").touch(mode=0o600)
    (tmp_path / "link").symlink_to(private)
    (stdout := tmp_path / "stdout").symlink_to("/proc/self/fd/1")
    exported = forerun("history", "export").stdout

    forerun("history", "export", tmp_path / "link")
    piped = forerun("history", "export", stdout).stdout
    with (tmp_path / "log").open("a") as log:
        print("earlier", file=log, flush=True)
        words = [sys.executable, "-m", "forerun", "history", "export", stdout]
        subprocess.run(words, stdout=log, env=os.environ | {"FORERUN_HOME": str(home)}, check=True)

    assert exported and piped == private.read_text() == exported
    assert private.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "log").read_text() == f"earlier\n{exported}"
    assert stdout.is_symlink()
