"""From a trace to the whole job's peak memory: what was seen, plus what skipped work would hold."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from forerun.domain.measurement import Sample
from forerun.domain.units import MIB
from forerun.estimators.leap.trace import LoopRun, SourceLine, Trace
from forerun.guest.events import PoolRun, Stride

WINDOWS = 3
WINDOWS_AGREE = 1.6  # the fastest growth over the slowest
LEAST_GROWTH_BYTES = MIB  # in each window; an allocator wanders by less
FAINT_GROWTH_BYTES = MIB // 4  # that much is enough for the safe limit
MOST_COPIES = 2  # that later steps may make of a store
OVER_WANDER = 1.5  # growth over the most that the level also went up and came down by
LEAST_COPIED_BYTES = MIB // 4
ITEMS_EXPLAIN = 0.93  # of the growth; below that, the holes between them in the heap count too
MOST_KEPT = 0.4  # of the peak; the largest blocks always go back
MOST_HIDDEN = 4.0  # how many times its own size an item may cost, with its parts and its holes
NOWHERE = SourceLine("", 0)


class Unseen(NamedTuple):
    """Memory that the real job would hold for a while, and the probe did not."""

    from_s: float
    to_s: float
    size_bytes: float
    place: SourceLine
    opaque: bool = False  # known only from the level's rise, not from items that were kept
    possible: bool = False  # not established, so it counts for the safe limit alone


@dataclass(frozen=True)
class Peak:
    size_bytes: float
    unseen_bytes: float  # the part that is extrapolated
    opaque_bytes: float  # and the part of that which may level off
    grows_at: SourceLine | None
    possible_bytes: float = 0.0  # the peak with growth that is not established


def ram_peak(trace: Trace, samples: Sequence[Sample]) -> Peak:
    unseen: list[Unseen] = []
    wander_bytes: dict[SourceLine, int] = {}
    for loop in trace.loops():
        wander_bytes[loop.place] = max(wander_bytes.get(loop.place, 0), _wander_bytes(loop))
    for process in trace.processes():
        own: list[Unseen] = []
        for loop in process.loops:
            _gather(loop, own, lambda stride: stride.ram_bytes, samples, wander_bytes)
        unseen += own
        copies = [(at_s, added.held_bytes) for at_s, added in process.added if added.held_bytes]
        # A copy may be dropped at once, so only the largest is taken to last.
        for at_s, size_bytes in sorted(copies, key=lambda copy: copy[1])[-1:]:
            unseen.append(Unseen(min(at_s, samples[-1].at_s), math.inf, size_bytes, NOWHERE))
    unseen += _copied_by_forks(trace, samples) + _kept_by_heap(trace, samples)
    guests = [
        Unseen(p.own_from_s, max(p.to_s, p.answered_s) + 1, -p.own_bytes, NOWHERE)
        for p in trace.processes()
    ]
    seen = [(s.at_s, s.ram_bytes) for s in samples]
    peak = _peak(seen, [item for item in unseen if not item.possible], guests)
    return replace(peak, possible_bytes=_peak(seen, unseen, guests).size_bytes)


def tensor_growth_bytes(trace: Trace) -> Peak:
    """What skipped iterations would add on the GPU, by the framework's own count."""
    unseen: list[Unseen] = []
    for process in trace.processes():
        for loop in process.loops:
            _gather(loop, unseen, lambda stride: stride.tensor_bytes, None, {})
    return _peak([(item.from_s, 0) for item in unseen], unseen, [])


