"""The registers of a traced thread that is stopped at a system call."""

import ctypes

from forerun.sandbox.helper import kernel

_GET, _SET = 0x4204, 0x4205  # PTRACE_GETREGSET, PTRACE_SETREGSET
_GENERAL, _ARM_SYSTEM_CALL = 1, 0x404
# Places in the kernel's user_regs_struct.
_COUNT, _NUMBER, _RESULT, _COUNTER = (27, 15, 10, 16) if kernel.X86_64 else (34, 8, 0, 32)
_ARGUMENTS = (14, 13, 12, 7, 9, 8) if kernel.X86_64 else (0, 1, 2, 3, 4, 5)
_INSTRUCTION_BYTES = 2 if kernel.X86_64 else 4
_NO_CALL = -1

_words = (ctypes.c_int64 * _COUNT)()
_vector = (ctypes.c_uint64 * 2)(ctypes.addressof(_words), ctypes.sizeof(_words))
_VECTOR = ctypes.addressof(_vector)


class Registers:
    """As they were when this was made. Each method that writes starts from those values."""

    def __init__(self, tid: int) -> None:
        kernel.ptrace(_GET, tid, _GENERAL, _VECTOR)
        self._tid = tid
        self._values: list[int] = _words[:]
        self.number = self._values[_NUMBER]
        self.result = self._values[_RESULT]
        self.arguments = tuple([self._values[at] for at in _ARGUMENTS])

    def change_call(self, number: int, arguments: dict[int, int]) -> None:
        """At a call's entry: have the kernel make another."""
        self._write({_ARGUMENTS[at]: value for at, value in arguments.items()}, number)

    def skip_call(self, result: int) -> None:
        """At a call's entry: return `result` without making it."""
        self._write({_RESULT: result}, _NO_CALL)

    def restore(self, result: int) -> None:
        """At a changed call's exit: a program relies on its arguments' registers being kept."""
        self._write({_RESULT: result})

    def repeat_call(self) -> None:
        """At a changed call's exit: go back, so that the program's own call is made again."""
        changes = {_COUNTER: self._values[_COUNTER] - _INSTRUCTION_BYTES}
        self._write(changes | ({_RESULT: self.number} if kernel.X86_64 else {}))

    def _write(self, changes: dict[int, int], number: int | None = None) -> None:
        _words[:] = [*self._values]
        for at, value in changes.items():
            _words[at] = value
        if number is not None and kernel.X86_64:
            _words[_NUMBER] = number
        kernel.ptrace(_SET, self._tid, _GENERAL, _VECTOR)
        if number is not None and not kernel.X86_64:
            word = ctypes.c_int(number)
            vector = (ctypes.c_uint64 * 2)(ctypes.addressof(word), ctypes.sizeof(word))
            kernel.ptrace(_SET, self._tid, _ARM_SYSTEM_CALL, ctypes.addressof(vector))
