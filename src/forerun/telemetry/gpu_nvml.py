"""NVIDIA GPUs, through NVML. Any query can fail on some model, driver or permission."""

import ctypes
import importlib
import sys
from types import ModuleType
from typing import Any

from forerun.telemetry.gpu_device import Gpu
from forerun.telemetry.machine import system_memory_bytes

_NOT_AVAILABLE = 2**64 - 1


class _Library:
    """One initialisation of NVML, shut down when its last device is closed."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        self.users = 1

    def ask(self, query: str, *arguments: object) -> Any:
        try:
            return getattr(self._module, query)(*arguments)
        except (self._module.NVMLError, AttributeError, UnicodeDecodeError):
            return None

    def has_own_memory(self, handle: object) -> bool:
        try:
            self._module.nvmlDeviceGetMemoryInfo(handle)
        except self._module.NVMLError as error:
            return bool(error.value != self._module.NVML_ERROR_NOT_SUPPORTED)
        return True

    def release(self) -> None:
        self.users -= 1
        if not self.users:
            self.ask("nvmlShutdown")


class NvmlDevice:
    """A whole GPU or a MIG slice."""

    def __init__(self, library: _Library, handle: object, index: int) -> None:
        self._library = library
        self._handle = handle
        library.users += 1
        memory = self._ask("nvmlDeviceGetMemoryInfo")
        unified = memory is None and not library.has_own_memory(handle)
        capacity_bytes = _size(memory.total) if memory else None
        self.gpu = Gpu(
            index=index,
            name=_text(self._ask("nvmlDeviceGetName")) or "NVIDIA GPU",
            capacity_bytes=system_memory_bytes()[0] if unified else capacity_bytes,
            unified=unified,
            uuid=_text(self._ask("nvmlDeviceGetUUID")),
        )

    def used_bytes(self) -> int | None:
        if self.gpu.unified:
            total_bytes, available_bytes = system_memory_bytes()
            return total_bytes - available_bytes
        memory = self._ask("nvmlDeviceGetMemoryInfo")
        return _size(memory.used) if memory else None

    def busy_fraction(self) -> float | None:
        rates = self._ask("nvmlDeviceGetUtilizationRates")
        return rates.gpu / 100 if rates and 0 <= rates.gpu <= 100 else None

    def processes(self) -> dict[int, int | None] | None:
        kinds = ("Graphics", "Compute")  # A process on both lists shows the same memory twice.
        lists = [self._ask(f"nvmlDeviceGet{kind}RunningProcesses") for kind in kinds]
        if all(entries is None for entries in lists):
            return None
        return {e.pid: _size(e.usedGpuMemory) for entries in lists for e in entries or ()}

    def close(self) -> None:
        self._library.release()

    def _ask(self, query: str) -> Any:
        return self._library.ask(query, self._handle)


def nvml_devices() -> list[NvmlDevice]:
    """Every GPU that NVML can reach; none where there is no driver."""
    try:
        if sys.platform == "linux" and "pynvml" not in sys.modules:
            ctypes.CDLL("libnvidia-ml.so.1")  # Without the driver, spare every job the slow import.
        module = importlib.import_module("pynvml")
    except (ImportError, OSError):
        return []
    try:
        module.nvmlInit()
    except (module.NVMLError, OSError):
        return []
    library = _Library(module)
    handles = []
    for index in range(library.ask("nvmlDeviceGetCount") or 0):
        if (handle := library.ask("nvmlDeviceGetHandleByIndex", index)) is not None:
            handles += [(index, part) for part in _slices(library, handle) or [handle]]
    devices = [NvmlDevice(library, handle, index) for index, handle in handles]
    library.release()
    return devices


def _slices(library: _Library, handle: object) -> list[object]:
    current_mode, _pending_mode = library.ask("nvmlDeviceGetMigMode", handle) or (0, 0)
    if not current_mode:
        return []
    places = range(library.ask("nvmlDeviceGetMaxMigDeviceCount", handle) or 0)
    slices = (library.ask("nvmlDeviceGetMigDeviceHandleByIndex", handle, n) for n in places)
    return [part for part in slices if part is not None]


def _size(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < _NOT_AVAILABLE else None


def _text(value: str | bytes | None) -> str | None:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
