"""Jobs whose first seconds say little about the rest."""

import pytest


def test_warm_up_is_paid_once(simulate):
    answer = simulate("for step in range(1000):\n    time.sleep(0.02 if step else 2)")

    assert answer.is_right()


def test_no_finished_step_gives_a_lower_bound(simulate):
    answer = simulate("for step in range(1000):\n    time.sleep(0.02 if step else 4)", budget=1)

    assert answer.wall_s.value is None
    assert answer.confidence == "low"
    assert "budget_spent" in answer.codes


def test_a_slow_first_epoch_is_paid_once(simulate):
    answer = simulate("""
        cache = {}
        def load(n):
            if n not in cache:
                time.sleep(0.03)
                cache[n] = n
        for epoch in range(20):
            for n in range(100):
                load(n)
                time.sleep(0.01)
    """)

    assert answer.is_right()


def test_cost_that_follows_the_index(simulate):
    answer = simulate("for n in range(5000):\n    time.sleep(0.001 + n * 8e-6)")

    assert answer.is_right()


@pytest.mark.parametrize(
    "branch",
    [
        "if step % 500 == 499: evaluate()",
        "if not (step + 1) % EVERY: evaluate()",
        "maybe_evaluate(step)",
    ],
)
def test_a_rare_branch_is_visited_and_counted(simulate, branch):
    answer = simulate(f"""
        EVERY = 500
        def evaluate():
            for batch in range(1000):
                time.sleep(0.01)
        def maybe_evaluate(step):
            if step % EVERY == 499:
                evaluate()
        for step in range(10000):
            time.sleep(0.005)
            {branch}
    """)

    assert answer.iterations()["job.py:4"] == 20 * 1000
    assert answer.is_right()


def test_a_branch_on_the_global_step_fires_in_few_epochs(simulate):
    answer = simulate("""
        def evaluate():
            for batch in range(10000):
                time.sleep(0.01)
        step = 0
        for epoch in range(100):
            for batch in range(130):
                time.sleep(0.01)
                step += 1
                if step % 3000 == 0:
                    evaluate()
    """)

    assert answer.iterations()["job.py:3"] == 4 * 10000
    assert answer.is_right()


def test_a_regime_that_starts_late(simulate):
    answer = simulate("""
        for step in range(10000):
            time.sleep(0.002)
            if step >= 9000:
                time.sleep(0.1)
    """)

    assert answer.is_right()


@pytest.mark.timing
def test_work_queued_in_the_background(predict):
    answer = predict("""
        import queue, threading
        work = queue.Queue()
        def device():
            while True:
                time.sleep(work.get())
                work.task_done()
        threading.Thread(target=device, daemon=True).start()
        for step in range(8000):
            work.put(0.005)
            if step % 100 == 99:
                work.join()
    """, budget=8)  # fmt: skip

    assert answer.is_about(40)


EARLY_STOPPING = """
    best, bad = 1e9, 0
    for epoch in range(100):
        time.sleep(0.25)
        loss = max(20 - len(losses := globals().setdefault("losses", [])), 1)
        losses.append(loss)
        if loss < best:
            best, bad = loss, 0
        else:
            bad += 1
        if bad >= 2:
            break
"""


def test_early_stopping_unseen_is_a_range_up_to_the_bound(simulate):
    answer = simulate(EARLY_STOPPING, budget=5)

    assert "early_exit" in answer.codes
    assert answer.confidence != "high"
    assert answer.wall_s.low < 5.5
    assert answer.is_about(25)


def test_early_stopping_seen_is_a_finished_run(simulate):
    answer = simulate(EARLY_STOPPING, budget=15)

    assert answer.method == "complete"
    assert answer.iterations()["job.py:3"] == 22


def test_a_flag_that_is_off_is_no_early_exit(simulate):
    answer = simulate("""
        import argparse, math
        args = argparse.Namespace(dry_run=False, max_steps=None)
        for step in range(6000):
            loss = time.sleep(0.01) or 0.5
            if args.dry_run or math.isnan(loss):
                break
            if args.max_steps is not None and step >= args.max_steps:
                break
    """)

    assert "early_exit" not in answer.codes
    assert answer.is_right()


def test_convergence_has_no_bound(simulate):
    job = "e = 1.0\nwhile e > 1e-9:\n    e = abs(e - e**2)**0.99 + 0.01\n    time.sleep(0.01)"
    answer = simulate(job, budget=1.5)

    assert (answer.wall_s.value, answer.wall_s.high) == (None, None)
    assert "job.py:3 has no end" in answer.warnings[0].message


