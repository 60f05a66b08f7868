"""The runtimes whose need of memory depends on the limit that they are given."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

_SIGNS = {
    "jvm": r"/libjvm\.so$",
    "node": r"/(?:node(?:js)?|libnode\.so[.0-9]*)$",
    "other": r"^/sys/fs/cgroup/.*memory\.(?:max|high|limit_in_bytes)$",
}
_GO_NOTE = b"\4\0\0\0Go\0\0"  # the build ID's header, in the first page of a Go program


def runtimes_among(paths: Iterable[str]) -> tuple[str, ...]:
    """By the files that a job used. "other" is any program that looked up its memory limit."""
    found = set()
    for path in paths:
        found |= {name for name, sign in _SIGNS.items() if re.search(sign, path)}
        if "." not in os.path.basename(path) and _is_go(path):
            found.add("go")
    return tuple(sorted(found))


def _is_go(path: str) -> bool:
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                return _GO_NOTE in file.read(4096)
    return False
