"""The private folder on disk that holds all that a probe writes."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from forerun.sandbox.helper.cleanup import CGROUPS_FILE, clear_if_abandoned
from forerun.sandbox.helper.files import entries, remove_tree
from forerun.sandbox.helper.mounts import file_system_of, mount_table
from forerun.sandbox.launch import HostError, start_helper

_PREFIX = "forerun-box-"
_IN_MEMORY = ("tmpfs", "ramfs")
_HOLDS_OVERLAYS = ("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs")


class Scratch:
    """Removed by `close`; failing that by a cleanup process; failing that by the next start."""

    def __init__(self) -> None:
        parent, file_system = _best_parent()
        self.in_memory = file_system in _IN_MEMORY
        _sweep(parent)
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        self.lock_fd = os.open(self.folder, os.O_RDONLY)
        with suppress(OSError):  # Some file systems have no locks.
            fcntl.flock(self.lock_fd, fcntl.LOCK_SH)
        self._cleanup = start_helper(
            "cleanup", str(self.folder), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.note_cgroups(())
        self.channel = self.folder / "channel"
        self.channel.mkdir()
        self._jobs = 0

    def job_folder(self) -> Path:
        """A new empty folder. Its name is short, since a socket's path must fit in 108 bytes."""
        self._jobs += 1
        folder = self.folder / str(self._jobs)
        folder.mkdir()
        return folder

    def note_cgroups(self, folders: Iterable[Path]) -> None:
        """Record the cgroups, so that the cleanup process can remove them if forerun is killed."""
        (self.folder / CGROUPS_FILE).write_bytes(b"\0".join(map(os.fsencode, folders)))

    def close(self) -> None:
        try:
            remove_tree(str(self.folder))
        finally:
            os.close(self.lock_fd)
            if not self.folder.exists():
                self._cleanup.kill()
            self._cleanup.communicate()


def _best_parent() -> tuple[str, str]:
    """The first place on a local disk; else on any disk; else in memory."""
    chosen = os.environ.get("FORERUN_SCRATCH")
    home = os.path.expanduser("~")
    usual = [os.environ.get("TMPDIR"), "/var/tmp", "/tmp", f"{home}/.cache", home]
    table = mount_table()
    places = [
        (path, file_system_of(path, table))
        for path in map(os.path.realpath, [chosen] if chosen else filter(None, usual))
        if os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)
    ]
    if not places:
        raise HostError(
            "no_scratch",
            f"A probe needs a folder for its throw-away files, and can't write to "
            f"{chosen or '/var/tmp, /tmp or your home'}.",
            "Set FORERUN_SCRATCH to a folder on a local disk.",
        )
    return min(places, key=lambda place: (place[1] not in _HOLDS_OVERLAYS, place[1] in _IN_MEMORY))


def _sweep(parent: str) -> None:
    for entry in entries(parent):
        # The file appears once the folder is locked, so a folder that is being made is spared.
        if entry.name.startswith(_PREFIX) and os.path.exists(f"{entry.path}/{CGROUPS_FILE}"):
            clear_if_abandoned(entry.path, wait=False)
