"""Lets a job's processes talk to each other, but not to the host's services."""

import _socket
import errno
import os
import struct
from collections.abc import Callable
from contextlib import suppress

from forerun.sandbox.helper import family, seccomp
from forerun.sandbox.helper.files import entries
from forerun.sandbox.helper.seccomp import ALLOW, ASK, Bpf, Judge, Syscall

# Flags that mean nothing on a Unix socket. They mark the message that takes the filter's
# descriptor to the supervisor, which can't judge anything before it has that.
HANDOVER_FLAGS = 0x800 | 0x4  # MSG_CONFIRM, MSG_DONTROUTE
_ADDRESS_BYTES = 128
_MULTI_MESSAGE_BYTES = 64
_LISTENING = "0A"
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


def rules() -> dict[str, Bpf]:
    ask, allow = seccomp.always(ASK), seccomp.always(ALLOW)
    return {
        "connect": ask,
        "sendto": seccomp.if_one_of(5, (0,), allow, ask),
        "sendmsg": seccomp.if_one_of(2, (HANDOVER_FLAGS,), allow, ask),
        "sendmmsg": ask,
    }


def unix_path(address: bytes) -> str | None:
    """The file that a socket address names, if it names one."""
    is_unix = int.from_bytes(address[:2], "little") == _socket.AF_UNIX
    return os.fsdecode(address[2:].partition(b"\0")[0]) or None if is_unix else None


class SocketGuard:
    """`is_own` tells whether the socket file that a call names can only be the job's own."""

    def __init__(self, is_own: Callable[[Syscall, str], bool], *, internet: bool) -> None:
        self._is_own = is_own
        self._internet = internet
        self._own_inodes: set[str] = set()

    def judges(self) -> dict[str, Judge]:
        return dict.fromkeys(rules(), self._judge)

    def _judge(self, call: Syscall) -> int | None:
        for pointer, size_bytes in _destinations(call):
            if pointer and size_bytes:
                address = call.read(pointer, min(size_bytes, _ADDRESS_BYTES))
                if verdict := self._judge_address(call, address):
                    return verdict
        return None

    def _judge_address(self, call: Syscall, address: bytes) -> int | None:
        kind = int.from_bytes(address[:2], "little")
        if path := unix_path(address):
            return None if self._is_own(call, path) else errno.ECONNREFUSED
        if kind == _socket.AF_UNIX:
            return None if self._owns_abstract(address[2:]) else errno.ECONNREFUSED
        if self._internet or (kind == _socket.AF_UNSPEC and call.name == "connect"):
            return None
        if kind == _socket.AF_NETLINK:  # Port 0 is the kernel, which lists the interfaces.
            return errno.EPERM if any(address[4:12]) else None
        if kind not in (_socket.AF_INET, _socket.AF_INET6):
            return errno.ENETUNREACH
        host = address[4:8] if kind == _socket.AF_INET else address[8:24].removeprefix(_MAPPED_IPV4)
        name = os.getxattr(f"/proc/{call.pid}/fd/{call.integer(0)}", "system.sockprotoname")
        transport = name[:3].decode().lower()
        if not (_is_loopback(host) or (transport == "tcp" and _is_this_machine(host))):
            return errno.ENETUNREACH
        port = int.from_bytes(address[2:4], "big")
        return None if self._owns_port(transport, port) else errno.ECONNREFUSED

    def _owns_abstract(self, name: bytes) -> bool:
        shown = os.fsdecode(name.replace(b"\0", b"@"))
        return any(self._owns(row[6]) for row in _table("unix") if " ".join(row[7:]) == shown)

    def _owns_port(self, transport: str, port: int) -> bool:
        if transport not in ("tcp", "udp"):
            return False
        inodes = [
            row[9]
            for row in _table(transport) + _table(transport + "6")
            if row[1].endswith(f":{port:04X}") and (transport == "udp" or row[3] == _LISTENING)
        ]
        return bool(inodes) and all(map(self._owns, inodes))

    def _owns(self, inode: str) -> bool:
        if inode not in self._own_inodes:
            self._own_inodes = set()
            for pid in family.descendants():
                for entry in entries(f"/proc/{pid}/fd"):
                    with suppress(OSError):
                        if (target := os.readlink(entry.path)).startswith("socket:["):
                            self._own_inodes.add(target[8:-1])
        return inode in self._own_inodes


def _destinations(call: Syscall) -> list[tuple[int, int]]:
    if call.name == "connect":
        return [(call.arguments[1], call.integer(2))]
    if call.name == "sendto":
        return [(call.arguments[4], call.integer(5))]
    count = min(call.integer(2), 1024) if call.name == "sendmmsg" else 1
    return [
        struct.unpack("QI", call.read(call.arguments[1] + i * _MULTI_MESSAGE_BYTES, 12))
        for i in range(count)
    ]


def _table(name: str) -> list[list[str]]:
    try:
        with open(f"/proc/net/{name}", errors="surrogateescape") as lines:
            return [line.split() for line in lines][1:]
    except FileNotFoundError:
        return []


def _is_loopback(host: bytes) -> bool:
    return not any(host) or (host[0] == 127 if len(host) == 4 else host == bytes(15) + b"\1")


def _is_this_machine(host: bytes) -> bool:
    kind = _socket.AF_INET if len(host) == 4 else _socket.AF_INET6
    trial = _socket.socket(kind, _socket.SOCK_DGRAM)
    try:
        trial.bind((_socket.inet_ntop(kind, host), 0))
    except OSError:
        return False
    finally:
        trial.close()
    return True
