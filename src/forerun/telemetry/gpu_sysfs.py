"""GPUs that NVML can't read: AMD cards, older Jetsons, and NVIDIA cards with a broken NVML."""

from dataclasses import dataclass
from pathlib import Path

from forerun.telemetry.gpu_device import Gpu
from forerun.telemetry.kernel_files import read_int, read_text
from forerun.telemetry.machine import system_memory_bytes

_AMD_VENDOR = "0x1002"
_JETSON_LOADS = (
    "gpu.0/load",
    "platform/gpu.0/load",
    "platform/*.gpu/load",
    "platform/*/*.gpu/load",
)


@dataclass(frozen=True, kw_only=True)
class SysfsDevice:
    """A GPU with whole-device figures at best, and no list of processes."""

    gpu: Gpu
    used_file: Path | None = None
    busy_file: Path | None = None
    busy_scale: int = 100

    def used_bytes(self) -> int | None:
        if self.gpu.unified:
            total_bytes, available_bytes = system_memory_bytes()
            return total_bytes - available_bytes
        return read_int(self.used_file) if self.used_file else None

    def busy_fraction(self) -> float | None:
        busy = read_int(self.busy_file) if self.busy_file else None
        return None if busy is None else min(1.0, busy / self.busy_scale)

    def processes(self) -> dict[int, int | None] | None:
        return None

    def close(self) -> None:
        """Nothing is held open."""


def sysfs_devices(root: Path, *, nvidia: bool) -> list[SysfsDevice]:
    """The GPUs that the files under `root` show. `nvidia` is False if NVML has found those."""
    return [*((jetson(root) or _unreadable_nvidia(root)) if nvidia else []), *_amd(root)]


def _amd(root: Path) -> list[SysfsDevice]:
    cards = [card for card in root.glob("sys/class/drm/card*") if card.name[4:].isdecimal()]
    folders = [card / "device" for card in sorted(cards, key=lambda card: int(card.name[4:]))]
    folders = [folder for folder in folders if read_text(folder / "vendor").strip() == _AMD_VENDOR]
    return [
        SysfsDevice(
            gpu=Gpu(
                index=index,
                name=read_text(folder / "product_name").strip() or "AMD GPU",
                capacity_bytes=read_int(folder / "mem_info_vram_total"),
            ),
            used_file=folder / "mem_info_vram_used",
            busy_file=folder / "gpu_busy_percent",
        )
        for index, folder in enumerate(folders)
    ]


def jetson(root: Path) -> list[SysfsDevice]:
    """The GPU that is part of a Jetson's chip, if this is one."""
    loads = (load for pattern in _JETSON_LOADS for load in (root / "sys/devices").glob(pattern))
    if (load := next(loads, None)) is None:
        return []
    name = read_text(root / "proc/device-tree/model").strip("\0\n") or "NVIDIA Jetson"
    gpu = Gpu(index=0, name=name, capacity_bytes=system_memory_bytes()[0], unified=True)
    return [SysfsDevice(gpu=gpu, busy_file=load, busy_scale=1000)]


def _unreadable_nvidia(root: Path) -> list[SysfsDevice]:
    return [
        SysfsDevice(gpu=Gpu(index=index, name="NVIDIA GPU", capacity_bytes=None))
        for index, _ in enumerate(root.glob("dev/nvidia[0-9]*"))
    ]
