"""Run one cell on saved variables. This is the job that `%%forerun` probes."""

import marshal
import pickle
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

STATE_FILE = "state.pickle"


def main() -> None:
    with Path(sys.argv[1], STATE_FILE).open("rb") as file:
        sys.path[:], cell, number, names = pickle.load(file)
        unpickler = pickle.Unpickler(file)
        variables = unpickler.load().__globals__
        variables.update({name: unpickler.load() for name in names})
    del unpickler  # It holds every value, which the cell may want to free.
    settings = import_module("traitlets.config").Config({"HistoryManager": {"enabled": False}})
    shell_kind = import_module("IPython.core.interactiveshell").InteractiveShell
    shell = shell_kind.instance(user_ns=variables, config=settings, colors="nocolor")
    shell.execution_count = number
    sys.exit(not shell.run_cell(cell).success)


def code_reference(code: CodeType, path: Path) -> tuple[str, bytes]:
    return str(path), marshal.dumps(code)


def recompiled(path: str, saved: bytes) -> CodeType:
    """The same function as the import system gives it, which is where the probe steps in."""
    code: CodeType = marshal.loads(saved)
    if code.co_name.startswith("<"):  # Several may share a line.
        return code
    return _functions(path).get(_identity(code), code)


@cache
def _functions(path: str) -> dict[tuple[object, ...], CodeType]:
    try:
        module = SourceFileLoader("cell", path).get_code("cell")
    except SyntaxError:  # A cell may `await` outside a function.
        return {}
    return {_identity(code): code for code in _nested(module)} if module else {}


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


def _identity(code: CodeType) -> tuple[object, ...]:
    return code.co_name, code.co_firstlineno, code.co_freevars
