"""What a process uses, by the kernel's count."""

from __future__ import annotations

import os

_open, _read, _close = os.open, os.read, os.close  # The job may patch these.
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def private_ram_bytes() -> int:
    return memory_bytes("self")[0]


def memory_bytes(pid: int | str) -> tuple[int, int]:
    """A process's private memory: what it has touched, and what it has asked for."""
    _, resident, shared, _, _, data = _numbers(f"/proc/{pid}/statm", 6)
    return (resident - shared) * _PAGE_BYTES, data * _PAGE_BYTES


def physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES


def waited_s() -> float:
    """How long this thread has been ready to run, and kept off a core."""
    return _numbers("/proc/thread-self/schedstat", 2)[1] / 1e9


def _numbers(path: str, count: int) -> list[int]:
    try:
        descriptor = _open(path, os.O_RDONLY)
        try:
            return [int(word) for word in _read(descriptor, 256).split()[:count]]
        finally:
            _close(descriptor)
    except OSError:  # It has just ended, or the kernel keeps no such count.
        return [0] * count
