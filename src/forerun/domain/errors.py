"""Failures that a user can act on."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class ForerunError(Exception):
    """A failure with a stable `code` and a message that says what to do."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class UsageError(ForerunError):
    """The request itself is wrong."""

    def __init__(self, message: str) -> None:
        super().__init__("usage", message)
        self.args = (message,)  # So that it survives pickling.


class BadFile(ForerunError):
    """A file can't be read, or holds something else."""

    def __init__(self, message: str) -> None:
        super().__init__("bad_file", message)
        self.args = (message,)


class MissingPath(UsageError):
    """The request names a file or a folder that is not there."""


class NoFit(ForerunError):
    """No allocation meets the request."""

    def __init__(self, message: str) -> None:
        super().__init__("no_fit", message)
        self.args = (message,)


def error_of(code: str, message: str) -> ForerunError:
    """The failure that another forerun reported."""
    kinds = {"usage": UsageError, "no_fit": NoFit}
    return kinds[code](message) if code in kinds else ForerunError(code, message)


def require_linux(action: str) -> None:
    system: str = sys.platform
    if system != "linux":
        raise ForerunError(
            "unsupported_platform",
            f"{action} needs Linux, and this system is {system}. "
            "Use a Linux machine, a virtual machine or WSL 2.",
        )


@contextmanager
def needing(extra: str, what: str) -> Iterator[None]:
    """Around the imports of an optional part."""
    try:
        yield
    except ImportError as error:
        package = (error.name or "an extra").partition(".")[0]
        message = f"{what} needs {package}. Install it: pip install 'forerun[{extra}]'"
        raise ForerunError("missing_extra", message) from None
