"""Libraries that forerun has no guide to, and launchers."""

import os
import shutil
import sys

import pytest

pytestmark = pytest.mark.timing

SOLVER = """
import time
class Solver:
    def __init__(self):
        self.step = 0
    def run(self, steps):
        while self.step < steps:
            time.sleep(0.01)
            self.step += 1
def main():
    Solver().run(20000)
"""


@pytest.fixture
def install(tmp_path):
    def write(name, source):
        path = tmp_path / "site-packages" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        return os.environ | {"PYTHONPATH": str(tmp_path / "site-packages")}

    return write


def test_the_loop_behind_a_console_script_is_found(predict, install, tmp_path):
    (tmp_path / "solve").write_text(f"#!{sys.executable}\nfrom solver import main\nmain()\n")
    (tmp_path / "solve").chmod(0o755)

    answer = predict(command=["./solve"], env=install("solver.py", SOLVER), budget=15)

    assert answer.is_about(200)
    assert answer.iterations()["solver.py:7"] == 20000
    assert ("library_loop" in answer.codes, answer.confidence != "high") == (True, True)


@pytest.mark.parametrize("target", ["i", "round_"])
def test_an_unknown_version_says_so_and_runs_as_written(predict, install, target):
    source = f"import time\ndef train():\n    for {target} in range(50): time.sleep(0.01)\n"
    env = install("lightgbm/engine.py", source + source.replace("train", "cv"))
    install("lightgbm/__init__.py", "")

    answer = predict("import lightgbm.engine; lightgbm.engine.train()", env=env, budget=10)

    assert answer.method == "complete"
    assert "unknown_version" in answer.codes


def test_uv_run(predict):
    uv = shutil.which("uv", path=os.path.dirname(sys.executable))
    if uv is None:
        pytest.skip("needs uv")
    command = [uv, "run", "--offline", "--no-project", "--python", sys.executable, "job.py"]

    answer = predict("for step in range(6000): time.sleep(0.01)", command=command, budget=5)

    assert answer.is_about(60)
