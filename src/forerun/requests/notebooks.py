"""A notebook in place of a command stands for the command that runs it."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from forerun.domain.errors import ForerunError, UsageError

# Each writes the executed notebook, if at all, under a new name.
_RUNNERS = {"jupyter-nbconvert": ("--to", "notebook", "--execute"), "jupyter-execute": ()}


def with_runner(command: tuple[str, ...], cwd: Path, env: Mapping[str, str]) -> tuple[str, ...]:
    if not command or not command[0].lower().endswith(".ipynb"):
        return command
    if not (cwd / command[0]).is_file():
        raise UsageError(f"The notebook {command[0]} does not exist.")
    if len(command) > 1:
        raise UsageError(
            "A notebook takes no arguments. To give it parameters, put papermill first: "
            "`papermill in.ipynb out.ipynb -p NAME VALUE`."
        )
    for program, options in _RUNNERS.items():
        if shutil.which(program, path=env.get("PATH", os.defpath)):
            return program, *options, command[0]
        if beside := shutil.which(program, path=os.path.dirname(sys.executable)):
            return beside, *options, command[0]
    raise ForerunError(
        "command_not_found",
        f"Nothing on the PATH can run {command[0]}. Activate the notebook's environment, or add "
        "Jupyter to it with `pip install nbconvert ipykernel`.",
    )
