"""Items of unlike size, names that mislead, and how long a loop is sampled. On virtual time."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))  # The benchmark is not an installed package.

from benchmarks.traps.jobs import NAMES, SIZED


@pytest.mark.parametrize("name", [*SIZED, *NAMES])
def test_the_forecast_is_right_and_says_so(simulate, name):
    answer = simulate({**SIZED, **NAMES}[name])

    assert answer.is_right()
    assert (answer.method, answer.confidence) == ("leap", "high")


def test_the_largest_item_runs(simulate):
    answer = simulate("""
        seen = set()
        for text in ["x" * (10**6 if n == 1777 else 10) for n in range(3000)]:
            time.sleep(0.02)
            seen.add(len(text))
        check(10**6 in seen)
    """)

    assert answer.evidence.iterations_skipped > 2500


def test_a_largest_item_beyond_the_budget_is_worked_out_from_the_rest(simulate):
    answer = simulate("""
        sizes = [30000 if n == 1777 else 5 + n * 7 % 11 for n in range(3000)]
        for size in sizes:
            list(map(time.sleep, [0.003 * size]))
    """)

    assert answer.is_right()
    assert "largest_not_run" in answer.codes


def test_a_compiler_gets_the_function_as_written(simulate):
    answer = simulate("""
        def fast(function):
            check(function.__code__.co_names == ("range",))
            return function
        fast.__module__ = "numba.core.decorators"
        @fast
        def kernel():
            for n in range(3):
                pass
    """)

    assert answer.evidence.probes == 1


@pytest.mark.parametrize("chance", [0.03, 0.001])
def test_a_branch_of_chance_costs_what_it_does_on_average(simulate, chance):
    answer = simulate(f"""
        import random
        draws = random.Random(1)
        for step in range(10000):
            time.sleep(0.01)
            if draws.random() < {chance}:
                time.sleep({0.004 / chance})
    """)

    assert answer.wall_s.value == pytest.approx(140, rel=0.03)


def test_a_branch_on_a_hash_that_never_fired_is_named(simulate):
    answer = simulate("""
        import zlib
        for step in range(10000):
            time.sleep(0.01)
            if zlib.crc32(bytes(step)) % 4000 == 7:
                time.sleep(4)
    """)

    assert "unseen_branch" in answer.codes


STEADY = "for step in range(5000):\n    time.sleep(0.02)"
EPOCHS = "for epoch in range(30):\n    for step in range(400):\n        time.sleep(0.02)"


@pytest.mark.parametrize(
    ("source", "most_s"), [(STEADY, 3.5), (EPOCHS, 7.5)], ids=["flat", "nested"]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_steady_job_is_sampled_briefly(simulate, source, most_s, seed):
    answer = simulate(source, noise=0.05, seed=seed)

    assert answer.cost_s < most_s
    assert (answer.confidence, answer.is_right(within=0.06)) == ("high", True)


def test_an_uneven_job_is_sampled_for_longer(simulate):
    job = "import random\ndraw = random.Random(1).expovariate\n" + STEADY.replace(
        "0.02", "draw(50)"
    )
    answer = simulate(job)

    assert answer.cost_s > 8
    assert answer.is_right(within=0.08)


def test_a_loop_of_long_sleeps_is_counted(simulate):
    answer = simulate("for n in range(50):\n    time.sleep(30)")

    assert answer.is_right()


def test_a_poll_is_not_hurried(simulate):
    answer = simulate("import os\nwhile not os.path.exists('ready'):\n    time.sleep(30)")

    assert (answer.wall_s.value, answer.wall_s.low <= 60) == (None, True)


EARLY_STOPPING = """
    best, bad = 1e9, 0
    for epoch in range(2000):
        time.sleep(0.64)
        loss = max(60 - epoch, 1)
        best, bad = (loss, 0) if loss < best else (best, bad + 1)
        if bad >= 2:
            break
"""


def test_a_stop_that_was_seen_gives_the_likely_end_and_the_cap(simulate):
    answer = simulate(EARLY_STOPPING)

    assert answer.is_right()
    assert answer.early_stop.likely_s == answer.wall_s.value
    assert answer.early_stop.cap_s.value == pytest.approx(1280, rel=0.01)


def test_a_stop_that_was_not_seen_leaves_the_cap(simulate):
    answer = simulate(EARLY_STOPPING, budget=20)

    assert (answer.early_stop.likely_s, answer.early_stop.cap_s) == (None, answer.wall_s)
    assert answer.wall_s.value == pytest.approx(1280, rel=0.01)
    assert answer.holds()
