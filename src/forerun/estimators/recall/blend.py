"""One job's probes and real runs, put together as one forecast. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median

from forerun.domain.estimates import (
    DRIFT,
    RAM_MARGIN_COMPLETE,
    START_NOISE_S,
    Z_90,
    mean,
    safe,
    stretched,
)
from forerun.domain.forecast import Estimate, Evidence, Forecast, codes, doubted
from forerun.domain.history import Entry
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Code, Trait
from forerun.domain.units import format_duration

RECENT_RUNS = 5
AGREE = 1.15  # two times within this ratio are the same time
DISAGREE = 1.3
NOTABLE_S = 0.5  # A smaller difference is a cache's doing.
ERRATIC = 3  # A job with this many drifts that did not last is itself what varies.
_PRIOR_RUNS = 2  # the weight of the usual noise, against the runs' own spread


@dataclass(frozen=True)
class Blend:
    forecast: Forecast
    method: str  # whose errors apply: "runs", or that of the probe
    probe: Entry | None
    stale: bool = False  # the machine has drifted, and no probe has looked since


def blend(entries: Sequence[Entry], drift_s: float) -> Blend | None:
    """`entries` still match the job's files. Those before `drift_s` count once confirmed."""
    done = sorted((e for e in entries if e.status == "finished"), key=lambda e: e.at_s or 0)
    runs = [e for e in done if e.kind == "run" and e.measurement and e.wall_s]
    probes = [e for e in done if e.kind == "probe" and e.forecast and e.wall_s]
    if not runs and not probes:
        return None
    new_runs, new_probes = ([e for e in es if (e.at_s or 0) >= drift_s] for es in (runs, probes))
    probe = probes[-1] if probes else None
    if is_erratic(runs):
        recent = runs[-2 * RECENT_RUNS :]
        return Blend(_from_runs(_at_new_level(recent) or recent, probe), "runs", probe)
    unconfirmed = not new_probes and len(new_runs) == 1 and new_runs[0].drift is not None
    stale = unconfirmed or not (new_runs or new_probes)
    if new_runs or new_probes:
        passed = new_probes and _as_before(runs, probes, new_runs, new_probes)
        runs = runs if passed else new_runs
    if not runs:
        assert probe and probe.forecast
        return Blend(_from_probe(probe, probe.forecast), probe.forecast.method, probe, stale)
    forecast = _from_runs(runs[-RECENT_RUNS:], probe)
    if new_probes and (len(runs) < 2 or (new_probes[-1].at_s or 0) > (runs[-1].at_s or 0)):
        forecast = _against(forecast, new_probes[-1], alone=len(runs) < 2)
    return Blend(forecast, "runs", probe, stale)


def is_erratic(runs: Sequence[Entry]) -> bool:
    in_turn = pairwise(sorted(runs, key=lambda run: run.at_s or 0))
    passing = (a.drift and differ(a.wall_s or 0, b.wall_s or 0, DISAGREE) for a, b in in_turn)
    return sum(map(bool, passing)) >= ERRATIC


def _at_new_level(runs: list[Entry]) -> list[Entry]:
    """The latest runs, if two or more lie well beyond all that went before."""
    times_s = [run.wall_s or 0 for run in runs]
    for at in range(ERRATIC, len(runs) - 1):
        old_s, new_s = times_s[:at], times_s[at:]
        if min(new_s) > AGREE * max(old_s) or AGREE * max(new_s) < min(old_s):
            return runs[at:]
    return []


def differ(a_s: float, b_s: float, ratio: float) -> bool:
    return max(a_s, b_s) > ratio * min(a_s, b_s) and abs(a_s - b_s) > NOTABLE_S


def _as_before(
    runs: list[Entry], probes: list[Entry], new_runs: list[Entry], new_probes: list[Entry]
) -> bool:
    """Whether a probe since the drift finds this job as it was, so that older runs still hold."""
    old_runs, old_probes = runs[: len(runs) - len(new_runs)], probes[: -len(new_probes)]
    if not old_runs or len(new_runs) > 1:
        return False
    levels = [_typical_s(old_runs[-RECENT_RUNS:]), *(p.wall_s or 0 for p in old_probes[-1:])]
    return not all(differ(new_probes[-1].wall_s or 0, level_s, AGREE) for level_s in levels)


def _typical_s(runs: Sequence[Entry]) -> float:
    return median(run.wall_s or 0 for run in runs)


def _from_probe(probe: Entry, forecast: Forecast) -> Forecast:
    return replace(
        forecast,
        method="recall",
        evidence=replace(
            forecast.evidence, probes=0, entries=(probe.id,), basis="an earlier probe"
        ),
        warnings=tuple(notice for notice in forecast.warnings if not notice.has(Trait.ONE_REQUEST)),
    )


