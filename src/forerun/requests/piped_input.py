"""Notice data that was piped to forerun, and that no probe could give to the job."""

import fcntl
import os
import termios
from contextlib import suppress

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast, doubted
from forerun.domain.notices import Code

_MESSAGE = (
    "Data is waiting on standard input, and the forecast is for the job without it. Save it to a "
    "file and add `< FILE`, or put the whole pipeline in `sh -c '...'`. If the job does not read "
    "it, add `< /dev/null`."
)


def with_piped_input(forecast: Forecast) -> Forecast:
    return doubted(forecast, Code.PIPED_INPUT, _MESSAGE) if _is_waiting() else forecast


def refuse_piped_input() -> None:
    """Limits that suit the job without its input would kill it."""
    if _is_waiting():
        raise ForerunError("piped_input", _MESSAGE.replace("forecast is", "plan would be"))


def _is_waiting() -> bool:
    with suppress(OSError):
        replayed = os.path.isfile(os.path.realpath("/proc/self/fd/0"))
        return not (os.isatty(0) or replayed) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False
