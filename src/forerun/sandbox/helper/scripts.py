"""Reads what the kernel would when a traced job starts a script."""

import os
import stat
import struct

from forerun.sandbox.helper.tracer import TracedCall

_LINE_BYTES = 256  # The kernel reads no more.
_POINTER = struct.Struct("P")


def interpreter_of(path: str, mode: int) -> list[bytes]:
    """The program on a `#!` line, and its one argument if it has any. Empty for no script."""
    if not (stat.S_ISREG(mode) and os.access(path, os.R_OK | os.X_OK)):
        return []
    with open(path, "rb", buffering=0) as file:
        head = file.read(_LINE_BYTES)
    if not head.startswith(b"#!"):
        return []
    line = head[2:].partition(b"\n")[0].partition(b"\0")[0].strip(b" \t")
    program = line.replace(b"\t", b" ").partition(b" ")[0]
    return [word for word in (program, line[len(program) :].lstrip(b" \t")) if word]


def pointers_at(call: TracedCall, address: int) -> list[int]:
    """The entries of an array such as argv, up to its null."""
    found: list[int] = []
    while address and (pointer := _POINTER.unpack(call.read(address, _POINTER.size))[0]):
        found.append(pointer)
        address += _POINTER.size
    return found
