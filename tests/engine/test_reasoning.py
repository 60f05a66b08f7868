"""The agent's pure parts, on figures that are known in advance."""

import math
import random
from dataclasses import fields, replace
from pathlib import Path

import pytest

from forerun.domain.forecast import Estimate, Forecast, Phase, doubted
from forerun.domain.history import Basis, Entry
from forerun.domain.measurement import Measurement
from forerun.engine import verification
from forerun.estimators.recall import calibration
from forerun.estimators.recall.blend import blend, is_erratic
from forerun.estimators.recall.loop_counts import JobSource
from forerun.estimators.recall.neighbours import read_off
from forerun.report.countdown import time_left


def around(value, ratio=1.15):
    return Estimate(value=value, low=value / ratio, high=value * ratio)


FORECAST = Forecast(
    id="f", machine="m", method="leap", confidence="high", wall_s=around(100), ram_bytes=around(1e9)
)


def outcome(n, true_s, method="leap", ram_bytes=10**9, distance=None):
    basis = Basis(method=method, wall_s=around(100), ram_bytes=around(1e9), distance=distance)
    known = {"id": str(n), "job": str(n), "machine": "m", "ram_bytes": ram_bytes}
    return Entry(kind="run", status="finished", wall_s=true_s, basis=basis, **known)


def test_a_methods_bias_is_corrected_and_no_others():
    runs = [outcome(n, 120 + n % 3) for n in range(8)]

    assert calibration.calibrated(FORECAST, "leap", runs)[0].wall_s.value == pytest.approx(
        119, 0.02
    )
    assert calibration.calibrated(FORECAST, "ladder", runs) == (FORECAST, "")
    one_job = [replace(run, job="same") for run in runs]
    assert calibration.calibrated(FORECAST, "leap", one_job)[0] == FORECAST


@pytest.mark.parametrize("spread", [0.03, 0.3])
def test_conformal_ranges_hold_nine_times_in_ten(spread):
    rng = random.Random(1)
    times_s = [100 * math.exp(rng.gauss(0.1, spread)) for _ in range(500)]
    runs = [outcome(n, time_s) for n, time_s in enumerate(times_s)]
    ranges = [
        calibration.calibrated(FORECAST, "leap", runs[n - 40 : n])[0].wall_s for n in range(40, 500)
    ]

    held = [r.low <= time_s <= r.high for r, time_s in zip(ranges, times_s[40:], strict=True)]
    assert 0.86 < sum(held) / len(held) < 0.94


def test_a_range_follows_the_noise_of_its_machine():
    def reach(*times_s):
        runs = [replace(outcome(job, s), basis=None) for job in range(3) for s in times_s]
        return calibration.calibrated(FORECAST, "leap", runs)[0].wall_s.high / 100

    assert 1.07 < reach(50, 50.5, 50, 49.5) < 1.11 < reach(50) < 1.3 < reach(50, 60, 48, 57)


def test_one_job_that_varies_is_not_taken_for_a_noisy_machine():
    runs = [replace(outcome(0, time_s), basis=None) for time_s in (10, 30, 12, 45, 20)]

    assert calibration.calibrated(FORECAST, "leap", runs) == (FORECAST, "")


@pytest.mark.parametrize(
    ("given", "value_s", "ratio", "kept"),
    [
        ("high", 100, 1.2, "high"),
        ("high", 100, 1.3, "medium"),
        ("high", 100, 2.1, "low"),
        ("medium", 100, 1.1, "medium"),
        ("medium", 100, 2.1, "low"),
        ("high", 0.2, 1.5, "high"),
    ],
)
def test_confidence_promises_no_more_than_the_range(given, value_s, ratio, kept):
    forecast = replace(FORECAST, confidence=given, wall_s=around(value_s, ratio))

    checked = verification.with_promise_kept(forecast)

    assert checked.confidence == kept
    assert [notice.code for notice in checked.warnings] == ["wide_range"] * (kept != given)


def test_the_range_of_an_extended_trend_allows_for_a_false_one():
    extended = doubted(FORECAST, "trend_extended", "")

    checked = verification.with_promise_kept(extended)

    assert checked.wall_s.low < 67 and checked.wall_s.high == FORECAST.wall_s.high
    assert checked.confidence == "medium"


def test_the_safe_limit_rises_past_what_runs_have_needed_and_never_falls():
    for true_bytes, least_bytes in ((1.4e9, 1.4e9), (0.5e9, 1.15e9)):
        runs = [outcome(n, 100, ram_bytes=int(true_bytes)) for n in range(5)]
        assert calibration.calibrated(FORECAST, "leap", runs)[0].ram_bytes.high >= least_bytes


