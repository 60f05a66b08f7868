"""Seccomp filters that refuse some system calls, and pass others to the supervisor to judge.

The supervisor reads a call's arguments and then lets the kernel go on with it. A hostile job could
change them in between; this guards against a job's ordinary doings, not against an attack.
"""

import errno
import fcntl
import os
import struct
from collections.abc import Callable
from contextlib import suppress

from forerun.sandbox.helper import kernel
from forerun.sandbox.helper.syscalls import NAMES, NUMBERS

ALLOW, ASK = 0x7FFF0000, 0x7FC00000
AT_FDCWD = -100
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ARCHITECTURE = 0xC000003E if kernel.X86_64 else 0xC00000B7
_X32_CALLS = 0x40000000
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_RECEIVE, _RESPOND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_SET_FLAGS, _SAME_CORE_WAKE_UP = 0x40082104, 1
PATH_BYTES = 4096
_TRACE = 0x7FF00000

Bpf = list[tuple[int, int, int, int]]  # instructions of a filter


Place = tuple[int | None, int]  # the arguments that hold a folder's descriptor, and a name in it
NAME: Place = (None, 0)
AT: Place = (0, 1)


def always(action: int) -> Bpf:
    return [(_RETURN, 0, 0, action)]


def refuse(code: int) -> Bpf:
    return always(0x50000 | code)


def if_any_bit(argument: int, bits: int, then: Bpf, otherwise: Bpf) -> Bpf:
    test = (_IF_ANY_BIT, 0, len(then), bits)
    return [(_LOAD, 0, 0, 16 + 8 * argument), test, *then, *otherwise]


def if_one_of(argument: int, values: tuple[int, ...], then: Bpf, otherwise: Bpf) -> Bpf:
    """Compares the low 32 bits of an argument."""
    tests = [(_IF_EQUAL, len(values) - i + len(otherwise) - 1, 0, v) for i, v in enumerate(values)]
    return [(_LOAD, 0, 0, 16 + 8 * argument), *tests, *otherwise, *then]


def has_notices() -> bool:
    """Before Linux 5.5 a call that came as a notice could not be let go on."""
    major, minor = "".join(c if c.isdigit() else " " for c in os.uname().release).split()[:2]
    return (int(major), int(minor)) >= (5, 5)


def install(rules: dict[str, Bpf], *, traced: bool) -> int | None:
    """Filter this process and its descendants. Calls go to its tracer, or else arrive as notices
    on the descriptor that is returned."""
    unknown = refuse(errno.ENOSYS)
    code: Bpf = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), *unknown]
    code += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), *unknown]
    for name, rule in rules.items():
        if name in NUMBERS:
            code += [(_IF_EQUAL, 0, len(rule), NUMBERS[name]), *rule]
    code += always(ALLOW)
    if traced:
        code = [always(_TRACE)[0] if [line] == always(ASK) else line for line in code]
    program = bytearray(b"".join(struct.pack("HBBI", *line) for line in code))
    header = struct.pack("HP", len(code), kernel.address_of(program))
    if traced:
        kernel.syscall(NUMBERS["seccomp"], 1, 0, header)
        return None
    try:
        # The second flag keeps a signal from failing a call that is being judged (Linux 5.19).
        listener = kernel.syscall(NUMBERS["seccomp"], 1, _NEW_LISTENER | _WAIT_KILLABLE, header)
    except OSError:
        listener = kernel.syscall(NUMBERS["seccomp"], 1, _NEW_LISTENER, header)
    with suppress(OSError):  # Linux 6.6 can switch straight to the supervisor and back.
        fcntl.ioctl(listener, _SET_FLAGS, _SAME_CORE_WAKE_UP)
    return listener


class Syscall:
    """A system call that is blocked until the supervisor answers."""

    def __init__(self, name: str, pid: int, arguments: tuple[int, ...]) -> None:
        self.name, self.pid, self.arguments = name, pid, arguments

    def integer(self, argument: int) -> int:
        return ((self.arguments[argument] & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000

    def read(self, address: int, size_bytes: int) -> bytes:
        fd = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(fd, size_bytes, address)
        finally:
            os.close(fd)

    def text(self, argument: int) -> str:
        try:
            text, end, _ = self.read(self.arguments[argument], 256).partition(b"\0")
            if not end:
                text = self.read(self.arguments[argument], PATH_BYTES).partition(b"\0")[0]
        except OSError as error:
            raise OSError(errno.EFAULT if error.errno == errno.EIO else error.errno, "") from error
        return os.fsdecode(text)

    def path_of(self, fd: int) -> str:
        """What one of the caller's descriptors is open on."""
        try:
            return os.readlink(f"/proc/{self.pid}/{'cwd' if fd == AT_FDCWD else f'fd/{fd}'}")
        except FileNotFoundError:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF)) from None

    def path(self, place: Place) -> str:
        """The absolute path that a descriptor and a name stand for, with no link resolved."""
        fd = AT_FDCWD if place[0] is None else self.integer(place[0])
        return self.absolute(self.text(place[1]), fd)

    def absolute(self, name: str, fd: int = AT_FDCWD) -> str:
        own = f"/proc/{self.pid}"
        if not name.startswith("/"):
            return os.path.join(self.path_of(fd), name) if name else ""
        for alias, meant in (
            ("/proc/self/", f"{own}/"),
            ("/proc/thread-self/", f"{own}/"),
            ("/dev/fd/", f"{own}/fd/"),
            ("/dev/stdout", f"{own}/fd/1"),
            ("/dev/stderr", f"{own}/fd/2"),
        ):
            if name.startswith(alias):
                return meant + name[len(alias) :]
        return name


# A judge returns None to let the call go on, 0 if it did the work itself, or an errno.
Judge = Callable[[Syscall], int | None]


def verdict_on(call: Syscall, judges: dict[str, Judge]) -> int | None:
    """A call that can't be judged is refused."""
    try:
        return judges[call.name](call)
    except OSError as error:
        return error.errno or errno.EACCES
    except RecursionError:
        return errno.ENAMETOOLONG
    except (KeyError, ValueError, OverflowError, struct.error):
        return errno.EINVAL


def answer(listener: int, judges: dict[str, Judge]) -> None:
    """Judge one call that has come as a notice."""
    notice = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, notice)
    except OSError:  # The caller died meanwhile.
        return
    key, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
    verdict = verdict_on(Syscall(NAMES[number], pid, tuple(arguments)), judges)
    flags = _CONTINUE if verdict is None else 0
    with suppress(OSError):
        fcntl.ioctl(listener, _RESPOND, struct.pack("QqiI", key, 0, -(verdict or 0), flags))
