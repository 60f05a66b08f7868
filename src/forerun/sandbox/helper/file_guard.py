"""Judges the calls that change files, in the Landlock backend.

It makes the view's copies just before they are written to, and refuses what Landlock lets through:
changes of mode, owner, times and attributes, truncation on old kernels, and changes to other
programs' files in /dev/shm and /proc.
"""

import errno
import os

from forerun.sandbox.helper import family, seccomp
from forerun.sandbox.helper.files import remove_tree
from forerun.sandbox.helper.mounts import is_within
from forerun.sandbox.helper.seccomp import ALLOW, ASK, Bpf, Judge, Syscall
from forerun.sandbox.helper.socket_guard import unix_path
from forerun.sandbox.helper.view import View

# The arguments that hold a descriptor and a name.
Place = tuple[int | None, int | None]
_NAME: Place = (None, 0)
_AT: Place = (0, 1)
_FD: Place = (0, None)

RENAMES: dict[str, tuple[Place, Place]] = {
    "rename": (_NAME, (None, 1)),
    "renameat": (_AT, (2, 3)),
    "renameat2": (_AT, (2, 3)),
}
_ENTRIES: dict[str, tuple[Place, ...]] = {
    **RENAMES,
    **dict.fromkeys(("mkdir", "mknod", "rmdir", "unlink"), (_NAME,)),
    **dict.fromkeys(("mkdirat", "mknodat", "unlinkat"), (_AT,)),
    "link": (_NAME, (None, 1)),
    "linkat": (_AT, (2, 3)),
    "symlink": ((None, 1),),
    "symlinkat": ((1, 2),),
}
_METADATA: dict[str, Place] = {
    **dict.fromkeys(("chmod", "chown", "lchown", "utime", "utimes", "truncate"), _NAME),
    **dict.fromkeys(("setxattr", "lsetxattr", "removexattr", "lremovexattr"), _NAME),
    **dict.fromkeys(("fchmodat", "fchmodat2", "fchownat", "futimesat", "utimensat"), _AT),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), _FD),
}
_OPEN_FLAGS = {"open": 1, "openat": 2}
_AT_FLAGS = {"fchmodat2": 3, "fchownat": 4, "utimensat": 3}
_AT_SYMLINK_NOFOLLOW = 0x100
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # What chattr does.
_SHARED_MEMORY = "/dev/shm"


def rules() -> dict[str, Bpf]:
    ask, allow = seccomp.always(ASK), seccomp.always(ALLOW)
    # Callers fall back from these new calls to the older ones, which we can read.
    newer = ("openat2", "setxattrat", "removexattrat", "file_setattr")
    return {
        **{name: seccomp.if_any_bit(at, _WRITING, ask, allow) for name, at in _OPEN_FLAGS.items()},
        **dict.fromkeys((*_ENTRIES, *_METADATA, "creat", "chdir", "bind"), ask),
        **dict.fromkeys(newer, seccomp.refuse(errno.ENOSYS)),
        "ioctl": seccomp.if_one_of(1, _SET_FILE_FLAGS, seccomp.refuse(errno.EPERM), allow),
    }


def is_plain_rename(call: Syscall) -> bool:
    return call.name in RENAMES and not (call.name == "renameat2" and call.integer(4))


