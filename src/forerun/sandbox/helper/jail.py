"""Start a program that can see only the files that it is shown, and no other process."""

import json
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from forerun.sandbox.helper import kernel, mounts, namespaces
from forerun.sandbox.helper.protocol import SetUpStep, StepError


def main() -> NoReturn:
    """One line of JSON on standard input says what to show and to run. SIGTERM is passed on."""
    spec = json.loads(sys.stdin.buffer.readline())
    try:
        namespaces.unshare(namespaces.NEW_MOUNTS | namespaces.NEW_PIDS)
        if not (child := os.fork()):
            kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
            with SetUpStep("mount"):
                _build_root(spec["root"], spec["shown"], spec["hidden"], spec["scratch"])
            with SetUpStep("exec"):
                os.execve(spec["command"][0], spec["command"], spec["env"])
    except StepError as error:
        sys.exit(f"{error.args[0]}: {error.args[2]}")
    os.closerange(3, 1024)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
    os._exit(os.waitpid(child, 0)[1] and 1)


def _build_root(root: str, shown: list[str], hidden: list[str], scratch: str) -> None:
    kernel.mount(None, "/", None, mounts.MS_REC | mounts.MS_PRIVATE)
    table, plain = mounts.mount_table(), mounts.MS_NOSUID | mounts.MS_NODEV
    # A folder that is shown may hold this one, and must not show it again within itself.
    kernel.mount("tmpfs", root, "tmpfs", plain, "mode=755,size=16m")
    kernel.mount(None, root, None, mounts.MS_UNBINDABLE)
    for folder in ("/tmp", "/var/tmp", "/home/job", "/proc", "/sys", "/dev"):
        os.makedirs(root + folder)
        os.chmod(root + folder, 0o1777)
    done: list[str] = []
    for path in sorted(map(os.path.realpath, shown)):
        if os.path.exists(path) and not any(mounts.is_within(path, other) for other in done):
            done.append(path)
            _make_like(path, root + path)
            mounts.bind_read_only(path, root + path, table)
    for path in sorted(shown):
        _link_like(path, root)
    for path in sorted(map(os.path.realpath, hidden)):
        if os.path.isdir(root + path) and any(mounts.is_within(path, other) for other in done):
            kernel.mount("tmpfs", root + path, "tmpfs", plain, "mode=755,size=64k")
    os.makedirs(root + "/scratch", exist_ok=True)
    mounts.bind(scratch, root + "/scratch")
    namespaces.mount_devices(root)
    mounts.bind("/sys", root + "/sys")  # for cgroups; the job itself can't write there
    kernel.mount("proc", root + "/proc", "proc", plain | mounts.MS_NOEXEC)
    kernel.mount(None, root, None, mounts.MS_PRIVATE)
    kernel.switch_root(root)


def _make_like(path: str, target: str) -> None:
    os.makedirs(target if os.path.isdir(path) else os.path.dirname(target), exist_ok=True)
    if not os.path.exists(target):
        os.close(os.open(target, os.O_CREAT | os.O_WRONLY))


def _link_like(path: str, root: str) -> None:
    """A path that was named through a link must work by that name too."""
    if (real := os.path.realpath(path)) != path and os.path.exists(real):
        with suppress(OSError):  # It lies in a folder that is shown, link and all.
            os.makedirs(root + os.path.dirname(path), exist_ok=True)
            os.symlink(os.path.relpath(real, os.path.dirname(path)), root + path)
