import json
import shutil
import sys

import pytest

JOB = """\
import time
time.sleep(0.3); kept = []
for step in range(40):  # <img src=x onerror=alert(1)> $\\frac$
    time.sleep(0.02); kept.append(b"x" * 2**20)
"""


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_shows_its_charts_and_needs_nothing_else(forerun, tmp_path, isolated):
    playwright = pytest.importorskip("playwright.sync_api")
    (script := tmp_path / "<b>$x^$.py").write_text(JOB)
    job, file = ("--", sys.executable, script, "--token=s3cr3t-value"), tmp_path / "report.html"
    course = json.loads(forerun("predict", "--json", *job).stdout)["evidence"]["course"]
    forerun("run", *job)

    assert forerun("predict", "--report", file, *job).returncode == 0

    assert sum(stage["share"] for stage in course) == pytest.approx(1, abs=0.01)
    assert course[0]["where"] == "start-up" and course[0]["ram_share"] < 0.5
    assert max(stage["ram_share"] for stage in course) > 0.9
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, heard = browser.new_page(viewport={"width": 400, "height": 800}), []
        page.on("request", lambda request: heard.append(request.url))
        page.on("console", lambda message: heard.append(message.text))
        page.goto(file.as_uri())
        assert heard == [file.as_uri()]
        assert [svg.bounding_box()["height"] > 50 for svg in page.locator("svg").all()] == [
            True
        ] * 3
        assert "<b>$x^$.py" in page.inner_text("h1") and "s3cr3t" not in page.content()
        assert "<img src=x" in page.inner_text("table") and not page.locator("img").count()
        assert "Real runs that had a forecast: 1" in page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.system
def test_no_secret_is_in_a_plans_page(forerun, tmp_path, isolated):
    (script := tmp_path / "job.py").write_text(
        "import time\nfor _ in range(len(dict(password='s3cr1', a='pppppppp')) * 15):"
        "\n    time.sleep(0.02)\n"
    )
    file, job = tmp_path / "report.html", (sys.executable, script, "--token", "s3cr2")

    result = forerun("plan", "--for", "slurm", "--report", file, "--", *job, DB_KEY="pppppppp")

    assert "s3cr2" in result.stdout
    page = file.read_text()
    assert "#SBATCH" in page and "for _ in range" in page
    assert "s3cr" not in page and "pppppppp" not in page
