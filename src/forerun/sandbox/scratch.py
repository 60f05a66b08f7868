"""The private folder on disk that holds all that a probe writes."""

import errno
import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from forerun.domain.units import MIB
from forerun.sandbox.helper.cleanup import CGROUPS_FILE, clear_if_abandoned
from forerun.sandbox.helper.files import entries, remove_tree
from forerun.sandbox.helper.mounts import UPPER_LAYERS, file_system_of, mount_table
from forerun.sandbox.launch import HostError, full_disk, start_helper

_PREFIX = "forerun-box-"
_IN_MEMORY = ("tmpfs", "ramfs")
_LEAST_FREE_BYTES, _LEAST_FREE_FILES = 16 * MIB, 1000


class Scratch:
    """Removed by `close`; failing that by a cleanup process; failing that by the next start."""

    def __init__(self) -> None:
        parent, file_system = _best_parent()
        self.in_memory = file_system in _IN_MEMORY
        try:
            self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        except OSError as error:
            raise (
                full_disk(parent) if error.errno in (errno.ENOSPC, errno.EDQUOT) else error
            ) from None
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

    def is_full(self) -> bool:
        return _is_full(str(self.folder))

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
    """The first place with room on a local disk; else on any disk; else in memory."""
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
    places.sort(key=lambda p: (p[1] in _IN_MEMORY, _bars_programs(p[0]), p[1] not in UPPER_LAYERS))
    for path, file_system in places:
        _sweep(path)
        if not _is_full(path):
            return path, file_system
    raise full_disk(places[0][0])


def _bars_programs(folder: str) -> bool:
    """Hardened hosts mount /tmp so, and a traced job runs what it builds from there."""
    return bool(os.statvfs(folder).f_flag & os.ST_NOEXEC)


def _is_full(folder: str) -> bool:
    disk = os.statvfs(folder)
    few_files = disk.f_files and disk.f_favail < _LEAST_FREE_FILES  # Btrfs has no such count.
    return bool(few_files or (disk.f_blocks and disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES))


def _sweep(parent: str) -> None:
    for entry in entries(parent):
        # The file appears once the folder is locked, so a folder that is being made is spared.
        if entry.name.startswith(_PREFIX) and os.path.exists(f"{entry.path}/{CGROUPS_FILE}"):
            clear_if_abandoned(entry.path, wait=False)
