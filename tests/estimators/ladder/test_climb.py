"""Real jobs at smaller sizes. They sleep, so their true time is known."""

import json
import sys

import pytest

import forerun
from forerun import ForerunError
from forerun.sandbox.backends import check_backends

SIZED = [sys.executable, "-I", "-S", "job.py", "{n}"]
N = "n = int(sys.argv[1])\n"


@pytest.mark.timing
def test_a_quadratic_job_is_forecast_from_a_tenth(predict):
    job = N + "held = b'x' * n * 4000\ntime.sleep(60 * (n / 1e5) ** 2)"

    answer = predict(job, command=SIZED, knobs={"n": "1e5"}, budget=8)

    assert answer.method == "ladder"
    assert answer.is_about(60)
    assert answer.ram_bytes.high > 4e8
    assert answer.ram_bytes.value == pytest.approx(4e8, rel=0.2)
    assert max(step.knobs["n"] for step in answer.evidence.steps) <= 10_000


@pytest.mark.timing
def test_auto_leaps_where_it_can_even_with_a_knob(predict):
    job = N + "for step in range(n):\n    time.sleep(0.01)"

    answer = predict(job, command=[sys.executable, "job.py", "{n}"], knobs={"n": 6000}, budget=6)

    assert answer.method == "leap"
    assert answer.is_about(60)


@pytest.mark.timing
def test_sizes_that_the_job_refuses_are_passed_over(predict):
    job = N + "check(n >= 64)\ntime.sleep(n / 2000)"

    answer = predict(job, command=SIZED, knobs={"n": 20_000}, method="ladder", budget=5)

    assert answer.evidence.steps[0].ended == "failed"
    assert answer.is_about(10)


@pytest.mark.timing
def test_a_job_that_always_fails_shows_its_error_and_size(predict):
    with pytest.raises(ForerunError, match=r"(?s)With n=1000: .*no licence"):
        predict("sys.exit('no licence')", command=SIZED, knobs={"n": 1000}, method="ladder")


@pytest.mark.timing
def test_a_step_that_runs_out_of_memory_is_a_lower_bound(predict):
    job = N + "held = b'x' * n * 2**20\ntime.sleep(n / 1000 + 0.1)"

    answer = predict(
        job, command=SIZED, knobs={"n": 4000}, method="ladder", memory="100M", budget=9
    )

    assert (answer.ram_bytes.value, answer.wall_s.value) == (None, None)
    assert answer.ram_bytes.low >= 100 * 2**20
    assert answer.warnings[0].code == "out_of_memory"
    assert f"n={answer.evidence.steps[-1].knobs['n']}" in answer.warnings[0].message


@pytest.mark.timing
def test_a_knob_that_changes_nothing_gives_no_made_up_answer(predict):
    answer = predict("time.sleep(60)", command=SIZED, knobs={"n": 10**6}, method="ladder", budget=2)

    assert answer.wall_s.value is None
    assert "set the job's size" in answer.warnings[0].message


@pytest.mark.timing
def test_a_job_that_is_short_at_any_size_is_run_whole(predict):
    answer = predict("pass", command=SIZED, knobs={"n": 10**6}, method="ladder", budget=9)

    assert answer.method == "complete"
    assert answer.evidence.steps[-1].knobs == {"n": 10**6}


@pytest.mark.timing
@pytest.mark.parametrize("way", ["namespaces", "landlock"])
@pytest.mark.parametrize("kind", ["table", "folder"])
def test_a_sample_takes_the_datasets_place(tmp_path, way, kind):
    if not any(status.backend == way and status.works for status in check_backends()):
        pytest.skip(f"the {way} sandbox does not work here")
    if kind == "table":
        (tmp_path / "data").write_text("x\n" + "1\n" * 2000)
        job = "n = len(open('data').readlines()); os.remove('data')"
    else:
        (tmp_path / "data").mkdir()
        for n in range(2000):
            (tmp_path / "data" / f"{n}.txt").touch()
        job = "n = len([os.remove('data/' + name) for name in os.listdir('data')])"
    (tmp_path / "job.py").write_text(f"import os, time\n{job}\ntime.sleep(n / 200)")
    command = [sys.executable, "-I", "-S", "job.py"]
    constraints = {"deadline": "2s", "max_memory": "1G"}
    workload = {"command": command, "dataset": "data", "constraints": constraints}
    (tmp_path / "w.json").write_text(json.dumps(workload))
    before = sorted((path, path.stat().st_size) for path in tmp_path.rglob("*"))

    answer = forerun.predict(workload=tmp_path / "w.json", sandbox=way, method="ladder", budget=4)

    assert 8 < answer.wall_s.value < 16
    breaches = [n.message for n in answer.warnings if n.code == "breaks_constraint"]
    assert len(breaches) == 1 and "deadline" in breaches[0]
    assert sorted((path, path.stat().st_size) for path in tmp_path.rglob("*")) == before


@pytest.mark.timing
def test_a_dataset_that_cannot_be_sampled_leaves_the_other_methods(predict, tmp_path, sandbox):
    if sandbox == "none":
        pytest.skip("no sandbox works here")
    (tmp_path / "data.bin").write_bytes(bytes(100))

    answer = predict(command=["sleep", "2"], dataset="data.bin", budget=9)

    assert (answer.method, answer.codes & {"no_smaller_run"}) == ("complete", {"no_smaller_run"})
