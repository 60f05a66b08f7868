"""Forecast many related jobs by probing a few."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forerun.domain.errors import ForerunError
from forerun.domain.estimates import RAM_MARGIN, WIDE_RATIO, at_least, drifting, safe, times
from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Price, Sweep, SweptJob
from forerun.planning.factors import Factor, Floats, factors_of
from forerun.planning.response import Response, most_telling
from forerun.schedulers.sizing import gpus_of, memory_of

Command = tuple[str, ...]
TIME_NOISE, RAM_NOISE = 0.06, 0.015
MOST_FAILURES = 3  # with no success


@dataclass(frozen=True, kw_only=True)
class Prober:
    """It can probe `width` commands at once. A job's own failure is returned, not raised."""

    forecasts: Callable[[Sequence[Command]], Sequence[Forecast | ForerunError]]
    width: int = 1


def sweep(
    jobs: Sequence[tuple[Command, dict[str, str]]],
    cwd: Path,
    prober: Prober,
    most_probes: int,
    cpus: float | None,
    prices: Mapping[str | None, Price],
) -> Sweep:
    began_s = time.monotonic()
    commands = list(dict.fromkeys(command for command, _ in jobs))
    factors = factors_of(commands, cwd)
    response = Response(factors, len(commands))
    answers = _probe(commands, response, prober, most_probes)
    probed = {row: a for row, a in answers.items() if isinstance(a, Forecast)}
    first = next(iter(probed.values()))
    bounded = any(found.wall_s.value is None for found in probed.values())
    wall_s = response.draws(_times_s(probed), TIME_NOISE)[0]
    for row, found in probed.items():  # Its own probe says more of a job than the model does.
        wall_s[:, row] = found.wall_s.value or found.wall_s.low
    sizes = {row: m.value or m.low for row, f in probed.items() if (m := memory_of(f))}
    ram = np.quantile(response.draws(sizes or {0: 1}, RAM_NOISE)[0], [0.05, 0.5, 0.95], axis=0)
    used = {row: f.cpu_cores.value or 0 for row, f in probed.items() if f.cpu_cores}
    cores = np.median(response.draws(used or {0: 1}, TIME_NOISE)[1], axis=0)
    cores = np.minimum(cores, max(used.values(), default=1))
    walls = np.quantile(wall_s, [0.05, 0.5, 0.95], axis=0)
    price = prices.get(first.machine, prices.get(None))
    gpus = max(map(gpus_of, probed.values()))

    def swept(row: int, values: dict[str, str]) -> SweptJob:
        if row in answers and row not in probed:
            return SweptJob(command=commands[row], values=values, source="failed")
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
        probes=len(answers),
        total_s=at_least(total) if bounded else total,
        total_core_s=float(walls[1, counted] @ cores[counted]),
        total_cost=times(total, float(cost)) if price and not bounded else None,
        cost_s=time.monotonic() - began_s,
        jobs=found_jobs,
        warnings=tuple(_warnings(commands, answers, factors, total)),
    )


def _probe(
    commands: list[Command], response: Response, prober: Prober, most: int
) -> dict[int, Forecast | ForerunError]:
    answers: dict[int, Forecast | ForerunError] = {}
    while len(answers) < min(most, len(commands)):
        open_rows = [row for row in range(len(commands)) if row not in answers]
        rows = open_rows[: min(prober.width, most - len(answers))]
        if len(commands) > most:
            probed = {row: a for row, a in answers.items() if isinstance(a, Forecast)}
            shared = response.draws(_times_s(probed) or {len(commands) // 2: 1.0}, TIME_NOISE)[1]
            rows = most_telling(shared, open_rows, len(rows), TIME_NOISE)
        answers |= zip(rows, prober.forecasts([commands[row] for row in rows]), strict=True)
        errors = [a for a in answers.values() if isinstance(a, ForerunError)]
        if len(errors) == len(answers) >= min(MOST_FAILURES, most, len(commands)):
            raise errors[0]
    return answers


def _times_s(probed: Mapping[int, Forecast]) -> dict[int, float]:
    return {row: found.wall_s.value or found.wall_s.low for row, found in probed.items()}


def _range(low_s: float, middle_s: float, high_s: float) -> Estimate:
    return drifting(float(middle_s), under_s=middle_s - low_s, over_s=high_s - middle_s)


def _limit(low_bytes: float, middle_bytes: float, high_bytes: float) -> Estimate:
    high = safe(high_bytes, 0, RAM_MARGIN).high
    return Estimate(value=round(middle_bytes), low=int(0.95 * low_bytes), high=high)


def _total(wall_s: Floats, rows: list[int]) -> Estimate:
    return _range(
        *np.quantile(wall_s @ np.bincount(rows, None, wall_s.shape[1]), [0.05, 0.5, 0.95])
    )


def _warnings(
    commands: list[Command],
    answers: Mapping[int, Forecast | ForerunError],
    factors: list[Factor],
    total: Estimate,
) -> list[Notice]:
    found: dict[str, Notice] = {}
    for row, answer in answers.items():
        job = " ".join(commands[row])[:200]
        if isinstance(answer, ForerunError):
            message = f"`{job}` failed and is left out. Others like it may too. {answer.message}"
            found.setdefault(Code.JOB_FAILED, Notice(Code.JOB_FAILED, message))
        else:
            for notice in answer.warnings:
                found.setdefault(notice.code, Notice(notice.code, f"`{job}`: {notice.message}"))
    unseen = [
        f"{factor.name} {word or '(left out)'}"
        for factor in factors
        if factor.line is None
        for word in sorted(set(factor.words) - {factor.words[row] for row in answers})
    ]
    if unseen:
        message = f"No probe had {', '.join(unseen[:5])[:300]}. Raise --probes."
        found[Code.UNSEEN_VALUES] = Notice(Code.UNSEEN_VALUES, message)
    if (total.high or 0) > WIDE_RATIO * total.low:
        message = "The probes leave the total uncertain. Raise --probes, or split the sweep."
        found[Code.WIDE_SWEEP] = Notice(Code.WIDE_SWEEP, message)
    return list(found.values())
