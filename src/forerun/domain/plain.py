"""Results as the plain values that JSON can hold."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


class Result:
    def as_dict(self: Any) -> dict[str, Any]:
        """What `--json` prints."""
        return as_plain(self)


def as_plain(result: "DataclassInstance") -> dict[str, Any]:
    plain: dict[str, Any] = _plain(asdict(result), in_bytes=False)
    return plain


def _plain(value: object, *, in_bytes: bool) -> Any:
    if isinstance(value, dict):
        return {
            key: _plain(item, in_bytes=in_bytes or key.endswith("_bytes"))
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item, in_bytes=in_bytes) for item in value]
    # Subclasses, such as a notice's code or NumPy's floats, would trip a writer of YAML.
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return math.ceil(value) if in_bytes else float(value)  # Up, so that a safe limit stays safe.