def _peak(seen: list[tuple[float, int]], unseen: list[Unseen], credits: list[Unseen]) -> Peak:
    changes = sorted(
        change
        for item in (*unseen, *credits)
        if item.to_s > item.from_s
        for change in ((item.from_s, item.size_bytes), (item.to_s, -item.size_bytes))
    )
    times_s = [at_s for at_s, _ in changes]
    totals = [0.0, *accumulate(size_bytes for _, size_bytes in changes)]
    peak_bytes, at_s = max(
        ((size_bytes + totals[bisect_right(times_s, at_s)], at_s) for at_s, size_bytes in seen),
        default=(0.0, 0.0),
    )
    alive = [item for item in unseen if item.from_s <= at_s < item.to_s]
    largest = max(alive, key=lambda item: item.size_bytes * (item.place != NOWHERE), default=None)
    return Peak(
        size_bytes=max(peak_bytes, 0),
        unseen_bytes=sum(item.size_bytes for item in alive),
        opaque_bytes=sum(item.size_bytes for item in alive if item.opaque),
        grows_at=largest and largest.place,
    )


def _gather(
    loop: LoopRun,
    unseen: list[Unseen],
    level: Callable[[Stride], int],
    samples: Sequence[Sample] | None,
    wander_bytes: Mapping[SourceLine, int],
) -> None:
    """Add this loop's unseen memory, after that of the loops inside it. No samples: the GPU."""
    inner: list[Unseen] = []
    for child in loop.inner:
        _gather(child, inner, level, samples, wander_bytes)
    unseen += inner
    if not loop.jumps:
        return
    fillings = loop.fillings if samples is not None else []
    unseen += [Unseen(f.from_s, f.freed_s, f.held_bytes, loop.place) for f in fillings]
    if loop.batch:
        unseen += _kept_by_workers(loop, loop.batch, samples) if samples else []
        return
    sure = [item for item in inner if not item.possible]
    levels = [
        level(stride)
        + sum(item.size_bytes for item in sure if item.from_s <= stride.to_s < item.to_s)
        - sum(j.filler_bytes for j in loop.jumps if j.at_s < stride.to_s and samples is not None)
        for stride in loop.strides
    ]
    strides, levels = _without_landings(loop.strides, levels)
    growth = partial(
        _steady_growth,
        strides,
        levels,
        enough=2 if inner else WINDOWS,
        least_bytes=OVER_WANDER * wander_bytes.get(loop.place, 0),
    )
    rate_bytes = growth(window_bytes=LEAST_GROWTH_BYTES, agree=WINDOWS_AGREE)
    skipped = sum(jump.gap.size for jump in loop.jumps)
    if not (rate_bytes or fillings):
        faint_bytes = growth(window_bytes=FAINT_GROWTH_BYTES, agree=WINDOWS_AGREE**2) * skipped
        unseen.append(
            Unseen(loop.jumps[-1].at_s, loop.to_s, faint_bytes, loop.place, possible=True)
        )
    filled_until_s = max((f.from_s for f in fillings), default=-math.inf)
    filled = sum(jump.gap.size for jump in loop.jumps if jump.at_s <= filled_until_s)
    explained_bytes = sum(f.asked_bytes for f in fillings)
    if samples is not None:
        explained_bytes += sum(max(jump.filler_bytes, 0) for jump in loop.jumps)
    if not rate_bytes and filled and len(levels) > 3:
        # Items are kept and the level rises, if unevenly, so they may be larger than they look.
        first = len(levels) // 4
        ran = sum(stride.size for stride in strides[first + 1 :])
        risen_bytes = (levels[-1] - levels[first]) * filled / ran
        hidden_bytes = min(risen_bytes, MOST_HIDDEN * explained_bytes) - explained_bytes
        if hidden_bytes > 0:
            span = fillings[-1].from_s, fillings[-1].freed_s
            unseen.append(Unseen(*span, hidden_bytes, loop.place, possible=True))
    if not rate_bytes or (filled and explained_bytes >= ITEMS_EXPLAIN * rate_bytes * filled):
        return
    # Something that we can't see into grows: a tensor's graph, a library's store, a heap's holes.
    grown_bytes = level(loop.strides[-1]) - level(loop.strides[0])
    freed_s = _release_time_s(loop, grown_bytes, samples) if samples else math.inf
    if loop.refilled:
        freed_s = min(freed_s, loop.strides[-1].to_s)
    each_bytes = max(rate_bytes - explained_bytes / skipped, 0)
    unseen += [
        Unseen(jump.at_s, freed_s, each_bytes * jump.gap.size, loop.place, opaque=True)
        for jump in loop.jumps
    ]
    if samples and not loop.refilled and grown_bytes > 0:
        # Samples fall short of a brief peak, so a part of a copy counts as a whole one.
        copies = min(math.ceil(_later_rise_bytes(loop, samples) / grown_bytes - 0.3), MOST_COPIES)
        copied_bytes = copies * each_bytes * skipped
        unseen.append(Unseen(loop.to_s, freed_s, copied_bytes, loop.place, possible=True))


