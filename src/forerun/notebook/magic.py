"""`%%forerun`: forecast a cell on copies of the live kernel's variables.

The copies go to a new Python in the sandbox, so neither the variables nor any file can change.
"""

import argparse
import ast
import linecache
import pickle
import re
import shlex
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn

from forerun.api import predict
from forerun.domain.errors import ForerunError, UsageError, needing
from forerun.domain.estimates import times
from forerun.domain.forecast import Forecast
from forerun.guest.events import CELLS_FOLDER
from forerun.notebook import runner

_OPTIONS = ("budget", "cpus", "memory", "gpus", "sandbox")
_SHELLS_OWN = ("get_ipython", "exit", "quit", "open", "In", "Out")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"%%forerun: {message}. It takes --{', --'.join(_OPTIONS)}.")


def register(shell: Any) -> None:
    def forerun(line: str, cell: str) -> Forecast:
        """Forecast this cell without running it here. Takes --budget, --cpus, --memory, --gpus."""
        try:
            return forecast_cell(shell, line, cell)
        except ForerunError as error:  # IPython shows this kind without a traceback.
            raise sys.modules["IPython.core.error"].UsageError(error.message) from None

    shell.register_magic_function(forerun, "cell")


def forecast_cell(shell: Any, line: str, cell: str) -> Forecast:
    parser = _Parser(add_help=False)
    for name in _OPTIONS:
        parser.add_argument(f"--{name}")
    try:
        options = vars(parser.parse_args(shlex.split(line)))
    except ValueError as error:
        parser.error(str(error).lower())
    with tempfile.TemporaryDirectory(prefix="forerun-cell-") as folder:
        _save(shell, cell, Path(folder))
        command = [sys.executable, "-c", f"import {runner.__name__} as r; r.main()", folder]
        return _without_start(predict(command, history=False, **options))


def _save(shell: Any, cell: str, folder: Path) -> None:
    with needing("notebook", "%%forerun"):
        import cloudpickle
    (folder / CELLS_FOLDER).mkdir()
    numbers = shell.compile._filename_map

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            """A function from an earlier cell is compiled again, so that its loops can leap."""
            if type(value) is not CodeType or value.co_filename not in numbers:
                return super().reducer_override(value)
            path = folder / CELLS_FOLDER / f"cell {numbers[value.co_filename]}"
            path.write_text("".join(linecache.getlines(value.co_filename)), encoding="utf-8")
            return runner.recompiled, runner.code_reference(value, path)

    variables = shell.user_ns
    with (folder / runner.STATE_FILE).open("wb") as file:
        pickler = Pickler(file, pickle.HIGHEST_PROTOCOL)
        names = [n for n in _names_in(shell, cell) if n in variables and n not in _SHELLS_OWN]
        pickle.dump((sys.path, cell, max(numbers.values(), default=1), names), file)
        pickler.dump(eval("lambda: None", variables))  # It brings the functions' shared globals.
        for name in names:
            try:
                pickler.dump(variables[name])
            except Exception as error:  # A value's own code decides what pickling it raises.
                raise UsageError(
                    f"The cell uses `{name}`, which can't be copied ({error}). Make it in the cell "
                    "itself, or forecast the whole notebook with `forerun predict -- NAME.ipynb`."
                ) from None


def _names_in(shell: Any, cell: str) -> list[str]:
    """With words in its texts, since magics and queries name variables there."""
    try:
        nodes = list(ast.walk(ast.parse(shell.transform_cell(cell))))
    except SyntaxError as error:
        raise UsageError(f"Line {error.lineno} of the cell is not Python: {error.msg}.") from None
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    changed = (n.target for n in nodes if isinstance(n, ast.AugAssign))
    names |= {n.id for n in changed if isinstance(n, ast.Name)}
    names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Del)}
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    words = {word for text in texts for word in re.findall(r"[^\W\d_]\w*", text)}
    is_frame = {n for n in words if type(shell.user_ns.get(n)).__name__ == "DataFrame"}
    return sorted(names | (words if "get_ipython" in names else is_frame))


def _without_start(whole: Forecast) -> Forecast:
    """The live kernel has started already, and has its variables."""
    kept = tuple(phase for phase in whole.phases if phase.where not in ("start-up", "other"))
    if not kept:
        return whole
    share = sum(phase.wall_s for phase in kept) / sum(phase.wall_s for phase in whole.phases)
    evidence = replace(whole.evidence, course=())
    return replace(whole, wall_s=times(whole.wall_s, share), phases=kept, evidence=evidence)
