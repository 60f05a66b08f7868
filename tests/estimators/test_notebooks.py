"""Notebooks, run by Jupyter's own programs, and the cell magic."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import forerun

CELLS = [
    "import time\ndef train(steps):\n    for step in range(steps):\n        time.sleep(0.01)",
    "train(6000)",
    "held = b'x' * 300 * 2**20\ntime.sleep(0.5)\ndel held",
    "%%time\nfor step in range(2000):\n    time.sleep(0.01)\ntrain(2000)",
]
COMMANDS = {
    "nbconvert": ["a.ipynb"],
    "papermill": [sys.executable, "-m", "papermill", "a.ipynb", "out.ipynb", "-k", "python3"],
}


@pytest.mark.timing
@pytest.mark.parametrize("runner", COMMANDS)
def test_a_notebook_is_forecast_by_cell(predict, tmp_path, monkeypatch, runner):
    programs = Path(pytest.importorskip(runner).__file__).parents[4] / "bin"
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    code = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [{**code, "source": source} for source in CELLS]
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4}
    (tmp_path / "a.ipynb").write_text(json.dumps(notebook | {"nbformat_minor": 4}))

    answer = predict(command=COMMANDS[runner], budget=30)

    phases = {phase.where: phase for phase in answer.phases}
    assert phases["cell 2"].wall_s == pytest.approx(63, rel=0.15)
    assert phases["cell 4"].wall_s == pytest.approx(42, rel=0.15)
    assert phases["cell 2"].source == "train(6000)" and phases["cell 3"].sets_peak
    assert {part.where for part in phases["cell 4"].parts} >= {"cell 4:2", "cell 1:3"}
    assert "parallel_work" not in answer.codes
    assert os.listdir(tmp_path) == ["a.ipynb"]


@pytest.mark.parametrize(
    ("command", "message"),
    [(["b.ipynb"], "b.ipynb does not exist"), (["a.ipynb", "-p", "n", "1"], "papermill")],
)
def test_a_wrong_notebook_command_is_explained(tmp_path, command, message):
    (tmp_path / "a.ipynb").touch()

    with pytest.raises(forerun.ForerunError, match=message):
        forerun.predict(command, cwd=tmp_path)


SESSION = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "forerun")
shell.run_cell('''
import threading, time
steps, losses, lock = 10, [1.0], threading.Lock()
def train():
    for step in range(steps):
        time.sleep(0.01); losses.append(0.5)
''', store_history=True)
answer = shell.run_cell(
    "%%forerun --budget 15s\\nsteps = 5000\\ntrain()\\nopen('m', 'w').close()", store_history=True
).result
assert 48 < answer.wall_s.value < 62, answer
assert [phase.where for phase in answer.phases] == ["cell 2"], answer
assert (shell.user_ns["steps"], shell.user_ns["losses"]) == (10, [1.0])
shell.run_cell("%%forerun\\nwith lock: pass")
"""


@pytest.mark.timing
def test_the_magic_leaves_the_variables_and_files_as_they_were(tmp_path, home, isolated):
    pytest.importorskip("IPython")
    env = os.environ | {"IPYTHONDIR": str(home)}

    done = subprocess.run(
        [sys.executable, "-c", SESSION], cwd=tmp_path, env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "uses `lock`, which can't be copied" in done.stderr and "Traceback" not in done.stderr
    assert not os.listdir(tmp_path)
