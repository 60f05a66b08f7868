"""GPU figures from a fake NVML and a fake sysfs. This process stands in for the job."""

import os
import sys
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
import pytest

from forerun.domain.units import GIB
from forerun.telemetry import gpu_nvml, gpu_sysfs
from forerun.telemetry.gpu import GpuWatch, limit_gpus, list_gpus

JOB = os.getpid()
NEIGHBOUR = os.getppid()
HOST_PID = 2**22 + 1  # Above any pid that can exist here.
NOT_SUPPORTED = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
NO_PERMISSION = pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)


@dataclass
class Card:
    total: int = 24 * GIB
    used: object = GIB
    busy: object = 0
    processes: dict = field(default_factory=dict)
    slices: tuple = ()


def answer(value):
    if isinstance(value, Exception):
        raise value
    return value


@pytest.fixture
def install(monkeypatch):
    def install(*cards, init=None):
        nvml = SimpleNamespace(
            shutdowns=[],
            NVMLError=pynvml.NVMLError,
            NVML_ERROR_NOT_SUPPORTED=pynvml.NVML_ERROR_NOT_SUPPORTED,
            nvmlInit=lambda: answer(init),
            nvmlShutdown=lambda: nvml.shutdowns.append(True),
            nvmlDeviceGetCount=lambda: len(cards),
            nvmlDeviceGetHandleByIndex=lambda index: cards[index],
            nvmlDeviceGetName=lambda card: b"Fake",
            nvmlDeviceGetMemoryInfo=lambda c: SimpleNamespace(total=c.total, used=answer(c.used)),
            nvmlDeviceGetUtilizationRates=lambda card: SimpleNamespace(gpu=answer(card.busy)),
            nvmlDeviceGetComputeRunningProcesses=lambda card: [
                SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in card.processes.items()
            ],
            nvmlDeviceGetMigMode=lambda card: [1, 1] if card.slices else answer(NOT_SUPPORTED),
            nvmlDeviceGetMaxMigDeviceCount=lambda card: len(card.slices),
            nvmlDeviceGetMigDeviceHandleByIndex=lambda card, n: answer(card.slices[n]),
        )
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        return nvml

    return install


@pytest.fixture
def no_driver(install):
    install(init=pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))


@pytest.fixture
def system_memory(monkeypatch):
    memory = SimpleNamespace(available=60 * GIB)
    for module in (gpu_nvml, gpu_sysfs):
        monkeypatch.setattr(module, "system_memory_bytes", lambda: (64 * GIB, memory.available))
    return memory


def ten_seconds(watch, ram_bytes=GIB):
    for second in range(11):
        watch.read(second, {JOB}, ram_bytes)
    summary = watch.summary(10, ram_bytes)
    return summary, {notice.code for notice in summary.warnings}


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(str(text))
    return path


def test_no_gpu_is_no_error(no_driver, tmp_path):
    assert GpuWatch.open(tmp_path) is None
    assert list_gpus(tmp_path) == ()


def test_only_the_gpus_in_use_count(install, tmp_path):
    cards = [Card(), Card(), Card()]
    nvml = install(*cards)
    watch = GpuWatch.open(tmp_path)
    cards[0].processes, cards[0].busy = {JOB: 2 * GIB}, 80
    cards[2].processes, cards[2].busy = {JOB: GIB}, 40

    summary, codes = ten_seconds(watch)
    watch.close()
    watch.close()

    assert (summary.vram_bytes, summary.gpu_fraction) == (3 * GIB, pytest.approx(0.6))
    assert [(gpu.index, gpu.vram_bytes) for gpu in summary.gpus] == [(0, 2 * GIB), (2, GIB)]
    assert codes == set()
    assert nvml.shutdowns == [True]


def test_a_neighbours_use_is_not_the_jobs(install, tmp_path):
    install(card := Card())
    watch = GpuWatch.open(tmp_path)
    card.processes, card.used, card.busy = {NEIGHBOUR: 4 * GIB}, 5 * GIB, 90

    summary, codes = ten_seconds(watch)

    assert (summary.vram_bytes, summary.gpu_fraction, summary.gpus) == (None, None, ())
    assert codes == set()


def test_a_job_that_opened_no_device_is_not_charged_for_another_container(install, tmp_path):
    put(tmp_path / "dev/nvidia0")
    install(card := Card())
    watch = GpuWatch.open(tmp_path)
    card.processes, card.used = {HOST_PID: 2 * GIB}, 3 * GIB

    assert ten_seconds(watch)[0].vram_bytes is None


def test_sharing_a_gpu_is_flagged(install, tmp_path):
    install(card := Card())
    watch = GpuWatch.open(tmp_path)
    card.processes = {JOB: GIB, NEIGHBOUR: 4 * GIB}

    summary, codes = ten_seconds(watch)

    assert (summary.vram_bytes, codes) == (GIB, {"gpu_shared"})


@pytest.mark.parametrize(
    "processes",
    [{HOST_PID: 2 * GIB}, {}, {JOB: None}, {JOB: 2**64 - 1}, {JOB: "[N/A]"}],
    ids=["host pid", "empty list", "wsl none", "wsl 2^64-1", "wsl text"],
)
def test_whole_device_difference_where_the_list_does_not_help(install, tmp_path, processes):
    install(card := Card())
    watch = GpuWatch.open(tmp_path)
    card.processes, card.used = processes, 3 * GIB

    summary, codes = ten_seconds(watch)

    assert (summary.vram_bytes, codes) == (2 * GIB, {"vram_whole_device"})


