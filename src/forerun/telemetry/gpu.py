"""Find the machine's GPUs, and tell what one job takes of them."""

import contextlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from forerun.domain.measurement import GpuUse
from forerun.domain.notices import Code, Notice
from forerun.domain.units import MIB
from forerun.telemetry.gpu_device import Device, Gpu
from forerun.telemetry.gpu_nvml import nvml_devices
from forerun.telemetry.gpu_sysfs import jetson, sysfs_devices
from forerun.telemetry.kernel_files import list_ids

_ROOT = Path("/")
_NODES = ("nvidia", "dxg", "kfd", "dri/render", "nvgpu", "nvhost", "nvmap")  # prefixes under /dev
_INTERVAL_S = 0.05
_NOISE_BYTES = 64 * MIB  # Less than any compute context, more than a desktop's jitter.
_RESERVATION_SHARE = 0.7  # JAX takes 75% of a card in one step, and TensorFlow nearly all.
_SHARED_BUSY_FRACTION = 0.1

_MESSAGES = {
    Code.VRAM_WHOLE_DEVICE: "The driver does not say how much of {name} is this job's, so the "
    "figure is the rise in the whole device's use. Other programs can distort it.",
    Code.VRAM_UNKNOWN: "The job used {name}, but its memory could not be read.",
    Code.VRAM_RESERVATION: "The job took most of {name} in one step, as JAX and TensorFlow do "
    "whatever they need. If so, set XLA_PYTHON_CLIENT_PREALLOCATE=false or "
    "TF_FORCE_GPU_ALLOW_GROWTH=true to see the real need.",
    Code.GPU_UTILIZATION_UNKNOWN: "The driver does not say how busy {name} is, as with MIG slices.",
    Code.GPU_SHARED: "Other programs also used {name}. Its busy share includes their work, and "
    "they may have slowed the job.",
    Code.UNIFIED_MEMORY: "{name} shares the machine's memory, so the unified figure covers RAM and "
    "GPU memory together. A memory limit may not hold for what the GPU takes.",
    Code.GPU_UNREADABLE: "The job opened {name}, which gives no readings, so its GPU figures are "
    "unknown. Check that the vendor's tool (nvidia-smi, amd-smi) works.",
}


@dataclass(frozen=True, kw_only=True)
class GpuSummary:
    """A whole run's GPU figures. The default is a job that used no GPU."""

    gpu_fraction: float | None = None
    vram_bytes: int | None = None
    unified_bytes: int | None = None
    gpus: tuple[GpuUse, ...] = ()
    warnings: tuple[Notice, ...] = ()


def list_gpus(root: Path = _ROOT) -> tuple[Gpu, ...]:
    """The machine's GPUs, with each MIG slice as one."""
    devices = _devices(root)
    for device in devices:
        device.close()
    return tuple(device.gpu for device in devices)


