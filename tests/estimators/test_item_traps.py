"""Items of unlike size, names that mislead, and how long a loop is sampled. On virtual time."""

import pytest

FILES = """
import glob, os, pathlib
os.mkdir("in")
for n in range(300):
    with open(f"in/{n:04}.txt", "w") as file:
        file.truncate(3_000_000 if n == 133 else 1000 + n % 7)
"""
SIZED = {
    "paths": FILES
    + "for p in sorted(glob.glob('in/*')): time.sleep(0.1 + len(open(p).read()) / 1e5)",
    "names": FILES
    + "for n, p in enumerate(sorted(os.listdir('in'))):\n"
    + "    time.sleep(0.1 + os.path.getsize(os.path.join('in', p)) / 1e5)",
    "stems": FILES
    + "for stem in [f'{n:04}' for n in range(300)]:\n"
    + "    time.sleep(0.1 + len(open(f'in/{stem}.txt').read()) / 1e5)",
    "by index": FILES
    + "paths = sorted(pathlib.Path('in').iterdir())\nfor n in range(len(paths)):\n"
    + "    for block in range(len(paths[n].read_text()) // 100): time.sleep(0.005)",
    "strings": """
        import random
        draw = random.Random(2).paretovariate
        for text in ["x" * int(100 * draw(1.1)) for _ in range(3000)]:
            time.sleep(len(text) * 5e-5)
    """,
    "squares": """
        import random
        draw = random.Random(2).lognormvariate
        for key, rows in {n: [0] * int(draw(4, 1)) for n in range(3000)}.items():
            time.sleep(0.003 + len(rows) ** 2 * 1e-6)
    """,
    "records": """
        tasks = [{"id": n * 7 % 3001, "work": 3 if n % 500 == 250 else 0.01} for n in range(3000)]
        results = [time.sleep(task["work"]) for task in tasks]
    """,
    "kinds": """
        for name in [f"{n}.mp4" if n % 400 == 399 else f"{n}.jpg" for n in range(4000)]:
            time.sleep(0.01)
            if name.endswith(".mp4"):
                time.sleep(4)
    """,
    "size plays no part": """
        for text in ["x" * (10**6 if n == 700 else 10 + n % 9) for n in range(3000)]:
            time.sleep(0.02)
    """,
}
NAMES = {
    "own time": """
        class Model:
            t = 0.0
            def time(self): return self.t
        model = Model()
        for step in range(2000):
            model.t += 0.5
            time.sleep(0.01 + model.time() * 1e-5)
        check(model.time() == 1000)
    """,
    "own info": """
        class Report:
            def info(self, step): time.sleep(3)
        log = Report()
        for step in range(10000):
            time.sleep(0.01)
            if step % 500 == 499:
                log.info(step)
    """,
    "own decorators": """
        trace = memory_profile = lambda function: function
        @memory_profile
        def step(): time.sleep(0.02)
        @trace
        def forward():
            for n in range(6000):
                step()
        forward()
    """,
    "cache by another name": """
        from functools import lru_cache as keep
        @keep(None)
        def load(n): time.sleep(0.1)
        for step in range(6000):
            load(step % 100)
            time.sleep(0.01)
    """,
    "clock by another name": """
        from time import perf_counter as tick
        began = tick()
        while (tick() - began) / 60 < 10:
            time.sleep(0.01)
    """,
    "clock behind a function": """
        began = time.time_ns()
        def elapsed(): return time.time_ns() - began
        while elapsed() < 600e9:
            time.sleep(0.01)
    """,
}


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


@pytest.mark.parametrize(("source", "most_s"), [(STEADY, 3.5), (EPOCHS, 7)], ids=["flat", "nested"])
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
