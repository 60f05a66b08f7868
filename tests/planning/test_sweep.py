import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from forerun.domain.errors import ForerunError
from forerun.domain.plans import Price
from forerun.planning.factors import factors_of
from forerun.planning.screening import screening_rows
from forerun.planning.survey import Prober
from forerun.planning.sweep import sweep
from forerun.requests.sweep_jobs import from_file, from_grid

GRID = {"epochs": "5,10,20,40,80", "width": "64,128,256,512", "model": "a,b", "seed": "1..5"}
COMMAND = ["train", "--epochs", "{epochs}", "--width={width}", "{model}", "--seed", "{seed}"]


def true_s(command):
    epochs, width = int(command[2]), int(command[3][8:])
    return 8 + epochs * (0.3 + (width / 128) ** 2) * (2.5 if command[4] == "b" else 1)


def test_twelve_probes_give_the_total_of_two_hundred(forecast):
    jobs, rng, asked = from_grid(COMMAND, GRID), np.random.default_rng(0), []

    def probe(commands):
        asked.extend(commands)
        return [
            forecast(true_s(c) * rng.lognormal(0, 0.04), 1, int(c[3][8:]) << 20) for c in commands
        ]

    found = sweep(jobs, Path(), Prober(forecasts=probe, width=2), 12, None, {None: Price(core=36)})

    assert (len(found.jobs), found.probes, len(set(asked))) == (200, 12, 12)
    assert found.total_s.value == pytest.approx(sum(true_s(c) for c, _ in jobs), rel=0.1)
    assert found.total_cost.value == pytest.approx(found.total_s.value / 100)
    assert sum(j.wall_s.low < true_s(j.command) < j.wall_s.high for j in found.jobs) > 170
    assert all(job.ram_bytes.high > int(job.values["width"]) << 20 for job in found.jobs)


def swept(forecast, time_s, probes=None):
    """`time_s` gives None for a job that fails."""

    def probe(commands):
        return [
            forecast(s) if (s := time_s(c)) else ForerunError("job_failed", "") for c in commands
        ]

    found = sweep(from_grid(COMMAND, GRID), Path(), Prober(forecasts=probe), probes, None, {})
    return found, {notice.code: notice.message for notice in found.warnings}


def test_screening_has_each_corner_and_each_value_of_a_category():
    grid = {"a": "1,2,4,8", "b": "10,20,30", "kind": ",".join(f"net{n}x" for n in range(30))}
    jobs = from_grid(["t", "--a={a}", "--b={b}", "{kind}", "--out=run{b}"], grid)

    rows = screening_rows(factors_of([command for command, _ in jobs], Path()), 100)

    tried = [jobs[row][1] for row in rows]
    assert len(tried) == len({job["kind"] for job in tried}) == 30
    assert {(job["a"], job["b"]) for job in tried} >= {(a, b) for a in "18" for b in ("10", "30")}


def test_a_corner_that_fails_is_named_and_left_out(forecast):
    def time_s(command):
        return None if command[3:5] == ("--width=512", "b") else true_s(command)

    found, warnings = swept(forecast, time_s)

    assert "--width 512" in warnings["job_failed"]
    assert all((job.wall_s is None) == (time_s(job.command) is None) for job in found.jobs)
    true_total_s = sum(time_s(job.command) or 0 for job in found.jobs)
    assert found.total_s.value == pytest.approx(true_total_s, rel=0.1)


def test_a_corner_that_is_far_slower_is_named_and_counted(forecast):
    def time_s(command):
        return true_s(command) * (10 if command[2:4] == ("80", "--width=512") else 1)

    found, warnings = swept(forecast, time_s)

    assert "--epochs 80" in warnings["slow_setting"] and "--width 512" in warnings["slow_setting"]
    true_total_s = sum(time_s(job.command) for job in found.jobs)
    assert found.total_s.value == pytest.approx(true_total_s, rel=0.1)


def test_a_sweep_whose_every_job_fails_ends_soon_with_that_failure():
    asked = []

    def probe(commands):
        asked.extend(commands)
        return [ForerunError("job_failed", "No module named torch")]

    with pytest.raises(ForerunError, match="No module"):
        sweep(from_grid(COMMAND, GRID), Path(), Prober(forecasts=probe), None, None, {})
    assert len(asked) <= 10


def test_unrelated_jobs_get_a_warning_and_no_narrow_total(forecast):
    jobs, rng = [((f"job{n}",), {}) for n in range(100)], np.random.default_rng(1)
    prober = Prober(forecasts=lambda commands: [forecast(rng.lognormal(4, 1.5)) for _ in commands])

    found = sweep(jobs, Path(), prober, 6, None, {})

    assert "wide_sweep" in {notice.code for notice in found.warnings}


def test_a_file_as_people_write_it():
    Path("jobs").write_bytes(
        b"\xef\xbb\xbf#!/bin/sh\r\n\r\npython a.py 'x # y' &\r\npython a.py \\\r\n  2  # two\r\n"
        b"N=3 python a.py > log"
    )

    assert [command for command, _ in from_file("jobs")] == [
        ("python", "a.py", "x # y"),
        ("python", "a.py", "2"),
        ("sh", "-c", "N=3 python a.py > log"),
    ]


@pytest.mark.parametrize(
    ("text", "complaint"), [("a\nb 'c", "line 2"), ("# none", "no command"), ("cd x", "script")]
)
def test_a_bad_file_names_the_cause(text, complaint):
    Path("jobs").write_text(text)

    with pytest.raises(ForerunError, match=complaint):
        from_file("jobs")


def test_a_grid_keeps_leading_zeros_and_misses_no_place():
    assert [c[0] for c, _ in from_grid(["s{n}"], {"n": "09..10"})] == ["s09", "s10"]
    with pytest.raises(ForerunError, match="--grid seed="):
        from_grid(["{n}", "--seed={seed}"], {"n": "1"})


def test_a_grid_has_ranges_and_a_limit():
    assert [c[0] for c, _ in from_grid(["{x}"], {"x": "0.1..0.3..0.1, ../a"})] == [
        *("0.1", "0.2", "0.3", "../a")
    ]
    with pytest.raises(ForerunError, match="20,000"):
        from_grid(["{x}"], {"x": "1..99999999999999"})


@pytest.mark.system
def test_a_real_sweep_writes_its_csv_and_names_a_job_that_fails(forerun, isolated):
    job = "import sys, time; time.sleep(float(sys.argv[1]))"
    grid = ("--grid", "s=0.1,0.4,=cmd", "--price", "1", "-o", "jobs.csv", "--json")

    found = json.loads(forerun("sweep", *grid, "--", sys.executable, "-c", job, "{s}").stdout)

    rows = list(csv.DictReader(Path("jobs.csv").read_text().splitlines()))
    assert [(row["s"], row["source"]) for row in rows][1:] == [
        ("0.4", "probe"),
        ("'=cmd", "failed"),
    ]
    assert found["total_s"]["value"] == pytest.approx(
        sum(float(r["predicted_s"]) for r in rows[:2]), 1e-4
    )
    assert "job_failed" in [warning["code"] for warning in found["warnings"]]
