"""What one forerun asks of another, and what it hears back: lines of JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from forerun.domain.errors import ForerunError, error_of
from forerun.domain.forecast import Progress

T = TypeVar("T")
VERSION = 1
MARK = "forerun-says:"  # A login's banner or srun's labels may share the stream.


@dataclass(frozen=True, kw_only=True)
class Call:
    """A public function and its arguments. The first of `folders` that exists is worked in."""

    version: int = VERSION
    function: str
    options: dict[str, Any]
    folders: tuple[str, ...] = ()
    stdin: str | None = None


@dataclass(frozen=True, kw_only=True)
class Reply:
    progress: Progress | None = None
    result: Any = None
    error: dict[str, str] = field(default_factory=dict)


def line_of(**reply: object) -> str:
    return MARK + json.dumps(reply)


def heard(line: str, kind: type[T], on_progress: Callable[[Progress], None] | None) -> T | None:
    """The result, if this line holds it."""
    try:
        reply = msgspec.convert(json.loads(line.partition(MARK)[2]), Reply)
        result = None if reply.result is None else msgspec.convert(reply.result, kind, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        message = f"The other forerun's answer can't be read ({error}). Use the same version there."
        raise ForerunError("via_failed", message) from None
    if reply.error:
        raise error_of(reply.error["code"], reply.error["message"])
    if reply.progress and on_progress:
        on_progress(reply.progress)
    return result
