"""Break the time outside loops down by statement, and group a notebook's phases by cell. Pure."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from forerun.domain.forecast import Phase
from forerun.domain.measurement import Sample
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.memory import Peak
from forerun.estimators.leap.phases import LEAST_SHARE, MOST_PARTS, where
from forerun.estimators.leap.trace import LoopRun, Marked, ProcessRun, SourceLine
from forerun.estimators.probing.untrusted import source, source_line
from forerun.guest.events import CELLS_FOLDER

NEAR_PEAK = 0.98  # the first statement to come this near sets it; later ones only keep it
MUCH_UNSEEN = 0.1  # of the peak


class Spot(NamedTuple):
    cell: str  # the file of the notebook's cell that was running, if any
    place: SourceLine


class Segment(NamedTuple):
    """One stay in a statement. `end` is None for the one in which the job ended or was stopped."""

    start: Marked
    end: Marked | None
    to_s: float
    ram_bytes: int

    @property
    def place(self) -> SourceLine:
        return self.start.place


def marked_process(attempt: Attempt) -> ProcessRun | None:
    """The one that runs a notebook or reads tables. Workers and launchers do neither."""
    found = [
        process
        for process in attempt.trace.processes()
        if process.marks and not process.runs_tasks
        if process.tables or any(spot_of(mark.place).cell for mark in process.marks)
    ]
    return found[0] if len(found) == 1 else None


def segments(process: ProcessRun, attempt: Attempt) -> list[Segment]:
    samples, ended_s = (
        attempt.outcome.samples,
        attempt.started_s + attempt.outcome.measurement.wall_s,
    )
    times_s = [sample.at_s for sample in samples]
    if process.marks[-1].place.file and attempt.finished:
        ended_s = max(process.to_s, process.marks[-1].at_s)
    ends: list[Marked | None] = [*process.marks[1:], None]
    return [
        Segment(start, end, to_s, _most_bytes(samples, times_s, start.at_s, to_s))
        for start, end in zip(process.marks, ends, strict=True)
        for to_s in [end.at_s if end else ended_s]
        if start.place.file
    ]


def _most_bytes(samples: Sequence[Sample], times_s: list[float], from_s: float, to_s: float) -> int:
    """A sample holds the peak since the one before it."""
    first, last = bisect_left(times_s, from_s), bisect_left(times_s, to_s)
    return max((sample.ram_bytes for sample in samples[first : max(last, first + 1)]), default=0)


def broken_down(named: list[Phase], attempt: Attempt, peak: Peak, cwd: Path) -> tuple[Phase, ...]:
    """`named` are the loops, `start-up` and `other`."""
    searches = {where(x.place, cwd): x for x in attempt.trace.loops() if x.candidates}
    named = [_with_candidates(phase, searches) for phase in named]
    if (process := marked_process(attempt)) is None:
        return tuple(named)
    total_s = sum(phase.wall_s for phase in named)
    loops = {phase.where: phase for phase in named if phase.where not in ("start-up", "other")}
    walls_s, levels = defaultdict[Spot, float](float), defaultdict[Spot, int](int)
    weights = defaultdict[Spot, float](float)  # a loop in a function may serve several cells
    for segment in segments(process, attempt):
        start, end, spot = segment.start, segment.end, spot_of(segment.place)
        net_s = segment.to_s - start.at_s - ((end.own_s if end else process.own_s) - start.own_s)
        skipped_s = max(end.mark.job_s - start.mark.job_s - net_s, 0) if end else 0
        inside = [x for x in process.loops if start.at_s <= x.from_s < segment.to_s]
        for loop in (x for x in inside if where(x.place, cwd) in loops):
            loop_s = min(loop.to_s, segment.to_s) - loop.from_s - loop.own_s
            weights[Spot(spot.cell, loop.place)] += max(loop_s, 1e-6) + skipped_s / len(inside)
            net_s -= loop_s
        walls_s[spot] += max(net_s, 0)
        levels[spot] = max(levels[spot], segment.ram_bytes)
    found: dict[Spot, Phase] = {}
    for (cell, place), weight in weights.items():
        share = weight / sum(w for (_, other), w in weights.items() if other == place)
        found[Spot(cell, place)] = _share_of(loops[where(place, cwd)], share)
    shown = {phase.where for phase in found.values()}
    outside_s = max(total_s - sum(phase.wall_s for phase in loops.values()), 0)
    scale = min(outside_s / (sum(walls_s.values()) or 1), 1)
    setter = peak_setter(levels)
    if peak.unseen_bytes > MUCH_UNSEEN * peak.size_bytes and peak.grows_at:
        growing = (spot for spot, phase in found.items() if _holds(phase, peak.grows_at, cwd))
        setter, levels = next(growing, setter), defaultdict(int)
    for spot, wall_s in walls_s.items():
        phase = found.get(spot) or statement_phase(spot.place, 0, cwd)
        found[spot] = replace(
            phase, wall_s=phase.wall_s + wall_s * scale, ram_bytes=levels[spot] or None
        )
    if setter in found:
        found[setter] = replace(found[setter], sets_peak=True, ram_bytes=round(peak.size_bytes))
    elsewhere = [phase for name, phase in loops.items() if name not in shown]
    return arranged(found, elsewhere, process.marks[0].at_s - attempt.started_s, total_s)


def _share_of(phase: Phase, share: float) -> Phase:
    return replace(
        phase,
        wall_s=phase.wall_s * share,
        iterations=phase.iterations and round(phase.iterations * share),
        parts=tuple(_share_of(part, share) for part in phase.parts),
    )


def _holds(phase: Phase, place: SourceLine, cwd: Path) -> bool:
    return phase.where == where(place, cwd) or any(_holds(p, place, cwd) for p in phase.parts)


def peak_setter(levels: dict[Spot, int]) -> Spot | None:
    near_bytes = NEAR_PEAK * max(levels.values(), default=0)
    near = [at for at, size in levels.items() if size >= near_bytes]
    # A call of a function further up is listed before it, and inherits its peak on the return.
    callers = {
        at
        for at, after in pairwise(levels)
        if after.place.file == at.place.file and after.place < at.place and after not in near
    }
    return next(iter([at for at in near if at not in callers] or near), None)


def statement_phase(place: SourceLine, wall_s: float, cwd: Path) -> Phase:
    text = source_line(*place)[:200] or None
    return Phase(where=where(place, cwd), iterations=None, wall_s=wall_s, source=text)


def arranged(
    found: dict[Spot, Phase], elsewhere: list[Phase], start_s: float, total_s: float
) -> tuple[Phase, ...]:
    """Every cell in the notebook's order; else the statements that matter, the longest first."""
    cells = defaultdict[str, list[Phase]](list)
    for spot, phase in found.items():
        cells[spot.cell].append(phase)
    shown = [*_notable(cells.pop("", []), total_s), *elsewhere]
    for file in sorted(cells, key=lambda file: (len(file), file)):
        parts = cells[file]
        lines = source(file).decode(errors="replace").strip().splitlines()
        cell = Phase(
            where=Path(file).name,
            iterations=None,
            wall_s=sum(part.wall_s for part in parts),
            source="".join(lines[:1])[:200] or None,
            parts=tuple(_notable(parts, total_s)) if len(parts) > 1 or parts[0].iterations else (),
            ram_bytes=max(part.ram_bytes or 0 for part in parts) or None,
            sets_peak=any(part.sets_peak for part in parts),
        )
        shown.append(cell)
    rest_s = max(total_s - sum(phase.wall_s for phase in shown), 0)
    start = Phase(where="start-up", iterations=None, wall_s=min(max(start_s, 0), rest_s))
    other = Phase(where="other", iterations=None, wall_s=rest_s - start.wall_s)
    phases = [phase for phase in (start, *shown, other) if phase.wall_s > 0]
    return tuple(phases if cells else sorted(phases, key=lambda phase: -phase.wall_s))


def _notable(phases: list[Phase], total_s: float) -> list[Phase]:
    ranked = sorted(phases, key=lambda phase: -phase.wall_s)
    return [
        phase
        for rank, phase in enumerate(ranked)
        if phase.sets_peak
        or phase.iterations
        or (rank < 2 * MOST_PARTS and phase.wall_s >= LEAST_SHARE * total_s)
    ]


def spot_of(place: SourceLine) -> Spot:
    return Spot(place.file if Path(place.file).parent.name == CELLS_FOLDER else "", place)


def _with_candidates(phase: Phase, searches: dict[str, LoopRun]) -> Phase:
    if phase.where not in searches:
        return replace(phase, parts=tuple(_with_candidates(p, searches) for p in phase.parts))
    parts = [
        Phase(where=str(name)[:200], iterations=tasks, wall_s=share * phase.wall_s)
        for name, tasks, share in searches[phase.where].candidates
    ]
    return replace(phase, parts=tuple(parts))
