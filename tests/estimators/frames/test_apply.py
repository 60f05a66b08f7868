"""pandas' callbacks, which sleep. Each job checks that its results are whole."""

import pytest

pytestmark = pytest.mark.timing
pytest.importorskip("pandas")

TABLE = """
import pandas as pd
n = pd.Series(range(20_000))
table = pd.DataFrame({"user": n % 2000, "amount": n * 0.5, "name": n.astype(str)})
def slow(value, seconds=0.002):
    time.sleep(seconds)
    return value
"""


def test_rows_values_and_groups(predict):
    job = """
table["band"] = table.apply(lambda row: slow(row["amount"] // 10), axis=1)
check(table.name.map(slow).notna().sum() == 20_000)
users = table.groupby("user").apply(lambda g: slow(pd.Series({"top": g.amount.max()}), 0.02))
check(users.shape == (2000, 1))
shares = table.groupby("user").amount.transform(lambda g: slow(g - g.mean(), 0.02))
check(shares.notna().sum() == 20_000)
"""
    answer = predict(TABLE + job, budget=24)

    assert answer.is_about(160)
    counts = [answer.iterations()[f"job.py:{line}"] for line in (9, 10, 11, 13)]
    assert counts == [20_000, 20_000, 2000, 2000]


def test_loops_over_rows_and_groups(predict):
    job = """
for index, row in table.iterrows(): slow(row)
for row in table.itertuples(): slow(row)
for user, rows in table.groupby("user"): slow(rows, 0.02)
"""
    assert predict(TABLE + job, budget=18).is_about(120)


def test_results_that_become_keys_are_not_stood_in_for(predict):
    job = """
table["key"] = table.name.apply(slow)
table.groupby("key").amount.apply(lambda g: slow(g.sum()))
"""
    answer = predict(TABLE + job, budget=12)

    assert answer.wall_s.value is None
    assert "short_result" in answer.codes


def test_a_parquet_file_in_batches(predict):
    pytest.importorskip("pyarrow")
    job = """
import pyarrow.parquet
table.to_parquet("t.parquet", row_group_size=1003)
for batch in pyarrow.parquet.ParquetFile("t.parquet").iter_batches(10): slow(batch, 0.03)
"""
    assert predict(TABLE + job, budget=12).is_about(60)