def limit_gpus(count: int, env: Mapping[str, str]) -> dict[str, str]:
    """The variable that leaves a job the first `count` of the GPUs it would have seen."""
    if (visible := env.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = [name.strip() for name in visible.split(",") if name.strip()]
    else:
        names = [str(index) for index in range(count)]
    return {"CUDA_VISIBLE_DEVICES": ",".join(names[:count])}


class GpuWatch:
    """Follows every GPU through one job. Open it before the job starts, for the baselines."""

    def __init__(self, devices: Sequence[Device], root: Path = _ROOT) -> None:
        self._accounts = [_Account(device) for device in devices]
        self._nodes = tuple(str(root / "dev" / prefix) for prefix in _NODES)
        self._has_nodes = any(any(root.glob(f"dev/{prefix}*")) for prefix in _NODES)
        self._opened_by_job = False
        self._at_s: float | None = None
        self._vram_bytes: int | None = None
        self._peak_vram_bytes: int | None = None
        self._closed = False

    @classmethod
    def open(cls, root: Path = _ROOT) -> "GpuWatch | None":
        """A watch, or None on a machine without a GPU."""
        devices = _devices(root)
        return cls(devices, root) if devices else None

    def read(
        self, now_s: float, pids: Collection[int], ram_bytes: int
    ) -> tuple[float | None, int | None]:
        """The job's busy seconds so far and its VRAM now. Both are None until it uses a GPU."""
        if not self._closed and (self._at_s is None or now_s - self._at_s >= _INTERVAL_S):
            span_s = 0.0 if self._at_s is None else now_s - self._at_s
            self._at_s = now_s
            self._look(span_s, pids, ram_bytes)
        return self._busy_s(), self._vram_bytes

    def summary(self, wall_s: float, ram_bytes: int) -> GpuSummary:
        """The figures for a run of `wall_s` whose RAM peaked at `ram_bytes`."""
        used = [account for account in self._accounts if account.in_use]
        pools = [a.peak_bytes or 0 for a in used if a.device.gpu.unified]
        notices = {code: a.device.gpu.name for a in used for code in sorted(a.codes)}
        blind = [account for account in self._accounts if account.baseline_bytes is None]
        if self._opened_by_job and blind and not used:
            notices[Code.GPU_UNREADABLE] = blind[0].device.gpu.name
        return GpuSummary(
            gpu_fraction=_fraction(self._busy_s(), wall_s),
            vram_bytes=self._peak_vram_bytes,
            unified_bytes=max(ram_bytes, *pools) if pools else None,
            gpus=tuple(account.use(wall_s) for account in used),
            warnings=tuple(Notice(c, _MESSAGES[c].format(name=n)) for c, n in notices.items()),
        )

    def close(self) -> None:
        """Let go of the drivers. Safe to call twice."""
        if not self._closed:
            self._closed = True
            for account in self._accounts:
                account.device.close()

    def _look(self, span_s: float, pids: Collection[int], ram_bytes: int) -> None:
        self._opened_by_job = self._opened_by_job or any(map(self._holds_a_gpu, pids))
        # GPU use is attributed to the job only once it has opened a device node.
        suspect = bool(pids) and (self._opened_by_job or not self._has_nodes)
        listings = [account.device.processes() for account in self._accounts]
        named = any(pid in pids for listed in listings for pid in listed or ())
        named = named or any(account.own_pids for account in self._accounts)
        for account, listed in zip(self._accounts, listings, strict=True):
            new_pids = (listed or {}).keys() - account.baseline_pids
            if own := {pid: size for pid, size in (listed or {}).items() if pid in pids}:
                account.charge_by_process(own)
            elif suspect and not named and self._may_hide_the_job(account, new_pids, ram_bytes):
                account.charge_by_difference()
            else:
                account.charge_nothing()
                continue
            account.add_busy_time(span_s)
            if len(new_pids - account.own_pids) > (0 if own else len(pids)):
                account.codes.add(Code.GPU_SHARED)
        sizes = [a.now_bytes for a in self._accounts if a.in_use and not a.device.gpu.unified]
        if known := [size for size in sizes if size is not None]:
            self._vram_bytes = sum(known)
            self._peak_vram_bytes = max(self._peak_vram_bytes or 0, self._vram_bytes)

    def _may_hide_the_job(self, account: "_Account", new_pids: set[int], ram_bytes: int) -> bool:
        """Whether a GPU that lists none of the job's pids is in its use all the same."""
        if new_pids:
            # In a container the list has the host's pids, which mean nothing or another process.
            return not all(map(self._is_a_neighbour, new_pids))
        rise_bytes = account.rise_bytes() or 0
        if account.device.gpu.unified:
            return self._opened_by_job or rise_bytes - ram_bytes > 4 * _NOISE_BYTES
        return rise_bytes > _NOISE_BYTES

    def _is_a_neighbour(self, pid: int) -> bool:
        if not os.path.exists(f"/proc/{pid}"):
            return False
        return not self._has_nodes or not list_ids(f"/proc/{pid}/fd") or self._holds_a_gpu(pid)

    def _holds_a_gpu(self, pid: int) -> bool:
        for fd in list_ids(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{fd}").startswith(self._nodes):
                    return True
        return False

    def _busy_s(self) -> float | None:
        known = [account.busy_s for account in self._accounts if account.busy_s is not None]
        return sum(known) / len(known) if known else None


class _Account:
    """The job's use of one device."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.baseline_bytes = device.used_bytes()
        self.baseline_pids = set(device.processes() or ())
        self.own_pids: set[int] = set()
        self.in_use = False
        self.now_bytes: int | None = None
        self.peak_bytes: int | None = None
        self.busy_s: float | None = None
        self.codes = {Code.UNIFIED_MEMORY} if device.gpu.unified else set()
        # The reading lags by up to a second, so on an empty device it is the last job's.
        if self.baseline_pids and (device.busy_fraction() or 0) > _SHARED_BUSY_FRACTION:
            self.codes.add(Code.GPU_SHARED)

    def rise_bytes(self) -> int | None:
        used_bytes = self.device.used_bytes()
        if used_bytes is None or self.baseline_bytes is None:
            return None
        # What others free after the baseline would otherwise hide as much of the job's.
        self.baseline_bytes = min(self.baseline_bytes, used_bytes)
        return used_bytes - self.baseline_bytes

    def charge_by_process(self, own: dict[int, int | None]) -> None:
        self.own_pids |= own.keys()
        if None in own.values() or self.device.gpu.unified:
            self.charge_by_difference()
        else:
            self._charge(sum(size or 0 for size in own.values()))

    def charge_by_difference(self) -> None:
        rise_bytes = self.rise_bytes()
        if not self.device.gpu.unified:
            self.codes.add(Code.VRAM_UNKNOWN if rise_bytes is None else Code.VRAM_WHOLE_DEVICE)
        self._charge(rise_bytes)

    def charge_nothing(self) -> None:
        if self.now_bytes is not None:
            self.now_bytes = 0

    def add_busy_time(self, span_s: float) -> None:
        if (fraction := self.device.busy_fraction()) is not None:
            self.busy_s = (self.busy_s or 0.0) + fraction * span_s
        if self.busy_s is None:
            self.codes.add(Code.GPU_UTILIZATION_UNKNOWN)
        else:
            self.codes.discard(Code.GPU_UTILIZATION_UNKNOWN)

    def use(self, wall_s: float) -> GpuUse:
        gpu = self.device.gpu
        return GpuUse(
            index=gpu.index,
            name=gpu.name,
            capacity_bytes=gpu.capacity_bytes,
            gpu_fraction=_fraction(self.busy_s, wall_s),
            vram_bytes=None if gpu.unified else self.peak_bytes,
        )

    def _charge(self, size_bytes: int | None) -> None:
        self.in_use = True
        if size_bytes is None:
            return
        capacity_bytes = self.device.gpu.capacity_bytes
        step_bytes = size_bytes - (self.now_bytes or 0)
        if capacity_bytes and step_bytes >= _RESERVATION_SHARE * capacity_bytes:
            self.codes.add(Code.VRAM_RESERVATION)
        self.now_bytes = size_bytes
        self.peak_bytes = max(self.peak_bytes or 0, size_bytes)


def _devices(root: Path) -> list[Device]:
    nvidia = nvml_devices()
    # JetPack 6's NVML lists the built-in GPU, but not its load, which sysfs has.
    if len(nvidia) == 1 and nvidia[0].busy_fraction() is None and jetson(root):
        nvidia.pop().close()
    return [*nvidia, *sysfs_devices(root, nvidia=not nvidia)]


def _fraction(busy_s: float | None, wall_s: float) -> float | None:
    return None if busy_s is None or wall_s <= 0 else min(1.0, busy_s / wall_s)
