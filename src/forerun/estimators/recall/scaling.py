"""Forecast a known job at a size that has not been tried."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from forerun.domain.estimates import DRIFT, Z_90, times
from forerun.domain.forecast import Estimate, Evidence, Forecast, doubted
from forerun.domain.notices import Code
from forerun.estimators.recall.blend import Blend
from forerun.estimators.recall.loop_counts import COUNTING, JobSource
from forerun.estimators.recall.repeats import repeated
from forerun.history.identity import Argument

NEAREST = 8
FARTHEST = math.log(2.2)  # beyond the sizes that are known
SMALL = 8  # A whole number below this more often picks a mode than sets a size.
NOISE = {"runs": 0.045}
PROBE_NOISE = 0.06
OTHER_NOISE = 0.02  # of memory and of CPU use
SEED_ERROR = 0.03
LATER_DRIFT = 1.5 * DRIFT  # The machine has had longer to change than since a fresh probe.
DATA = -1  # the place of the data's size among the arguments
_MEMORIES = ("ram_bytes", "vram_bytes", "unified_bytes")


@dataclass(frozen=True, kw_only=True)
class KnownSize:
    """The job at another size. Its code and libraries are those of today."""

    blend: Blend
    arguments: Mapping[int, Argument]
    data_ratio: float  # its data's size then, over the size now
    data_paths: Sequence[str]
    source: JobSource


@dataclass(frozen=True)
class _Point:
    forecast: Forecast
    offsets: dict[int, float]
    added_error: float
    noise: float


def scaled(
    wanted: Mapping[int, Argument], family: Sequence[KnownSize]
) -> tuple[Forecast, float] | None:
    """The forecast, and the relative error to expect of its time."""
    points = [point for known in family if (point := _point(wanted, known))]
    points.sort(key=lambda point: (sum(map(abs, point.offsets.values())), point.added_error))
    points = _comparable(points[:NEAREST])
    if not points:
        return None
    places = sorted({place for point in points for place in point.offsets})
    offsets = [[point.offsets.get(place, 0.0) for place in places] for point in points]
    nearest = points[0].forecast
    wall, error = _figure(points, offsets, "wall_s")
    assert wall and wall.value
    reach = math.exp(math.hypot(Z_90 * error, LATER_DRIFT))
    figures = {n: _figure(points, offsets, n)[0] for n in ("cpu_cores", "gpu_fraction", *_MEMORIES)}
    busy = figures["gpu_fraction"]
    forecast = replace(
        nearest,
        wall_s=Estimate(value=wall.value, low=wall.value / reach, high=wall.value * reach),
        cpu_cores=figures["cpu_cores"],
        gpu_fraction=busy and times(busy, 1 / max(busy.high or 1, 1)),
        ram_bytes=figures["ram_bytes"],
        vram_bytes=figures["vram_bytes"],
        unified_bytes=figures["unified_bytes"],
        vram_detail=None,
        evidence=Evidence(
            basis=f"{len(points)} other size{'s' * (len(points) > 1)} of this job",
            entries=tuple(e for point in points for e in point.forecast.evidence.entries),
        ),
    )
    if points[0].offsets:  # These were not carried to the new size.
        forecast = replace(forecast, phases=(), gpus=(), disk_written_bytes=None)
    how = "from the sizes next to it" if places else "by the count of its main loop"
    message = (
        f"The job has not been tried at this size, and was scaled {how}. "
        "For a probe of it, add --fresh."
    )
    return doubted(forecast, Code.SCALED, message), error


def _point(wanted: Mapping[int, Argument], known: KnownSize) -> _Point | None:
    forecast, error = known.blend.forecast, 0.0
    offsets = {DATA: math.log(known.data_ratio)} if known.data_ratio != 1 else {}
    if wanted.keys() != known.arguments.keys():
        return None
    for place, old in known.arguments.items():
        if (new := wanted[place]).value == old.value:
            continue
        in_name = re.compile(rf"(?<![0-9])0*{old.value:.15g}(?![0-9])")
        picks_input = not COUNTING.search(old.name) and any(map(in_name.search, known.data_paths))
        alone = sum(other.value == old.value for other in known.arguments.values()) == 1
        if ("seed" in old.name or old.name == "random_state") and not picks_input:
            error = math.hypot(error, SEED_ERROR)
        elif (alone or old.name) and (again := repeated(forecast, old, new, known.source)):
            forecast, error = again[0], math.hypot(error, again[1])
        elif _is_a_size(old) and _is_a_size(new) and not picks_input:
            offsets[place] = math.log(old.value / new.value)
        else:
            return None
    return _Point(forecast, offsets, error, NOISE.get(known.blend.method, PROBE_NOISE))


def _is_a_size(argument: Argument) -> bool:
    small = argument.value < SMALL and argument.value.is_integer()
    return argument.value > 0 and (not small or bool(COUNTING.search(argument.name)))


def _comparable(points: list[_Point]) -> list[_Point]:
    """Leave out those that differ in a size whose effect has not been seen, or not nearby."""
    if exact := [point for point in points if not point.offsets]:
        return exact
    while points:
        for place in {place for point in points for place in point.offsets}:
            seen = [point.offsets.get(place, 0.0) for point in points]
            spread = max(seen) - min(seen)
            beyond = max(min(seen), -max(seen))
            if not spread or beyond > min(FARTHEST, 2 * spread):
                points = [point for point in points if place not in point.offsets]
                break
        else:
            break
    return points


def _figure(
    points: list[_Point], offsets: list[list[float]], resource: str
) -> tuple[Estimate | None, float]:
    found: list[Estimate | None] = [getattr(point.forecast, resource) for point in points]
    values = [estimate.value for estimate in found if estimate and estimate.value]
    if len(values) < len(points) or not found[0]:
        return found[0], 0.0
    is_time = resource == "wall_s"
    noise = [math.hypot(p.noise, p.added_error) if is_time else OTHER_NOISE for p in points]
    if len(points) == 1:
        return found[0], noise[0]
    from forerun.estimators.recall.neighbours import read_off  # NumPy is slow to load.

    value, error = read_off(offsets, values, noise, convex=is_time)
    estimate = times(found[0], value / values[0])
    if resource in _MEMORIES and estimate.high and offsets[0]:
        wider = math.exp(2 * error)
        estimate = replace(estimate, low=estimate.low / wider, high=estimate.high * wider)
    return estimate, error
