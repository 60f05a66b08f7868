"""The benchmark's scoring, on numbers worked out by hand."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2]))  # The benchmark is not an installed package.

from benchmarks import catalogue, comparison, meter, report, scoring, targets


def truth(wall_s, *, size="full", ram_bytes=1000, stops_early=False):
    return {
        "part": "accuracy",
        "kind": "truth",
        "job": "job",
        "size": size,
        "command": [size],
        "exit_code": 0,
        "stops_early": stops_early,
        "wall_s": wall_s,
        "ram_bytes": ram_bytes,
        "other_cores": 0.0,
        "start_up_s": 2.0,
        "phases_s": {"train": wall_s - 2},
    }


def probe(value, low, high, *, part="accuracy", size="full", cost_s=10.0):
    inner = {"where": "job.py:7", "wall_s": 49.0, "parts": []}
    return {
        "part": part,
        "kind": "probe",
        "program": "forerun",
        "job": "job",
        "size": size,
        "command": [size],
        "exit_code": 0,
        "wall_s": cost_s,
        "phases_where": {"train": "job.py:7"},
        "forecast": {
            "confidence": "high",
            "evidence": {"iterations_skipped": 9},
            "wall_s": {"value": value, "low": low, "high": high},
            "ram_bytes": {"value": 1020, "low": 1000, "high": 1100},
            "phases": [{"where": "job.py:5", "wall_s": 60.0, "parts": [inner]}],
        },
    }


def figure(records, name):
    (found,) = [figure for figure in targets.figures(records) if figure.name.startswith(name)]
    return found


def test_errors_of_opposite_sign_do_not_cancel():
    records = [truth(99), truth(101), probe(110, 99, 120), probe(90, 85, 95)]

    assert figure(records, "time error, median").value == pytest.approx(0.1)
    assert figure(records, "time error, median").met is False
    assert figure(records, "time ranges that hold").value == 0.5
    assert figure(records, "probe cost beyond").value == 8


def test_refusals_and_lower_bounds_are_misses():
    refusal = probe(100, 90, 110) | {"forecast": None}
    records = [truth(100), probe(None, 99, None), refusal, probe(100, 90, 110)]

    assert figure(records, "time error, median").value == scoring.MISS
    assert figure(records, "refusals").value == 2
    assert "| miss, miss, +0.0% | 1/3 |" in report.markdown(records)


@pytest.mark.parametrize(("low", "expected"), [(10, 0), (60, 0.2)])
def test_a_job_that_stops_early_is_scored_on_its_range(low, expected):
    records = [truth(50, stops_early=True), probe(200, low, 210)]

    assert figure(records, "time error, median").value == pytest.approx(expected)


def test_noise_above_a_target_becomes_the_target():
    error = figure([truth(95), truth(105), probe(108, 90, 120)], "time error, median")

    assert (error.at_most, error.met) == (pytest.approx(0.1), True)


def test_ram_high_must_cover_the_highest_run():
    records = [truth(100, ram_bytes=900), truth(100, ram_bytes=1150), probe(100, 90, 110)]

    assert figure(records, "RAM `high` below").value == 1


def test_high_confidence_at_half_the_truth_is_a_blunder():
    records = [truth(100), probe(50, 45, 55), probe(60, 55, 65)]

    assert figure(records, "probes with `high`").value == 1


def test_baseline_and_nested_phase():
    records = [truth(100), truth(12, size="tenth"), probe(100, 90, 110)]
    (job,) = scoring.job_scores(records, "full")

    assert job.baseline_time_error() == pytest.approx(0.2)
    assert job.baseline_time_error(start_up_once=True) == pytest.approx(0.02)
    assert job.phases_s() == {"start-up": (2, None), "train": (98, 49)}


def test_cost_of_a_longer_job():
    usual = probe(100, 90, 110, part="scaling")
    longer = probe(1e4, 9e3, 11e3, part="scaling", size="longer", cost_s=13.0)

    assert scoring.cost_ratios([usual, longer]) == {"job": 1.3}


def test_nine_in_ten_of_twenty_forgives_two():
    assert scoring.nine_in_ten(range(1, 21)) == 18


def test_a_phase_is_the_time_before_its_log_lines():
    log = [(2.0, "ready"), (7.0, "loss 3"), (8.0, "accuracy 1"), (12.0, "loss 2")]

    assert meter.time_before_lines_s(log, "^loss") == 9


def test_every_phase_of_the_catalogue_names_a_loop():
    for job in catalogue.load(catalogue.BUNDLED):
        for phase in job.phases:
            file, number = phase.where.split(":")
            line = (job.folder / file).read_text().splitlines()[int(number) - 1]
            assert line.lstrip().startswith(("for ", "while ", "env.run(")), phase


def test_two_programs_are_scored_apart_and_on_the_same_jobs():
    ours, theirs = probe(105, 90, 120), probe(50, 45, 55) | {"program": "baseline"}
    only_ours = [record | {"job": "other"} for record in (truth(1), ours)]

    tables = comparison.markdown([truth(100), theirs, ours, *only_ours])

    assert "| time error, median | 5.0% | 50.0% |" in tables
    assert "| … yet more than 25% out | 0 | 1 |" in tables