def _from_runs(runs: Sequence[Entry], probe: Entry | None) -> Forecast:
    seen = [run.measurement for run in runs if run.measurement]
    last, probed = seen[-1], probe.forecast if probe else None
    wall = _time([measurement.wall_s for measurement in seen])
    assert wall.value and wall.high
    peak_cores = max(measurement.peak_cpu_cores for measurement in seen)
    busy = [m.gpu_fraction for m in seen if m.gpu_fraction is not None]
    forecast = Forecast(
        id=runs[-1].id,
        machine=runs[-1].machine,
        method="recall",
        confidence="high",
        wall_s=wall,
        cpu_cores=mean(median(measurement.cpu_cores for measurement in seen), peak_cores),
        ram_bytes=_memory(seen, "ram_bytes"),
        gpu_fraction=mean(median(busy), 1) if busy else None,
        vram_bytes=_memory(seen, "vram_bytes"),
        unified_bytes=_memory(seen, "unified_bytes"),
        peak_cpu_cores=peak_cores,
        shared_memory_bytes=max(measurement.shared_memory_bytes for measurement in seen),
        disk_written_bytes=last.disk_written_bytes,
        gpus=last.gpus,
        evidence=Evidence(
            basis=f"{len(runs)} real run{'s' * (len(runs) > 1)}",
            entries=tuple(run.id for run in reversed(runs)),
            real_runs=len(runs),
        ),
    )
    if probed and probed.wall_s.value:
        ratio = wall.value / probed.wall_s.value
        if 1 / 2.5 < ratio < 2.5:  # Beyond that, the probe's account of the time was wrong.
            forecast = replace(
                forecast,
                phases=tuple(stretched(p, ratio) for p in probed.phases),
                evidence=replace(
                    forecast.evidence,
                    cpu_curve=probed.evidence.cpu_curve,
                    course=probed.evidence.course,
                    work_kinds=probed.evidence.work_kinds,
                ),
            )
        for notice in (n for n in probed.warnings if n.has(Trait.LASTING)):
            forecast = doubted(forecast, notice.code, notice.message)
        if (stop := probed.early_stop) and stop.likely_s:
            forecast = replace(forecast, early_stop=stop)
        if Code.EARLY_EXIT in codes(probed) and len(runs) < 3 and probed.wall_s.high:
            message = (
                "The job can stop early, depending on its data, so another run may take up to "
                f"{format_duration(probed.wall_s.high)}."
            )
            forecast = doubted(_reaching(forecast, probed.wall_s.high), Code.VARIES, message)
    for notice in last.warnings:
        if notice.has(Trait.DISTURBS) and all(notice.code in _codes(m) for m in seen):
            forecast = doubted(forecast, notice.code, notice.message, "medium")
    shortest_s, longest_s = (pick(m.wall_s for m in seen) for pick in (min, max))
    if differ(shortest_s, longest_s, 1.5) and Code.VARIES not in codes(forecast):
        message = (
            f"Its runs took from {format_duration(shortest_s)} to {format_duration(longest_s)}. "
            "Size limits by the range's upper end."
        )
        wild = longest_s > 3 * shortest_s
        forecast = doubted(forecast, Code.VARIES, message, "low" if wild else "medium")
    return forecast


def _codes(measurement: Measurement) -> set[str]:
    return {notice.code for notice in measurement.warnings}


def _against(forecast: Forecast, probe: Entry, *, alone: bool) -> Forecast:
    """Real runs outrank a probe, but one that contradicts them is a reason for doubt."""
    assert forecast.wall_s.value and probe.wall_s and probe.forecast
    if not differ(forecast.wall_s.value, probe.wall_s, DISAGREE) or Code.VARIES in codes(forecast):
        return forecast
    if probe.forecast.confidence != "high":
        return forecast
    message = (
        f"A probe gave {format_duration(probe.wall_s)}, but the real "
        f"{'run' if alone else 'runs'} took {format_duration(forecast.wall_s.value)}. "
        "The range holds both. Another `forerun run` will settle it."
    )
    return doubted(_reaching(forecast, probe.wall_s), Code.ESTIMATORS_DISAGREE, message)


def _reaching(forecast: Forecast, time_s: float) -> Forecast:
    wall = forecast.wall_s
    wider = replace(wall, low=min(wall.low, time_s), high=max(wall.high or 0, time_s))
    return replace(forecast, wall_s=wider)


def _time(times_s: list[float]) -> Estimate:
    middle_s, count = median(times_s), len(times_s)
    squares = sum(math.log(time_s / middle_s) ** 2 for time_s in times_s)
    variance = (_PRIOR_RUNS * (DRIFT / Z_90) ** 2 + squares) / (_PRIOR_RUNS + count - 1)
    reach = math.exp(Z_90 * math.sqrt(variance * (1 + 1 / (count + 2))))
    return Estimate(
        value=middle_s,
        low=min(middle_s / reach, *times_s),
        high=max(middle_s * reach + START_NOISE_S, *times_s),
    )


def _memory(seen: Sequence[Measurement], resource: str) -> Estimate | None:
    sizes = [size for m in seen if (size := getattr(m, resource)) is not None]
    if not sizes:
        return None
    # The fewer the runs, the less of the peak's own spread has been seen.
    limit = safe(max(sizes), 0, RAM_MARGIN_COMPLETE * (1 + 1 / len(sizes)))
    return Estimate(value=median(sizes), low=0.95 * min(sizes), high=limit.high)
