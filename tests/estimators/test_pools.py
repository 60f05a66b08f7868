"""Work handed to a pool of threads or processes."""

import random

import pytest

from forerun import ForerunError
from forerun.guest import files
from forerun.guest.costs import Span
from forerun.guest.pools.makespan import TaskCosts, spread_order
from forerun.guest.pools.task_sizes import size_table, task_costs

JOB = """
import concurrent.futures as futures, multiprocessing
def work(n):
    time.sleep({task_s})
    return n
def long(n):
    for step in range(5000):
        time.sleep(0.01)
    return n
if __name__ == "__main__":
    items = range({count})
    {call}
    check(len(results) == {count})
"""
POOL = "with multiprocessing.get_context('{}').Pool(4) as pool: results = "
PROCESSES = "with futures.ProcessPoolExecutor(4) as pool: results = "
THREADS = "with futures.ThreadPoolExecutor(4) as pool: results = "
SUBMITTED = "[pool.submit(work, n) for n in items]"
JOBLIB = "from joblib import Parallel, delayed; results = "
CALLS = {
    "map": POOL.format("fork") + "pool.map(work, items)",
    "spawned starmap": POOL.format("spawn") + "pool.starmap(work, zip(items))",
    "imap": POOL.format("fork") + "[r for r in pool.imap_unordered(work, iter(items))]",
    "apply_async": POOL.format("fork")
    + "[r.get() for r in [pool.apply_async(work, (n,)) for n in items]]",
    "map_async": POOL.format("fork") + "pool.map_async(work, items).get()",
    "executor's map": PROCESSES + "list(pool.map(work, items))",
    "as_completed": PROCESSES + f"[f.result() for f in futures.as_completed({SUBMITTED})]",
    "never asked for": THREADS + SUBMITTED,
    "joblib": JOBLIB + "Parallel(4)(delayed(work)(n) for n in items)",
}


@pytest.mark.timing
@pytest.mark.parametrize("call", CALLS)
def test_many_tasks_are_sampled(predict, call):
    if "joblib" in call:
        pytest.importorskip("joblib")

    answer = predict(JOB.format(task_s=0.1, count=4000, call=CALLS[call]), budget=5)

    assert answer.is_about(100)
    assert answer.evidence.iterations_skipped > 3000


@pytest.mark.timing
def test_spawned_workers_leap_in_every_python(predict, python):
    job = JOB.format(task_s=0, count=5, call=CALLS["spawned starmap"].replace("work", "long"))

    assert predict(job, python=python, budget=10).is_about(100)


@pytest.mark.timing
@pytest.mark.parametrize("call", ["as_completed", "joblib"])
def test_a_few_long_tasks_leap_inside_and_queue_for_workers(predict, call):
    if "joblib" in call:
        pytest.importorskip("joblib")
    job = JOB.format(task_s=0, count=5, call=CALLS[call].replace("work", "long"))

    assert predict(job, budget=10).is_about(100)


@pytest.mark.timing
def test_tasks_that_grow_along_the_list(predict):
    job = JOB.format(task_s="n / 20000", count=4000, call=CALLS["executor's map"])

    assert predict(job, budget=5).is_about(100)


@pytest.mark.timing
def test_tiny_tasks_are_timed_in_blocks(predict):
    job = JOB.format(task_s=0, count=3_000_000, call=CALLS["map"]).replace("time.sleep(0)", "pass")

    assert predict(job, budget=20).iterations()["job.py:12"] == 3_000_000


@pytest.mark.timing
def test_a_short_call_gives_its_true_results_in_order(predict):
    call = CALLS["as_completed"] + "; check(sorted(results) == list(items))\n    "
    call += CALLS["map"] + "; check(results == list(items))"

    assert predict(JOB.format(task_s=0.001, count=60, call=call), budget=20).method == "complete"


@pytest.mark.timing
def test_tasks_that_start_pythons(predict, tmp_path):
    (tmp_path / "child.py").write_text("import time\nfor _ in range(5000): time.sleep(0.01)")
    answer = predict("""
        import subprocess
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool:
            pool.map(subprocess.run, [[sys.executable, "child.py"]] * 40)
    """, budget=8)  # fmt: skip

    assert answer.is_about(1000)


@pytest.mark.timing
@pytest.mark.parametrize(("keep", "low_mib", "high_mib"), [("r", 1900, 2400), ("len(r)", 0, 200)])
def test_results_count_as_memory_where_the_job_keeps_them(predict, keep, low_mib, high_mib):
    answer = predict(f"""
        import multiprocessing
        def work(n):
            time.sleep(0.05)
            return b"x" * 2**20
        with multiprocessing.get_context("fork").Pool(2) as pool:
            kept = [{keep} for r in pool.imap(work, range(2000))]
        time.sleep(0.3)
    """, budget=5)  # fmt: skip

    assert low_mib < answer.ram_mib < high_mib


@pytest.mark.timing
def test_a_worker_that_keeps_something_from_each_task_grows(predict):
    answer = predict("""
        import multiprocessing
        kept = []
        def work(n):
            time.sleep(0.03)
            kept.append(b"x" * 2**20)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(3000))
    """, budget=10)  # fmt: skip

    assert 2400 < answer.ram_mib < 3600


