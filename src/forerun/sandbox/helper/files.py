"""Listing, copying and removing files, without the start-up cost of shutil."""

import errno
import os
import stat
from contextlib import suppress
from itertools import islice

from forerun.sandbox.helper import kernel

SMALL_FILE_BYTES = 2**20


def entries(folder: str, *, most: int | None = None) -> list[os.DirEntry[str]]:
    """What a folder holds; nothing if it can't be read."""
    try:
        with os.scandir(folder) as found:
            return list(islice(found, most))
    except OSError:
        return []


def may_write(path: str) -> bool:
    """By its permissions, even where we have mounted it read-only."""
    try:
        kernel.check_access(path, os.W_OK)
    except OSError as error:
        return error.errno == errno.EROFS
    return True


def copy_file(source: str, target: str, *, content: bool = True) -> None:
    """Make a new file with the mode and times of `source`. Times keep bytecode caches valid."""
    with open(source if content else os.devnull, "rb", 0) as old, open(target, "xb") as new:
        while block := old.read(2**18):
            new.write(block)
    status = os.stat(source)
    copy_times_and_mode(status, target, also=stat.S_IWUSR if may_write(source) else 0)


def copy_times_and_mode(status: os.stat_result, target: str, *, also: int = 0) -> None:
    os.chmod(target, stat.S_IMODE(status.st_mode) & ~(stat.S_ISUID | stat.S_ISGID) | also)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def remove_tree(top: str) -> None:
    """Remove all that can be removed, whatever its mode. Links are never followed."""
    if os.path.islink(top) or not os.path.isdir(top):
        with suppress(OSError):
            os.unlink(top)
        return
    folders = [top]
    for folder in folders:
        with suppress(OSError):
            os.chmod(folder, stat.S_IRWXU)
        for entry in entries(folder):
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                else:
                    os.unlink(entry.path)
    for folder in reversed(folders):
        with suppress(OSError):
            os.rmdir(folder)


def disk_use_bytes(top: str) -> int:
    """The space that a tree takes."""
    total_bytes, folders = 0, [top]
    for folder in folders:
        for entry in entries(folder):
            with suppress(OSError):
                total_bytes += entry.stat(follow_symlinks=False).st_blocks * 512
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return total_bytes