class FileGuard:
    """`leftovers` is a file that lists what the job made in /dev/shm, for the cleanup process."""

    def __init__(
        self, view: View, writable: tuple[str, ...], leftovers: str, *, landlock_abi: int
    ) -> None:
        self._view = view
        self._writable = writable
        self._leftovers = leftovers
        self._landlock_abi = landlock_abi
        self._shared_memory = os.path.realpath(_SHARED_MEMORY)
        self._made: set[str] = set()

    def judges(self) -> dict[str, Judge]:
        return {
            **dict.fromkeys((*_OPEN_FLAGS, "creat"), self._judge_open),
            **dict.fromkeys(_ENTRIES, self._judge_entries),
            **dict.fromkeys(_METADATA, self._judge_metadata),
            "chdir": self._judge_chdir,
            "bind": self._judge_bind,
        }

    def is_private(self, path: str) -> bool:
        """Whether a resolved path is the job's own."""
        if is_within(path, self._shared_memory):
            return self._top_entry(path) in self._made
        return any(is_within(path, folder) for folder in self._writable)

    def clean_up(self) -> None:
        for path in self._made:
            remove_tree(path)
        remove_tree(self._leftovers)

    def _judge_open(self, call: Syscall) -> int | None:
        at = _OPEN_FLAGS.get(call.name)
        flags = os.O_CREAT | os.O_TRUNC if at is None else call.integer(at)
        path = self._view.own(
            call.path(*(_AT if call.name == "openat" else _NAME)),
            follow=not flags & os.O_EXCL,
            content=not flags & os.O_TRUNC,
        )
        if is_within(path, "/proc"):
            pid = [*path.split("/"), ""][2]
            return None if pid.isdigit() and family.is_descendant(int(pid)) else errno.EACCES
        if flags & os.O_TRUNC and os.path.isfile(path) and not self.is_private(path):
            return errno.EACCES
        if not flags & os.O_CREAT and not os.path.lexists(path):
            return None
        if self._claim(path):
            return None
        return errno.EEXIST if flags & os.O_EXCL else errno.EACCES

    def _judge_entries(self, call: Syscall) -> int | None:
        making = call.name.startswith("mk")
        paths = [call.path(*place).rstrip("/") or "/" for place in _ENTRIES[call.name]]
        if making and os.path.lexists(paths[0]):
            return errno.EEXIST  # So that a large folder stays one link.
        paths = [self._view.own(path, follow=False) for path in paths]
        needs_source = call.name.startswith(("rename", "link", "unlink", "rmdir"))
        if needs_source and not os.path.lexists(paths[0]) and not paths[0].startswith("/proc/"):
            return errno.ENOENT
        if not all(map(self._claim, paths)):
            return errno.EACCES
        # The first Landlock refuses every move between folders.
        if self._landlock_abi < 2 and is_plain_rename(call) and all(map(self.is_private, paths)):
            os.rename(paths[0], paths[1])
            return 0
        return None

    def _judge_metadata(self, call: Syscall) -> int | None:
        at = _AT_FLAGS.get(call.name)
        on_link = call.name.startswith("l") or (at and call.integer(at) & _AT_SYMLINK_NOFOLLOW)
        path = call.path(*_METADATA[call.name])
        if path.startswith(("/memfd:", "pipe:", "socket:")) and not os.path.lexists(path):
            return None
        path = self._view.own(path, follow=not on_link)
        if self.is_private(path):
            return None
        return errno.EPERM if os.path.lexists(path) else errno.ENOENT

    def _judge_chdir(self, call: Syscall) -> None:
        self._view.own(call.path(*_NAME) + "/.", follow=False)

    def _judge_bind(self, call: Syscall) -> int | None:
        name = unix_path(call.read(call.arguments[1], min(call.integer(2), 128)))
        if name and not self._claim(self._view.own(call.absolute(name), follow=False)):
            return errno.EACCES
        return None

    def _claim(self, path: str) -> bool:
        """False for another program's entry in /dev/shm. A new one is noted as the job's."""
        if path == self._shared_memory or not is_within(path, self._shared_memory):
            return True
        top = self._top_entry(path)
        if top not in self._made:
            if os.path.lexists(top):
                return False
            self._made.add(top)
            with open(self._leftovers, "ab") as file:
                file.write(os.fsencode(top) + b"\0")
        return True

    def _top_entry(self, path: str) -> str:
        name = path[len(self._shared_memory) + 1 :].partition("/")[0]
        return f"{self._shared_memory}/{name.removesuffix(' (deleted)')}"