def _later_rise_bytes(loop: LoopRun, samples: Sequence[Sample]) -> float:
    """What the job takes after the loop may be a copy of what the loop kept."""
    before = [sample.ram_bytes for sample in samples if sample.at_s <= loop.to_s]
    later = [sample.ram_bytes for sample in samples if sample.at_s > loop.to_s]
    return max(max(later, default=0) - max(before[-2:], default=math.inf), 0)


def _kept_by_workers(loop: LoopRun, batch: PoolRun, samples: Sequence[Sample]) -> list[Unseen]:
    """What tasks leave behind, apart from their results: a cache, or rows of a shared array."""
    strides, (jump,) = loop.strides, loop.jumps
    marks = [
        next(s for s in strides if s.start + s.size >= share * jump.gap.start)
        for share in (0.3, 0.65, 1)
    ]
    steps = [
        (b.ram_bytes - a.ram_bytes, b.start + b.size - a.start - a.size) for a, b in pairwise(marks)
    ]
    if min(grown_bytes for grown_bytes, _ in steps) < max(LEAST_GROWTH_BYTES, _wander_bytes(loop)):
        return []
    size_bytes = min(grown_bytes / tasks for grown_bytes, tasks in steps) * jump.gap.size
    if batch.room_bytes is not None:
        size_bytes = min(size_bytes, batch.room_bytes)
    freed_s = _release_time_s(loop, marks[-1].ram_bytes - marks[0].ram_bytes, samples)
    return [Unseen(jump.at_s, freed_s, size_bytes, loop.place, opaque=True)]


def _without_landings(
    strides: list[Stride], levels: list[float]
) -> tuple[list[Stride], list[float]]:
    """The first write after a jump brings in a whole huge page, which is no measure of growth."""
    landed = [False, *(b.start > a.start + a.size for a, b in pairwise(strides))]
    if 4 * sum(s.size * flag for s, flag in zip(strides, landed, strict=True)) > sum(
        stride.size for stride in strides
    ):
        return strides, levels
    changes = [levels[0], *(b - a for a, b in pairwise(levels))]
    kept = [n for n, flag in enumerate(landed) if not flag]
    return [strides[n] for n in kept], list(accumulate(changes[n] for n in kept))


def _wander_bytes(loop: LoopRun) -> int:
    """An allocator keeps freed memory for a while, and by chance that can look like growth."""
    levels = [stride.ram_bytes for stride in loop.strides[:-1]]  # The last may tidy up.
    before, after = accumulate(levels, min), reversed(list(accumulate(reversed(levels), min)))
    return max((x - max(a, b) for x, a, b in zip(levels, before, after, strict=True)), default=0)


