"""Jobs whose peak the probe does not meet by itself."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.timing


def test_a_peak_after_the_loop_is_reached(predict):
    answer = predict("for step in range(6000):\n    time.sleep(0.02)\nx = b'x' * (300 * 2**20)")

    assert answer.phases[0].iterations == 6000
    assert 300 <= answer.ram_mib <= 330


def test_the_probe_s_own_memory_is_not_the_job_s(predict):
    answer = predict("for step in range(6000):\n    time.sleep(0.02)")
    status = "print(open('/proc/self/status').read().split('RssAnon:')[1].split()[0])"
    bare_mib = int(subprocess.check_output([sys.executable, "-c", status])) / 1024

    assert answer.ram_mib == pytest.approx(bare_mib, abs=2)


@pytest.mark.parametrize(
    "keep",
    ["kept.append(block)", "kept = (kept, block)", "by_step[step] = block"],
    ids=["list", "chain", "dict"],
)
def test_growth_is_carried_to_the_end(predict, keep):
    answer = predict(f"""
        kept, by_step = [], {{}}
        for step in range(2000):
            block = b"x" * 2**20
            {keep}
            time.sleep(0.02)
    """, budget=5)  # fmt: skip

    assert answer.ram_mib == pytest.approx(2010, rel=0.05)
    assert answer.ram_bytes.high > 2010 * 2**20
    assert "memory_growth" in answer.codes
    if "(kept, block)" in keep:  # No container shows this growth, so it might level off.
        assert answer.confidence != "high"
        assert answer.ram_bytes.low < 1000 * 2**20


@pytest.mark.parametrize(
    ("kind", "trim"),
    [
        ("list()", "if len(kept) > 50: kept.pop(0)"),
        ("list()", "del kept[:-50]"),
        ("list()", "kept = kept[-50:]"),
        ("deque(maxlen=50)", ""),
    ],
)
def test_a_bounded_buffer_is_not_growth(predict, kind, trim):
    answer = predict(f"""
        from collections import deque
        kept = {kind}
        for step in range(2000):
            kept.append(b"x" * 2**20)
            {trim}
            time.sleep(0.005)
    """, budget=5)  # fmt: skip

    assert 50 <= answer.ram_mib <= 75
    assert "memory_growth" not in answer.codes


def test_consumers_see_all_that_a_producer_would_make(predict, python):
    answer = predict(
        """
        items = []
        for n in range(4000):
            time.sleep(0.01)
            items.append(b"x" * (2**16 + n % 2))
        joined = b"".join(items)
        for item in items:
            time.sleep(0.02)
        """,
        python=python,
        budget=5,
    )

    assert answer.iterations()["job.py:7"] == 4000
    assert answer.ram_mib == pytest.approx(510, rel=0.06)
    assert answer.is_about(120)


def test_growth_that_each_epoch_frees_is_counted_once(predict):
    answer = predict("""
        for epoch in range(30):
            outputs = []
            for step in range(500):
                outputs.append(b"x" * 2**20)
                time.sleep(0.01)
    """, budget=6)  # fmt: skip

    assert answer.ram_mib == pytest.approx(510, rel=0.08)


def test_a_history_has_one_entry_for_each_epoch(predict):
    answer = predict("""
        history = {"train": [], "test": []}
        for epoch in range(600):
            time.sleep(0.01)
            history["train"].append(0.5)
            if epoch % 5 == 0:
                history["test"].append(0.5)
        check((len(history["train"]), len(history["test"])) == (600, 120))
    """)

    assert answer.evidence.probes == 1
    assert answer.is_about(6)


def test_forks_copy_what_they_read(predict):
    answer = predict("""
        import multiprocessing
        data = [f"{n:0100}" for n in range(500_000)]
        def walk():
            for _ in range(5):
                for start in range(0, len(data), 250):
                    sum(map(len, data[start : start + 250]))
                    time.sleep(0.01)
        workers = [multiprocessing.get_context("fork").Process(target=walk) for _ in range(4)]
        for worker in workers: worker.start()
        for worker in workers: worker.join()
    """, budget=8)  # fmt: skip

    assert 5 * 77 * 2**20 <= answer.ram_bytes.high <= 2 * 5 * 77 * 2**20
    assert answer.is_about(100)


def test_running_out_of_memory_is_a_lower_bound(predict):
    answer = predict("x = b'x' * (600 * 2**20)\ntime.sleep(1)", memory="256M")

    assert (answer.ram_bytes.value, answer.ram_bytes.high) == (None, None)
    assert answer.ram_bytes.low >= 256 * 2**20
    assert "out_of_memory" in answer.codes


def test_growth_past_the_limit_is_foretold(predict):
    job = "kept = []\nfor n in range(9000):\n    kept.append(b'x' * 2**18)\n    time.sleep(0.01)"

    assert "exceeds_memory" in predict(job, memory="1G").codes


WRITES_THEN_READS = """
    with open("rows.txt", "w") as file:
        for n in range({rows}):
            file.write("x" * 9999 + "\\n")
            time.sleep(0.005)
    rows = open("rows.txt").readlines()
