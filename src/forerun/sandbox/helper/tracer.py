"""Judges a job's system calls through ptrace, which can also change their arguments.

The seccomp filter stops a thread only at the calls that have a judge. It needs Linux 4.8. Should
the tracer die, the kernel kills the job.
"""

import errno
import mmap
import os
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from forerun.sandbox.helper import kernel, seccomp
from forerun.sandbox.helper.protocol import UNREADABLE_PROCESS
from forerun.sandbox.helper.registers import Registers
from forerun.sandbox.helper.seccomp import Syscall
from forerun.sandbox.helper.syscalls import NAMES, NUMBERS

if TYPE_CHECKING:
    from resource import struct_rusage

_CONTINUE, _TO_EXIT, _EVENT_MESSAGE, _SEIZE, _LISTEN = 7, 24, 0x4201, 0x4206, 0x4208
# TRACESYSGOOD, TRACEFORK, TRACEVFORK, TRACECLONE, TRACEEXEC, TRACESECCOMP and EXITKILL
_OPTIONS = 0x1F | 0x80 | 0x100000
_EXEC, _SECCOMP, _STOP = 4, 7, 128
_CALL_EXIT = signal.SIGTRAP | 0x80
_ALL_THREADS = 0x40000000  # __WALL
_BUFFER_BYTES = 3 * 4096  # room for two paths
_BUFFER_KIND = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

# Bytes are passed as a pointer to them, and a tuple of texts or their addresses as an argv.
Argument = int | bytes | tuple[int | bytes, ...]


def attach(pid: int) -> None:
    kernel.ptrace(_SEIZE, pid, 0, _OPTIONS)


def is_exec(status: int) -> bool:
    return status >> 16 == _EXEC


def may_trace() -> bool:
    """Try it on a child, since Yama, SELinux and a container's profile can each forbid it."""
    if not (child := os.fork()):
        signal.pause()
        os._exit(0)
    try:
        attach(child)
    except OSError:
        return False
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, _ALL_THREADS)
    return True


class _Memory:
    """A process's memory, and the buffers that we have mapped there for changed arguments."""

    def __init__(self, tid: int) -> None:
        self.fd = os.open(f"/proc/{tid}/mem", os.O_RDWR)
        self.free_buffers: list[tuple[int, int]] = []  # address and size


class TracedCall(Syscall):
    """A call that its judge may change before the kernel makes it.

    `result` is what the job gets if the judge returns 0. `after` is given the kernel's result, and
    returns the one for the job.
    """

    result = 0
    after: Callable[[int], int] | None = None

    def __init__(self, tid: int, registers: Registers, memory: _Memory) -> None:
        self.name, self.pid, self.arguments = NAMES[registers.number], tid, registers.arguments
        self.registers, self.memory = registers, memory
        self.number = registers.number
        self.changes: dict[int, Argument] = {}
        self.buffer = self.buffer_bytes = 0

    def read(self, address: int, size_bytes: int) -> bytes:
        return os.pread(self.memory.fd, size_bytes, address)

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self.memory.fd, data, address)

    def set_path(self, argument: int, path: str) -> None:
        if len(name := os.fsencode(path)) >= seccomp.PATH_BYTES:
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        self.changes[argument] = name + b"\0"

    def become(self, name: str, *arguments: int | bytes) -> None:
        self.number, self.changes = NUMBERS[name], dict(enumerate(arguments))


def _laid_out(changes: dict[int, Argument], start: int) -> tuple[dict[int, int], bytes]:
    """The changed arguments' registers, and what they point to in a buffer at `start`."""
    data = bytearray()

    def put(value: Argument) -> int:
        if isinstance(value, int):
            return value
        if isinstance(value, tuple):
            pointers = [item if isinstance(item, int) else put(item + b"\0") for item in value]
            value = struct.pack(f"{len(pointers) + 1}P", *pointers, 0)
        data.extend(bytes(-len(data) % 8) + value)
        return start + len(data) - len(value)

    return {at: put(value) for at, value in changes.items()}, bytes(data)


