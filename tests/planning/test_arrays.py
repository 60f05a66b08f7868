import random

import pytest

from forerun.planning import arrays


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ('fit "data/${SLURM_ARRAY_TASK_ID}.csv"', 137),
        ("id=$PBS_ARRAY_INDEX\nfit data/$id.csv", 137),
        ('fit $(sed -n "${LSB_JOBINDEX}p" inputs.txt)', 137),
        ("files=(data/*.csv)\nfit ${files[$SLURM_ARRAY_TASK_ID]}", 42),
    ],
)
def test_the_task_with_the_largest_input_is_probed(tmp_path, body, first):
    (tmp_path / "data").mkdir()
    for index in range(1, 201):
        (tmp_path / f"data/{index}.csv").write_text("x" * (99 if index == 137 else 9))
    (tmp_path / "inputs.txt").write_text("".join(f"data/{i}.csv\n" for i in range(1, 201)))

    order = arrays.probing_order(range(1, 201), body, tmp_path, 5)

    assert {first, 1, 200} <= set(order)
    assert len(order) == 5


def test_the_room_for_unseen_tasks_covers_most_arrays():
    lot, covered = random.Random(1), 0
    for _ in range(200):
        needs = [lot.lognormvariate(0, 0.2) for _ in range(300)]
        seen = dict(enumerate(needs[:12]))
        covered += max(seen.values()) * arrays.room_for_unseen(seen, 300) >= max(needs)

    assert covered >= 170


def test_no_room_is_added_where_the_largest_was_seen():
    rising = {index: 100 + index for index in (0, 30, 120, 500, 999)}

    assert arrays.room_for_unseen(rising, 1000) == 1
    assert arrays.room_for_unseen({0: 1, 1: 9, 2: 3}, 3) == 1
    assert arrays.spelt(arrays.small_tasks(range(1000), rising)) == "0-120"
    assert arrays.small_tasks(range(1000), {0: 1, 30: 9, 120: 1, 999: 3}) == []


def test_indices_are_spelt_as_ranges():
    assert arrays.spelt([1, 2, 3, 8, 10, 15, 20, 31, 32]) == "1-3,8,10-20:5,31-32"
