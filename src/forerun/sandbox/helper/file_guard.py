"""Judges the calls that change files: a traced job changes copies, and never the real ones.

It also keeps the job from changing devices, and other programs' entries in /dev/shm and /proc.
"""

import errno
import os
import stat
from collections.abc import Callable
from functools import partial
from itertools import count

from forerun.sandbox.helper import family, seccomp
from forerun.sandbox.helper.cleanup import LEFTOVERS_FILE
from forerun.sandbox.helper.devices import device_paths
from forerun.sandbox.helper.files import may_write, remove_tree
from forerun.sandbox.helper.mounts import is_within
from forerun.sandbox.helper.protocol import JobSpec
from forerun.sandbox.helper.read_guard import AT_SYMLINK_NOFOLLOW, locate, show
from forerun.sandbox.helper.rename_guard import NO_REPLACE, RENAMES
from forerun.sandbox.helper.seccomp import ALLOW, ASK, AT, AT_FDCWD, NAME, Bpf, Place
from forerun.sandbox.helper.socket_guard import unix_path
from forerun.sandbox.helper.tracer import TracedCall
from forerun.sandbox.helper.view import Location, View, failure

TracedJudge = Callable[[TracedCall], int | None]

_OPENS = {"open": NAME, "creat": NAME, "openat": AT}
_MAKES: dict[str, Place] = {
    "mkdir": NAME,
    "mknod": NAME,
    "mkdirat": AT,
    "mknodat": AT,
    "symlink": (None, 1),
    "symlinkat": (1, 2),
}
_REMOVES = {"unlink": NAME, "rmdir": NAME, "unlinkat": AT}
_LINKS: dict[str, tuple[Place, Place]] = {"link": (NAME, (None, 1)), "linkat": (AT, (2, 3))}
_METADATA: dict[str, Place] = {
    **dict.fromkeys(("chmod", "chown", "lchown", "utime", "utimes", "truncate"), NAME),
    **dict.fromkeys(("setxattr", "lsetxattr", "removexattr", "lremovexattr"), NAME),
    **dict.fromkeys(("fchmodat", "fchownat", "futimesat", "utimensat"), AT),
}
_BY_DESCRIPTOR = ("fchmod", "fchown", "fsetxattr", "fremovexattr")
_AT_FLAGS = {"fchownat": 4, "utimensat": 3}
_MODE = {"chmod": 1, "fchmod": 1, "fchmodat": 2}
_ADDRESS = {"bind": 1, "connect": 1, "sendto": 4}
_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW = 0x200, 0x400
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_SET_FILE_FLAGS = (0x40086602, 0x401C5820)  # What chattr does.
_SOCKET_PATH_BYTES = 107
# Callers fall back from these new calls to the older ones, which we can read.
_NEWER = (
    *("openat2", "fchmodat2", "file_getattr", "file_setattr"),
    *("setxattrat", "getxattrat", "listxattrat", "removexattrat"),
)
# After these, a path would mean one thing to the job and another to us.
_REMAPPING = ("mount", "chroot", "pivot_root", "setns", "open_tree", "move_mount", "fsopen")


def rules() -> dict[str, Bpf]:
    judged = (*_OPENS, *_MAKES, *_REMOVES, *_LINKS, *RENAMES, *_METADATA, *_BY_DESCRIPTOR, "bind")
    forbid = seccomp.refuse(errno.EPERM)
    return {
        **dict.fromkeys(judged, seccomp.always(ASK)),
        **dict.fromkeys(_NEWER, seccomp.refuse(errno.ENOSYS)),
        **dict.fromkeys(_REMAPPING, forbid),
        "ioctl": seccomp.if_one_of(1, _SET_FILE_FLAGS, forbid, seccomp.always(ALLOW)),
    }


