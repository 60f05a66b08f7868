"""What a call in the user's code really calls. A name only makes it worth asking."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from .syntax import is_costly, is_pure, walk

# Under the names that `syntax.is_costly` passes over, these only report progress or keep a number.
_LIGHT = {"builtins", "math", "time", "datetime", "logging", "collections", "posixpath", "_io"}
_LIGHT |= {"tqdm", "loguru", "absl", "structlog", "accelerate", "torch", "tensorboardX"}
# They read a function's bytecode or trace its calls.
_COMPILERS = (
    *("numba.", "jax.", "jaxlib.", "equinox.", "flax.", "tensorflow.", "triton.", "taichi."),
    *("warp.", "cupyx.", "mlx.", "Cython.", "torch.jit.", "torch._dynamo.", "torch.fx."),
    *("torch.compile", "torch.utils.checkpoint"),
)


def origin(callee: Any) -> str:
    """The module and name of a function, or of a callable object's class."""
    with suppress(Exception):  # A proxy may raise anything when it is asked.
        while isinstance(callee, functools.partial):
            callee = callee.func
        named = callee if hasattr(callee, "__qualname__") else type(callee)
        module = getattr(named, "__module__", None)
        if module is None:  # A method written in C.
            module = type(getattr(callee, "__self__", None)).__module__
        return f"{module}.{named.__qualname__}"
    return ""


def is_compiler(decorator: Any) -> bool:
    """`torch.fx.wrap` only names a function, and insists that the module itself calls it."""
    name = origin(decorator)
    return name.startswith(_COMPILERS) and name != "torch.fx._symbolic_trace.wrap"


def restore_code(function: Any, source: bytes, file: str) -> None:
    """Give a function back the code that Python would have made of it."""
    while not isinstance(function, FunctionType) or function.__code__.co_filename != file:
        if (function := getattr(function, "__wrapped__", None)) is None:
            return
    ours, pending = function.__code__, [_plain_code(source, file)]
    while pending:
        code = pending.pop()
        if (code.co_name, code.co_firstlineno) == (ours.co_name, ours.co_firstlineno):
            function.__code__ = code
            return
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


@functools.lru_cache(maxsize=4)
def _plain_code(source: bytes, file: str) -> CodeType:
    return compile(source, file, "exec", dont_inherit=True)


class Work:
    """What a branch does. One that looks light is costly if it calls the user's own code."""

    def __init__(self, statements: Sequence[ast.AST]) -> None:
        self.costly = is_costly(statements)
        calls = () if self.costly else (n for n in walk(statements) if isinstance(n, ast.Call))
        self.unknown = {ast.unparse(call.func) for call in calls if is_pure(call.func)}

    def resolve(self, module: dict[str, Any], scope: dict[str, Any]) -> bool:
        for text in list(self.unknown):
            with suppress(Exception):  # The job has not set that name yet.
                self.costly |= origin(eval(text, module, scope)).partition(".")[0] not in _LIGHT
                self.unknown.remove(text)
        return self.costly
