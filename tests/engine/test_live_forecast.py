import sys
import time

import pytest

from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.measurement import Sample
from forerun.domain.units import GIB, MIB
from forerun.engine.live_forecast import LiveForecast

FORECAST = Forecast(
    id="",
    machine="",
    method="leap",
    confidence="high",
    wall_s=Estimate(value=600, low=550, high=660),
    ram_bytes=Estimate(value=200 * MIB, low=190 * MIB, high=220 * MIB),
)


def sample(at_s, ram_bytes=100 * MIB, waited=0.0):
    cpu = {"cpu_s": at_s * (1 - waited), "cpu_wait_s": at_s * waited}
    return Sample(at_s=at_s, ram_bytes=ram_bytes, copy_on_write_bytes=0, written_bytes=0, **cpu)


def warnings_of(ram_at, forecast=FORECAST):
    live = LiveForecast(forecast, GIB, None)
    statuses = (live.status(at_s, sample(at_s, ram_at(at_s)), 0) for at_s in range(2, 200, 2))
    return [(status.elapsed_s, text) for status in statuses for text in status.warnings]


def test_a_job_that_gets_half_a_core_takes_twice_as_long_and_is_warned_once():
    live = LiveForecast(FORECAST, GIB, 900)

    first, second = (live.status(at_s, sample(at_s, waited=0.5), 0) for at_s in (10, 12))

    assert first.wall_s.value == pytest.approx(1200)
    assert (len(first.warnings), second.warnings) == (1, ())
    assert "20 min, past its limit of 15 min" in first.warnings[0]


@pytest.mark.parametrize(("reading_s", "wall_s"), [(5, 600), (890, 900)])
def test_an_input_that_is_being_read_only_lengthens_the_forecast(reading_s, wall_s):
    status = LiveForecast(FORECAST, GIB, None).status(10, sample(10), reading_s)

    assert status.wall_s.value == pytest.approx(wall_s)


@pytest.mark.parametrize("forecast", [FORECAST, None])
def test_a_leak_is_foreseen_long_before_the_limit(forecast):
    [(at_s, text)] = warnings_of(lambda at_s: at_s * 4 * MIB, forecast)

    assert at_s < 60  # It reaches the limit at 256 s.
    assert "may reach its 1 GiB" in text.replace("1.00", "1")


@pytest.mark.parametrize(
    "ram_at", [lambda at_s: min(at_s * 4, 200) * MIB, lambda at_s: (300 + at_s / 10) * MIB]
)
def test_growth_that_was_forecast_or_ends_in_time_is_no_warning(ram_at):
    assert warnings_of(ram_at) == []


@pytest.mark.timing
def test_a_run_is_warned_at_its_start_of_its_slurm_time_limit(forerun, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Other tests write to the checkout, which would change the job.
    job = [sys.executable, "-c", "import time; time.sleep(2.2); print('mine')"]
    forerun("run", "--", *job)

    done = forerun("run", "--", *job, SLURM_JOB_END_TIME=str(int(time.time()) + 2))

    assert done.stdout == "mine\n"
    assert "past its limit" in done.stderr
