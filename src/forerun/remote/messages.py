"""What one forerun asks of another, and what it hears back: lines of JSON."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from forerun.domain.errors import ForerunError, error_of
from forerun.domain.forecast import Progress
from forerun.domain.notices import Notice
from forerun.domain.plain import as_plain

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
    """One of the three. The server's worker sends these too."""

    progress: Progress | None = None
    result: Any = None
    error: Notice | None = None

    def deliver(self, on_progress: Callable[[Progress], None] | None) -> Any:
        """The result, if this is it."""
        if self.error:
            raise error_of(self.error.code, self.error.message)
        if self.progress and on_progress:
            on_progress(self.progress)
        return self.result


def line_of(reply: Reply) -> str:
    return MARK + json.dumps({k: v for k, v in as_plain(reply).items() if v is not None})


def read_line(line: str, kind: type[T], on_progress: Callable[[Progress], None] | None) -> T | None:
    """The result, if this line holds it."""
    try:
        result = msgspec.convert(json.loads(line.partition(MARK)[2]), Reply).deliver(on_progress)
        return None if result is None else msgspec.convert(result, kind, strict=False)
    except (ValueError, msgspec.ValidationError) as error:
        message = f"The other forerun's answer can't be read ({error}). Use the same version there."
        raise ForerunError("via_failed", message) from None
