"""Judges the calls that look at files, so that a traced job sees what it has changed."""

import errno
import os
import stat
import struct
from collections.abc import Callable
from itertools import count

from forerun.sandbox.helper import kernel, scripts, seccomp
from forerun.sandbox.helper.seccomp import ALLOW, ASK, AT_FDCWD, Bpf
from forerun.sandbox.helper.tracer import TracedCall
from forerun.sandbox.helper.view import Location, View, failure

AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
# The arguments that hold a folder's descriptor, a name, and flags such as AT_SYMLINK_NOFOLLOW.
_LOOKS: dict[str, tuple[int | None, int, int | None]] = {
    **dict.fromkeys(("stat", "lstat", "statfs", "access", "chdir", "execve"), (None, 0, None)),
    **dict.fromkeys(("getxattr", "lgetxattr", "listxattr", "llistxattr"), (None, 0, None)),
    "inotify_add_watch": (None, 1, None),
    "newfstatat": (0, 1, 3),
    "statx": (0, 1, 2),
    "faccessat": (0, 1, None),
    "faccessat2": (0, 1, 3),
    "execveat": (0, 1, 4),
}
_ON_LINK = ("lstat", "lgetxattr", "llistxattr")
# The argument that the kernel fills, and the offsets there of the mode, mtime and ctime.
_STAT = (24 if kernel.X86_64 else 16, 88, 104)
_STATUS = {
    "stat": (1, _STAT),
    "lstat": (1, _STAT),
    "newfstatat": (2, _STAT),
    "statx": (4, (28, 112, 96)),
}
_ACCESS = ("access", "faccessat", "faccessat2")
# Positions in a merged folder's listing. They fit every file system's, and are unlike their own.
_END, _POSITIONS = 0x5F0F0F0F, 2**28
_MOST_OPEN_LISTINGS = 4096
_MOST_NESTED_SCRIPTS = 5  # as in the kernel

Entry = tuple[int, int, bytes]  # inode, type, name


def rules() -> dict[str, Bpf]:
    ask, allow = seccomp.always(ASK), seccomp.always(ALLOW)
    return {
        **dict.fromkeys(
            (*_LOOKS, "readlink", "readlinkat", "getcwd", "getdents", "getdents64"), ask
        ),
        # With this flag they stand for fstat, which names no path.
        "newfstatat": seccomp.if_any_bit(3, _AT_EMPTY_PATH, allow, ask),
        "statx": seccomp.if_any_bit(2, _AT_EMPTY_PATH, allow, ask),
    }


def locate(view: View, call: seccomp.Syscall, fd: int, name: str, *, follow: bool) -> Location:
    """What a name means to the caller, from the folder that `fd` is open on."""
    if not name:
        raise failure(errno.ENOENT)
    if name[0] != "/":
        start = view.seen_as(call.path_of(fd))
        if start[0] != "/":
            raise failure(errno.ENOTDIR)
        name = f"{start}/{name}"
    if name[-1] != "/" or not name.strip("/"):
        return view.find(name, call.pid, follow=follow)
    found = view.find(name.rstrip("/"), call.pid, follow=True)
    if found.mode and not stat.S_ISDIR(found.mode):
        raise failure(errno.ENOTDIR)
    return found


def show(call: TracedCall, argument: int, found: Location) -> int | None:
    """The verdict that lets a call go on to what the job means by its path."""
    if not found.mode:
        return errno.ENOENT
    if found.diverted:
        call.set_path(argument, found.real or "/")
    return None


