"""A forecast in a Python session, and the phase that sets its peak."""

from dataclasses import replace

import pytest

from forerun.domain.forecast import Phase

MIB = 2**20


@pytest.fixture
def staged(forecast):
    brief = Phase(where="<merge>", iterations=None, wall_s=1, ram_bytes=900 * MIB, sets_peak=True)
    stages = (
        Phase(where="align", iterations=None, wall_s=5000, ram_bytes=100 * MIB),
        Phase(where="report", iterations=None, wall_s=2, parts=(brief,)),
    )
    return replace(forecast, phases=stages)


def test_a_forecast_prints_as_its_summary(forecast):
    assert str(forecast).startswith("Time  1 h 27 min  (1 h 23 min to 1 h 32 min)\n")
    assert repr(forecast).startswith("Forecast(")


def test_the_phase_that_sets_the_peak_is_shown_however_brief(staged):
    rows = str(staged).partition("Where the time goes\n")[2].splitlines()

    assert [row.split()[0] for row in rows[:3]] == ["align", "report", "<merge>"]
    assert rows[0].endswith("100 MiB") and rows[2].endswith("900 MiB")
    assert rows[3] == "RAM peaks in <merge>."


def test_a_notebook_gets_the_report_without_styles_that_reach_beyond_it(staged):
    shown = staged._repr_mimebundle_(include=None, exclude=None)

    html = shown["text/html"]
    assert shown["text/plain"] == str(staged)
    assert "<svg" in html and "RAM peaks in &lt;merge&gt;." in html and "900 MiB" in html
    assert "<html" not in html and "<body" not in html
    rules = html.partition("<style>")[2].partition("</style>")[0].split("}")[:-1]
    selectors = [name.strip() for rule in rules for name in rule.partition("{")[0].split(",")]
    assert selectors and all(name.startswith(".forerun") for name in selectors)
