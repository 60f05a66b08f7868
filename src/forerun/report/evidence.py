"""What `--explain` adds: the evidence behind a forecast, and its smaller figures."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from forerun.domain.forecast import Forecast, SmallerRun, VramDetail
from forerun.domain.measurement import GpuUse
from forerun.domain.units import format_bytes, format_duration
from forerun.report.terminal import labelled_rows
from forerun.report.text import counted, one_line


def evidence_rows(forecast: Forecast) -> Table:
    table = labelled_rows()
    for label, text in _facts(forecast):
        table.add_row(label, Text(one_line(text)))
    return table


def _facts(forecast: Forecast) -> Iterator[tuple[str, str]]:
    evidence = forecast.evidence
    yield "Forecast", f"{forecast.id} on {forecast.machine}"
    yield "Method", ": ".join(filter(None, (forecast.method, evidence.outcome or evidence.basis)))
    for index, turn in enumerate(evidence.route):
        yield "" if index else "Route", f"{index + 1}. {turn}"
    if evidence.entries:
        yield "Entries", ", ".join(evidence.entries[:10])
    if evidence.sandbox and evidence.probes:
        yield "Sandbox", evidence.sandbox
        watched = format_duration(evidence.observed_s)
        yield "Probes", f"{evidence.probes}; the one that answered ran the job for {watched}"
    if evidence.observed_s and not (evidence.steps or evidence.basis):
        ran = counted(evidence.iterations_run, "iteration")
        yield "Loops", f"{ran} run, {evidence.iterations_skipped:,} skipped"
    for index, step in enumerate(evidence.steps):
        yield "" if index else "Runs", _step(step)
    if forecast.shared_memory_bytes is not None:
        yield "Shared", f"{format_bytes(forecast.shared_memory_bytes)} of shared memory"
        yield "Disk", f"{_size(forecast.disk_written_bytes)} written"
    for gpu in forecast.gpus:
        yield f"GPU {gpu.index}", _gpu(gpu)
    if evidence.gpu_occupancy is not None:
        yield "Kernels", f"{evidence.gpu_occupancy:.0%} mean occupancy"
    if forecast.vram_detail is not None:
        yield "VRAM", _vram(forecast.vram_detail)
    for index, (name, value) in enumerate(sorted(evidence.environment.items())):
        yield "" if index else "Set", f"{name}={value}"


def _step(step: SmallerRun) -> str:
    size = ", ".join(f"{knob}={value}" for knob, value in step.knobs.items())
    ending = "" if step.ended == "finished" else f" ({step.ended})"
    return f"{size}: {format_duration(step.wall_s)}, {format_bytes(step.ram_bytes)}{ending}"


def _gpu(gpu: GpuUse) -> str:
    busy = "load unknown" if gpu.gpu_fraction is None else f"{gpu.gpu_fraction:.0%} busy"
    return f"{gpu.name}: {busy}, {_size(gpu.vram_bytes)} of {_size(gpu.capacity_bytes)}"


def _vram(detail: VramDetail) -> str:
    sizes = {
        "tensors": detail.allocated_bytes,
        "allocator's cache": detail.reserved_bytes,
        "least that can work": detail.floor_bytes,
        "start-up peak": detail.startup_peak_bytes,
    }
    return ", ".join(f"{name} {_size(size)}" for name, size in sizes.items() if size is not None)


def _size(size_bytes: int | None) -> str:
    return "an unknown amount" if size_bytes is None else format_bytes(size_bytes)
