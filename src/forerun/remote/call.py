"""Have a call made by a forerun somewhere else."""

import os
import shlex
from collections.abc import Callable, Mapping
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from forerun.domain.errors import UsageError
from forerun.requests.values import folder, standard_input, text

if TYPE_CHECKING:
    from forerun.remote.messages import Call

P = ParamSpec("P")
T = TypeVar("T")


def anywhere(kind: type[T]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """With `via`, the function runs whole at the prefix's other end, so a queue is met once."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> T:
            if kwargs.get("via") is None:
                return function(*args, **kwargs)
            from inspect import signature

            options = signature(function).bind(*args, **kwargs).arguments
            return _through(function.__name__, dict(options), kind)

        return call

    return decorate


def _through(function: str, options: dict[str, Any], kind: type[T]) -> T:
    from forerun.config import via_program
    from forerun.remote.prefix import ask

    try:
        prefix = shlex.split(text("via", options.pop("via")))
    except ValueError as error:
        raise UsageError(f"via: {error}.") from None
    if not prefix:
        raise UsageError(
            "--via is empty. Give a prefix such as 'srun --gres=gpu:1' or 'ssh board'."
        )
    env, on_progress = options.pop("env", None), options.pop("on_progress", None)
    call = call_of(function, options)
    return ask(prefix, call, kind, program=via_program(), env=env, on_progress=on_progress)


def call_of(function: str, options: Mapping[str, Any]) -> "Call":
    from forerun.remote.messages import Call

    here, stdin = str(folder(options.get("cwd"))), standard_input()
    at_home = os.path.relpath(here, os.path.expanduser("~"))
    return Call(
        function=function,
        options={name: _plain(value) for name, value in options.items() if name != "cwd"},
        folders=(here,) if at_home.startswith("..") else (here, f"~/{at_home}"),
        stdin=str(stdin) if stdin else None,
    )


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | None) else text("Each argument", value)
