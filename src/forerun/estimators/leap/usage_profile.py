"""The projected run from start to end: what it is doing, on how many cores, with how much RAM."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from forerun.domain.forecast import Phase, Stage
from forerun.domain.measurement import Sample
from forerun.estimators.leap.memory import Peak
from forerun.estimators.leap.phases import where
from forerun.estimators.leap.trace import LoopRun, Trace

STAGES = 16
MOST_LOOPS = 8
LEAST_WINDOW_S = 0.2


class _Leg(NamedTuple):
    where: str
    from_s: float
    to_s: float
    grows: bool = False


def course(
    trace: Trace, samples: Sequence[Sample], named: Sequence[Phase], peak: Peak, cwd: Path
) -> tuple[Stage, ...]:
    """Each stretch of the probe stands for its phase's share of the real run."""
    totals_s = {phase.where: phase.wall_s for phase in named}
    if len(samples) < 2 or not peak.size_bytes or not sum(totals_s.values()):
        return ()
    legs, seen_s = _legs(trace, samples, totals_s, peak, cwd), defaultdict[str, float](float)
    for leg in legs:
        seen_s[leg.where] += leg.to_s - leg.from_s
    whole_s = sum(totals_s.get(at, 0) for at in seen_s) or 1
    shares = [
        totals_s.get(x.where, 0) / whole_s * (x.to_s - x.from_s) / seen_s[x.where] for x in legs
    ]
    growing = sum(share for leg, share in zip(legs, shares, strict=True) if leg.grows)
    times_s, stages, grown = [sample.at_s for sample in samples], [], 0.0
    for leg, share in zip(legs, shares, strict=True):
        count = round(STAGES * share) or int(share > 0)
        for n in range(count):
            span_s = (leg.to_s - leg.from_s) / count
            to_s = leg.from_s + (n + 1) * span_s
            last = min(max(bisect_left(times_s, to_s), 1), len(samples) - 1)
            first = min(bisect_left(times_s, to_s - max(span_s, LEAST_WINDOW_S)), last - 1)
            grown += share / count / growing if leg.grows else 0
            ram_bytes = max(sample.ram_bytes for sample in samples[first : last + 1])
            used_s = max(samples[last].cpu_s - samples[first].cpu_s, 0)
            stage = Stage(
                where=leg.where,
                share=round(share / count, 6),
                cores=round(used_s / max(times_s[last] - times_s[first], 1e-3), 2),
                ram_share=round(
                    min((ram_bytes + grown * peak.unseen_bytes) / peak.size_bytes, 1), 3
                ),
            )
            stages.append(stage)
    return tuple(stages)


def _legs(
    trace: Trace, samples: Sequence[Sample], totals_s: dict[str, float], peak: Peak, cwd: Path
) -> list[_Leg]:
    def holds_growth(loop: LoopRun) -> bool:
        return loop.place == peak.grows_at or any(map(holds_growth, loop.inner))

    at_s, end_s, legs = samples[0].at_s, samples[-1].at_s, list[_Leg]()
    loops = [x for p in trace.processes() for x in p.loops if where(x.place, cwd) in totals_s]
    longest = sorted(loops, key=lambda x: (not x.jumps, x.from_s - x.to_s))[:MOST_LOOPS]
    for loop in sorted(longest, key=lambda loop: loop.from_s):
        from_s, to_s = max(loop.from_s, at_s), min(loop.to_s, end_s)
        if to_s > from_s:
            legs.append(_Leg("other" if legs else "start-up", at_s, from_s))
            legs.append(_Leg(where(loop.place, cwd), from_s, to_s, holds_growth(loop)))
            at_s = to_s
    return [leg for leg in (*legs, _Leg("other", at_s, end_s)) if leg.to_s > leg.from_s]
