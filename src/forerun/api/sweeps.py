"""Forecast a sweep of related jobs."""

import platform
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from forerun.api.jobs import require_linux
from forerun.api.question import Question
from forerun.config import home, read_policy
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.forecast import Forecast, Progress
from forerun.domain.plans import Sweep
from forerun.domain.workload import Method
from forerun.planning.sweep import Command, Prober
from forerun.planning.sweep import sweep as forecast_all
from forerun.remote.call import anywhere
from forerun.requests import sweep_jobs
from forerun.requests.goals import prices_from
from forerun.requests.values import limits_from, workload_from

JOBS_OWN = ("job_failed", "stalled", "command_not_found", "command_not_executable")


def jobs_from(words: Sequence[str], grid: Mapping[str, str]) -> list[sweep_jobs.Job]:
    if grid and words:
        return sweep_jobs.from_grid(words, grid)
    if grid or len(words) != 1:
        raise UsageError(
            "Give a file of commands, or a grid with its command, as in: "
            "forerun sweep --grid size=64,128 -- python train.py --size {size}"
        )
    return sweep_jobs.from_file(words[0])


@anywhere(Sweep)
def sweep(
    jobs: Sequence[tuple[Sequence[str], dict[str, str]]],
    *,
    probes: int,
    prices: Sequence[str],
    cpus: str | None,
    gpus: str | None,
    fresh: bool,
    settings: Mapping[str, Any],
    via: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    prober: Prober | None = None,
) -> Sweep:
    limits, costs = limits_from(cpus, None, gpus), prices_from(prices)
    first = workload_from(jobs[0][0], None, None)
    method, policy = Method(fresh=fresh, exact=True), read_policy(settings)
    question, made = Question(job=first, policy=policy, home=home(), method=method), 0
    if limits.cpus:
        question = question.with_threads_for(limits.cpus)

    def tell(progress: Progress) -> None:
        activity = f"probe {made} of {min(probes, len(jobs))}: {progress.activity}"
        if on_progress:
            on_progress(replace(progress, activity=activity))

    def forecast(command: Command) -> Forecast | ForerunError:
        nonlocal made
        made += 1
        job = replace(question.job, command=workload_from(command, None, None).command)
        try:
            return replace(question, job=job, on_progress=on_progress and tell).forecast(limits)
        except ForerunError as error:
            if error.code not in JOBS_OWN:
                raise
            return error

    if not prober:
        require_linux("Probing a job")
        if costs and not costs.keys() & {None, platform.node()}:
            raise UsageError(f"--price names no price for {platform.node()}.")
        prober = Prober(forecasts=lambda commands: list(map(forecast, commands)))
    listed = [(tuple(command), values) for command, values in jobs]
    return forecast_all(listed, first.cwd, prober, probes, limits.cpus, costs)
