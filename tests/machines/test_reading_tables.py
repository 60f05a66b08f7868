import pytest

from forerun.domain.errors import ForerunError
from forerun.machines import models


@pytest.fixture
def records(tmp_path):
    def call(text, *columns):
        (tmp_path / "runs.csv").write_text(text)
        return models.records_from(str(tmp_path / "runs.csv"), columns, history=False)

    return call


@pytest.mark.parametrize("gap", [",", ".", " ", "\u00a0", "'"])
def test_a_feature_with_thousands_is_a_number(records, gap):
    found = records(f"task_rows;time_s\n8{gap}000{gap}000;80\n500{gap}000;5\n")

    assert found.tasks.keys == [(8e6,), (5e5,)]


def test_a_row_with_no_time_is_left_out_and_counted(records):
    found = records("task_name;time_s\na;1.240,5\nb;\nc;2.000\n")

    assert found.times_s.tolist() == [1240.5, 2000]
    assert models.left_out(found) == ["1 row has no time and is left out: line 3."]


@pytest.mark.parametrize("size", ["{}000", "size-{}"])
def test_a_column_that_the_times_follow_is_not_dropped(records, size):
    rows = [f"sort,{size.format(n)},{n * 10 + r},{r}\n" for n in (1, 2, 8) for r in (0, 1)]
    table = "task_name,rows,time_s,repeat\n" + "".join(rows)

    with pytest.raises(ForerunError, match="Use it with --column task_rows=rows"):
        records(table)
    assert records(table, "task_rows=rows").tasks.names == ("task_name", "task_rows")
    assert records(table, "meta_rows=rows").tasks.names == ("task_name",)
