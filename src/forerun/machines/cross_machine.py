"""Carry a forecast that was made here to another machine. Pure."""

import math
from dataclasses import replace

from forerun.domain.estimates import Z_90, mean, stretched, times
from forerun.domain.forecast import Estimate, Forecast, codes, doubted
from forerun.domain.machines import Profile
from forerun.domain.notices import Code, Trait
from forerun.domain.units import format_bytes
from forerun.machines.composition import Composition, composition
from forerun.machines.pace import BY_INDICES, SpeedRatio, disk_pace, gpu_pace
from forerun.machines.quota import under_quota

FULL = 0.85  # of the cores here
WIDE = 0.4  # a deviation of log time
UNWRITTEN = 0.2  # of the memory: the most that Linux lets wait for the disk, by default
OTHER_RAM = 1.15  # Other libraries, page sizes and numbers of threads change it.


def carried(
    forecast: Forecast, here: Profile, there: Profile, pace: SpeedRatio, cpus: float | None
) -> Forecast:
    on_gpu = (forecast.gpu_fraction and forecast.gpu_fraction.value) or 0.0
    gpu = gpu_pace(here, there) if on_gpu or forecast.vram_bytes else None
    wants_gpu = forecast.vram_bytes or (
        Code.CUDA_MISSING in codes(forecast) and there.hardware.gpus
    )
    cores = min(cpus or math.inf, there.hardware.cores)
    made_of, disk = composition(forecast, here), disk_pace(here, there)
    result = _at_pace(forecast, made_of, pace, disk, gpu, on_gpu)
    if not pace.whole:
        result = _with_time_to_write(result, there)
    if not pace.whole or cpus:
        result = under_quota(result, cores, {})
    ram = forecast.ram_bytes
    route = f"Carried from {here.name} by {pace.basis}: {pace.ratio:.3g} times as long."
    if not pace.whole:
        route += _parts_text(made_of, pace, disk)
    result = replace(
        result,
        machine=there.name,
        ram_bytes=ram and replace(ram, high=ram.high and ram.high * OTHER_RAM),
        gpus=(),
        evidence=replace(forecast.evidence, route=(*forecast.evidence.route, route), cpu_curve=()),
        warnings=tuple(notice for notice in forecast.warnings if not notice.has(Trait.ONE_MACHINE)),
    )
    message = f"The job was tried on {here.name}, and carried to {there.name} by {pace.basis}."
    if not pace.whole:
        message += (
            " For a narrower range, run `forerun machine calibrate` on both, "
            "best with a job like this one."
        )
    result = doubted(result, Code.CARRIED, message, "low" if pace.deviation > WIDE else "medium")
    if wants_gpu and not gpu and not pace.whole:
        return _memory_checked(_without_gpu_figures(result, there, on_gpu), there)
    fills = (forecast.peak_cpu_cores or 0) > FULL * here.hardware.cores
    if fills and cores > here.hardware.cores and not pace.whole:
        result = _with_more_cores(result, cores / here.hardware.cores, there)
    return _memory_checked(result, there)


def _at_pace(
    forecast: Forecast,
    made_of: Composition,
    pace: SpeedRatio,
    disk: SpeedRatio,
    gpu: SpeedRatio | None,
    on_gpu: float,
) -> Forecast:
    """Time spent waiting stays as it is."""
    on_gpu = on_gpu if gpu and not pace.whole else 0.0
    busy = 1.0 if pace.whole else min(made_of.cpu, 1 - on_gpu)
    on_disk = max(min(made_of.disk, 1 - busy - on_gpu), 0.0)

    def ratio(deviations: float) -> float:
        by_cpu, by_gpu, by_disk = (
            p.ratio * math.exp(deviations * p.deviation) for p in (pace, gpu or pace, disk)
        )
        if deviations:  # The job may have waited for something else while it wrote.
            by_disk = max(by_disk, 1) if deviations > 0 else min(by_disk, 1)
        waiting = 1 - busy - on_gpu - on_disk
        return waiting + busy * by_cpu + on_gpu * by_gpu + on_disk * by_disk

    wall, middle = times(forecast.wall_s, ratio(0)), ratio(0)
    down, up = math.log(middle / ratio(-Z_90)), math.log(ratio(Z_90) / middle)
    if wall.value and wall.high and wall.low:
        down = math.hypot(down, math.log(wall.value / wall.low))
        up = math.hypot(up, math.log(wall.high / wall.value))
        wall = Estimate(
            value=wall.value, low=wall.value / math.exp(down), high=wall.value * math.exp(up)
        )
    else:
        wall = replace(wall, low=wall.low / math.exp(down))
    cores = forecast.cpu_cores and forecast.cpu_cores.value
    most = max(forecast.peak_cpu_cores or 0, 1)
    return replace(
        forecast,
        wall_s=wall,
        cpu_cores=mean(min(cores * pace.ratio / middle, most), most) if cores else None,
        peak_cpu_cores=most,
        phases=tuple(stretched(phase, middle) for phase in forecast.phases),
    )


