"""A machine's profile as rows of a record table."""

from forerun.domain.machines import Profile
from forerun.domain.units import GIB
from forerun.machines.records import MACHINE, TIME, Value


def hardware_cells(profile: Profile) -> dict[str, Value]:
    hardware, indices = profile.hardware, profile.indices
    return {
        MACHINE: profile.name,
        "hw_cpu": hardware.cpu,
        "hw_architecture": hardware.architecture,
        "hw_cores": float(hardware.cores),
        "hw_ram_gib": round(hardware.ram_bytes / GIB, 1),
        "hw_gpu": hardware.gpus[0].name if hardware.gpus else None,
        "hw_cpu_index": indices.cpu,
        "hw_memory_index": indices.memory,
        "hw_io_index": indices.io,
    }


def run_rows(profile: Profile) -> list[dict[str, Value]]:
    cells = hardware_cells(profile)
    return [cells | {"task_name": run.task, TIME: run.wall_s} for run in profile.runs]
