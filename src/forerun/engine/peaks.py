"""A job's memory hardly hangs on its CPU limit, so its real runs under any limit count."""

from dataclasses import replace
from shlex import join

from forerun.domain.estimates import RAM_MARGIN, safe
from forerun.domain.forecast import Estimate, Forecast, doubted
from forerun.domain.history import Entry
from forerun.domain.notices import Code
from forerun.domain.units import format_bytes
from forerun.estimators.job_history import JobHistory
from forerun.history.interface import Selection

MOST_RUNS = 6


def with_memory_at_other_quotas(history: JobHistory, forecast: Forecast) -> Forecast:
    run, ram = _latest_run(history), forecast.ram_bytes
    if not run or not ram or ram.high is None:
        return forecast
    peak_bytes = run.ram_bytes or 0
    if run.status == "finished" and peak_bytes > ram.high:
        message = f"A real run needed {format_bytes(peak_bytes)}, which is more than a probe saw."
        forecast = replace(forecast, ram_bytes=safe(peak_bytes, 0, RAM_MARGIN))
        return doubted(forecast, Code.ESTIMATORS_DISAGREE, message)
    least_bytes = max(peak_bytes, run.requested_bytes or 0)
    if run.status == "out_of_memory" and least_bytes >= (ram.value or 0):
        message = f"A real run ran out of memory at {format_bytes(least_bytes)}."
        forecast = replace(forecast, ram_bytes=Estimate(value=None, low=least_bytes, high=None))
        return doubted(forecast, Code.KNOWN_BOUND, message, "low")
    return forecast


def _latest_run(history: JobHistory) -> Entry | None:
    """Unless it is one that the forecast has taken in already."""
    store, recall, identity = history.store, history.recall, history.identity
    assert store and recall
    with history.forgiving():
        selection = Selection(host=identity.host, kind="run", command=join(identity.words))
        for run in store.select(selection, MOST_RUNS):
            telling = run.status in ("finished", "out_of_memory")
            if telling and run.cwd == str(history.workload.cwd) and recall.holds_but_for_plan(run):
                return None if run in recall.valid else run
    return None
