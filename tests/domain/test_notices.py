import re
from pathlib import Path

from forerun.domain.forecast import Estimate, Forecast, doubted
from forerun.domain.notices import Code, Notice, Trait

SURE = Forecast(
    id="1", machine="m", method="leap", confidence="high", wall_s=Estimate(value=1, low=1, high=1)
)


def test_a_code_caps_the_confidence_and_a_worse_case_lowers_it():
    assert doubted(SURE, Code.UNEVEN, "").confidence == "medium"
    assert doubted(SURE, Code.UNEVEN, "", "low").confidence == "low"
    assert doubted(SURE, Code.BUDGET_SPENT, "").confidence == "low"
    assert doubted(SURE, Code.NETWORK_USED, "").confidence == "high"


def test_a_stored_code_keeps_its_traits_and_a_later_releases_has_none():
    assert Notice("out_of_memory", "").has(Trait.CEILING)
    assert not any(Notice("from_the_future", "").has(trait) for trait in Trait)


def test_every_code_is_in_the_manual():
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    named = {word for page in pages for word in re.findall(r"`(\w+)`", page.read_text())}

    assert set(Code) - named == set()
