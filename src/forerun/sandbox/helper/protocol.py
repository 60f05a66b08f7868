"""What forerun and the supervisor, the process that holds one job, tell each other.

forerun                          supervisor
JobSpec                ->        builds the job's view of the machine
                       <-        READY, pid of the job's parent, folder of a traced job's copies
GO                     ->        forks, confines the child, executes the command
                       <-        STARTED, time
STOP (optional)        ->        kills the job
                       <-        ENDED, exit code, time, rusage, faults
end of file            ->        kills what is left and exits

FAILED (step, errno, text) can come in place of READY or STARTED. The end of file also comes when
forerun is killed, which is why no job outlives it.
"""

import marshal
import os
from typing import Any, NamedTuple

READY, GO, STARTED, STOP, ENDED, FAILED = range(6)
# Faults: the ways in which a job can be shown something other than the truth. Each has a subject.
UNREADABLE_PROCESS, TOO_LARGE_TO_COPY = "unreadable_process", "too_large_to_copy"
PROGRAM_BARRED = "program_barred"


class JobSpec(NamedTuple):
    """One job, and how to confine it."""

    backend: str
    command: tuple[str, ...]
    cwd: str
    env: dict[str, str]
    network: bool
    folder: str  # this job's scratch space
    channel: str
    procs_files: tuple[str, ...]
    landlock_abi: int | None  # None: the newest that the kernel has
    substitutes: tuple[tuple[str, str], ...] = ()  # a real path, and what the job finds there
    stdin: str = os.devnull
    overlays: bool = True  # False: trace the job, as where the kernel refuses them


class StepError(Exception):
    """A named step of the set-up failed."""

    def __init__(self, step: str, error: OSError) -> None:
        super().__init__(step, error.errno or 0, error.strerror or str(error))


class SetUpStep:
    """Gives a name to the OSErrors of a `with` block, so that forerun can tell their remedy."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise StepError(self._name, error) from error


def send(fd: int, *message: Any) -> None:
    """Write one message. A reader that is gone is no error: its end of file tells the rest."""
    body = marshal.dumps(message)
    data = len(body).to_bytes(4, "little") + body
    try:
        while data:
            data = data[os.write(fd, data) :]
    except BrokenPipeError:
        return


def receive(fd: int) -> tuple[Any, ...]:
    """The next message, or () at the end of file."""
    size_bytes = int.from_bytes(_read(fd, 4), "little")
    body = _read(fd, size_bytes)
    return tuple(marshal.loads(body)) if body else ()


def _read(fd: int, size_bytes: int) -> bytes:
    data = b""
    while len(data) < size_bytes:
        if not (part := os.read(fd, size_bytes - len(data))):
            return b""
        data += part
    return data
