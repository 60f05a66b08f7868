"""Cost that hangs on what earlier iterations left behind. All on virtual time."""

import sys
import tracemalloc
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))  # The benchmark is not an installed package.

from benchmarks.traps.jobs import CARRIED, COUNTER, DATABASE, INSERT, NOT_CARRIED, ROWS, job


@pytest.mark.parametrize("name", CARRIED)
def test_state_that_a_jump_carries_keeps_confidence_high(simulate, name):
    answer = simulate(CARRIED[name])

    assert answer.is_right()
    assert answer.confidence == "high"


@pytest.mark.parametrize("name", NOT_CARRIED)
def test_a_trend_that_jumps_do_not_carry_is_extended(simulate, name):
    answer = simulate(NOT_CARRIED[name])

    assert answer.is_right()
    assert "trend_extended" in answer.codes


@pytest.mark.parametrize(
    "source",
    [
        job(COUNTER, "pass", "400 * 1.01 ** next(calls)", 400),
        job("pop = [0] * 1000", "pop.extend([0] * (len(pop) // 100))", "len(pop) / 2", 400),
    ],
    ids=["unseen", "list"],
)
def test_growth_by_a_factor(simulate, source):
    answer = simulate(source)

    assert answer.is_right(within=0.08)
    assert answer.holds()


def test_the_warning_names_the_store(simulate):
    assert "`db`" in simulate(NOT_CARRIED["table"]).warnings[0].message


def test_a_trend_lost_in_noise_widens_the_range_of_a_loop_that_reads_its_store(simulate):
    answer = simulate(NOT_CARRIED["table, faintly"], noise=0.1)

    assert answer.holds()
    assert answer.confidence != "high"


def test_a_store_that_is_only_written_raises_no_doubt(simulate):
    answer = simulate(job(DATABASE, INSERT, 400, after="db.commit()"), noise=0.05)

    assert (answer.confidence, answer.is_right(within=0.08)) == ("high", True)


@pytest.mark.parametrize(
    ("setup", "change", "size"),
    [(DATABASE, INSERT, ROWS), ("import queue\nq = queue.Queue()", "q.put(i)", "q.qsize()")],
    ids=["table", "queue"],
)
def test_a_later_step_on_a_store_left_short_is_within_the_range(simulate, setup, change, size):
    answer = simulate(job(setup, change, 1000, after=f"time.sleep({size} * 0.03)"))

    assert answer.holds()
    assert "state_not_carried" in answer.codes


def test_such_a_loop_runs_whole_where_the_budget_allows(simulate):
    answer = simulate(job(DATABASE, INSERT, 160, after=f"time.sleep({ROWS} * 0.01)"))

    assert (answer.evidence.probes, answer.confidence, answer.is_right()) == (2, "high", True)


def test_a_step_between_two_stations_is_within_the_range(simulate):
    answer = simulate(job("", "pass", "[160, 2000][i // 4900]", 5000))

    assert answer.holds()
    assert "uneven" in answer.codes


def test_an_agent_that_learns_is_not_vouched_for(simulate, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", object())
    answer = simulate("""
        for episode in range(600):
            done, steps = False, iter(range(20))
            while not done:
                time.sleep(0.002)
                done = next(steps, None) is None
    """)

    assert (answer.confidence, "learning_agent" in answer.codes) == ("low", True)
    assert answer.wall_s.high > 9 * answer.wall_s.value


def test_a_store_that_slows_all_at_once_is_not_vouched_for(simulate):
    assert simulate(job(DATABASE, INSERT, f"400 * (1 + {ROWS} // 1500)")).confidence != "high"


def test_a_branch_on_a_store_left_short_is_named(simulate):
    change = "q.put(i)\nif q.qsize() > 1500:\n    time.sleep(1)"

    assert "unseen_branch" in simulate(job("import queue\nq = queue.Queue()", change, 400)).codes


@pytest.mark.parametrize("slow_calls", [40, 42])
def test_a_warm_up_may_outlast_the_first_jumps(simulate, slow_calls):
    answer = simulate(job(COUNTER, "pass", f"1000 if next(calls) < {slow_calls} else 160", 20000))

    assert answer.is_right()


def test_a_cost_that_falls_during_a_long_wait_for_an_exit(simulate):
    answer = simulate("""
        pairs = dict.fromkeys(range(30000), 0)
        for i in range(30000):
            if not pairs:
                break
            pairs.popitem()
            time.sleep(0.001 + 8 / (100 + i))
    """)

    assert answer.is_right(within=0.06)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="later Pythons lose nothing by a dict")
def test_an_object_keeps_its_fast_attributes(simulate):
    answer = simulate("""
        import gc
        class Particle:
            def __init__(self): self.steps = 0
        particle = Particle()
        for step in range(6000):
            particle.steps += 1
            time.sleep(0.01)
        check(particle.steps == 6000 and dict not in map(type, gc.get_referents(particle)))
    """)

    assert answer.is_right()


@pytest.mark.timing
def test_a_trend_within_the_tasks_of_a_pool(predict):
    answer = predict("""
        import concurrent.futures, itertools
        def task(_):
            calls = itertools.count()
            for n in range(1000):
                time.sleep(0.004 + next(calls) * 2e-4)
        with concurrent.futures.ProcessPoolExecutor(2) as pool:
            list(pool.map(task, range(2)))
    """, budget=20)  # fmt: skip

    assert answer.wall_s.value == pytest.approx(104, rel=0.15)
    assert "trend_extended" in answer.codes


def test_keys_drawn_from_a_pool_do_not_grow_with_the_loop(simulate):
    answer = simulate("""
        import random
        draws, totals = random.Random(0), {}
        for row in range(40000):
            totals[draws.randrange(3000)] = row
            time.sleep(0.005)
        for user in totals:
            time.sleep(0.01)
    """)

    assert answer.is_right(within=0.06)


def test_a_count_behind_a_continue_is_not_replayed(simulate):
    answer = simulate("""
        kept = 0
        for row in range(8000):
            time.sleep(0.01)
            if row % 4:
                continue
            kept = kept + 1
        check(1900 < kept < 2100)
    """)

    assert answer.is_right()


@pytest.mark.parametrize(
    ("keep", "blocks"),
    [
        ("kept.append(block)", 2000),
        ("by_step[step] = block", 2000),
        ("kept.append(block); del kept[:-200]", 200),
        ("kept.append(block); kept = kept[-200:]", 200),
        ("kept.append(block); del kept[:-900]", 900),
    ],
)
def test_memory_of_a_loop_too_slow_to_fill_its_buffer(simulate, request, keep, blocks):
    tracemalloc.start()
    request.addfinalizer(tracemalloc.stop)
    answer = simulate(f"""
        kept, by_step = [], {{}}
        for step in range(2000):
            block = bytes(2**18)
            {keep}
            time.sleep(0.2)
    """)

    assert answer.ram_mib == pytest.approx(blocks / 4, rel=0.1)


@pytest.mark.parametrize(("step_s", "count"), [(0.1, 600), (0.5, 1000), (1, 200)])
def test_a_faint_trend_in_slow_steps_is_not_missed(simulate, step_s, count):
    change = f"time.sleep({step_s} * (1 + 4 * next(calls) / {count}))"
    answer = simulate(job(COUNTER, change, 0, count), noise=0.01)

    assert answer.holds()
    assert answer.confidence != "high"


def test_a_variable_shared_with_an_inner_function_moves_once(simulate):
    answer = simulate("""
        def main():
            done = 0
            def report():
                return done
            for step in range(6000):
                time.sleep(0.01)
                done += 1
            check(report() == 6000)
        main()
    """)

    assert answer.is_right()
