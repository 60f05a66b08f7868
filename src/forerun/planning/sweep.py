"""Forecast many related jobs by probing a few."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from forerun.domain.estimates import RAM_MARGIN, WIDE_RATIO, at_least, drifting, safe, times
from forerun.domain.forecast import Estimate
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Price, Sweep, SweptJob
from forerun.planning.factors import Flags, Floats, factors_of
from forerun.planning.response import ROUGH_DRAWS, Draws
from forerun.planning.survey import LIKELY, TIME_NOISE, Command, Prober, Survey
from forerun.schedulers.sizing import gpus_of, memory_of

RAM_NOISE = 0.015
FAR_SLOWER = 3.0


def sweep(
    jobs: Sequence[tuple[Command, dict[str, str]]],
    cwd: Path,
    prober: Prober,
    most_probes: int | None,
    cpus: float | None,
    prices: Mapping[str | None, Price],
) -> Sweep:
    began_s = time.monotonic()
    commands = list(dict.fromkeys(command for command, _ in jobs))
    survey = Survey(commands, factors_of(commands, cwd))
    survey.run(prober, most_probes)
    probed, response, draws = survey.probed, survey.response, survey.times()
    failures = survey.failures()
    working = failures.chances < LIKELY
    first = next(iter(probed.values()))
    bounded = any(found.wall_s.value is None for found in probed.values())
    wall_s = draws.figures
    for row, found in probed.items():  # Its own probe says more of a job than the model does.
        wall_s[:, row] = found.wall_s.value or found.wall_s.low
    sizes = {row: m.value or m.low for row, f in probed.items() if (m := memory_of(f))}
    ram = np.quantile(response.draws(sizes or {0: 1}, RAM_NOISE).figures, [0.05, 0.5, 0.95], axis=0)
    used = {row: f.cpu_cores.value or 0 for row, f in probed.items() if f.cpu_cores}
    cores = np.median(response.draws(used or {0: 1}, TIME_NOISE, ROUGH_DRAWS).shared, axis=0)
    cores = np.minimum(cores, max(used.values(), default=1))
    walls = np.quantile(wall_s, [0.05, 0.5, 0.95], axis=0)
    price = prices.get(first.machine, prices.get(None))
    gpus = max(map(gpus_of, probed.values()))

    def swept(row: int, values: dict[str, str]) -> SweptJob:
        if row in survey.failed:
            return SweptJob(command=commands[row], values=values, source="failed")
        if not working[row]:
            return SweptJob(command=commands[row], values=values, source="likely_to_fail")
        wall, memory = _range(*walls[:, row]), _limit(*ram[:, row]) if sizes else None
        if row in probed:
            wall, memory = probed[row].wall_s, memory_of(probed[row])
        elif bounded:
            wall, memory = at_least(wall), memory and at_least(memory)
        busy = float(used.get(row, cores[row]))
        held = (cpus or max(math.ceil(busy - 0.1), 1), (memory and memory.high) or 0, gpus)
        return SweptJob(
            command=commands[row],
            values=values,
            source="probe" if row in probed else "model",
            wall_s=wall,
            cpu_cores=busy,
            ram_bytes=memory,
            cost=price.of(wall.value, *held) if price and wall.value else None,
        )

    row_of = {command: row for row, command in enumerate(commands)}
    found_jobs = tuple(swept(row_of[command], values) for command, values in jobs)
    counted = [row_of[job.command] for job in found_jobs if job.wall_s]
    total = _total(wall_s, counted)
    cost = sum(job.cost or 0 for job in found_jobs) / (walls[1, counted].sum() or 1)
    return Sweep(
        machine=first.machine,
        probes=len(survey.tried),
        total_s=at_least(total) if bounded else total,
        total_core_s=float(walls[1, counted] @ cores[counted]),
        total_cost=times(total, float(cost)) if price and not bounded else None,
        cost_s=time.monotonic() - began_s,
        jobs=found_jobs,
        warnings=(
            *_failure_warnings(survey, failures.causes, len(jobs) - len(counted)),
            *_slow_warnings(survey, draws, working),
            *_other_warnings(survey, total),
        ),
    )


def _range(low_s: float, middle_s: float, high_s: float) -> Estimate:
    return drifting(float(middle_s), under_s=middle_s - low_s, over_s=high_s - middle_s)


def _limit(low_bytes: float, middle_bytes: float, high_bytes: float) -> Estimate:
    high = safe(high_bytes, 0, RAM_MARGIN).high
    return Estimate(value=round(middle_bytes), low=int(0.95 * low_bytes), high=high)


def _total(wall_s: Floats, rows: list[int]) -> Estimate:
    return _range(
        *np.quantile(wall_s @ np.bincount(rows, None, wall_s.shape[1]), [0.05, 0.5, 0.95])
    )


def _failure_warnings(survey: Survey, causes: list[str], left_out: int) -> Iterator[Notice]:
    if not survey.failed:
        return
    row, error = next(iter(survey.failed.items()))
    cause = "The probes did not single out a setting that causes it."
    if causes:
        cause = f"Jobs with {', or with '.join(causes[:5])[:300]} seem to fail."
    more = left_out - len(survey.failed)
    others = f", with {more} more that are likely to" if more > 0 else ""
    message = (
        f"{len(survey.failed)} of the probed jobs failed. The total leaves them out{others}. "
        f"{cause} `{_shown(survey.commands[row])}`: {error.message}"
    )
    yield Notice(Code.JOB_FAILED, message)


def _slow_warnings(survey: Survey, draws: Draws, working: Flags) -> Iterator[Notice]:
    """A number's steady effect is no news, but a category's or a cliff's is."""
    logs, slow = np.log(np.median(draws.figures, axis=0)), {}
    for factor in survey.factors:
        words = np.array(factor.words)
        seen = sorted({factor.words[row] for row in survey.probed} & {*factor.categories})
        levels = {word: logs[(words == word) & working].mean() for word in seen}
        for word in seen if len(seen) > 1 else ():
            usual = np.median([level for other, level in levels.items() if other != word])
            slow[factor.setting(word)] = math.exp(levels[word] - usual)
    if len(draws.cliffs) > LIKELY * len(draws.figures):
        rule = Counter(rule for rule, _ in draws.cliffs).most_common(1)[0][0]
        jumps = [jump for other, jump in draws.cliffs if other == rule]
        slow.setdefault(survey.rules.text(rule), float(np.median(jumps)))
    worst = sorted((s for s in slow if slow[s] >= FAR_SLOWER), key=lambda s: -slow[s])
    if worst:
        each = "; ".join(f"{s[:100]}, about {slow[s]:.0f} times" for s in worst[:5])
        yield Notice(Code.SLOW_SETTING, f"Some settings are far slower than the rest: {each}.")


def _other_warnings(survey: Survey, total: Estimate) -> Iterator[Notice]:
    first_of_code: dict[str, Notice] = {}
    for row, forecast in survey.probed.items():
        for notice in forecast.warnings:
            message = f"`{_shown(survey.commands[row])}`: {notice.message}"
            first_of_code.setdefault(notice.code, Notice(notice.code, message))
    yield from first_of_code.values()
    unseen = [
        factor.setting(word)
        for factor in survey.factors
        for word in sorted({*factor.categories} - {factor.words[row] for row in survey.tried})
    ]
    if unseen:
        message = f"No probe had {', '.join(unseen[:5])[:300]}. Raise --probes."
        yield Notice(Code.UNSEEN_VALUES, message)
    if (total.high or 0) > WIDE_RATIO * total.low:
        message = "The probes leave the total uncertain. Raise --probes, or split the sweep."
        yield Notice(Code.WIDE_SWEEP, message)


def _shown(command: Command) -> str:
    return " ".join(command)[:200]
