"""The headline figures, each beside its target and the baseline's."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks import scoring
from benchmarks.scoring import JobScore, middle, nine_in_ten, select, share, typical_error

PERCENT, SIGNED, RATIO, SECONDS, COUNT = "{:.1%}", "{:+.1%}", "{:.2f}", "{:.2f} s", "{:.0f}"


@dataclass(frozen=True)
class Figure:
    name: str
    value: float | None
    style: str
    at_most: float | None = None
    at_least: float | None = None
    baseline: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_most is not None:
            return self.value <= self.at_most
        return None if self.at_least is None else self.value >= self.at_least


def show(value: float | None, style: str) -> str:
    if value is None:
        return ""
    return "miss" if value == scoring.MISS else style.format(value)


def figures(records: list[dict]) -> list[Figure]:
    """Those that the records allow."""
    jobs = scoring.job_scores(records, "full")
    every = [
        *_time(jobs),
        *_memory(jobs),
        *_trust([job for job in jobs if job.probes]),
        *_cost(jobs, records),
        *_overhead(records),
    ]
    return [figure for figure in every if (figure.value, figure.baseline) != (None, None)]


def _time(jobs: list[JobScore]) -> Iterator[Figure]:
    errors = [typical_error(job.time_errors()) for job in jobs if job.probes]
    noises = [job.noise for job in jobs if job.noise is not None]
    timed = [job for job in jobs if job.tenths]
    naive = [abs(job.baseline_time_error()) for job in timed]
    careful = [abs(job.baseline_time_error(start_up_once=True)) for job in timed]
    for label, summary, target in (("median", middle, 0.05), ("nine in ten", nine_in_ten, 0.15)):
        name, noise = f"time error, {label}", summary(noises)
        limit = max(target, noise or 0)  # No forecast can beat the job's own noise.
        name += " (the noise is the target)" if limit > target else ""
        yield Figure(name, summary(errors), PERCENT, limit, baseline=summary(naive))
        yield Figure("… if start-up is counted once", None, PERCENT, baseline=summary(careful))
        yield Figure(f"noise between full runs, {label}", noise, PERCENT)
    phase_errors = [
        scoring.MISS if forecast_s is None else forecast_s / true_s - 1
        for job in jobs
        if job.probes and not job.stops_early
        for true_s, forecast_s in job.phases_s().values()
        if true_s >= 1
    ]
    yield Figure("error of phases of 1 s or more, median", typical_error(phase_errors), PERCENT)
    other_cores = middle(run["other_cores"] for job in jobs for run in job.truths)
    yield Figure("cores busy with other work, median", other_cores, RATIO)


def _memory(jobs: list[JobScore]) -> Iterator[Figure]:
    errors = [typical_error(job.ram_errors()) for job in jobs if job.probes]
    baseline = typical_error(job.baseline_ram_error() for job in jobs if job.tenths)
    yield Figure("RAM error, median", middle(errors), PERCENT, 0.05, baseline=baseline)
    if headrooms := [headroom for job in jobs for headroom in job.ram_headrooms()]:
        yield Figure("RAM `high` below the true peak", sum(h < 0 for h in headrooms), COUNT, 0)
        yield Figure("RAM `high` above the true peak, median", middle(headrooms), SIGNED, 0.15)


def _trust(jobs: list[JobScore]) -> Iterator[Figure]:
    if not jobs:
        return
    held = share(flag for job in jobs for flag in job.ranges_hold())
    widths = [scoring.width(estimate) for job in jobs for estimate in job.forecast("wall_s")]
    confident = share(2 * j.forecast("confidence").count("high") > len(j.probes) for j in jobs)
    blunders = sum(job.confident_blunders() for job in jobs)
    misses = sum(error == scoring.MISS for job in jobs for error in job.time_errors())
    yield Figure("time ranges that hold the truth (aim: 90%)", held, PERCENT, at_least=0.85)
    yield Figure("time range high/low, median", middle(widths), RATIO, 1.35)
    yield Figure("jobs with `high` confidence", confident, PERCENT, at_least=0.7)
    yield Figure("probes with `high` confidence, off by a factor of 2", blunders, COUNT, 0)
    yield Figure(f"refusals and lower bounds, of {len(widths)} probes", misses, COUNT)


def _cost(jobs: list[JobScore], records: list[dict]) -> Iterator[Figure]:
    extra_s = middle(job.cost_s - (job.start_up_s or 0) for job in jobs if job.probes)
    baseline_s = middle(t["wall_s"] - (t["start_up_s"] or 0) for j in jobs for t in j.tenths)
    yield Figure("probe cost beyond start-up, median", extra_s, SECONDS, 15, baseline=baseline_s)
    ratios = scoring.cost_ratios(records).values()
    yield Figure("cost at 100 times the length over the usual, median", middle(ratios), RATIO, 1.2)
    yield Figure("… worst", max(ratios, default=None), RATIO)
    for job in scoring.job_scores(records, "long"):
        name = f"a job of {job.wall_s / 60:.0f} minutes"
        yield Figure(f"{name}: time error", typical_error(job.time_errors()), PERCENT, 0.15)
        yield Figure(f"{name}: RAM error", typical_error(job.ram_errors()), PERCENT)
        yield Figure(f"{name}: probe cost", job.cost_s, SECONDS)


def _overhead(records: list[dict]) -> Iterator[Figure]:
    slowdowns = [ours / plain - 1 for plain, ours in scoring.paired(records, "working_s")]
    yield Figure("`forerun run` slows the job's work, median", middle(slowdowns), SIGNED, 0.01)
    yield Figure("… least", min(slowdowns, default=None), SIGNED)
    yield Figure("… most", max(slowdowns, default=None), SIGNED)
    queued = middle(ours - plain for plain, ours in scoring.paired(records, "queued"))
    yield Figure("… further share of its time spent waiting for a core, median", queued, "{:+.2%}")
    other_cores = [max(pair) for pair in scoring.paired(records, "other_cores")]
    yield Figure("… cores busy with other work meanwhile, median", middle(other_cores), RATIO)
    added_s = middle(ours - plain for plain, ours in scoring.paired(records, "wall_s"))
    yield Figure("time that `forerun run` adds, its own start included", added_s, SECONDS)
    supervised = select(records, kind="supervised", exit_code=0)
    own_mb = max((run["own_rss_bytes"] / 1e6 for run in supervised), default=None)
    yield Figure("forerun's own peak memory", own_mb, "{:.0f} MB", 80)
    help_s = middle(run["wall_s"] for run in select(records, kind="help", exit_code=0))
    yield Figure("`forerun --help`, median", help_s, SECONDS, 0.2)
