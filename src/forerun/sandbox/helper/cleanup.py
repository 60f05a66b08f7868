"""Clears a scratch folder and its cgroups after forerun was killed.

Forerun and its supervisors share a lock on the folder, so a folder that can be locked is abandoned.
"""

import fcntl
import os
import signal
import sys
import time
from contextlib import suppress

from forerun.sandbox.helper.files import entries, remove_tree

CGROUPS_FILE = "cgroups"
LEFTOVERS_FILE = "leftovers"  # What a job made in the host's /dev/shm.
_CGROUP_TIMEOUT_S = 5.0


def main() -> None:
    """Wait for the end of standard input, which only forerun holds open."""
    os.read(0, 1)
    clear_if_abandoned(sys.argv[1], wait=True)


def clear_if_abandoned(folder: str, *, wait: bool) -> None:
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(fd).st_uid != os.geteuid():
                return
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except OSError:
                if not wait:  # In use, or on a file system that has no locks.
                    return
            for cgroup in _read(f"{folder}/{CGROUPS_FILE}", b"\0"):
                _remove_cgroup(cgroup)
            for path in _read(f"{folder}/{LEFTOVERS_FILE}", b"\0"):
                remove_tree(path)
            remove_tree(folder)
        finally:
            os.close(fd)


def _remove_cgroup(folder: str) -> None:
    for entry in entries(folder):
        if entry.is_dir(follow_symlinks=False):
            _remove_cgroup(entry.path)
    deadline_s = time.monotonic() + _CGROUP_TIMEOUT_S
    while os.path.exists(f"{folder}/cgroup.procs") and time.monotonic() < deadline_s:
        for pid in map(int, _read(f"{folder}/cgroup.procs", b"\n")):
            if pid > 0:  # 0 stands for a process of another PID namespace.
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        try:
            os.rmdir(folder)
        except OSError:
            time.sleep(0.02)


def _read(path: str, separator: bytes) -> list[str]:
    try:
        with open(path, "rb") as file:
            return [os.fsdecode(item) for item in file.read().split(separator) if item]
    except OSError:
        return []
