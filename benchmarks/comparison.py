"""One column of figures for each forerun program that probed the same jobs."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import scoring
from benchmarks.scoring import MISS, JobScore, middle, nine_in_ten, share, typical_error
from benchmarks.tables import table
from benchmarks.targets import COUNT, PERCENT, SECONDS, SIGNED, show

BLUNDER = 0.25  # an error that an answer with high confidence must not have


def by_program(records: list[dict]) -> dict[str, list[JobScore]]:
    """Only the jobs that every program has probed, so that the columns can be compared."""
    jobs = scoring.job_scores(records, "full")
    programs = dict.fromkeys(probe["program"] for job in jobs for probe in job.probes)
    shared = [job for job in jobs if {probe["program"] for probe in job.probes} >= {*programs}]
    return {
        program: [
            replace(job, probes=scoring.select(job.probes, program=program)) for job in shared
        ]
        for program in sorted(programs, key=lambda program: program != "forerun")
    }


def markdown(records: list[dict]) -> str:
    programs = by_program(records)
    columns = [dict(_figures(jobs)) for jobs in programs.values()]
    rows = ([name, *(column[name] for column in columns)] for name in (columns or [{}])[0])
    headers = "".join(
        f"|{name}: time error|in range|RAM error|confidence|probe s" for name in programs
    )
    job_rows = map(_job_row, zip(*programs.values(), strict=True))
    return "\n".join(
        [
            table("Figures", "|".join(["figure", *programs]), rows),
            table("Each job", f"job|true s|spread|true MiB{headers}", job_rows),
        ]
    )


def _figures(jobs: list[JobScore]) -> Iterator[tuple[str, str]]:
    errors = [typical_error(job.time_errors()) for job in jobs]
    known = [error for error in errors if error != MISS]
    each = [
        pair for j in jobs for pair in zip(j.forecast("confidence"), j.time_errors(), strict=True)
    ]
    confident = [abs(error) for level, error in each if level == "high"]
    times = [estimate for job in jobs for estimate in job.forecast("wall_s")]
    held = [flag for job in jobs for flag in job.ranges_hold()]
    given = [flag for flag, time in zip(held, times, strict=True) if time and time["value"]]
    evidence = [found for job in jobs for found in job.forecast("evidence")]
    ram_errors = [typical_error(job.ram_errors()) for job in jobs]
    for name, value, style in (
        ("jobs", len(jobs), COUNT),
        ("spread between full runs, median", middle(job.noise for job in jobs), PERCENT),
        ("probes that give a number", share(error != MISS for _, error in each), PERCENT),
        (
            "probes that skip work",
            share(bool(e and e["iterations_skipped"]) for e in evidence),
            PERCENT,
        ),
        ("time error, median", middle(errors), PERCENT),
        ("time error, p90", nine_in_ten(errors), PERCENT),
        ("… of the jobs that get a number", nine_in_ten(known), PERCENT),
        ("signed time error, median", middle(e for _, e in each if e != MISS), SIGNED),
        ("ranges that hold", share(held), PERCENT),
        ("… of the probes that give a number", share(given), PERCENT),
        ("half the range over the value, median", middle(map(_half_width, times)), PERCENT),
        ("answers with high confidence", share(level == "high" for level, _ in each), PERCENT),
        ("… yet more than 25% out", sum(error > BLUNDER for error in confident), COUNT),
        ("RAM error, median", middle(ram_errors), PERCENT),
        ("safe RAM limit too low", sum(h < 0 for job in jobs for h in job.ram_headrooms()), COUNT),
        ("probe cost, median", middle(job.cost_s for job in jobs), SECONDS),
        ("probe cost, total", sum(job.cost_s for job in jobs), SECONDS),
    ):
        yield name, show(value, style)


def _half_width(time: dict | None) -> float:
    if not time or time["value"] is None or time["high"] is None:
        return MISS
    return (time["high"] - time["low"]) / 2 / time["value"]


def _job_row(scores: tuple[JobScore, ...]) -> list[str]:
    job = scores[0]
    row = [job.name, f"{job.wall_s:.1f}", show(job.noise, PERCENT), f"{job.ram_bytes / 2**20:.0f}"]
    for job in scores:
        row += [
            ", ".join(show(error, SIGNED) for error in job.time_errors()),
            f"{sum(job.ranges_hold())}/{len(job.probes)}",
            show(middle(job.ram_errors()), SIGNED),
            ", ".join(dict.fromkeys(level or "refused" for level in job.forecast("confidence"))),
            f"{job.cost_s:.1f}",
        ]
    return row
