"""The system calls that Python's standard library lacks."""

import ctypes
import os
import struct

X86_64 = os.uname().machine == "x86_64"

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_SYS_ADMIN = 21
# What root needs to read its files and be itself: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL,
# SETGID, SETUID, NET_BIND_SERVICE and IPC_LOCK.
_HARMLESS_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10, 14))

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_libc.ptrace.argtypes = (ctypes.c_long,) * 4

Argument = int | str | bytes | bytearray | None


def syscall(number: int, *arguments: Argument) -> int:
    """Make a system call. The kernel may write to a bytearray."""
    result: int = _libc.syscall(ctypes.c_long(number), *map(_to_c, arguments))
    if result < 0:
        raise _last_error()
    return result


def ptrace(request: int, tid: int, address: int, data: int) -> None:
    """Apart from `syscall`, since a traced job waits for several of these at each of its calls."""
    if _libc.ptrace(request, tid, address, data) < 0:
        raise _last_error()


def _last_error() -> OSError:
    code = ctypes.get_errno()
    return OSError(code, os.strerror(code))


def check_access(path: str, mode: int) -> None:
    """Like `os.access`, but it raises the reason."""
    syscall(269 if X86_64 else 48, -100, path, mode)  # faccessat, AT_FDCWD


def address_of(buffer: bytearray) -> int:
    """Where a buffer lies, for a structure that points to it."""
    return ctypes.addressof(ctypes.c_char.from_buffer(buffer))


def prctl(option: int, value: int) -> None:
    syscall(157 if X86_64 else 167, option, value, 0, 0, 0)


def unshare(flags: int) -> None:
    syscall(272 if X86_64 else 97, flags)


def mount(
    source: str | None, target: str, kind: str | None, flags: int, options: str | None = None
) -> None:
    syscall(165 if X86_64 else 40, source, target, kind, flags, options)


def switch_root(folder: str) -> None:
    """Make a mount the root, and let go of the old one."""
    os.chdir(folder)
    syscall(155 if X86_64 else 41, ".", ".")  # pivot_root
    detach(".")
    os.chdir("/")


def detach(point: str) -> None:
    """Unmount a mount and those beneath it."""
    syscall(166 if X86_64 else 39, point, 2)  # umount2, MNT_DETACH


def may_mount() -> bool:
    """Whether this process can make namespaces without a user namespace."""
    return bool(_capabilities()[0] >> _CAP_SYS_ADMIN & 1)


def drop_privileges() -> None:
    """Give up for good the powers that reach past a sandbox, such as mounting and rebooting."""
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    for bit in range(64):
        try:
            if not _HARMLESS_CAPABILITIES >> bit & 1:
                prctl(_PR_CAPBSET_DROP, bit)
        except OSError:  # Past the last one, or not ours to drop; no_new_privs holds regardless.
            break
    kept = _capabilities()[1] & _HARMLESS_CAPABILITIES
    syscall(126 if X86_64 else 91, _capability_header(), struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _capabilities() -> tuple[int, ...]:
    data = bytearray(24)
    syscall(125 if X86_64 else 90, _capability_header(), data)
    return struct.unpack("6I", data)


def _capability_header() -> bytearray:
    return bytearray(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))


def _to_c(argument: Argument) -> object:
    if isinstance(argument, int):
        return ctypes.c_long(argument)
    if isinstance(argument, bytearray):
        return ctypes.c_void_p(address_of(argument))
    return os.fsencode(argument) if isinstance(argument, str) else argument
