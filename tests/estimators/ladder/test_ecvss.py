"""The walks are worked out from the paper's Algorithms 1 to 3. Cells are (row, column)."""

import json
import sys

import pytest

from forerun import ForerunError
from forerun.estimators.paper.ecvss.occupancy import kernel_occupancy, occupancy_in
from forerun.estimators.paper.ecvss.walk import SurrogateForecast, accuracy, walk


def walked(rows, columns, strategy, *, first, rest, cells=10**6):
    """Every cell measures 100; the surrogate says `first` of the next, and `rest` of later ones."""
    visited, calls = [], []

    def compute(row, column):
        visited.append((row, column))
        return {"x": 100.0} if len(visited) <= cells else None

    def surrogate(learned, validated, ahead):
        calls.append((len(learned), validated, ahead))
        return SurrogateForecast(
            [{"x": first}] + [{"x": rest}] * (validated - 1), {"x": len(calls)}
        )

    return walk(rows, columns, strategy, compute=compute, surrogate=surrogate), visited, calls


def column(number, rows):
    return [(row, number) for row in rows]


def test_strategy_1_visits_every_cell():
    result, visited, calls = walked(5, 2, 1, first=100, rest=0)

    assert visited == column(0, range(5)) + column(1, range(5))
    assert calls == [(6, 2, 2), (7, 2, 1), (8, 2, 0)]
    assert (result.outcome, result.state) == ("EXHAUSTED", {"x": 3})


def test_strategy_2_skips_three_rows_and_starts_each_column_afresh():
    _, visited, _ = walked(13, 2, 2, first=100, rest=0)

    assert visited == column(0, [*range(8), 11]) + column(1, [0, 4, 8, 12])


@pytest.mark.parametrize(
    ("rows", "later"), [(24, [4, 8]), (23, [3, 7]), (12, [3, 7]), (11, [2, 6]), (8, [2, 6])]
)
def test_strategy_3_skips_fewer_columns_the_deeper_it_is(rows, later):
    _, visited, _ = walked(rows, 9, 3, first=100, rest=0)

    assert visited == column(0, range(8)) + [(0, number) for number in later]


@pytest.mark.parametrize("strategy", [2, 3])
def test_no_strategy_leaps_on_a_poor_next_forecast(strategy):
    assert len(walked(4, 4, strategy, first=89, rest=95)[1]) == 16


def test_success_gives_the_projection_or_at_the_last_cell_the_truth():
    early, visited, _ = walked(10, 10, 1, first=96, rest=104)
    last, _, _ = walked(4, 2, 1, first=96, rest=104)

    assert (early.outcome, early.state, len(visited)) == ("SUCCESS", {"x": 1}, 8)
    assert (last.outcome, last.state) == ("SUCCESS", {"x": 100})


@pytest.mark.parametrize(("cells", "state"), [(7, None), (9, {"x": 2})])
def test_a_timeout_gives_the_latest_projection(cells, state):
    result, _, _ = walked(10, 10, 1, first=0, rest=0, cells=cells)

    assert (result.outcome, result.state) == ("TIMEOUT", state)


def test_accuracy_is_that_of_the_worst_resource():
    assert accuracy({"a": 99, "b": 12}, {"a": 100, "b": 10}) == pytest.approx(0.8)
    assert accuracy({"a": 500}, {"a": 100}) == 0


@pytest.mark.system
def test_arima_keeps_a_level_and_follows_a_rise():
    extend = pytest.importorskip(
        "forerun.estimators.paper.ecvss.arima", exc_type=ImportError
    ).extend

    assert extend([1e9 + 1e6 * (n % 3) for n in range(12)], 50)[-1] == pytest.approx(1e9, rel=0.01)
    assert extend([n + 0.01 * (n % 3) for n in range(20)], 2)[-1] == pytest.approx(21, rel=0.1)


JOB = "time.sleep(int(sys.argv[1]) * int(sys.argv[2]) / 20_000)"
OPTIONS = {
    "command": [sys.executable, "-I", "-S", "job.py", "{epochs}", "{samples}"],
    "knobs": {"epochs": 30, "samples": 40_000},
    "method": "ecvss",
}


DEVICE = {
    "id": 0,
    "numSms": 100,
    "maxThreadsPerMultiprocessor": 2048,
    "regsPerBlock": 65536,
    "sharedMemPerBlock": 49152,
    "sharedMemPerMultiprocessor": 200_000,
}
KERNEL = {
    "device": 0,
    "grid": [100, 100, 1],
    "block": [256, 1, 1],
    "registers per thread": 16,
    "shared memory": 0,
}
TRACE = {
    "deviceProperties": [DEVICE],
    "traceEvents": [
        {"cat": "cpu_op", "ts": 0, "dur": 1000},
        {"cat": "kernel", "ts": 100, "dur": 200, "args": KERNEL},
        {"cat": "kernel", "ts": 400, "dur": 400, "args": KERNEL | {"grid": [200, 1, 1]}},
    ],
}


@pytest.mark.parametrize(
    ("change", "blocks"),
    [
        ({}, 8),
        ({"grid": [50, 1, 1]}, 0.5),
        ({"registers per thread": 100}, 2),
        ({"shared memory": 60_000}, 3),
    ],
)
def test_a_kernels_occupancy_is_set_by_its_tightest_bound(change, blocks):
    assert kernel_occupancy(KERNEL | change, DEVICE) == blocks * 256 / 2048


def test_a_file_that_is_no_trace_is_named(tmp_path):
    assert occupancy_in(tmp_path) is None
    (tmp_path / "notes.json").write_text("[1]")

    with pytest.raises(ForerunError, match=r"notes\.json"):
        occupancy_in(tmp_path)


@pytest.mark.timing
def test_a_real_walk_gives_a_forecast_and_its_outcome(predict):
    pytest.importorskip("statsmodels")

    path = "os.environ['FORERUN_KERNEL_TRACES'] + '/trace.json'"
    job = f"{JOB}; import os; open({path}, 'w').write({json.dumps(TRACE)!r})"

    answer = predict(job, **OPTIONS, strategy=2, budget=12)

    first = [step.knobs for step in answer.evidence.steps[:8]]
    assert first == [{"epochs": n, "samples": 1000} for n in range(1, 9)]
    assert answer.method == "ecvss"
    assert answer.evidence.outcome in ("SUCCESS", "TIMEOUT")
    # ARIMA may extend the noise of so few cells, but the range is widened to hold a scaling law.
    assert answer.wall_s.low < 1.6 * 60 and answer.wall_s.high > 0.85 * 60
    assert answer.confidence != "high"
    assert answer.evidence.gpu_occupancy == pytest.approx(0.2 + 0.4 / 4)


@pytest.mark.timing
def test_a_timeout_before_any_forecast_is_a_lower_bound(predict):
    pytest.importorskip("statsmodels")

    answer = predict(JOB, **OPTIONS, sample_step=10_000, budget=3)

    assert (answer.evidence.outcome, answer.wall_s.value) == ("TIMEOUT", None)


@pytest.mark.system
def test_other_knobs_are_refused(predict):
    pytest.importorskip("statsmodels")

    with pytest.raises(ForerunError, match="epochs and samples"):
        predict(command=["sleep", "{n}"], knobs={"n": 5}, method="ecvss")
