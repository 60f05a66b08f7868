"""Forecast a job on another machine."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from shlex import join

from forerun.domain.errors import UsageError
from forerun.domain.forecast import Forecast
from forerun.domain.secrets import Scrubber
from forerun.engine.verification import with_breaches
from forerun.machines import registry, saved
from forerun.machines.composition import cpu_mix
from forerun.machines.cross_machine import carried
from forerun.machines.default.model import DefaultModel
from forerun.machines.pace import cpu_pace, model_pace
from forerun.requests.request import ForecastRequest


def forecast_on(
    target: str, request: ForecastRequest, forecast_here: Callable[[ForecastRequest], Forecast]
) -> Forecast:
    job, limits = request.workload, request.limits
    name, model_file = request.options.name, request.options.model
    there = registry.machine(target)
    model = None if model_file is None else saved.load(Path(model_file))
    if model is not None and not isinstance(model, DefaultModel):
        raise UsageError("--model takes a default model. Train it without --method.")
    local = replace(forecast_here(request.with_limits(cpus=None)), limits=limits)
    here = registry.this_machine()
    if any(run.built_in for run in there.runs) and not any(run.built_in for run in here.runs):
        here = registry.with_reference_runs(here)
    scrubber = Scrubber(job.at(job.knobs).command, job.env)
    task = scrubber.text(name) if name else join(scrubber.words())
    paces = [
        cpu_pace(here, there, task, cpu_mix(local)),
        *([model_pace(model, here, there, task)] if model else []),
    ]
    pace = min(paces, key=lambda pace: pace.deviation)
    return with_breaches(carried(local, here, there, pace, limits.cpus), job.constraints)