class ReadGuard:
    """`read_only` says that the kernel shows the real files on read-only mounts."""

    def __init__(self, view: View, *, read_only: bool) -> None:
        self._view = view
        self._read_only = read_only
        self._listings: dict[int, list[Entry]] = {}  # what is left of each, last entry first
        self._serial = count()

    def judges(self) -> dict[str, Callable[[TracedCall], int | None]]:
        return {
            **dict.fromkeys(_LOOKS, self._judge_look),
            **dict.fromkeys(("readlink", "readlinkat"), self._judge_readlink),
            **dict.fromkeys(("getdents", "getdents64"), self._judge_listing),
            "getcwd": self._judge_getcwd,
        }

    def _judge_look(self, call: TracedCall) -> int | None:
        fd_at, name_at, flags_at = _LOOKS[call.name]
        if not (name := call.text(name_at)):
            return None
        on_link = (
            call.integer(flags_at) & AT_SYMLINK_NOFOLLOW if flags_at else call.name in _ON_LINK
        )
        fd = AT_FDCWD if fd_at is None else call.integer(fd_at)
        found = locate(self._view, call, fd, name, follow=not on_link)
        if call.name in _STATUS:
            if (merged := self._view.merged.get(found.path)) and merged.changed:
                call.after = lambda result: result or self._update(call, found.path, merged.mode)
        elif self._read_only and call.name in _ACCESS and self._view.is_real(found):
            call.after = lambda result: 0 if result == -errno.EROFS else result
        elif call.name == "execve":
            self._view.note_start(found)
            found = self._interpreter(call, found) or found
        return show(call, name_at, found)

    def _interpreter(self, call: TracedCall, found: Location) -> Location | None:
        """The kernel looks for a script's interpreter among the real files. So where the job has
        made it, as in a new virtual environment, the call starts that with the script's name."""
        words: list[bytes] = []
        diverted = False
        for _ in range(_MOST_NESTED_SCRIPTS):
            if not (line := scripts.interpreter_of(found.real, found.mode)):
                break
            words[:0] = line
            found = locate(self._view, call, AT_FDCWD, os.fsdecode(line[0]), follow=True)
            diverted |= found.diverted
        if not diverted:
            return None
        given = scripts.pointers_at(call, call.arguments[1])
        call.changes[1] = (*words, call.arguments[0], *given[1:])
        return found._replace(diverted=True)

    def _update(self, call: TracedCall, folder: str, mode: int | None) -> int:
        """A merged folder keeps its identity, but Python finds new modules by its time."""
        argument, (mode_at, *times_at) = _STATUS[call.name]
        start, status = call.arguments[argument], os.stat(self._view.root + folder)
        for at, time_ns in zip(times_at, (status.st_mtime_ns, status.st_ctime_ns), strict=True):
            call.write(start + at, struct.pack("qI", *divmod(time_ns, 10**9)))
        if mode is not None:
            call.write(start + mode_at, struct.pack("H", stat.S_IFDIR | mode))
        return 0

    def _judge_readlink(self, call: TracedCall) -> int | None:
        at = int(call.name == "readlinkat")
        if not (name := call.text(at)):
            return None
        found = locate(self._view, call, call.integer(0) if at else AT_FDCWD, name, follow=False)
        if found.path.startswith("/proc/") and stat.S_ISLNK(found.mode):
            real = os.readlink(found.real)
            if (seen := self._view.seen_as(real)) != real:
                return _answer(call, at + 1, os.fsencode(seen)[: call.integer(at + 2)])
        return show(call, at, found)

    def _judge_getcwd(self, call: TracedCall) -> int | None:
        real = call.path_of(AT_FDCWD)
        if (seen := self._view.seen_as(real)) == real or real.endswith(" (deleted)"):
            return None
        name = os.fsencode(seen) + b"\0"
        return _answer(call, 0, name) if len(name) <= call.arguments[1] else errno.ERANGE

    def _judge_listing(self, call: TracedCall) -> int | None:
        """We fill the buffer, and the call becomes a seek that tells us later where to go on."""
        fd = call.integer(0)
        folder = self._view.seen_as(call.path_of(fd)).rstrip("/")
        if folder not in self._view.merged:
            return None
        with open(f"/proc/{call.pid}/fdinfo/{fd}", "rb", buffering=0) as details:
            position = int(details.read(64).split()[1])
        if position == _END:
            return 0
        left = self._listings.pop(position, None) if position else self._entries(folder)
        if left is None:  # The kernel began this listing, before the folder was changed.
            return None
        position = _END + 1 + next(self._serial) % _POSITIONS
        data = bytearray()
        while left:
            record = _record(left[-1], position, legacy=call.name == "getdents")
            if len(data) + len(record) > call.integer(2):
                break
            data += record
            left.pop()
        if left:
            self._listings[position] = left
        if len(self._listings) > _MOST_OPEN_LISTINGS:  # Abandoned ones.
            del self._listings[next(iter(self._listings))]
        if not data:
            return errno.EINVAL
        call.write(call.arguments[1], bytes(data))
        call.become("lseek", fd, position if left else _END, os.SEEK_SET)
        call.after = lambda result: result if result < 0 else len(data)
        return None

    def _entries(self, folder: str) -> list[Entry]:
        real = self._view.merged[folder].real
        dots = [(os.stat(f"{real}/{n}").st_ino, stat.S_IFDIR, n.encode()) for n in (".", "..")]
        found = [(e.inode(), _type_of(e), os.fsencode(e.name)) for e in self._view.listing(folder)]
        return (dots + found)[::-1]


def _answer(call: TracedCall, argument: int, data: bytes) -> int:
    call.write(call.arguments[argument], data)
    call.result = len(data)
    return 0


def _type_of(entry: os.DirEntry[str]) -> int:
    """0 stands for unknown, and the job then asks."""
    if entry.is_file(follow_symlinks=False):
        return stat.S_IFREG
    return stat.S_IFLNK if entry.is_symlink() else stat.S_IFDIR if entry.is_dir() else 0


def _record(entry: Entry, position: int, *, legacy: bool) -> bytes:
    inode, kind, name = entry
    size_bytes = (len(name) + 27) & ~7
    head, kind_byte = struct.pack("QqH", inode, position, size_bytes), bytes([kind >> 12])
    name = name.ljust(size_bytes - 19, b"\0")
    return head + (name + kind_byte if legacy else kind_byte + name)
