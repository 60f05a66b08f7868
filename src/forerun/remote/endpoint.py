"""Make a call for a forerun somewhere else, and tell it how that goes."""

import json
import os
import platform
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from forerun import local
from forerun.domain.errors import ForerunError
from forerun.domain.notices import Code, Notice
from forerun.domain.plain import as_plain
from forerun.domain.version import __version__
from forerun.remote.messages import VERSION, Call, Reply, line_of
from forerun.requests.options import SPECS
from forerun.telemetry.description import describe

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "predict": local.predict,
    "plan": local.plan,
    "sweep": local.sweep,
}


def answer(request: str, say: Callable[[str], None]) -> None:
    """It changes this process's folder and standard input."""
    try:
        say(line_of(Reply(result=as_plain(_result(request, say)))))
    except ForerunError as error:
        say(line_of(Reply(error=Notice(error.code, error.message))))


def _result(request: str, say: Callable[[str], None]) -> Any:
    try:
        call = msgspec.convert(json.loads(request), Call)
        if call.version > VERSION:
            raise ValueError(f"version {call.version}")
        if call.function == "hardware":
            return describe()
        if call.function == "plan_here":  # A node plans for itself, whatever profiles it has.
            call = replace(call, function="plan", options=call.options | {"on": platform.node()})
        function = _FUNCTIONS[call.function]
        if unknown := call.options.keys() - {"command", *SPECS}:
            raise ValueError(", ".join(unknown))
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        message = f"forerun {__version__} on {platform.node()} can't do that ({error}). Upgrade it."
        raise ForerunError("via_failed", message) from None
    found = next(filter(os.path.isdir, map(os.path.expanduser, call.folders)), None)
    os.chdir(found or ".")
    try:
        os.dup2(os.open(call.stdin or os.devnull, os.O_RDONLY), 0)
    except OSError:
        message = f"The job's standard input, {call.stdin}, is not on {platform.node()}."
        raise ForerunError("via_failed", message) from None
    moved = f"{platform.node()} has no {' or '.join(call.folders)}, so {os.getcwd()} was used."
    try:
        result = function(call.options | {"on_progress": lambda p: say(line_of(Reply(progress=p)))})
    except ForerunError as error:
        raise error if found else ForerunError(error.code, f"{error.message}\n{moved}") from None
    notices = () if found else (Notice(Code.OTHER_FOLDER, moved),)
    return replace(result, warnings=(*result.warnings, *notices))
