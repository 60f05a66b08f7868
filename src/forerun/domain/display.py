"""How results show themselves in Python. The reports, a layer above, register here."""

from collections.abc import Callable
from typing import Any

WRITERS: dict[str, Callable[[Any], str | None]] = {}  # by media type


class Displayed:
    """Prints as its summary, and shows as its report in a notebook."""

    def __str__(self) -> str:
        return WRITERS["text/plain"](self) or repr(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {kind: text for kind, write in WRITERS.items() if (text := write(self))}

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))
