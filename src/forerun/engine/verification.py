"""Hold a forecast against the policy, physical sense, past failures and the job's constraints."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from forerun.domain.estimates import widened
from forerun.domain.forecast import Estimate, Forecast, codes, doubted
from forerun.domain.history import Entry
from forerun.domain.notices import Code
from forerun.domain.units import format_bytes, format_duration
from forerun.domain.workload import Constraints
from forerun.estimators.recall.blend import NOTABLE_S, differ

ROUNDING = 1.1  # CPU time and the clock are read at different moments.
FAR_APART = 2.0
TOO_WIDE = 4.0  # high over low
# The least and the most that the true time may be, over the forecast, at each confidence.
PROMISES = {"high": (1 / 1.25, 1 / 0.75), "medium": (0.5, 2.0)}
TREND_REACH = 1.5  # Noise can pass for a trend, and then its own fit understates the error.


def impossible(forecast: Forecast, cores: float) -> str | None:
    """Needing more memory than there is makes sense: the job doesn't fit."""
    cpu, gpu = forecast.cpu_cores, forecast.gpu_fraction
    if cpu and cpu.low > ROUNDING * cores:
        return f"{cpu.value or cpu.low:.1f} busy cores are more than the {cores:g} that there are."
    if gpu and gpu.low > ROUNDING:
        return "A GPU can't be busy for more than all of the time."
    return None


def with_promise_kept(forecast: Forecast) -> Forecast:
    """Confidence is no higher than the time's own range bears out."""
    if Code.TREND_EXTENDED in codes(forecast):
        forecast = replace(forecast, wall_s=widened(forecast.wall_s, under=TREND_REACH))
    wall = forecast.wall_s
    if wall.value is None or wall.high is None:
        return forecast
    kept = [
        level
        for level, (least, most) in PROMISES.items()
        if least * wall.value - NOTABLE_S <= wall.low and wall.high <= most * wall.value + NOTABLE_S
    ]
    if forecast.confidence in (*kept, "low"):
        return forecast
    message = (
        f"The time may be anywhere from {format_duration(wall.low)} to "
        f"{format_duration(wall.high)}. Size limits by the upper end, or measure a whole run "
        "with `forerun run`."
    )
    return doubted(forecast, Code.WIDE_RANGE, message, "medium" if kept else "low")


def mishap(probed: Forecast, expected: Forecast | None, cores: float) -> str | None:
    """Why the same probe, made again, may do better."""
    wall = probed.wall_s
    if complaint := impossible(probed, cores):
        return complaint
    if not wall.value or not wall.high:
        return None
    if Code.POOR_FIT in codes(probed):
        return "Noise spoilt the fit."
    if Code.UNEVEN in codes(probed) and wall.high > TOO_WIDE * wall.low:
        return "The range is too wide."
    if expected and expected.wall_s.value and differ(wall.value, expected.wall_s.value, FAR_APART):
        return f"The history gives {format_duration(expected.wall_s.value)}, which is far from it."
    return None


def with_failures(forecast: Forecast, entries: Sequence[Entry]) -> Forecast:
    """Real runs that did not finish are lower bounds, until a later one does."""
    runs = sorted((e for e in entries if e.kind == "run"), key=lambda e: -(e.at_s or 0))
    for run in runs:
        if run.status == "finished":
            break
        if run.status == "out_of_memory":
            least_bytes = max(run.ram_bytes or 0, run.requested_bytes or 0)
            ram = forecast.ram_bytes and _above(forecast.ram_bytes, least_bytes)
            if ram and ram.value is None and forecast.ram_bytes != ram:
                message = (
                    f"A real run ran out of memory at {format_bytes(least_bytes)}, which is more "
                    "than was forecast. Measure a run with more, by `forerun run`."
                )
                forecast = doubted(forecast, Code.KNOWN_BOUND, message, "low")
            forecast = replace(forecast, ram_bytes=ram)
        wall = _above(forecast.wall_s, run.wall_s or 0)
        if wall.value is None and forecast.wall_s.value is not None:
            message = (
                f"A real run had not ended after {format_duration(wall.low)}, which is longer than "
                "was forecast. Measure a whole one with `forerun run`."
            )
            forecast = doubted(forecast, Code.KNOWN_BOUND, message, "low")
        forecast = replace(forecast, wall_s=wall)
    if runs and runs[0].status == "failed" and (last := runs[0].measurement):
        message = (
            f"The job's last real run ended with status {last.exit_code} after "
            f"{format_duration(last.wall_s)}, and its files are the same."
        )
        forecast = doubted(forecast, Code.FAILED_BEFORE, message)
    return forecast


def _above(estimate: Estimate, least: float) -> Estimate:
    if least <= estimate.low:
        return estimate
    if estimate.value is None or estimate.high is None or least >= estimate.high:
        return Estimate(value=None, low=least, high=None)
    rise = max(least / (estimate.value or 1), 1)
    return Estimate(value=max(estimate.value, least), low=least, high=estimate.high * rise)


def with_breaches(forecast: Forecast, most: Constraints) -> Forecast:
    """A sound forecast that breaks a constraint is an answer: the job doesn't fit."""
    memory = forecast.unified_bytes or forecast.ram_bytes
    for message in (
        _breach(forecast.wall_s, most.deadline_s, "deadline", format_duration),
        memory and _breach(memory, most.max_memory_bytes, "memory", format_bytes),
    ):
        if message:
            forecast = doubted(forecast, Code.BREAKS_CONSTRAINT, message)
    return forecast


def _breach(need: Estimate, most: float | None, what: str, write: Callable[[float], str]) -> str:
    if most is None or (need.high is not None and need.high <= most):
        return ""
    limit = f"its {what} {'limit ' * (what == 'memory')}of {write(most)}"
    if need.low > most:
        return f"The job can't keep to {limit}: it needs at least {write(need.low)}."
    reach = f"may need {write(need.high)}" if need.high else "has no known upper bound"
    return f"The job may not keep to {limit}: it {reach}."
