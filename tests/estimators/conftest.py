import functools
import itertools
import os
import sys
import textwrap

import pytest

import forerun
from forerun.domain.workload import Policy
from forerun.sandbox.backends import check_backends

from . import virtual

OTHER_PYTHONS = [p for p in os.environ.get("FORERUN_TEST_PYTHONS", "").split(":") if p]

# A failed `assert` is waived after a leap, so jobs state what must hold through their exit status.
PRELUDE = "import sys, time; check = lambda holds: holds or sys.exit('check failed')\n"


@pytest.fixture(scope="session")
def sandbox():
    return "auto" if any(status.works for status in check_backends()) else "none"


@pytest.fixture
def predict(tmp_path, sandbox, monkeypatch):
    """Forecast `source`, saved as job.py after one line of prelude."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # Spinning threads crawl beside another test.

    def call(source=None, *, command=None, python=sys.executable, **options):
        if source is not None:
            (tmp_path / "job.py").write_text(PRELUDE + textwrap.dedent(source).lstrip("\n"))
        options = {"budget": 3, "sandbox": sandbox, "fresh": True, **options}
        command = command or [python, "job.py"]
        answer = Answer(forerun.predict(command, cwd=tmp_path, **options))
        if {"machine_busy", "budget_spent"} <= answer.codes:  # Do as those warnings advise.
            options["budget"] *= 2
            answer = Answer(forerun.predict(command, cwd=tmp_path, **options))
        return answer

    return call


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Like `predict`, on virtual time. The answer knows the job's true time."""
    folders = (tmp_path / f"run{n}" for n in itertools.count())

    def placed(source):
        (folder := next(folders)).mkdir()
        monkeypatch.chdir(folder)
        (folder / "job.py").write_text(PRELUDE + textwrap.dedent(source).lstrip("\n"))
        return folder / "job.py"

    def call(source, budget=Policy.budget_s, **noise):
        forecast = virtual.probe(placed(source), budget, **noise)
        return Answer(forecast, lambda: virtual.true_s(placed(source)))

    return call


@pytest.fixture(params=[sys.executable, *OTHER_PYTHONS])
def python(request):
    return request.param


class Answer:
    def __init__(self, forecast, true_s=None):
        self.forecast, self.true_s = forecast, functools.cache(true_s or float)
        self.codes = {warning.code for warning in forecast.warnings}

    def __getattr__(self, name):
        return getattr(self.forecast, name)

    def __repr__(self):
        return repr(self.forecast)

    @property
    def ram_mib(self):
        return self.ram_bytes.value / 2**20

    def iterations(self):
        """By `file:line`, over every level."""
        found, pending = {}, list(self.phases)
        while pending:
            phase = pending.pop()
            found[phase.where] = phase.iterations
            pending += phase.parts
        return found

    def is_about(self, sleep_s):
        """For a real run. Sleeps overrun a little, and the interpreter has to start."""
        value_s = self.wall_s.value
        return value_s is not None and 0.92 * sleep_s < value_s < 1.2 * sleep_s + 1

    def is_right(self, within=0.03):
        """On virtual time."""
        return self.wall_s.value == pytest.approx(self.true_s(), rel=within)

    def holds(self):
        return self.wall_s.low <= self.true_s() <= (self.wall_s.high or float("inf"))
