"""Remember the plans for batch scripts, and know the jobs that were submitted with them.

The script is not marked. A planned request, in MiB and minutes, is telling enough by itself.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast
from forerun.domain.history import Entry, node_need_bytes, node_request_bytes
from forerun.domain.plans import Resources
from forerun.domain.secrets import Scrubber
from forerun.domain.units import MIB
from forerun.domain.workload import Policy
from forerun.history.interface import Selection
from forerun.history.rows import digest
from forerun.history.store import Store

MOST_RUNS = 200
CLOCK_SKEW_S = 120


def remember_plan(
    home: Path,
    forecast: Forecast,
    *,
    job_name: str | None,
    script: str,
    cpus: float,
    memory_bytes: int,
    time_s: float | None,
    limit: int = Policy().history_limit,
) -> None:
    """The figures are for the whole job, as written. A history that can't be used is no error."""
    entry = Entry(
        id=os.urandom(6).hex(),
        kind="answer",
        status="finished",
        machine=forecast.machine,
        at_s=time.time(),
        name=job_name,
        command=script,
        wall_s=forecast.wall_s.value,
        requested_cpus=cpus,
        requested_bytes=memory_bytes,
        requested_s=time_s,
        source="plan",
        job=_key(script),
        forecast=replace(forecast, phases=()),
    )
    with suppress(ForerunError), Store(home) as store:
        store.add(entry, None, Scrubber(), limit)


def outgrown(home: Path, script: str) -> Resources:
    """The largest limits of memory on a node and of time at which a job of this script died."""
    runs: list[Entry] = []
    with suppress(ForerunError), Store(home) as store:
        runs = store.select(Selection(job=_key(script), kind="import"), MOST_RUNS)
    sizes = [
        max(node_request_bytes(run) or 0, node_need_bytes(run) or 0)
        for run in runs
        # A full heap ends a job with an ordinary error.
        if run.status == "out_of_memory"
        or (run.status == "failed" and run.forecast and run.forecast.evidence.runtimes)
    ]
    times_s = [run.requested_s or run.wall_s or 0 for run in runs if run.status == "timeout"]
    return Resources(memory_bytes=max(sizes, default=None), time_s=max(times_s, default=None))


class Planned:
    """Finds the plan behind a job by what the job asked for."""

    def __init__(self, plans: Iterable[Entry] = ()) -> None:
        """`plans` has the newest first."""
        self._by_request: dict[tuple[int, int], list[Entry]] = defaultdict(list)
        for plan in plans:
            self._by_request[_request(plan.requested_bytes, plan.requested_s)].append(plan)

    def behind(
        self,
        name: str | None,
        cpus: float | None,
        memory_bytes: int | None,
        time_s: float | None,
        end_s: float | None,
        wall_s: float | None,
    ) -> Entry | None:
        if not self._by_request or not memory_bytes or not end_s:
            return None
        for plan in self._by_request.get(_request(memory_bytes, time_s), ()):
            # A scheduler rounds cores up to whole ones, each of several threads.
            asked = plan.requested_cpus or 1
            alike = plan.name == name if plan.name else asked <= (cpus or asked) <= 2 * asked
            if alike and (plan.at_s or 0) <= end_s - (wall_s or 0) + CLOCK_SKEW_S:
                return plan
        return None


def _request(memory_bytes: int | None, time_s: float | None) -> tuple[int, int]:
    return round((memory_bytes or 0) / MIB), -int(-(time_s or 0) // 60)


def _key(script: str) -> str:
    return digest("script", script)
