"""Each way of writing a loop is counted right, and left as a whole run would leave it."""

import pytest


@pytest.mark.parametrize(
    ("header", "last"),
    [
        ("for x in range(5, 18005, 3)", "x == 18002"),
        ("for i, x in enumerate(list(range(6000)), 1)", "(i, x) == (6000, 5999)"),
        ("for x, y in zip(range(6000), itertools.count(10))", "(x, y) == (5999, 6009)"),
        ("for x in {n: n for n in range(6000)}.items()", "x == (5999, 5999)"),
        ("for x in itertools.product(range(60), range(100))", "x == (59, 99)"),
        ("for x in (n * 2 for n in range(6000))", "x == 11998"),
        ("for x in itertools.islice(itertools.cycle('ab'), 6000)", "x in 'ab'"),
    ],
)
def test_iterators_end_on_their_last_item(simulate, header, last):
    job = f"import itertools\n{header}:\n    time.sleep(0.01)\ncheck({last})\n"
    answer = simulate(job)

    assert answer.method == "leap"
    assert answer.iterations()["job.py:3"] == 6000
    assert answer.is_right()


@pytest.mark.timing
@pytest.mark.parametrize("items", ["enumerate(tqdm(range(6000)))", "tqdm(enumerate([0] * 6000))"])
def test_a_progress_bar_is_seen_through(predict, items):
    job = f"from tqdm import tqdm\nfor i, x in {items}:\n    time.sleep(0.01)\ncheck(i == 5999)"

    answer = predict(job)

    assert answer.iterations()["job.py:3"] == 6000
    assert answer.is_about(60)


def test_an_object_with_only_a_length_is_cut_short(simulate):
    answer = simulate("""
        class Batches:
            def __len__(self): return 6000
            def __iter__(self):
                self.left = 6000
                return self
            def __next__(self):
                if not self.left: raise StopIteration
                self.left = self.left // 1 - 1
                time.sleep(0.01)
        for batch in Batches():
            pass
    """)

    assert answer.iterations()["job.py:11"] == 6000
    assert answer.is_right()


@pytest.mark.timing
@pytest.mark.parametrize("workers", [0, 2])
def test_a_data_loader_ends_on_its_partial_batch(predict, workers):
    pytest.importorskip("torch")
    answer = predict(
        f"""
        import torch
        data = torch.utils.data.TensorDataset(torch.arange(12001))
        loader = torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers={workers})
        for epoch in range(20):
            for i, (x,) in enumerate(loader):
                time.sleep(0.01)
            check(i == 3000 and len(x) == 1)
        """,
        budget=25,
    )

    assert answer.iterations()["job.py:6"] == 20 * 3001
    assert answer.is_about(600)


@pytest.mark.timing
def test_nested_loops_in_a_module_move_every_counter(predict, python, tmp_path):
    (tmp_path / "trainer.py").write_text(
        "import time\n"
        "class Trainer:\n"
        "    steps = 0\n"
        "    def step(self):\n"
        "        self.steps += 1\n"
        "        time.sleep(0.005)\n"
        "    def epoch(self):\n"
        "        seen = 0\n"
        "        for batch in range(500):\n"
        "            self.step()\n"
        "            seen += 32\n"
        "        return seen\n"
    )
    answer = predict(
        """
        from trainer import Trainer
        def main():
            trainer, seen = Trainer(), 0
            for epoch in range(40):
                seen += trainer.epoch()
            check((trainer.steps, seen) == (20000, 640000))
        main()
        """,
        python=python,
    )

    assert answer.iterations()["job.py:5"] == 40
    assert answer.iterations()["trainer.py:9"] == 20000
    assert answer.is_about(100)


@pytest.mark.parametrize(
    "loop",
    [
        "while n < 6000:\n    n += 1",
        "while True:\n    if n == 6000: break\n    n += 1",
        "while True:\n    n = n + 1\n    if not n < 6000 or n < 0: break",
        "while not done:\n    n += 1\n    if n >= 6000: done = True",
        "for _ in range(10**12):\n    n += 1\n    if n >= 6000: break",
    ],
)
def test_a_counter_ends_its_loop(simulate, loop):
    answer = simulate(f"n, done = 0, False\n{loop}\n    time.sleep(0.01)\ncheck(n == 6000)")

    assert answer.iterations()["job.py:3"] in (6000, 6001)
    assert answer.is_right()
    assert "early_exit" not in answer.codes


def test_a_step_limit_ends_the_epochs(simulate):
    answer = simulate("""
        def train():
            step = 0
            for epoch in range(1000):
                for batch in range(300):
                    time.sleep(0.01)
                    step += 1
                    if step >= 10000:
                        return step
        check(train() == 10000)
    """)

    assert answer.is_right()
    assert "early_exit" not in answer.codes


def test_a_time_limit_ends_its_loop(simulate):
    answer = simulate("""
        start = time.time()
        while time.time() - start < 3600:
            time.sleep(0.01)
    """)

    assert answer.wall_s.value == pytest.approx(3600, rel=0.02)


def test_a_comprehension_keeps_its_length(simulate):
    answer = simulate(
        """
        results = [time.sleep(0.01) or n for n in range(6000)]
        check(len(results) == 6000)
        """,
    )

    assert answer.is_right()


@pytest.mark.timing
def test_a_file_read_by_line(predict, tmp_path):
    (tmp_path / "rows.txt").write_text(("x" * 999 + "\n") * 20000)

    answer = predict("""
        for line in open("rows.txt"):
            check(len(line) == 1000)
            time.sleep(0.001)
    """, budget=5)  # fmt: skip

    assert answer.iterations()["job.py:2"] == pytest.approx(20000, rel=0.05)
    assert answer.wall_s.value


@pytest.mark.timing
def test_a_simulation_reaches_its_end_time(predict):
    answer = predict("""
        import simpy
        def machine(env, made):
            while True:
                yield env.timeout(1)
                time.sleep(0.002)
                made.append(env.now)
        env, made = simpy.Environment(), []
        env.process(machine(env, made))
        env.run(until=50000)
        check(env.now == 50000 and 45000 < len(made) < 55000)
    """)

    assert answer.phases[0].where == "job.py:10"
    assert answer.is_about(100)


def test_a_short_job_is_measured_whole(simulate):
    answer = simulate("for n in range(10):\n    time.sleep(0.02)")

    assert answer.method == "complete"
    assert answer.evidence.iterations_skipped == 0


def test_every_item_of_a_short_list_runs(simulate):
    answer = simulate(
        """
        for steps in [100, 100, 100, 30000, 100, 100]:
            for step in range(steps):
                time.sleep(0.002)
        """,
        budget=10,
    )

    assert answer.is_right()


def test_a_sum_of_numpy_numbers_is_carried_forward(simulate):
    answer = simulate("""
        import numpy
        total, rng = 0.0, numpy.random.default_rng(0)
        for step in range(6000):
            total += rng.uniform(0.9, 1.1, 4).mean()
            time.sleep(0.01)
        check(5000 < total < 7000)
    """)

    assert "guest_fault" not in answer.codes
    assert answer.is_right()


@pytest.mark.trainer
def test_a_function_that_is_only_named_to_a_tracer_still_runs(predict):
    pytest.importorskip("torch")
    answer = predict("import torch.fx\n@torch.fx.wrap\ndef leaf(x): return x\nleaf(1)", budget=60)

    assert answer.method == "complete"
