"""Turn a request for a sweep into its jobs, and probe those that the sweep picks."""

import platform
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.forecast import Forecast, Progress
from forerun.domain.plans import Sweep
from forerun.engine.engine import Engine
from forerun.planning.survey import MOST_PROBES, Command, Prober
from forerun.planning.sweep import sweep
from forerun.requests.request import ForecastRequest, request_from
from forerun.requests.sweep_jobs import jobs_from
from forerun.requests.values import workload_from

JOB_FAILURES = ("job_failed", "stalled", "command_not_found", "command_not_executable")


def sweep_with(
    arguments: Mapping[str, Any], prober_for: Callable[[ForecastRequest], Prober]
) -> Sweep:
    # The first job, once it is known, takes the place of this one.
    request = request_from(arguments, workload_from(["true"], *map(arguments.get, ("cwd", "env"))))
    options, jobs = request.options, jobs_from(arguments.get("command"), request.options)
    probes = min(options.probes or MOST_PROBES, len(jobs))
    total_s = max(request.policy.total_budget_s, probes * request.policy.budget_s)
    request = request.with_policy(total_budget_s=total_s)
    prober = prober_for(replace(request, exact=True))
    return sweep(jobs, request.workload.cwd, prober, options.probes, options.cpus, options.prices)


class LocalProbes:
    def __init__(self, request: ForecastRequest, engine: Engine) -> None:
        prices, cpus = request.options.prices, request.limits.cpus
        if prices and not prices.keys() & {None, platform.node()}:
            raise UsageError(f"--price names no price for {platform.node()}.")
        self._request = request.on_cores(cpus) if cpus else request
        self._engine, self._made = engine, 0

    def prober(self) -> Prober:
        return Prober(forecasts=lambda commands: list(map(self._forecast, commands)))

    def _forecast(self, command: Command) -> Forecast | ForerunError:
        self._made += 1
        workload = replace(self._request.workload, command=command)
        request = replace(self._request, workload=workload, on_progress=self._tell)
        try:
            return self._engine.forecast(request)
        except ForerunError as error:
            if error.code not in JOB_FAILURES:
                raise
            return error

    def _tell(self, progress: Progress) -> None:
        activity = f"probe {self._made}: {progress.activity}"
        if self._request.on_progress:
            self._request.on_progress(replace(progress, activity=activity))
