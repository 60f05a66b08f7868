"""Find later loops that walk only what a leaping loop really made.

A queue, a database or a string can't be padded, and shows no shortfall. But a loop over its
contents is then exactly as long as the number of iterations that ran, or a small multiple.
"""

from collections import Counter
from collections.abc import Iterator

from forerun.estimators.leap.trace import LoopRun, SourceLine, Trace

LEAST_RUN = 12  # smaller counts meet by chance
MOST_PER_ITERATION = 8


def echoed(trace: Trace) -> list[SourceLine]:
    """The loops that have to run whole for what follows them to have its true length."""
    found: dict[SourceLine, None] = {}
    loops = [loop for loop in trace.loops() if loop.counted]
    for outer in (loop for process in trace.processes() for loop in process.loops):
        family = list(_with_leapers(outer, ()))
        ran: Counter[tuple[SourceLine, tuple[SourceLine, ...]]] = Counter()
        for loop, leapers in family:
            if leapers and loop.counted and not loop.in_task:
                ran[loop.place, leapers] += loop.iterations - sum(j.gap.size for j in loop.jumps)
        if not ran:
            continue
        # A last evaluation is as long as those before it, by no fault of the leap.
        familiar = {loop.iterations for loop in loops if loop.from_s < outer.to_s}
        later = {x.bound or x.iterations for x in loops if x.from_s >= outer.to_s and not x.foreign}
        later -= familiar
        for (_, leapers), count in ran.items():
            if count >= LEAST_RUN and later & _echoes(count):
                found.update(dict.fromkeys(leapers))
    return list(found)


def _echoes(count: int) -> set[int]:
    """One more or less allows for a header line, or the last test of a `while`."""
    return {count - 1, count + 1, *range(count, count * MOST_PER_ITERATION + 1, count)}


def _with_leapers(
    loop: LoopRun, leapers: tuple[SourceLine, ...]
) -> Iterator[tuple[LoopRun, tuple[SourceLine, ...]]]:
    """Each loop of a nest, with those at or around it that leapt."""
    leapers += (loop.place,) * bool(loop.jumps)
    yield loop, leapers
    for inner in loop.inner:
        yield from _with_leapers(inner, leapers)
