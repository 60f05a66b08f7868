"""Show records: one line as each arrives, and Markdown tables for many."""

from collections.abc import Iterable

from benchmarks import comparison, scoring, targets
from benchmarks.scoring import JobScore, middle
from benchmarks.tables import table
from benchmarks.targets import PERCENT, RATIO, SIGNED, show

MIB = 2**20


def line(record: dict) -> str:
    who = record.get("program", record["kind"])
    text = f"{record['job']:<16} {who:<10} {record.get('size', ''):<8}"
    text += f" {record['wall_s']:7.2f} s"
    if record.get("error"):
        return f"{text}  REFUSED {record['error']['code']}: {_last(record['error']['message'])}"
    if record["exit_code"]:
        return f"{text}  FAILED ({record['exit_code']}): {_last(record.get('stderr_tail', ''))}"
    if forecast := record.get("forecast"):
        text += f"  says {_range(forecast['wall_s'], 1)} s, {_range(forecast['ram_bytes'], MIB)}"
        codes = " ".join(warning["code"] for warning in forecast["warnings"])
        return f"{text} MiB, {forecast['method']}, {forecast['confidence']} {codes}"
    if "ram_bytes" in record:
        text += f"  {record['ram_bytes'] / MIB:.0f} MiB"
    if record.get("other_cores", 0) > 0.1:
        text += f"  (other work kept {record['other_cores']:.1f} cores busy)"
    return text


def markdown(records: list[dict]) -> str:
    compared = any(record.get("program") == "baseline" for record in records)
    side_by_side = comparison.markdown(records) if compared else ""
    records = [record for record in records if record.get("program") != "baseline"]
    jobs = scoring.job_scores(records, "full")
    failures = [r for r in records if r["exit_code"] and "forecast" not in r]
    sections = [
        *(f"- {r['cpus']} cores of {r['processor']}\n" for r in _machines(records)),
        side_by_side,
        table("Targets", "figure|measured|target|met|first tenth", _target_rows(records)),
        table(
            "Jobs",
            "job|true s|noise|forecast s|time error|in range|first tenth"
            "|true MiB|RAM error|least headroom|confidence|probe s",
            map(_job_row, jobs + scoring.job_scores(records, "long")),
        ),
        table(
            "Methods on a long job",
            "job|method|cost s|share of the job|time error|in range|RAM error|CPU error|outcome",
            _method_rows(records),
        ),
        table("Phases", "job|phase|true s|forecast s|error", _phase_rows(jobs)),
        table(
            "Probe cost at 100 times the length",
            "job|over the usual cost",
            ([name, show(x, RATIO)] for name, x in scoring.cost_ratios(records).items()),
        ),
        table(
            "Runs that failed, and are left out",
            "job|run|exit status",
            ([r["job"], r["kind"], str(r["exit_code"])] for r in failures),
        ),
    ]
    return "\n".join(filter(None, sections))


def _machines(records: list[dict]) -> Iterable[dict]:
    return {(r["cpus"], r["processor"]): r for r in records if "cpus" in r}.values()


def _target_rows(records: list[dict]) -> Iterable[list[str]]:
    for figure in targets.figures(records):
        target = ""
        for sign, limit in (("≤", figure.at_most), ("≥", figure.at_least)):
            if limit is not None:
                target = f"{sign} {show(limit, figure.style)}"
        met = "" if figure.value is None else {True: "yes", False: "**no**", None: ""}[figure.met]
        measured, baseline = (show(x, figure.style) for x in (figure.value, figure.baseline))
        yield [figure.name, measured, target, met, baseline]


def _job_row(job: JobScore) -> list[str]:
    values_s = [estimate and estimate["value"] for estimate in job.forecast("wall_s")]
    return [
        job.name + (" (on its range)" if job.stops_early else ""),
        f"{job.wall_s:.1f}",
        show(job.noise, PERCENT),
        show(middle(values_s), "{:.1f}"),
        ", ".join(show(error, SIGNED) for error in job.time_errors()),
        f"{sum(job.ranges_hold())}/{len(job.probes)}",
        show(job.baseline_time_error(), "{:+.0%}"),
        f"{job.ram_bytes / MIB:.0f}",
        show(middle(job.ram_errors()), SIGNED),
        show(min(job.ram_headrooms(), default=None), SIGNED),
        ", ".join(dict.fromkeys(level or "refused" for level in job.forecast("confidence"))),
        show(job.cost_s, "{:.1f}"),
    ]


def _method_rows(records: list[dict]) -> Iterable[list[str]]:
    for job in scoring.job_scores(records, "long"):
        others = scoring.select(records, kind="method", job=job.name)
        cores = middle(truth["cpu_s"] / truth["wall_s"] for truth in job.truths)
        for run in [*others, *job.probes] if others else []:
            said = run["forecast"] or {}
            yield [
                job.name,
                run.get("name", "default"),
                f"{run['wall_s']:.0f}",
                show(run["wall_s"] / job.wall_s, PERCENT),
                show(scoring.error(said.get("wall_s"), job.wall_s), SIGNED),
                "yes" if scoring.holds(said.get("wall_s"), job.wall_s) else "no",
                show(scoring.error(said.get("ram_bytes"), job.ram_bytes), SIGNED),
                show(scoring.error(said.get("cpu_cores"), cores), SIGNED),
                said.get("evidence", {}).get("outcome") or "",
            ]


def _phase_rows(jobs: list[JobScore]) -> Iterable[list[str]]:
    for job in jobs:
        for name, (true_s, forecast_s) in job.phases_s().items():
            error = "not named" if job.probes else ""
            if forecast_s is not None:
                error = show(forecast_s / true_s - 1, SIGNED)
            yield [job.name, name, f"{true_s:.1f}", show(forecast_s, "{:.1f}"), error]


def _range(estimate: dict, unit: float) -> str:
    if estimate["value"] is None or estimate["high"] is None:
        return f"at least {estimate['low'] / unit:.1f}"
    value, low, high = (estimate[key] / unit for key in ("value", "low", "high"))
    return f"{value:.1f} ({low:.1f} to {high:.1f})"


def _last(text: str) -> str:
    return text.strip().rpartition("\n")[2]
