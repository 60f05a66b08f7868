"""Traces with fixed times, and the totals that they must give."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from forerun.domain.measurement import Sample
from forerun.estimators.leap.memory import ram_peak
from forerun.estimators.leap.self_check import findings, start_up_waits_s
from forerun.estimators.leap.timeline import Tally, tally
from forerun.estimators.leap.trace import Jump, LoopRun, ProcessRun, SourceLine, Trace
from forerun.guest.costs import Gap
from forerun.guest.events import Stride

MIB = 2**20
OUTER, INNER = SourceLine("job.py", 1), SourceLine("job.py", 2)


def loop(place, from_s, step_s, ran, skipped, ram_mib=None, inner=()):
    strides = [
        Stride(
            n,
            1,
            from_s + n * step_s,
            from_s + (n + 1) * step_s,
            step_s,
            (ram_mib or [0] * ran)[n] * MIB,
        )
        for n in range(ran)
    ]
    to_s = strides[-1].to_s
    return LoopRun(
        place,
        from_s,
        to_s,
        iterations=ran + skipped,
        strides=strides,
        jumps=[Jump(Gap(ran, skipped), to_s)],
        inner=list(inner),
    )


def process(*loops, children=()):
    return ProcessRun(loops[0].from_s, loops[-1].to_s, loops=list(loops), children=list(children))


def sample(at_s, cpu_s=0, ram_mib=0):
    return Sample(
        at_s=at_s,
        cpu_s=cpu_s,
        cpu_wait_s=0,
        ram_bytes=ram_mib * MIB,
        copy_on_write_bytes=0,
        written_bytes=0,
    )


def test_inner_leaps_count_in_each_skipped_outer_iteration():
    inner = [loop(INNER, epoch * 5, 1, ran=4, skipped=96) for epoch in range(3)]
    trace = Trace([process(loop(OUTER, 0, 5, ran=3, skipped=7, inner=inner))])

    total = tally(trace, [sample(0), sample(15, cpu_s=30)], 15)

    assert 15 + total.extra.wall_s == pytest.approx(10 * 101)
    assert 30 + total.extra.cpu_s == pytest.approx(2 * 10 * 101)
    assert total.wall_s[OUTER, INNER] == pytest.approx(1000)
    assert total.iterations[OUTER, INNER] == pytest.approx(1000)


@pytest.mark.parametrize(("second_from_s", "extra_s"), [(4, 96 + 46), (0, 96)])
def test_processes_add_up_in_turn_but_not_side_by_side(second_from_s, extra_s):
    first, second = loop(OUTER, 0, 1, 4, 96), loop(OUTER, second_from_s, 1, 4, 46)

    total = tally(Trace([process(first), process(second)]), [], 8)

    assert total.extra.wall_s == pytest.approx(extra_s)


@pytest.mark.parametrize(
    ("ram_mib", "peak_mib"),
    [
        ([100, 110, 120, 130, 140, 150, 160, 170], 170 + 100 * 10),
        ([100, 140, 160, 166, 169, 170, 170, 170], 170),
        ([100, 100, 100, 100, 170, 170, 170, 170], 170),
    ],
    ids=["steady", "levelling", "one step"],
)
def test_only_steady_growth_is_extrapolated(ram_mib, peak_mib):
    trace = Trace([process(loop(OUTER, 0, 1, 8, 100, ram_mib))])
    samples = [sample(n + 1, ram_mib=size) for n, size in enumerate(ram_mib)]

    assert ram_peak(trace, samples).size_bytes == pytest.approx(peak_mib * MIB)


@pytest.mark.parametrize(("step_mib", "grows"), [(8, False), (40, True)])
def test_growth_within_the_allocators_wander_is_chance(step_mib, grows):
    wandering = loop(INNER, 0, 1, 8, 100, [650, 697, 650, 701, 685, 650, 650, 650])
    rising = loop(INNER, 8, 1, 8, 100, [650 + step_mib * n for n in range(8)])

    peak = ram_peak(Trace([process(wandering), process(rising)]), [sample(17, ram_mib=700)])

    assert (peak.unseen_bytes > 0) == grows


@pytest.mark.parametrize(
    ("cpu_s", "wait_s", "read_mib", "lost_s"),
    [(2, 0, 900, (0, 8)), (2, 8, 0, (8, 0)), (2, 0, 0, (0, 0)), (10, 0, 900, (0, 0))],
    ids=["cold", "busy", "asleep", "working"],
)
def test_a_start_that_waited_is_told_from_one_that_slept_or_worked(cpu_s, wait_s, read_mib, lost_s):
    samples = [sample(0), replace(sample(10, cpu_s), cpu_wait_s=wait_s), sample(14, cpu_s + 4)]
    seen = SimpleNamespace(disk_read_bytes=read_mib * MIB)
    trace = Trace([process(loop(OUTER, 10, 1, 4, 6))])

    outcome = SimpleNamespace(samples=samples, measurement=seen)

    assert start_up_waits_s(trace, outcome) == pytest.approx(lost_s)
    codes = [x.doubt.notice.code for x in findings(trace, outcome, Tally(), 20, Path()) if x.doubt]
    assert codes == ["slow_start"] * any(lost_s)