"""


def test_a_file_left_short_gives_a_lower_bound(predict):
    answer = predict(WRITES_THEN_READS.format(rows=100_000))

    assert answer.wall_s.value is None
    assert "short_file" in answer.codes


def test_items_that_grow_with_the_index_are_sized_along_the_loop(predict):
    answer = predict("""
        kept = []
        for n in range(10000):
            time.sleep(0.01)
            kept.append(b"x" * (10 * n))
    """)

    assert 477 < answer.ram_bytes.high / 2**20 < 650


def test_what_a_rare_branch_keeps_is_counted(predict):
    answer = predict("""
        kept = []
        for n in range(10000):
            time.sleep(0.01)
            if n % 500 == 499:
                kept.append(b"x" * (2**23 + n))
    """)

    assert answer.ram_mib == pytest.approx(168, rel=0.1)


def test_growth_beyond_the_size_of_the_kept_items_is_counted(predict):
    answer = predict("""
        kept, hidden = [], None
        for step in range(2000):
            kept.append(b"x" * 3 * 2**18)
            hidden = (hidden, b"y" * 2**18)
            time.sleep(0.02)
    """, budget=5)  # fmt: skip

    assert answer.ram_mib == pytest.approx(2020, rel=0.06)


def test_a_copy_of_a_padded_list_has_its_true_size(predict):
    answer = predict("""
        import pickle
        rows = []
        for n in range(4000):
            time.sleep(0.02)
            rows.append(bytes([n % 256]) * 2**16)
        saved = pickle.dumps({"rows": rows})
        time.sleep(0.3)
    """, budget=6)  # fmt: skip

    assert answer.ram_mib == pytest.approx(2 * 250 + 10, rel=0.1)


def test_the_peak_on_the_largest_file_is_reached(predict, tmp_path):
    for n in range(3000):
        with (tmp_path / f"{n}.dat").open("wb") as file:
            file.truncate(200 * 2**20 if n == 1234 else 1000)

    answer = predict("""
        import glob
        for path in sorted(glob.glob("*.dat")):
            data = open(path, "rb").read()
            time.sleep(0.02)
    """, budget=6)  # fmt: skip

    assert 200 <= answer.ram_mib <= 230


HOLDERS = {  # what is made before the loop, in it and after it; and the true peak in MiB
    "groups": (
        "import collections; d = collections.defaultdict(list)",
        "for k in range(500): d[k].append(float(k) + i)",
        "pass",
        80,
    ),
    "a blank array": ("import numpy; x = numpy.zeros((4000, 8000))", "x[i] = 1", "pass", 256),
    "text in memory": (
        "import io; b = io.StringIO()",
        "b.write(f'{i:4}' * 8000)",
        "s = b.getvalue()",
        248,
    ),
    "objects that are copied later": (
        "import os, types; t = [types.SimpleNamespace(x=[]) for _ in range(200)]",
        "t[i % 200].x.append(os.urandom(40000))",
        "z = [b''.join(s.x) for s in t]; time.sleep(0.3)",
        309,
    ),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_the_safe_limit_covers_what_a_loop_fills(predict, name):
    before, step, after, true_mib = HOLDERS[name]
    loop = f"for i in range(4000):\n    time.sleep(0.03)\n    {step}"

    answer = predict(f"{before}\n{loop}\n{after}", budget=60)

    assert true_mib < answer.ram_bytes.high / 2**20 < 1.6 * true_mib
