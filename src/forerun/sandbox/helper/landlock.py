"""Landlock: the kernel itself refuses any write that the tracer has not sent to a copy."""

import errno
import os
import struct

from forerun.sandbox.helper import kernel
from forerun.sandbox.helper.devices import device_paths

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _MAKE_DEVICES, _REFER, _TRUNCATE = 1 << 1, 1 << 6 | 1 << 11, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0x1FF0
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11


def newest_abi() -> int:
    return kernel.syscall(_CREATE_RULESET, None, 0, 1)


def restrict(abi: int, writable: tuple[str, ...]) -> None:
    """Let this process and its descendants write only in these folders, and to devices."""
    handled = _WRITE_FILE | _REMOVE_AND_MAKE
    handled |= (_REFER if abi >= 2 else 0) | (_TRUNCATE if abi >= 3 else 0)
    ruleset = _new_ruleset(handled, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0)
    # Naming a thread writes to /proc, and CUDA won't start without that.
    allowed = dict.fromkeys((*device_paths(), "/proc"), _WRITE_FILE | _TRUNCATE)
    allowed |= dict.fromkeys((*writable, "/dev/shm"), ~_MAKE_DEVICES)
    for path, access in allowed.items():
        if os.path.exists(path):
            rule = struct.pack("=Qi", access & handled, os.open(path, os.O_PATH))
            kernel.syscall(_ADD_RULE, ruleset, 1, rule, 0)
    kernel.syscall(_RESTRICT_SELF, ruleset, 0)


def _new_ruleset(handled: int, scoped: int) -> int:
    try:
        return kernel.syscall(_CREATE_RULESET, struct.pack("3Q", handled, 0, scoped), 24, 0)
    except OSError as error:
        if error.errno != errno.EINVAL or not scoped:
            raise
    # RHEL 9.7 claims scopes and refuses one. The socket and process guards cover both anyway.
    return _new_ruleset(handled, 0)
