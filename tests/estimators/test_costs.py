"""The arithmetic of skipped iterations, on numbers worked out in advance."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.guest.costs import Gap, PeriodicBranch, Shape, Span, project


def sampled(cost, ran, total):
    """One span for each iteration in `ran`, the gaps between them, and what those truly cost."""
    ran = sorted(set(ran))
    edges = zip(ran, [*ran[1:], total], strict=True)
    gaps = [Gap(a + 1, b - a - 1) for a, b in edges if b > a + 1]
    truth = sum(map(cost, set(range(total)) - set(ran)))
    return [Span(n, 1, cost(n)) for n in ran], gaps, truth


STATIONS = [*range(12), 250, 251, 500, 501, 750, 751, 998, 999]


@pytest.mark.parametrize(
    ("cost", "shape", "tolerance"),
    [
        (lambda n: 4 if n < 3 else 0.02, Shape(), 0),
        (lambda n: 1 + n, Shape(), 0.001),
        (lambda n: 1000 - n, Shape(), 0.001),
        (lambda n: n * n, Shape(), 0.04),
        (lambda n: 0.1 if n == 999 else 1, Shape(ragged_at=999), 0),
        (lambda n: 30 if n == 500 else 1, Shape(), 0),
        (lambda n: 9 if n >= 750 else 1, Shape(flips=(750,)), 0),
        (
            lambda n: 1 + 2 * (n % 10 == 0) + 50 * (n % 125 == 0),
            Shape((PeriodicBranch(0, 1, 125), PeriodicBranch(0, 1, 10))),
            0,
        ),
    ],
    ids=["warm-up", "rising", "falling", "square", "partial", "pause", "regime", "branches"],
)
def test_gaps_cost_what_they_would_have(cost, shape, tolerance):
    spans, gaps, truth = sampled(cost, STATIONS, 1000)

    assert project(spans, gaps, shape).cost == pytest.approx(truth, rel=tolerance or 1e-9)


def test_a_slope_is_not_extended_past_the_samples():
    spans, gaps, _ = sampled(lambda n: 20 - n, range(10), 1000)

    assert 11 * 990 <= project(spans, gaps, Shape()).cost <= 20 * 990


def test_a_pause_and_uneven_samples_widen_the_range():
    even = project(*sampled(lambda n: 1, STATIONS, 1000)[:2], Shape())
    paused = project(*sampled(lambda n: 30 if n == 500 else 1, STATIONS, 1000)[:2], Shape())
    uneven = project(*sampled(lambda n: 1 + n // 250 % 2, STATIONS, 1000)[:2], Shape())

    assert (even.under, even.over) == (0, 0)
    assert paused.under == 0 < paused.over
    assert min(uneven.under, uneven.over) > 0


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(-99, 99), st.integers(1, 9), st.integers(10, 50), st.integers(0, 99))
def test_a_periodic_branch_counts_and_finds_its_firings(base, step, modulus, start):
    periodic = PeriodicBranch(base, step, modulus)
    fired = [
        n
        for n in range(start, start + 200)
        if any((base + step * n - back) % modulus == 0 for back in range(step))
    ]

    assert periodic.fires(start, 200) == len(fired)
    assert periodic.next_fire(start) == fired[0]
