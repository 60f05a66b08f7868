"""Inputs that change a job's work, though its command and its files look the same."""

import subprocess
import sys

import pytest

from forerun.domain.history import Entry
from forerun.domain.secrets import Scrubber
from forerun.history.interface import last_drift_s
from forerun.history.resumes import looked_for
from forerun.history.store import Store

RESUMES = """
import json, os
CHECKPOINT = "state.json"
done = json.load(open(CHECKPOINT)) if os.path.exists(CHECKPOINT) else 0
json.dump(done + 1, open(CHECKPOINT, "w"))
"""


def test_a_checkpoint_that_the_job_now_finds_changes_the_job(project):
    project.write("job.py", RESUMES)
    project.run()

    assert "state.json is new" in project.objection()
    (project.folder / "state.json").unlink()
    assert project.objection() is None


def test_an_output_that_the_job_never_looks_for_changes_nothing(project):
    project.write("job.py", "import os\nos.path.exists('in.csv')\nopen('out.csv', 'w').close()")
    project.run()

    assert project.objection() is None


@pytest.mark.parametrize(
    "source",
    [
        "try:\n    load('last.pt')\nexcept FileNotFoundError:\n    pass",
        "found = sorted(glob.glob('*.pt'))",
        "def resume(path):\n    return Path(path).is_file()\nresume(f'{name}.pt')",
        "parser.add_argument('--from-file', default='last.pt')\nexists(args.from_file)",
        "parser.add_argument('--resume')\nexists(args.resume)",
        "self.file = root / 'last.pt'\nif self.file.exists(): pass",
    ],
)
def test_ways_to_look_for_a_checkpoint(source):
    command = ["python", "job.py", *["--resume=last.pt"] * ("--resume" in source)]
    texts = {"job.py": f"{source}\nsave('log.txt')"}

    assert looked_for(["/job/last.pt", "/job/log.txt"], texts, command) == ["/job/last.pt"]


def test_only_two_jobs_that_miss_alike_outdate_a_third(home):
    def missed(family, at_s, drift):
        run = {"kind": "run", "status": "finished", "machine": "m", "host": "h"}
        entry = Entry(id=family, family=family, at_s=at_s, drift=drift, **run)
        store.add(entry, None, Scrubber(), 100)

    with Store(home) as store:
        missed("a", 10, 0.3)
        missed("b", 20, 2.0)
        assert [last_drift_s(store, "h", family) for family in "abz"] == [10, 20, 0]
        missed("c", 30, 2.2)
        assert [last_drift_s(store, "h", family) for family in "acz"] == [20, 30, 20]


@pytest.mark.parametrize("command", ["predict", "plan"])
def test_an_input_through_a_pipe_is_neither_recalled_nor_planned(command):
    ours = f"{sys.executable} -m forerun"
    line = f"{ours} run -- wc -l <(seq 5) && {ours} {command} -- wc -l <(seq 3000)"

    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)

    assert (done.returncode, done.stdout.split()[0]) == (1, "5")
    assert "bash -c" in done.stderr
