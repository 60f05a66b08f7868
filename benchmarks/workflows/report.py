"""The tables of the workflows' benchmark."""

import math
from statistics import median

from benchmarks.tables import table

MIB = 2**20


def report(jobs: list[dict], records: dict, budget: str) -> str:
    run = [job for job in jobs if all((job["name"], p) in records for p in ("truth", "probe"))]

    def scores(chosen: list[dict], part: str) -> list[dict]:
        names = [job["name"] for job in chosen if (job["name"], part) in records]
        return [score(records[name, part], records[name, "truth"]) for name in names]

    rows = [_row(job, records, *scores([job], "probe")) for job in run]
    kinds = dict.fromkeys(job["kind"] for job in run)
    groups = {kind: scores([j for j in run if j["kind"] == kind], "probe") for kind in kinds}
    groups |= {"public": scores([job for job in run if "source" in job], "probe")}
    groups |= {"all": scores(run, "probe"), "all, by the baseline": scores(run, "baseline")}
    costs = [
        _cost_row(job["name"], records[job["name"], "probe"], records[job["name"], "many"])
        for job in run
        if (job["name"], "many") in records
    ]
    others = [records[job["name"], "truth"]["other_cores"] for job in run]
    return "\n".join(
        [
            f"{len(run)} of {len(jobs)} jobs, each with one probe at `--budget {budget}` and one "
            f"full run. Other work used {median(others or [0]):.2f} cores in the median.\n",
            table(
                "Summary",
                "jobs|count|get a number|time error, median|p90|ranges that hold|"
                "RAM error, median|safe limit too low",
                [_summary(name, found) for name, found in groups.items() if found],
            ),
            table(
                "Jobs",
                "job|kind|source|true s|forecast s|range s|error|true MiB|forecast MiB|safe MiB|"
                "confidence|probe s",
                rows,
            ),
            table("100 times the tasks", "job|probe s|then|ratio|forecast s|then", costs),
        ]
    )


def score(probe: dict, truth: dict) -> dict:
    """A lower bound or a failure has no figures, and its range does not hold."""
    wall, ram = (probe["answer"].get(name) or {} for name in ("wall_s", "ram_bytes"))
    if wall.get("value") is None:
        return {}
    return {
        "error": wall["value"] / truth["wall_s"] - 1,
        "holds": wall["low"] <= truth["wall_s"] <= wall["high"],
        "ram_error": (ram.get("value") or 0) / truth["ram_bytes"] - 1,
        "too_low": (ram.get("high") or math.inf) < truth["ram_bytes"],
    }


def _summary(name: str, found: list[dict]) -> list[str]:
    numbers = [each for each in found if each]
    errors = sorted(abs(each["error"]) for each in numbers)
    if not errors:
        return [name, str(len(found)), "0", *"-----"]
    return [
        name,
        str(len(found)),
        f"{len(numbers)} ({len(numbers) / len(found):.0%})",
        f"{median(errors):.1%}",
        f"{errors[math.ceil(0.9 * len(errors)) - 1]:.1%}",
        f"{sum(each['holds'] for each in numbers)} of {len(numbers)}",
        f"{median(abs(each['ram_error']) for each in numbers):.1%}",
        str(sum(each["too_low"] for each in numbers)),
    ]


def _row(job: dict, records: dict, found: dict) -> list[str]:
    probe, truth = records[job["name"], "probe"], records[job["name"], "truth"]
    answer, source = probe["answer"], job.get("source")
    wall, ram = (answer.get(name) or {} for name in ("wall_s", "ram_bytes"))
    return [
        job["name"],
        job["kind"],
        f"{source['repo']} {source['commit'][:7]}" if source else "",
        f"{truth['wall_s']:.1f}",
        _time(answer),
        f"{wall['low']:.1f} to {wall['high']:.1f}" if found else "",
        f"{found['error']:+.0%}" if found else "",
        f"{truth['ram_bytes'] / MIB:.0f}",
        *(f"{ram[key] / MIB:.0f}" if ram.get(key) else "" for key in ("value", "high")),
        answer.get("confidence", ""),
        f"{probe['wall_s']:.1f}",
    ]


def _cost_row(name: str, few: dict, many: dict) -> list[str]:
    costs = f"{few['wall_s']:.1f}", f"{many['wall_s']:.1f}", f"{many['wall_s'] / few['wall_s']:.2f}"
    return [name, *costs, _time(few["answer"]), _time(many["answer"])]


def _time(answer: dict) -> str:
    if "error" in answer:
        return answer["error"]["code"]
    wall = answer["wall_s"]
    return f"at least {wall['low']:.1f}" if wall.get("value") is None else f"{wall['value']:.1f}"
