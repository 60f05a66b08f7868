"""Sampling, replay, scaling and file names, on figures worked by hand."""

import pytest

from forerun.estimators.shell.names import Names
from forerun.estimators.shell.replay import Work, most_together, replay
from forerun.estimators.shell.sampling import Sampler
from forerun.estimators.shell.scaling import Use, laws_of


def sampled(sizes, cost_s, allowance_s=5):
    sampler = Sampler(sizes, allowance_s=allowance_s, most_s=1000)
    while (index := sampler.choose(sum(sampler.real_s.values()))) is not None:
        sampler.real_s[index] = cost_s(index)
    return sampler


def test_one_huge_file_among_thousands_is_counted():
    sizes = [10 + n % 7 for n in range(5000)]
    sizes[3217] = 4000

    sampler = sampled(sizes, lambda index: 0.1 + sizes[index] / 100)

    assert 3217 in sampler.real_s
    assert len(sampler.real_s) < 30
    assert sum(sampler.fill(sampler.real_s)) == pytest.approx(500 + sum(sizes) / 100)


def test_a_cheap_list_runs_whole_and_in_order():
    assert list(sampled([3, 1, 2, 9, 4, 7], lambda _: 0.1).real_s) == [0, 1, 2, 3, 4, 5]


def test_a_few_unlike_steps_all_run():
    assert len(sampled([0, 0, 0], lambda _: 20).real_s) == 3


def test_scattered_costs_get_more_samples_and_a_range_that_holds():
    costs_s = [0.02 if n * 7919 % 10 < 6 else 0.5 for n in range(3000)]

    sampler = sampled([0] * 3000, costs_s.__getitem__)

    assert len(sampler.real_s) > len(sampled([0] * 3000, lambda _: 0.212).real_s)
    miss = sum(sampler.fill(sampler.real_s)) / sum(costs_s) - 1
    assert abs(miss) < 1.645 * sampler.error(sampler.real_s)


@pytest.mark.parametrize(
    ("slots", "batches", "cpu_s", "wall_s", "ram_bytes"),
    [(2, False, 0, 4, 20), (2, True, 0, 5, 20), (0, False, 0, 4, 40), (0, False, 1, 4.5, 40)],
)
def test_replay_follows_slots_batches_and_cores(slots, batches, cpu_s, wall_s, ram_bytes):
    works = [Work(each_s, cpu_s * each_s, 10) for each_s in (4, 1, 1, 1)]

    played = replay(works, slots, cores=2, batches=batches)

    assert (played.wall_s, played.ram_bytes) == pytest.approx((wall_s + cpu_s / 2, ram_bytes))


def test_replay_waits_for_prerequisites_and_counts_threads():
    works = [Work(2, 0, 5, threads=2), Work(2, 0, 5, threads=2), Work(1, 0, 7, needs=(0, 1))]

    assert replay(works, 2, cores=2)[:2] == (5, 7)
    assert most_together([5, 5, 4, 4], [2, 2, 1, 1], 2) == 8


def laws(*uses):
    return laws_of([(share, {("a", ()): use}) for share, use in uses])["a"]


def test_a_fixed_cost_is_not_scaled_with_the_input():
    law = laws((0.01, Use(3, 3, 110e6)), (0.05, Use(7, 7, 150e6)))

    assert law.whole(Use(7, 7, 150e6)) == pytest.approx((102, 102, 1100e6))
    assert not law.is_steep


def test_noise_is_not_taken_for_growth_but_widens_the_range():
    law = laws((0.01, Use(3, 3, 1e8)), (0.05, Use(3.1, 3.1, 1e8)))

    assert law.whole(Use(3.1, 3.1, 1e8)).wall_s == 3.1
    assert law.unseen_s == pytest.approx(0.1 * 0.95 / 0.04)


def test_a_quadratic_stage_is_not_scaled_by_a_line():
    assert laws(*((s, Use(0.1 + 2000 * s**2, 0, 0)) for s in (0.002, 0.01, 0.05))).is_steep


@pytest.mark.parametrize(
    ("items", "path", "other"),
    [
        (["in/S1_R1.fq", "in/S22_R1.fq"], "/w/out/S1/S1.sorted.bam", "/w/out/S22/S22.sorted.bam"),
        (["my cat.jpg", "dog.jpg"], "/w/small/my cat.png", "/w/small/dog.png"),
        (["a,liver\n", "b,brain\n"], "/w/liver/a.txt", "/w/brain/b.txt"),
        (["1", "12"], "/w/run1_10.log", "/w/run12_10.log"),
    ],
)
def test_a_tasks_files_tell_anothers(items, path, other):
    names = Names(items)

    assert names.fill(names.patterns(path, 0, "/w")[0], 1) == other