class Tracer:
    """`faults` gathers the ways in which the job was not shown the truth."""

    def __init__(self, judges: dict[str, seccomp.Judge], faults: dict[str, str]) -> None:
        self._judges = judges
        self._faults = faults
        self._by_thread: dict[int, _Memory] = {}
        self._by_process: dict[int, _Memory] = {}
        self._under_way: dict[int, TracedCall] = {}

    def step(self) -> tuple[int, int, "struct_rusage"]:
        """Wait for a thread to stop or end, and deal with it. Returns what `os.wait4` does."""
        tid, status, _ = waited = os.wait4(-1, _ALL_THREADS)
        try:
            if status >> 16 == _SECCOMP:
                self._enter(tid)
            elif os.WIFSTOPPED(status):
                self._resume(tid, status >> 16, os.WSTOPSIG(status))
            else:
                self._forget(tid)
        except (ProcessLookupError, FileNotFoundError):  # It was killed meanwhile.
            pass
        return waited

    def _resume(self, tid: int, event: int, number: int) -> None:
        if event == _STOP and number != signal.SIGTRAP:  # Stopped by a signal, as by Ctrl-Z.
            kernel.ptrace(_LISTEN, tid, 0, 0)
            return
        if event == _EXEC:  # Another thread than the first may have called it, under its own id.
            former = bytearray(8)
            kernel.ptrace(_EVENT_MESSAGE, tid, 0, kernel.address_of(former))
            self._forget(int.from_bytes(former, "little"))
            self._forget(tid)
        elif number == _CALL_EXIT:
            self._leave(self._under_way.pop(tid))
        kernel.ptrace(_CONTINUE, tid, 0, 0 if event or number == _CALL_EXIT else number)

    def _enter(self, tid: int) -> None:
        registers = Registers(tid)
        try:
            call = TracedCall(tid, registers, self._by_thread.get(tid) or self._open(tid))
        except KeyError:  # A filter of the job's own asked for a tracer.
            registers.skip_call(-errno.ENOSYS)
        except PermissionError:
            with open(f"/proc/{tid}/comm") as name:
                program = name.read().strip()
            registers.skip_call(-errno.EACCES)  # This raises if it was only dying.
            self._faults[UNREADABLE_PROCESS] = program
        else:
            verdict = seccomp.verdict_on(call, self._judges)
            if verdict is not None:
                registers.skip_call(-verdict or call.result)
            elif call.changes or call.after:
                self._change(call)
                self._under_way[tid] = call
                kernel.ptrace(_TO_EXIT, tid, 0, 0)
                return
        kernel.ptrace(_CONTINUE, tid, 0, 0)

    def _change(self, call: TracedCall) -> None:
        free = call.memory.free_buffers
        start, room_bytes = free[-1] if free else (0, 0)
        arguments, data = _laid_out(call.changes, start)
        if len(data) > room_bytes:
            # Not the stack: Go's and other small ones have no room beneath them.
            call.buffer_bytes = max(len(data), _BUFFER_BYTES)
            call.become("mmap", 0, call.buffer_bytes, *_BUFFER_KIND)
            call.after = None
            arguments, _ = _laid_out(call.changes, 0)
        elif data:
            call.buffer, call.buffer_bytes = free.pop()
            with suppress(OSError):  # Only if it is dying.
                call.write(call.buffer, data)
        call.registers.change_call(call.number, arguments)

    def _leave(self, call: TracedCall) -> None:
        result = Registers(call.pid).result
        if call.buffer:
            call.memory.free_buffers.append((call.buffer, call.buffer_bytes))
        if call.number == NUMBERS["mmap"] and result > 0:
            call.memory.free_buffers.append((result, call.buffer_bytes))
            call.registers.repeat_call()
            return
        if call.after:
            with suppress(OSError):
                result = call.after(result)
        call.registers.restore(result)

    def _open(self, tid: int) -> _Memory:
        with open(f"/proc/{tid}/status", "rb") as status:
            process = int(status.read().partition(b"\nTgid:")[2].split()[0])
        if process not in self._by_process:
            self._by_process[process] = _Memory(tid)
        memory = self._by_thread[tid] = self._by_process[process]
        return memory

    def _forget(self, tid: int) -> None:
        self._under_way.pop(tid, None)
        self._by_thread.pop(tid, None)
        if memory := self._by_process.pop(tid, None):  # A process's first thread is reported last.
            os.close(memory.fd)
