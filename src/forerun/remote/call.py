"""Have a call made by a forerun somewhere else."""

import os
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from forerun.domain.errors import UsageError
from forerun.remote.messages import Call
from forerun.remote.prefix import ask
from forerun.requests.options import read_options
from forerun.requests.values import folder, standard_input, text

T = TypeVar("T")


def call_through(function: str, arguments: Mapping[str, Any], kind: type[T]) -> T:
    options = dict(arguments)
    try:
        prefix = shlex.split(text("via", options.pop("via")))
    except ValueError as error:
        raise UsageError(f"via: {error}.") from None
    if not prefix:
        raise UsageError(
            "--via is empty. Give a prefix such as 'srun --gres=gpu:1' or 'ssh board'."
        )
    env, on_progress = options.pop("env", None), options.pop("on_progress", None)
    call, program = call_of(function, options), read_options({}).via_program
    return ask(prefix, call, kind, program=program, env=env, on_progress=on_progress)


def call_of(function: str, options: Mapping[str, Any]) -> Call:
    """Options that were not given stay out, so that an older forerun need not know them."""
    given = {name: value for name, value in options.items() if value is not None and name != "cwd"}
    here, stdin = str(folder(options.get("cwd"))), standard_input()
    at_home = os.path.relpath(here, os.path.expanduser("~"))
    return Call(
        function=function,
        options={name: _plain(value) for name, value in given.items()},
        folders=(here,) if at_home.startswith("..") else (here, f"~/{at_home}"),
        stdin=str(stdin) if stdin else None,
    )


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_plain(item) for item in value]
    return value if isinstance(value, int | float | None) else text("Each argument", value)