def _steady_growth(
    strides: list[Stride],
    levels: list[float],
    *,
    enough: int,
    least_bytes: float,
    window_bytes: int,
    agree: float,
) -> float:
    """Bytes an iteration, where successive windows agree on it; else 0."""
    ran = list(accumulate(stride.size for stride in strides))
    first = len(strides) // 4  # Caches and allocators fill at first.
    windows = min(WINDOWS, len(strides) - 1 - first)
    if windows < enough or levels[-1] - levels[first] < least_bytes:
        return 0.0
    edges = [first + (len(strides) - 1 - first) * n // windows for n in range(windows + 1)]
    if any(levels[b] - levels[a] < window_bytes for a, b in pairwise(edges)):
        return 0.0
    rates = [(levels[b] - levels[a]) / (ran[b] - ran[a]) for a, b in pairwise(edges)]
    if max(rates) > agree * min(rates):
        return 0.0
    return (levels[-1] - levels[first]) / (ran[-1] - ran[first])


def _release_time_s(loop: LoopRun, grown_bytes: float, samples: Sequence[Sample]) -> float:
    """When the growth that we did see was given back; the rest would go with it."""
    before = [sample.ram_bytes for sample in samples if sample.at_s <= loop.strides[-1].to_s]
    floor_bytes = min(before[-3:], default=0) - 0.6 * grown_bytes
    later = (
        s.at_s for s in samples if s.at_s > loop.strides[-1].to_s and s.ram_bytes < floor_bytes
    )
    return next(later, math.inf)


def _kept_by_heap(trace: Trace, samples: Sequence[Sample]) -> list[Unseen]:
    """Whether freed memory goes back to the system hangs on the heap's layout, which varies.

    A process reuses what it has kept, but a pool's workers can't, so theirs may come on top.
    """
    from_s = min((p.from_s for p in trace.processes() if p.runs_tasks), default=-math.inf)
    before = [sample.ram_bytes for sample in samples if sample.at_s < from_s]
    if not before:
        return []
    freed_bytes = max(before) - min(before[before.index(max(before)) :])
    most_bytes = MOST_KEPT * max(sample.ram_bytes for sample in samples)
    return [Unseen(from_s, math.inf, min(freed_bytes, most_bytes), NOWHERE, possible=True)]


def _copied_by_forks(trace: Trace, samples: Sequence[Sample]) -> list[Unseen]:
    """Forks copy the pages that they read objects from, until none is shared any more."""
    found: list[Unseen] = []
    in_children = {x for p in trace.processes() for child in p.children for x in child.all_loops()}
    for loop in (loop for loop in trace.leapt() if not loop.in_task):
        # A loader starts its workers in the first stride and ends them in the last.
        steady = loop.strides[1:-1]
        from_s, to_s = (steady[0].from_s, steady[-1].to_s) if steady else (0, 0)
        during = [s for s in samples if from_s <= s.at_s <= to_s and s.copy_on_write_bytes]
        is_brief = len(during) < 4 * WINDOWS  # too brief to show that the copying is steady
        if is_brief and (len(during) < WINDOWS or loop not in in_children):
            continue
        during = during[len(during) // 4 :]  # A new fork copies much that it never will again.
        edges = [during[(len(during) - 1) * n // WINDOWS] for n in range(WINDOWS + 1)]
        pairs = list(pairwise(edges))
        copied = [a.copy_on_write_bytes - b.copy_on_write_bytes for a, b in pairs]
        grown = [b.ram_bytes - a.ram_bytes for a, b in pairs]
        is_steady = min(copied + grown) >= LEAST_COPIED_BYTES and max(copied) <= 3 * min(copied)
        is_possible = loop in in_children and min(sum(copied), sum(grown)) >= 2 * LEAST_COPIED_BYTES
        if not (is_steady or is_possible):
            continue
        ran = sum(stride.size for stride in steady if stride.to_s > during[0].at_s)
        wanted_bytes = sum(copied) * sum(jump.gap.size for jump in loop.jumps) / max(ran, 1)
        size_bytes = min(wanted_bytes, edges[-1].copy_on_write_bytes)
        span = edges[-1].at_s, edges[-1].at_s + 1e-6
        found.append(Unseen(*span, size_bytes, loop.place, possible=is_brief or not is_steady))
    return sorted(found, key=lambda item: (not item.possible, item.size_bytes))[-1:]