class FileGuard:
    """With `own_devices` the job has a /dev of its own. Otherwise what it makes in the host's
    /dev/shm is noted in a file, for the cleanup process."""

    def __init__(self, view: View, spec: JobSpec, *, own_devices: bool) -> None:
        self._view = view
        self._folder = spec.folder
        self._private = (spec.folder, spec.channel, *(("/dev",) if own_devices else ()))
        self._devices = device_paths()
        self._leftovers = f"{os.path.dirname(spec.folder)}/{LEFTOVERS_FILE}"
        self._made: set[str] = set()
        self._serial = count()

    def judges(self, sockets: dict[str, seccomp.Judge]) -> dict[str, TracedJudge]:
        """`sockets` are the judges of whom the job may talk to."""
        return {
            **dict.fromkeys(_OPENS, self._judge_open),
            **dict.fromkeys(_MAKES, self._judge_make),
            **dict.fromkeys(_REMOVES, self._judge_remove),
            **dict.fromkeys(_LINKS, self._judge_link),
            **dict.fromkeys(RENAMES, self._judge_rename),
            **dict.fromkeys((*_METADATA, *_BY_DESCRIPTOR), self._judge_metadata),
            **sockets,
            **{name: partial(self._judge_address, sockets.get(name)) for name in _ADDRESS},
        }

    def is_own_socket(self, call: seccomp.Syscall, name: str) -> bool:
        found = locate(self._view, call, AT_FDCWD, name, follow=True)
        if not found.mode:
            raise failure(errno.ENOENT)
        return self._is_private(found.real)

    def clean_up(self) -> None:
        for path in self._made:
            remove_tree(path)
        remove_tree(self._leftovers)

    def _judge_open(self, call: TracedCall) -> int | None:
        place = _OPENS[call.name]
        flags = os.O_CREAT | _WRITING if call.name == "creat" else call.integer(place[1] + 1)
        if flags & os.O_PATH:
            flags &= os.O_PATH | os.O_NOFOLLOW
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        found = self._locate(call, place, follow=not (exclusive or flags & os.O_NOFOLLOW))
        if not found.mode:
            if not flags & os.O_CREAT:
                return errno.ENOENT
            if call.text(place[1]).endswith("/"):
                return errno.EISDIR
            self._check_entry(found)
        elif exclusive:
            return errno.EEXIST
        elif flags & os.O_TMPFILE == os.O_TMPFILE:
            if found.path != "/dev/shm":
                self._check_content(found)
        elif flags & _WRITING:
            if stat.S_ISDIR(found.mode) or stat.S_ISLNK(found.mode):
                return errno.EISDIR if stat.S_ISDIR(found.mode) else errno.ELOOP
            self._check_content(found)
        elif not stat.S_ISFIFO(found.mode):  # Reading a real pipe would take another's data.
            return show(call, place[1], found)
        call.set_path(place[1], self._view.own(found, content=not flags & os.O_TRUNC))
        return None

    def _judge_make(self, call: TracedCall) -> None:
        place = _MAKES[call.name]
        call.set_path(place[1], self._new(self._locate(call, place, follow=False)))

    def _judge_remove(self, call: TracedCall) -> int:
        found = self._existing(call, _REMOVES[call.name], follow=False)
        folder = (
            call.integer(2) & _AT_REMOVEDIR if call.name == "unlinkat" else call.name == "rmdir"
        )
        if bool(folder) != stat.S_ISDIR(found.mode):
            return errno.ENOTDIR if folder else errno.EISDIR
        if os.path.basename(call.text(_REMOVES[call.name][1])) == ".":
            return errno.EINVAL
        self._check_entry(found)
        self._view.remove(found)
        return 0

    def _judge_link(self, call: TracedCall) -> int:
        """We link and rename for the job, since the first Landlock refuses both between folders."""
        old, new = _LINKS[call.name]
        follow = call.name == "linkat" and bool(call.integer(4) & _AT_SYMLINK_FOLLOW)
        source = self._existing(call, old, follow=follow)
        if self._view.is_direct(source.path) and not self._is_private(source.path):
            return errno.EXDEV
        target = self._new(self._locate(call, new, follow=False))
        return _link(self._view.own(source), target, follow=follow)

    def _judge_rename(self, call: TracedCall) -> int:
        flags = call.integer(4) if call.name == "renameat2" else 0
        if flags & ~NO_REPLACE:
            return errno.EINVAL  # As from a file system that can't exchange.
        source = self._existing(call, RENAMES[call.name][0], follow=False)
        target = self._locate(call, RENAMES[call.name][1], follow=False)
        if flags and target.mode:
            return errno.EEXIST
        if not stat.S_ISDIR(source.mode) and call.text(RENAMES[call.name][1][1]).endswith("/"):
            return errno.ENOTDIR
        self._check_entry(source)
        self._check_entry(target)
        self._view.move(source, target)
        return 0

    def _judge_metadata(self, call: TracedCall) -> int | None:
        place, at = _METADATA.get(call.name), _AT_FLAGS.get(call.name)
        if place and (place == NAME or (call.arguments[1] and call.text(1))):
            on_link = call.integer(at) & AT_SYMLINK_NOFOLLOW if at else call.name.startswith("l")
            found = self._existing(call, place, follow=not on_link)
        else:
            fd = call.integer(0)
            link = f"/proc/{call.pid}/{'cwd' if fd == AT_FDCWD else f'fd/{fd}'}"
            if self._is_private(call.path_of(fd)):
                return None
            found = self._view.find(link, call.pid, follow=True)
            if not found.mode:  # A real file that the job has since removed.
                return 0
        if self._view.is_direct(found.path) and not self._is_private(found.path):
            return errno.EPERM
        if call.name == "truncate":
            self._check_content(found)
        path = self._view.own(found, content=call.name != "truncate" or call.arguments[1] != 0)
        if call.name in _MODE and found.path in self._view.merged:
            self._view.merged[found.path].mode = stat.S_IMODE(
                call.integer(_MODE[call.name]) & 0xFFFF
            )
            return 0
        if place:
            call.set_path(place[1], path)
        elif call.name.endswith("xattr"):
            call.become(call.name[1:], os.fsencode(path) + b"\0")
        else:
            call.become(
                call.name + "at", AT_FDCWD, os.fsencode(path) + b"\0", *call.arguments[1:3], 0
            )
        return None

    def _judge_address(self, guard: seccomp.Judge | None, call: TracedCall) -> int | None:
        if guard and (verdict := guard(call)):
            return verdict
        at = _ADDRESS[call.name]
        address = call.read(call.arguments[at], min(call.integer(at + 1), 128))
        if not (name := unix_path(address)):
            return None
        found = locate(self._view, call, AT_FDCWD, name, follow=call.name != "bind")
        if call.name == "bind" and found.mode:
            return errno.EADDRINUSE
        path = self._new(found) if call.name == "bind" else found.real
        if not found.diverted and path == found.path:
            return None
        if len(os.fsencode(path)) > _SOCKET_PATH_BYTES:
            # A socket is found by its inode, so a second name that fits the address will do.
            long, path = path, f"{self._folder}/s{next(self._serial)}"
            if call.name == "bind":
                call.after = lambda result: result or _link(path, long)
            else:
                path = f"{self._folder}/i{os.stat(long).st_ino}"
                if not os.path.lexists(path):
                    _link(long, path)
        address = address[:2] + os.fsencode(path) + b"\0"
        call.changes |= {at: address, at + 1: len(address)}
        return None

    def _locate(self, call: TracedCall, place: Place, *, follow: bool) -> Location:
        fd = AT_FDCWD if place[0] is None else call.integer(place[0])
        return locate(self._view, call, fd, call.text(place[1]), follow=follow)

    def _existing(self, call: TracedCall, place: Place, *, follow: bool) -> Location:
        if not (found := self._locate(call, place, follow=follow)).mode:
            raise failure(errno.ENOENT)
        return found

    def _new(self, found: Location) -> str:
        if found.mode:
            raise failure(errno.EEXIST)
        self._check_entry(found)
        return self._view.own(found)

    def _check_entry(self, found: Location) -> None:
        """Raise unless the job may make or remove this name."""
        if not self._view.is_direct(found.path):
            self._check_content(self._view.find(found.path.rpartition("/")[0], 0, follow=True))
        elif found.path.rpartition("/")[0] == "/dev/shm" and not found.mode:
            if not self._is_private(found.path):
                self._made.add(found.path)
                with open(self._leftovers, "ab") as file:
                    file.write(os.fsencode(found.path) + b"\0")
        elif not self._is_private(found.path):
            raise failure(errno.EACCES)

    def _check_content(self, found: Location) -> None:
        """Raise unless the job may write to this file or folder."""
        if (merged := self._view.merged.get(found.path)) and merged.mode is not None:
            allowed = bool(merged.mode & stat.S_IWUSR) or not os.geteuid()
        elif self._view.is_direct(found.path):
            allowed = self._is_private(found.path) or any(
                is_within(found.path, device) for device in self._devices
            )
        else:
            allowed = may_write(found.real or "/")
        if not allowed:
            raise failure(errno.EACCES)

    def _is_private(self, real: str) -> bool:
        """Whether a path, as the kernel knows it, is the job's own."""
        parts = real.removesuffix(" (deleted)").split("/")
        if real.startswith("/proc/"):
            return parts[2].isdigit() and family.is_descendant(int(parts[2]))
        own = any(is_within(real, folder) for folder in self._private)
        return own or "/".join(parts[:4]) in self._made


def _link(source: str, target: str, *, follow: bool = False) -> int:
    # Only with a descriptor does Python use linkat, which can follow a link in /proc.
    os.link(source, target, src_dir_fd=0, follow_symlinks=follow)
    return 0
