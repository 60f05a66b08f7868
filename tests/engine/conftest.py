import os
import sys
import textwrap

import pytest

import forerun
from forerun.sandbox.backends import check_backends

EPOCHS = """
import argparse, time
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--batch", type=int, default=32)
args = parser.parse_args()
for epoch in range(args.epochs):
    time.sleep(0.64 / args.batch)
    print(f"{epoch} of {args.epochs}")
"""


@pytest.fixture(scope="session")
def sandbox():
    return "auto" if any(status.works for status in check_backends()) else "none"


class Project:
    """A folder with a job in it."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def with_epochs(self, more=""):
        self.write("job.py", EPOCHS + more)

    def command(self, words):
        # Outside our environment, whose files the tests beside this one are opening.
        return [os.path.realpath(sys.executable), "job.py", *map(str, words)]

    def predict(self, *words, command=None, **options):
        options = {"budget": 4, "cwd": self.folder, **options}
        return forerun.predict(command or self.command(words), **options)

    def run(self, *words, command=None, **options):
        return forerun.run(command or self.command(words), cwd=self.folder, **options)

    def objection(self, *words, **options):
        """Why the history has no answer; None if it has one."""
        try:
            self.predict(*words, method="recall", **options)
        except forerun.ForerunError as error:
            assert error.code == "not_known"
            return error.message
        return None


@pytest.fixture
def project(tmp_path, sandbox, monkeypatch):
    monkeypatch.setenv("FORERUN_SANDBOX", sandbox)
    (tmp_path / "project").mkdir()
    return Project(tmp_path / "project")
