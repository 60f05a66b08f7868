"""Find a job's program as a shell would, and explain why it can't be started."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.workload import Workload


def check_command(workload: Workload) -> None:
    if not workload.command or not workload.command[0]:
        raise UsageError("There is no command to run.")
    if not workload.cwd.is_dir():
        raise UsageError(f"The working folder {workload.cwd} does not exist.")
    if any("\0" in text for text in (*workload.command, *workload.env, *workload.env.values())):
        raise UsageError("A command or an environment variable can't hold a null character.")


def through_shell(workload: Workload, code: int | None) -> tuple[str, ...] | None:
    """The command as shells run it, if exec failed with `code` on a script with no `#!` line."""
    if code == errno.ENOEXEC and (path := _locate(workload)):
        with suppress(OSError), path.open("rb") as file:
            if b"\0" not in file.read(128):
                return ("/bin/sh", str(path), *workload.command[1:])
    return None


def exec_error(workload: Workload, code: int) -> ForerunError:
    name, path = workload.command[0], _locate(workload)
    # One folder on PATH that we may not enter turns "not found" into "permission denied".
    if code not in (errno.ENOENT, errno.ENOTDIR) and (path or "/" in name):
        return ForerunError(
            "command_not_executable",
            f"Cannot run {name!r}: {os.strerror(code)}. "
            "If it is a script, put its interpreter first, as in `python train.py`.",
        )
    if path:
        advice = "The file exists, but the interpreter on its first line does not."
    elif os.path.isfile(workload.cwd / name):
        advice = f"To run the file here, write ./{name} or put its interpreter first."
    else:
        advice = "Check its spelling and PATH."
    return ForerunError("command_not_found", f"Cannot find the command {name!r}. {advice}")


def _locate(workload: Workload) -> Path | None:
    name, cwd = workload.command[0], workload.cwd.absolute()
    folders = [""] if "/" in name else workload.env.get("PATH", os.defpath).split(":")
    return next((p for f in folders if os.path.exists(p := cwd / f / name)), None)
