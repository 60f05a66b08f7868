import math
import random

import pytest

from forerun.estimators.ladder.laws import Laws


def fitted(law, sizes, scatter=0.01):
    chance = random.Random(1)
    values = [law(**size) * chance.gauss(1, scatter) for size in sizes]
    return Laws(sizes, values, noise=0.03, floor=0.005)


@pytest.mark.parametrize(
    "law",
    [
        lambda n: 0.1 + n / 1e4,
        lambda n: 0.1 + n * math.log2(n) / 2e5,
        lambda n: 0.1 + (n / 1e5) ** 2,
        lambda n: 3 + (n / 1e5) ** 3,
    ],
    ids=["linear", "n log n", "quadratic", "cubic"],
)
def test_a_law_is_carried_ten_times_further(law):
    sizes = [{"n": n} for n in (500, 4000, 12_500, 25_000, 50_000, 50_000, 100_000, 100_000)]

    low, value, high = fitted(law, sizes).range_at({"n": 10**6})

    assert value == pytest.approx(law(10**6), rel=0.15)
    assert low < 1.03 * law(10**6) and high > 0.97 * law(10**6)


def test_a_cost_for_each_epoch_is_told_from_one_for_each_sample():
    def law(epochs, samples):
        return 1 + 0.5 * epochs + epochs * samples / 1e4

    sizes = [{"epochs": e, "samples": s} for e in (1, 2, 4) for s in (500, 4000, 16_000)]

    parts = fitted(law, sizes).parts_at({"epochs": 50, "samples": 60_000})

    assert parts == pytest.approx({"": 1, "epochs": 25, "epochs * samples": 300}, rel=0.15)


def test_a_step_in_the_cost_fits_no_law():
    sizes = [{"n": 2**power} for power in range(8)]

    assert fitted(lambda n: 1 if n < 16 else 30, sizes).misfit > 4