@pytest.mark.timing
def test_a_result_that_stands_in_has_its_own_tasks_arguments(predict):
    answer = predict("""
        import itertools, multiprocessing
        def work(size, seed):
            time.sleep(0.1)
            return {"size": size, "seed": seed, "score": 0.5}
        grid = list(itertools.product(range(100, 140), range(50)))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            rows = pool.starmap(work, grid)
        check([(row["size"], row["seed"]) for row in rows] == grid)
    """, budget=5)  # fmt: skip

    assert answer.is_about(100)


@pytest.mark.timing
def test_a_loop_after_a_pool_is_not_held_by_its_idle_workers(predict):
    pytest.importorskip("joblib")
    call = CALLS["joblib"] + "; long(0)"

    assert predict(JOB.format(task_s=0.1, count=4000, call=call), budget=10).is_about(150)


@pytest.mark.timing
def test_files_that_skipped_tasks_would_write_leave_a_lower_bound(predict):
    answer = predict("""
        import glob, multiprocessing, pathlib
        def work(n):
            time.sleep(0.1)
            pathlib.Path(f"{n}.part").write_text("x")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(2000))
        for name in glob.glob("*.part"):
            open(name).read()
    """, budget=5)  # fmt: skip

    assert answer.wall_s.value is None
    assert "short_file" in answer.codes


@pytest.mark.timing
def test_a_search_that_may_stop_at_any_result_is_not_sampled(predict):
    answer = predict("""
        import multiprocessing
        def work(n):
            time.sleep(0.05)
            return n
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for found in pool.imap(work, range(5000)):
                if found == 17:
                    break
    """, budget=10)  # fmt: skip

    assert answer.method == "complete"


@pytest.mark.timing
def test_a_task_that_the_job_feeds_is_not_held_back_for_ever(predict):
    answer = predict("""
        import concurrent.futures, queue
        asked, answered = queue.Queue(), queue.Queue()
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            echo = pool.submit(lambda: answered.put(asked.get()) or "done")
            asked.put(7)
            check(answered.get() == 7 and echo.result() == "done")
    """, budget=10)  # fmt: skip

    assert answer.method == "complete"


@pytest.mark.timing
def test_a_failing_task_is_the_jobs_own_error(predict):
    with pytest.raises(ForerunError, match="ZeroDivisionError"):
        predict(JOB.format(task_s="1 / 0", count=50, call=CALLS["as_completed"]), budget=10)


@pytest.mark.parametrize("count", [1, 2, 7, 64, 90, 1000])
def test_the_spread_order_visits_each_task_once(count):
    assert sorted(spread_order(count)) == list(range(count))


def test_the_makespan_follows_the_order_and_the_chunks():
    profile = TaskCosts([Span(n, 1, cost) for n, cost in enumerate([1, 1, 1, 9])], 4)

    assert profile.makespan_s(workers=2, chunk=1, dispatch_s=0) == 10
    assert profile.makespan_s(workers=4, chunk=3, dispatch_s=0.5) == 9.5
    assert profile.error == 0


def sized_costs(sizes, cost_of, picks):
    table = size_table(sizes)
    alone = {at: cost_of(sizes[at]) for at in table.largest}
    samples = [Span(at, 1, cost_of(sizes[at])) for at in picks if at not in alone]
    return task_costs(samples, alone, len(sizes), table)


@pytest.mark.parametrize("cost_of", [lambda n: 0.01 + n / 1e3, lambda n: n**2 / 1e5, lambda n: 1])
def test_costs_follow_the_sizes_that_explain_them(cost_of):
    chance = random.Random(0)
    sizes = [chance.lognormvariate(3, 1.5) for _ in range(2000)]

    costs = sized_costs(sizes, cost_of, range(0, 2000, 100))

    assert costs.total_s == pytest.approx(sum(map(cost_of, sizes)), rel=0.03)


def test_names_are_sized_by_the_files_that_the_tasks_opened(tmp_path):
    names = [f"f{n}" for n in range(300)]
    for name in names:
        (tmp_path / f"{name}.csv").write_bytes(bytes(9000 if name == "f3" else 10))
    files.add_opened((f"{tmp_path}/f150.csv", f"{tmp_path}/f200.csv"))

    assert size_table([(print, (name,), {}) for name in names], [150, 200]).largest == (3,)


def test_a_huge_task_sets_the_end_and_stands_for_no_other():
    sizes = [1.0] * 20_000
    sizes[15_001] = 1e5

    costs = sized_costs(sizes, lambda size: size, [0, 5000, 15_000])

    assert costs.total_s == pytest.approx(sum(sizes))
    assert costs.makespan_s(workers=10, chunk=1, dispatch_s=0) == pytest.approx(1500.1 + 1e5)


@pytest.mark.timing
@pytest.mark.parametrize("call", ["map", "as_completed"])
def test_one_huge_file_among_many_is_counted(predict, tmp_path, call):
    (tmp_path / "in").mkdir()
    for n in range(800):
        (tmp_path / "in" / f"f{n}").write_bytes(b"x" * (20_000 if n == 3 else 10))
    work = "def work(name):\n    for _ in open('in/' + name).read()[::10]: time.sleep(0.1)\n"
    job = JOB.format(task_s=0, count=800, call=CALLS[call]).replace("def long", work + "def long")

    answer = predict(job.replace("range(800)", "[f'f{n}' for n in range(800)]"), budget=10)

    assert answer.is_about(200 + (4.9 if call == "map" else 0))