def test_the_threshold_follows_past_errors():
    good, bad = ([outcome(n, s, "scaled", distance=0.06) for n in range(10)] for s in (101, 140))

    assert (
        calibration.threshold(bad) < 0.03 < calibration.threshold([]) < calibration.threshold(good)
    )


def test_neighbours_give_a_law_between_them_and_doubt_beyond():
    def at(size, sizes, law=lambda n: 5 + n / 100):
        offsets = [[math.log(known / size)] for known in sizes]
        return read_off(offsets, [law(n) for n in sizes], [0.05] * len(sizes), convex=True)

    value, error = at(2000, [1000, 4000])
    assert value == pytest.approx(25, rel=0.03) and error < 0.07 < 0.15 < at(16000, [1000, 4000])[1]
    assert at(40, [18, 34, 50, 101], {18: 10, 34: 90, 50: 12, 101: 80}.get)[1] > 0.2


@pytest.mark.parametrize(
    ("source", "only_counts"),
    [
        ("for e in range(1, a.n + 1):\n  print(f'{e}/{a.n}')", True),
        ("for e in tqdm(range(a.n)):\n  f(e)\ns = CosineAnnealingLR(o, a.n)", True),
        ("for e in range(a.n):\n  if e % 10 == 0: print(e)", True),
        ("for e in range(a.n):\n  if e > 50: unfreeze()", False),
        ("for e in range(a.n):\n  for j in range(e): f()", False),
        ("for e in range(a.n):\n  for j in range(a.n): f()", False),
        ("for e in range(a.n):\n  f()\nprint(zeros(a.n).sum())", False),
        ("for e in range(a.n):\n  f()\nm = a.n\nx = zeros((m, m))", False),
        ("for e in range(30):\n  f()", False),
        ("while e < a.n:\n  e += 1", True),
        ("while e < a.n and e < 300:\n  e += 1", False),
        ("for e in range(min(a.n, 300)):\n  f()", False),
        ("for e in tqdm(range(max(a.n, 20))):\n  f()", False),
        ("for e in items[:a.n]:\n  f()", False),
        ("for e in zip(range(a.n), items):\n  f()", False),
    ],
)
def test_whether_an_argument_only_counts_iterations(tmp_path, source, only_counts):
    (tmp_path / "job.py").write_text(source)
    loop = Phase(where="job.py:1", iterations=30, wall_s=1)

    assert (
        JobSource([str(tmp_path / "job.py")], Path(tmp_path)).only_counts("n", loop) == only_counts
    )


def runs_of(*times_s):
    """A negative time marks a run that showed drift."""
    seen = {field.name: None for field in fields(Measurement)} | {"gpus": (), "warnings": ()}
    seen |= {"cpu_cores": 1, "peak_cpu_cores": 1, "ram_bytes": 10**9, "shared_memory_bytes": 0}
    return [
        replace(
            outcome(n, abs(time_s)),
            at_s=n,
            drift=2 if time_s < 0 else None,
            measurement=Measurement(**{**seen, "wall_s": abs(time_s)}),
        )
        for n, time_s in enumerate(times_s)
    ]


def test_drifts_that_last_are_followed_however_many():
    runs = runs_of(17, -9, 9, -13, 12, -22, 21)

    assert not is_erratic(runs)
    assert blend(runs, 5).forecast.wall_s.value == 21.5


def test_a_job_that_varies_gets_a_wide_range_until_it_leaves_it():
    varied = (5, -10, -5, -10, 5, 10, 5)

    assert blend(runs_of(*varied), 3).forecast.wall_s.high >= 10
    assert blend(runs_of(*varied, 20, 22), 3).forecast.wall_s.value == 21


def test_verification_knows_what_is_impossible_and_what_only_does_not_fit():
    assert "more than the 2" in verification.impossible(replace(FORECAST, cpu_cores=around(5)), 2)
    assert not verification.impossible(replace(FORECAST, ram_bytes=around(1e15)), 2)
    assert verification.mishap(FORECAST, replace(FORECAST, wall_s=around(300)), 2)


def test_an_out_of_memory_run_beyond_the_forecast_leaves_a_lower_bound():
    killed = replace(outcome(1, 5), status="out_of_memory", requested_bytes=2 * 10**9, at_s=1)
    bounded = verification.with_failures(FORECAST, [killed])

    assert (bounded.ram_bytes.value, bounded.ram_bytes.low, bounded.confidence) == (
        None,
        2e9,
        "low",
    )
    assert (
        verification.with_failures(FORECAST, [killed, replace(outcome(2, 99), at_s=2)]) == FORECAST
    )


def test_the_time_left_never_claims_more_than_is_known():
    assert [time_left(around(100, 1.2), elapsed_s) for elapsed_s in (70, 110, 130)] == [
        "about 30 s left (up to 50 s)",
        "up to 10 s left",
        "past its forecast; the time left is not known",
    ]