@pytest.mark.timing
def test_one_long_native_call_is_not_hidden(predict):
    answer = predict("""
        import hashlib
        for step in range(6000):
            time.sleep(0.01)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)
    """)

    assert answer.wall_s.value is None
    assert answer.wall_s.low > 25


@pytest.mark.timing
def test_waiting_for_a_pool_is_not_counted_twice(predict):
    answer = predict("""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool:
            for future in [pool.submit(time.sleep, 0.01) for _ in range(200)]:
                future.result()
    """, budget=4)  # fmt: skip

    assert answer.is_about(2.2)


CACHES = {
    "decorator": "@functools.lru_cache(None)\ndef load(n):\n    'Slow.'\n    time.sleep(0.1)",
    "absent": "def load(n):\n    if n not in table:\n        table[n] = time.sleep(0.1)",
    "present": "def load(n):\n    if n in table: return\n    table[n] = time.sleep(0.1)",
}


def cached_job(cache, keys):
    loop = f"for step in range(6000):\n    load(step % {keys})\n    time.sleep(0.01)"
    return f"import functools\ntable = {{}}\n{CACHES[cache]}\n{loop}"


@pytest.mark.parametrize("cache", CACHES)
def test_a_cache_is_given_time_to_fill(simulate, cache):
    answer = simulate(cached_job(cache, keys=20))

    assert "cache_misses" not in answer.codes
    assert answer.is_right()


def test_a_cache_that_is_still_filling_widens_the_range(simulate):
    answer = simulate(cached_job("decorator", keys=500))

    assert "cache_misses" in answer.codes
    assert answer.confidence == "low"
    assert answer.wall_s.low < 110 < answer.wall_s.high


def test_a_loop_that_slows_only_at_its_end_keeps_its_count(simulate):
    answer = simulate("""
        for step in range(12):
            time.sleep(0.5 * (step == 11))
    """)
    assert answer.iterations()["job.py:2"] == 12


def test_a_resumed_job_is_timed_where_its_work_begins(simulate):
    answer = simulate("""
        done = set(range(400_000))
        for n in range(410_000):
            if n in done:
                continue
            time.sleep(0.02)
    """)

    assert answer.is_right()


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        ("queue.put(str(n))", "list(queue.queue)"),
        ("names.append(str(n))", "set(names)"),
        ("n % 3 or print(n, file=file)", "file.close() or open('kept.txt')"),
    ],
)
def test_a_loop_over_results_that_were_not_made_gives_a_lower_bound(simulate, keep, kept):
    answer = simulate(f"""
        queue, text, names, file = __import__("queue").Queue(), "", [], open("kept.txt", "w")
        for n in range(5000):
            time.sleep(0.02)
            {keep}
        for item in {kept}:
            time.sleep(0.05)
    """, budget=5)  # fmt: skip

    assert answer.wall_s.value is None
    assert answer.codes & {"short_result", "short_file"}


def test_a_checkpoint_that_is_read_back_is_no_shortfall(simulate):
    answer = simulate("""
        for n in range(5000):
            time.sleep(0.02)
            with open("last.txt", "w") as file:
                file.write("x" * n)
        open("last.txt").read()
        for batch in range(1009):
            time.sleep(0.02)
    """)

    assert answer.is_right()


@pytest.mark.timing
def test_more_cores_than_the_machine_has_are_not_vouched_for(predict):
    answer = predict("pass", cpus=4000)

    assert answer.confidence == "low"
    assert "too_few_cores" in answer.codes


@pytest.mark.timing
def test_workers_side_by_side_count_once_wherever_they_start(predict):
    answer = predict("""
        import multiprocessing
        def work():
            for step in range(10000):
                time.sleep(0.01)
        first, second = (multiprocessing.get_context("fork").Process(target=work) for _ in "ab")
        first.start()
        time.sleep(0.2)
        for worker in [second]:
            worker.start()
            worker.join()
        first.join()
    """, budget=8)  # fmt: skip

    assert answer.is_about(100)


@pytest.mark.timing
@pytest.mark.parametrize("refaults", [True, False])
def test_time_lost_to_refaulting_freed_pages_widens_the_range(predict, refaults):
    answer = predict(f"""
        import mmap
        pages = mmap.mmap(-1, 2**18, flags=mmap.MAP_PRIVATE)
        for step in range(3_000_000):
            pages[::4096] = bytes(64)
            if {refaults}:
                pages.madvise(mmap.MADV_DONTNEED)
    """)

    assert ("memory_churn" in answer.codes) == refaults
    if refaults:
        assert answer.confidence == "low"
        assert answer.wall_s.low < answer.wall_s.value / 2
