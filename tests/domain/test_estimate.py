import pytest

from forerun.domain.estimates import safe
from forerun.domain.forecast import Estimate


@pytest.mark.parametrize(
    ("low", "value", "high"), [(2, 1, 3), (1, 3, 2), (-1, None, None), (1, float("nan"), 2)]
)
def test_an_estimate_cannot_be_built_out_of_order(low, value, high):
    with pytest.raises(ValueError, match="low <= value <= high"):
        Estimate(value=value, low=low, high=high)


def test_growth_that_could_not_be_filled_in_raises_the_safe_limit():
    seen, hidden = (safe(1e9, 2e8, 0.11, doubtful_bytes) for doubtful_bytes in (0, 2e8))

    assert seen.value == hidden.value
    assert 1.05 * seen.high < hidden.high < 1.1 * seen.high
