"""The manual against the program: its examples run, and it names what there is."""

import re
import sys
from dataclasses import fields
from pathlib import Path
from types import ModuleType

import pytest

import forerun
from forerun.cli.commands import predict, run
from forerun.cli.planning import plan, sweep
from forerun.domain.forecast import CardUse, EarlyStop, Evidence, Phase, Shape, VramDetail
from forerun.estimators.registry import ESTIMATORS, METHODS, Registration
from forerun.history.importers.registry import IMPORTERS
from forerun.schedulers import registry as schedulers

DOCS = Path(__file__).parents[1] / "docs"


def example(heading, name, monkeypatch):
    """The first Python under a heading of architecture.md, as a module of that name."""
    section = (DOCS / "architecture.md").read_text().partition(f"## {heading}\n")[2]
    module = ModuleType(f"forerun.{name}")
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def test_the_example_estimator_and_scheduler_make_a_plan(monkeypatch):
    example("Add an estimator", "estimators.sleep", monkeypatch)
    example("Add a scheduler", "schedulers.toy", monkeypatch)
    monkeypatch.setitem(ESTIMATORS, "sleep", Registration("sleep", automatic=True))
    monkeypatch.setitem(schedulers._CLASSES, "toy", "toy:Toy")

    found = forerun.plan(["sleep", "500"], system="toy")

    assert (found.forecast.method, found.forecast.wall_s.value) == ("sleep", 500)
    assert found.text == f"toyrun --cores 1 --bytes {found.memory_bytes} sleep 500"


def test_the_example_importer_reads_its_log(monkeypatch, tmp_path):
    importer = example("Add an importer", "history.importers.toy", monkeypatch)
    monkeypatch.setitem(IMPORTERS, "toy", importer)
    (log := tmp_path / "toy.log").write_text("# toyrun\nalign 30\nalign 30\n")

    assert forerun.History().import_files(log)[0].added == 2
    assert forerun.predict(name="align").wall_s.value == pytest.approx(30)


def test_usage_names_every_flag_method_and_key():
    spans = re.findall(r"`([^`\n]+)`", (DOCS / "usage.md").read_text())
    named = {word for span in spans for word in re.findall(r"[\w-]+", span)}
    options = [option for command in (predict, plan, sweep, run) for option in command.params]
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    kinds = (forerun.Forecast, forerun.Measurement, Evidence, Phase, CardUse, EarlyStop, VramDetail)
    keys = {field.name for kind in (*kinds, Shape) for field in fields(kind)}

    assert {*flags, *METHODS, *keys} - named == set()