def test_a_host_pid_that_matches_an_unrelated_process_here(install, tmp_path):
    node = put(tmp_path / "dev/nvidia0")
    install(card := Card())
    watch = GpuWatch.open(tmp_path)
    card.processes, card.used = {NEIGHBOUR: 2 * GIB}, 3 * GIB
    if not os.access(f"/proc/{NEIGHBOUR}/fd", os.R_OK):
        pytest.skip("the parent process belongs to another user")

    with node.open():
        assert ten_seconds(watch)[0].vram_bytes == 2 * GIB


def test_mig_reads_the_slice_and_leaves_utilisation_unknown(install, tmp_path):
    part = Card(total=10 * GIB, used=0, busy=NOT_SUPPORTED)
    empty_place = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    install(Card(80 * GIB, NO_PERMISSION, NOT_SUPPORTED, slices=(empty_place, part)))
    watch = GpuWatch.open(tmp_path)
    part.processes = {JOB: 2 * GIB}

    summary, codes = ten_seconds(watch)

    assert [gpu.capacity_bytes for gpu in list_gpus(tmp_path)] == [10 * GIB]
    assert (summary.vram_bytes, summary.gpu_fraction) == (2 * GIB, None)
    assert codes == {"gpu_utilization_unknown"}


@pytest.mark.parametrize("processes", [{JOB: None}, {}])
def test_unified_memory_is_one_pool(install, system_memory, tmp_path, processes):
    install(card := Card(used=NOT_SUPPORTED))
    watch = GpuWatch.open(tmp_path)
    card.processes, system_memory.available = processes, 55 * GIB

    summary, codes = ten_seconds(watch, ram_bytes=GIB)

    assert (summary.unified_bytes, summary.vram_bytes) == (5 * GIB, None)
    assert codes == {"unified_memory"}


def test_readings_keep_a_start_up_peak_apart_from_the_steady_need(install, tmp_path):
    install(card := Card())
    watch = GpuWatch.open(tmp_path)
    readings = []
    for second, processes in enumerate([{}, {JOB: 9 * GIB}, {JOB: 5 * GIB}, {}]):
        card.processes = processes
        readings.append(watch.read(second, {JOB}, GIB)[1])

    assert readings == [None, 9 * GIB, 5 * GIB, 0]
    assert watch.summary(4, GIB).vram_bytes == 9 * GIB


def test_most_of_a_card_in_one_step_is_marked_as_a_reservation(install, tmp_path):
    install(card := Card(total=24 * GIB))
    watch = GpuWatch.open(tmp_path)
    card.processes = {JOB: 18 * GIB}

    assert ten_seconds(watch)[1] == {"vram_reservation"}


def test_amd_from_sysfs(no_driver, tmp_path):
    device = tmp_path / "sys/class/drm/card1/device"
    put(device / "vendor", "0x1002\n")
    put(device / "mem_info_vram_total", 16 * GIB)
    put(device / "mem_info_vram_used", GIB)
    put(device / "gpu_busy_percent", 50)
    put(tmp_path / "sys/class/drm/card1-DP-1/device/vendor", "0x1002\n")
    watch = GpuWatch.open(tmp_path)
    put(device / "mem_info_vram_used", 4 * GIB)

    with put(tmp_path / "dev/kfd").open():
        summary, codes = ten_seconds(watch)

    assert (summary.vram_bytes, summary.gpu_fraction) == (3 * GIB, 0.5)
    assert [gpu.capacity_bytes for gpu in summary.gpus] == [16 * GIB]
    assert codes == {"vram_whole_device"}


def test_an_older_jetson_from_sysfs(no_driver, system_memory, tmp_path):
    put(tmp_path / "sys/devices/gpu.0/load", 750)
    watch = GpuWatch.open(tmp_path)
    system_memory.available = 57 * GIB

    with put(tmp_path / "dev/nvhost-gpu").open():
        summary, _ = ten_seconds(watch)

    assert (summary.unified_bytes, summary.gpu_fraction) == (3 * GIB, 0.75)


def test_a_jetson_whose_nvml_has_no_load_is_read_from_sysfs(install, system_memory, tmp_path):
    nvml = install(Card(used=NOT_SUPPORTED, busy=NOT_SUPPORTED))
    put(tmp_path / "sys/devices/platform/bus@0/17000000.gpu/load", 400)
    watch = GpuWatch.open(tmp_path)
    system_memory.available = 58 * GIB

    with put(tmp_path / "dev/nvmap").open():
        summary, _ = ten_seconds(watch)

    assert (summary.unified_bytes, summary.gpu_fraction) == (2 * GIB, pytest.approx(0.4))
    assert len(summary.gpus) == len(nvml.shutdowns) == 1


def test_a_gpu_without_readings_is_unknown_and_not_zero(no_driver, tmp_path):
    with put(tmp_path / "dev/nvidia0").open():
        summary, codes = ten_seconds(GpuWatch.open(tmp_path))

    assert (summary.vram_bytes, summary.gpu_fraction, codes) == (None, None, {"gpu_unreadable"})


@pytest.mark.parametrize(
    ("count", "before", "after"),
    [(2, None, "0,1"), (0, None, ""), (1, "3,5", "3"), (2, "MIG-a", "MIG-a"), (1, "", "")],
)
def test_a_gpu_limit_only_narrows_what_is_visible(count, before, after):
    env = {} if before is None else {"CUDA_VISIBLE_DEVICES": before}

    assert limit_gpus(count, env) == {"CUDA_VISIBLE_DEVICES": after}
