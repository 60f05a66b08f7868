"""One page of HTML that needs nothing else."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from importlib.resources import files
from statistics import median

import jinja2

from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.history import Entry
from forerun.domain.plans import Option, Plan
from forerun.domain.units import format_bytes, format_duration
from forerun.machines.quota import under_quota
from forerun.report import charts
from forerun.report.forecast import rounded_up
from forerun.report.phases import flattened, peak_sentence
from forerun.report.text import cores, many_lines

LEVELS = (0.25, 0.35, 0.5, 0.7, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)


def page(result: Forecast | Plan, title: str, runs: Sequence[Entry]) -> str:
    """`runs` are the job's real ones, the oldest first."""
    return _render(result, title, runs)


def fragment(forecast: Forecast) -> str:
    """The report as part of another page, such as a notebook."""
    return _render(forecast, None, ())


def _render(result: Forecast | Plan, title: str | None, runs: Sequence[Entry]) -> str:
    plan = result if isinstance(result, Plan) else None
    forecast = result.forecast if isinstance(result, Plan) else result
    options = plan.options if plan else _options(forecast)
    held = [(run.forecast.wall_s, run.wall_s) for run in runs if run.forecast and run.wall_s]
    errors = [abs(said.value / true_s - 1) for said, true_s in held if said.value]
    with charts.styled():
        figures = {
            "course": charts.svg(charts.course_chart(forecast)),
            "trade_off": options
            and charts.svg(charts.trade_off_chart(options, plan.deadline_s if plan else None)),
            "accuracy": runs and charts.svg(charts.accuracy_chart(runs)),
        }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"duration": format_duration, "size": rounded_up, "plain": many_lines}
    environment.filters["memory"] = format_bytes
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        title=title,
        made=datetime.now().strftime("%Y-%m-%d %H:%M"),
        forecast=forecast,
        plan=plan,
        tiles=list(_tiles(forecast)),
        warnings=(*(plan.warnings if plan else ()), *forecast.warnings),
        phases=list(flattened(forecast.phases)),
        peak=peak_sentence(forecast.phases),
        runs=len(runs),
        scored=len(errors),
        median_error=median(errors) if errors else None,
        in_range=sum(said.low <= true_s <= (said.high or 0) for said, true_s in held),
        **figures,
    )


def _tiles(forecast: Forecast) -> Iterator[tuple[str, str, str]]:
    amounts: tuple[tuple[str, Estimate | None, Callable[[float], str]], ...] = (
        ("Time", forecast.wall_s, format_duration),
        ("CPU", forecast.cpu_cores, cores),
        ("RAM", forecast.ram_bytes, format_bytes),
        ("GPU", forecast.gpu_fraction, lambda share: f"{share:.0%}"),
        ("VRAM", forecast.vram_bytes, format_bytes),
        ("Unified memory", forecast.unified_bytes, format_bytes),
    )
    for label, estimate, write in amounts:
        if estimate and (estimate.value is None or estimate.high is None):
            yield label, f"at least {write(estimate.low)}", "only a lower bound is known"
        elif estimate and estimate.value is not None and estimate.high is not None:
            span = f"{write(estimate.low)} to {write(estimate.high)}"
            limit = f"safe limit {rounded_up(estimate.high)}"
            sure = write is format_bytes and forecast.method not in ("zero-shot", "rag", "knn")
            yield label, write(estimate.value), limit if sure else span


def _options(forecast: Forecast) -> list[Option]:
    """Up to the cores that the job was seen to use; nothing is known of more."""
    if not forecast.wall_s.value or not forecast.cpu_cores or forecast.card:
        return []
    most = forecast.limits.cpus or max(round(forecast.peak_cpu_cores or 1), 1)
    levels = [*(level for level in LEVELS if most / 16 <= level < most), most]
    walls = {cpus: under_quota(forecast, cpus, {}).wall_s for cpus in levels}
    return [
        Option(
            machine=forecast.machine, cpus=cpus, wall_s=wall, cost=None, fits=True, checked=False
        )
        for cpus, wall in walls.items()
    ]
