"""Jobs that are forecast from samples of their tables. Their statements sleep by their sizes."""

import csv
import gzip
import io
import random

import numpy as np
import pytest

from forerun.estimators.frames.scaling import extended, linear, scaled, steeper
from forerun.guest.frames.sampling import can_sample, write_samples

ROWS = 400_000
SHARES = np.array([1 / 512, 1 / 128, 1 / 32])


@pytest.fixture
def events(tmp_path):
    chance = random.Random(0)
    lines = (f"{chance.randrange(1000)},{n}\n" for n in range(ROWS))
    (tmp_path / "events.csv").write_text("user,amount\n" + "".join(lines))


@pytest.mark.timing
def test_each_statement_is_scaled_by_its_own_rows_or_groups(predict, events):
    pytest.importorskip("pandas")
    answer = predict("""
        import pandas as pd; wait = __import__("threading").Event().wait
        def main():
            events = pd.read_csv("events.csv")
            wait(len(events) * 1e-4)
            users = events.groupby("user").amount.sum()
            wait(len(users) * 5e-4)
            wide = b"x" * 2000 * len(events); time.sleep(0.05)
            del wide
        main()
    """, budget=24)  # fmt: skip

    phases = {phase.where: phase for phase in answer.phases}
    assert answer.method == "frames" and answer.is_about(43)
    assert phases["job.py:5"].wall_s == pytest.approx(40, rel=0.15)
    assert phases["job.py:7"].wall_s == pytest.approx(0.5, abs=0.3)
    assert phases["job.py:8"].sets_peak and answer.ram_bytes.high > 2000 * ROWS
    assert answer.ram_bytes.value == pytest.approx(2000 * ROWS + 80e6, rel=0.2)


READS = {
    "polars": "rows = polars.scan_parquet('events.parquet').collect().height",
    "duckdb": "rows = duckdb.sql(\"select count(*) from 'ev*.parquet'\").fetchall()[0][0]",
}


@pytest.mark.timing
@pytest.mark.parametrize("library", READS)
def test_a_lazy_engine_is_given_a_sample_of_its_parquet(predict, tmp_path, library):
    polars = pytest.importorskip("polars")
    pytest.importorskip(library)
    values = np.random.default_rng(0).random(ROWS)
    polars.DataFrame({"x": values}).write_parquet(tmp_path / "events.parquet")

    answer = predict(
        f"import {library}, threading\n{READS[library]}\nthreading.Event().wait(rows * 1e-4)",
        budget=18,
    )

    assert answer.method == "frames" and answer.is_about(40)


@pytest.mark.timing
def test_duckdb_still_finds_the_jobs_data_frames(predict):
    pytest.importorskip("duckdb")
    pytest.importorskip("pandas")
    answer = predict("""
        import duckdb, pandas
        def total(connection):
            sales = pandas.DataFrame({"x": [1, 2]})
            return connection.sql("select sum(x) from sales").fetchall()[0][0]
        check(total(duckdb) == total(duckdb.connect()) == 3)
    """, budget=20)  # fmt: skip

    assert answer.method == "complete"


@pytest.mark.parametrize("name", ["t.csv", "T.CSV.GZ"])
@pytest.mark.parametrize("note", ["plain", 'two\n"lines"'])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_sample_has_the_header_and_whole_rows(tmp_path, name, note, ending):
    chance = random.Random(0)
    rows = [[str(n), note, str(chance.random())] for n in range(30_000)]
    csv.writer(text := io.StringIO(), lineterminator=ending).writerows([["a", "b", "c"], *rows])
    opened = gzip.open if name.endswith("GZ") else open
    with opened(tmp_path / name, "wt", newline="") as file:
        file.write(text.getvalue())

    share = write_samples({str(tmp_path / name): str(tmp_path / "s" / name)}, 0.2, "pandas")

    with opened(tmp_path / "s" / name, "rt", newline="") as file:
        header, *taken = csv.reader(file)
    assert header == ["a", "b", "c"] and all(row == rows[int(row[0])] for row in taken)
    assert len(taken) == pytest.approx(share * len(rows), rel=0.1) and share < 0.35


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jsonl", b'{"a": 1}\n{"a": 2}\n', True),
        ("a.json", b'[\n{"a": 1},\n{"a": 2}]\n', False),
        ("a.csv", "a,b\n1,2\n".encode("utf-16"), False),
        ("a.xlsx", b"PK\n\n", False),
    ],
)
def test_only_files_of_lines_are_cut(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)

    assert can_sample(str(tmp_path / name)) is expected


@pytest.mark.parametrize("users", [2_000, 100_000, 10**9])
@pytest.mark.parametrize("skewed", [False, True])
def test_the_range_of_the_groups_holds(users, skewed):
    chance = np.random.default_rng(0)
    keys = (users ** chance.random(2**20) if skewed else users * chance.random(2**20)).astype(int)
    counts = np.array([len(set(keys[: int(s * len(keys))].tolist())) for s in SHARES], dtype=float)

    low, high = np.quantile(extended(SHARES, counts).full, (0.02, 0.98))

    assert 0.93 * low <= 1 + np.count_nonzero(np.diff(np.sort(keys))) <= 1.07 * high


def test_a_join_of_two_samples_grows_by_the_square():
    assert extended(SHARES, 1e8 * SHARES**2).full[0] == pytest.approx(1e8, rel=0.01)


@pytest.mark.parametrize("power", [1, 2])
def test_a_cost_that_outgrows_its_rows_is_followed(power):
    times_s = 0.01 + 3000 * SHARES**power
    drivers = [linear(SHARES)]
    drivers += filter(None, [steeper(SHARES, times_s, drivers, least=0.2)])

    draws = scaled(times_s, drivers, noise=0.05, floor=0.003, seed=0)

    assert np.median(draws) == pytest.approx(3000, rel=0.1)