def _with_time_to_write(forecast: Forecast, there: Profile) -> Forecast:
    """Writes that never held the job up here may do so on a slower disk."""
    wall, speed = forecast.wall_s, there.indices.io
    beyond_bytes = (forecast.disk_written_bytes or 0) - UNWRITTEN * there.hardware.ram_bytes
    if not speed or not wall.value or not wall.high:
        return forecast
    if (writing_s := beyond_bytes / 1e6 / speed) <= 0:
        return forecast
    high_s = max(wall.high, writing_s * math.exp(Z_90 * BY_INDICES))
    return replace(forecast, wall_s=replace(wall, value=max(wall.value, writing_s), high=high_s))


def _parts_text(made_of: Composition, pace: SpeedRatio, disk: SpeedRatio) -> str:
    parts = [(kind, share * made_of.cpu, ratio) for kind, share, ratio in pace.parts]
    parts = parts or [("CPU", made_of.cpu, pace.ratio)]
    parts += [("disk", made_of.disk, disk.ratio), ("waiting", 1 - made_of.cpu - made_of.disk, 1)]
    told = (f"{kind} {share:.0%} at {ratio:.3g}" for kind, share, ratio in parts if share >= 0.005)
    return f" Its parts and their ratios: {', '.join(told)}."


def _without_gpu_figures(forecast: Forecast, there: Profile, on_gpu: float) -> Forecast:
    cards = there.hardware.gpus
    lack = f"nothing is known of how fast its {cards[0].name} is" if cards else "it has no GPU"
    message = (
        f"The job uses a GPU where it can, and there is no time for {there.name}: {lack}. Run "
        "`forerun predict` there, or `forerun machine calibrate` with a GPU job on both machines."
    )
    least_s = forecast.wall_s.low * (1 - on_gpu) if forecast.vram_bytes else 0.0
    unknown = replace(
        forecast,
        wall_s=Estimate(value=None, low=least_s, high=None),
        cpu_cores=None,
        gpu_fraction=None,
        phases=(),
    )
    return doubted(unknown, Code.GPU_UNKNOWN, message)


def _with_more_cores(forecast: Forecast, more: float, there: Profile) -> Forecast:
    message = (
        f"The job filled every core here, and {there.name} has {more:.2g} times as many. "
        "The figure assumes no gain from them, and the range's lower end all of it. "
        "More workers would also take more memory."
    )
    wall, ram = forecast.wall_s, forecast.ram_bytes
    wider = replace(
        forecast,
        wall_s=replace(wall, low=wall.low / more),
        ram_bytes=ram and replace(ram, high=ram.high and ram.high * more),
    )
    return doubted(wider, Code.TOO_FEW_CORES, message)


def _memory_checked(forecast: Forecast, there: Profile) -> Forecast:
    card = there.hardware.gpus[0] if there.hardware.gpus else None
    ram, vram = ((e.value or e.low) if e else 0 for e in (forecast.ram_bytes, forecast.vram_bytes))
    pools = [("memory", ram + vram * bool(card and card.unified), there.hardware.ram_bytes)]
    if card and card.memory_bytes and not card.unified:
        pools.append(("GPU memory", vram, card.memory_bytes * len(there.hardware.gpus)))
    if limit_bytes := forecast.limits.memory_bytes:
        pools.append(("memory", ram, limit_bytes))
    for what, needed_bytes, held_bytes in pools:
        if needed_bytes > held_bytes:
            message = (
                f"The job needs more {what} than the {format_bytes(held_bytes)} on {there.name}."
            )
            return doubted(forecast, Code.EXCEEDS_MEMORY, message)
    return forecast
