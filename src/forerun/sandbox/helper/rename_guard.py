"""Does the renames that overlays refuse: of an existing folder, or from one overlay to another."""

import errno
import os
from itertools import count

from forerun.sandbox.helper import seccomp
from forerun.sandbox.helper.files import copy_file, copy_times_and_mode, remove_tree
from forerun.sandbox.helper.seccomp import ASK, AT, NAME, Bpf, Judge, Place, Syscall

RENAMES: dict[str, tuple[Place, Place]] = {
    "rename": (NAME, (None, 1)),
    "renameat": (AT, (2, 3)),
    "renameat2": (AT, (2, 3)),
}
NO_REPLACE = 1
_serial = count()


def rules() -> dict[str, Bpf]:
    return dict.fromkeys(RENAMES, seccomp.always(ASK))


def judges() -> dict[str, Judge]:
    return dict.fromkeys(RENAMES, _judge)


def _judge(call: Syscall) -> int | None:
    try:
        source, target = (call.path(place).rstrip("/") for place in RENAMES[call.name])
        devices = {os.stat(os.path.dirname(path)).st_dev for path in (source, target)}
    except OSError:
        return None  # The kernel knows the right error.
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    if len(devices) == 1 and not is_folder:
        return None
    if call.name == "renameat2" and call.integer(4):
        if os.path.lexists(target):
            return None  # An exchange, or a refusal to replace.
        if call.integer(4) != NO_REPLACE:
            return None
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV or not os.path.lexists(source):
            raise
        _move_by_copy(source, target)
    return 0


def _move_by_copy(source: str, target: str) -> None:
    staged = os.path.join(os.path.dirname(target), f".forerun-move-{next(_serial)}")
    try:
        _copy(source, staged)
        os.rename(staged, target)
    except OSError:
        remove_tree(staged)
        raise
    remove_tree(source)


def _copy(source: str, target: str) -> None:
    if os.path.islink(source):
        os.symlink(os.readlink(source), target)
    elif os.path.isdir(source):
        os.mkdir(target)
        for name in os.listdir(source):
            _copy(f"{source}/{name}", f"{target}/{name}")
        copy_times_and_mode(os.stat(source), target)
    elif os.path.isfile(source):
        disk = os.statvfs(os.path.dirname(target))
        if os.path.getsize(source) > disk.f_bavail * disk.f_frsize / 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copy_file(source, target)
