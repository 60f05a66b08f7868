"""Correct a forecast while its job runs, and foresee a breach of its limits. Pure."""

import math
from collections import deque
from dataclasses import dataclass

from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.measurement import Sample
from forerun.domain.units import format_bytes, format_duration

TREND_SAMPLES = 13  # in three equal parts
STEADY = 0.6  # the last part's growth over the mean; below it, memory is levelling off
TREND_REACH = 20  # With no known end, a trend is followed for so many times its length.


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    elapsed_s: float
    wall_s: Estimate | None  # of the whole run; None where nothing is known
    warnings: tuple[str, ...] = ()  # each kind is given once


class LiveForecast:
    def __init__(
        self, forecast: Forecast | None, memory_limit_bytes: float, time_limit_s: float | None
    ) -> None:
        self._forecast = forecast
        self._memory_limit_bytes, self._time_limit_s = memory_limit_bytes, time_limit_s or math.inf
        self._ram: deque[tuple[float, int]] = deque(maxlen=TREND_SAMPLES)
        self._warned: set[str] = set()

    def status(self, elapsed_s: float, sample: Sample | None, reading_left_s: float) -> RunStatus:
        """`reading_left_s` is how long the job's open input will last at its pace, or 0."""
        wall = self._wall(elapsed_s, sample, reading_left_s)
        if sample:
            self._ram.append((elapsed_s, sample.ram_bytes))
        found = {"time": self._late(wall), "memory": self._too_large(elapsed_s, wall)}
        new = {kind: text for kind, text in found.items() if text and kind not in self._warned}
        self._warned |= new.keys()
        return RunStatus(elapsed_s=elapsed_s, wall_s=wall, warnings=tuple(new.values()))

    def _wall(self, elapsed_s: float, sample: Sample | None, reading_s: float) -> Estimate | None:
        # Other work may follow the input's end, so its pace can only lengthen the forecast.
        least_s = elapsed_s + reading_s if reading_s else 0.0
        wall = self._forecast.wall_s if self._forecast else None
        if not wall or not wall.value or not wall.high:
            return Estimate(value=None, low=least_s, high=None) if least_s else None
        stretch = 1.0
        if sample and sample.cpu_wait_s:  # Other work is taken to go on as it has so far.
            lost = sample.cpu_wait_s / max(sample.cpu_s + sample.cpu_wait_s, elapsed_s)
            stretch = 1 / (1 - min(lost, 0.95))
        stretch = max(stretch, least_s / wall.value)
        return Estimate(
            value=wall.value * stretch, low=wall.low * stretch, high=wall.high * stretch
        )

    def _late(self, wall: Estimate | None) -> str | None:
        if not wall or (wall.value or wall.low) <= self._time_limit_s:
            return None
        return (
            f"The job is heading for {format_duration(wall.value or wall.low)}, past its limit "
            f"of {format_duration(self._time_limit_s)}."
        )

    def _too_large(self, elapsed_s: float, wall: Estimate | None) -> str | None:
        limit = format_bytes(self._memory_limit_bytes)
        need = self._forecast.ram_bytes if self._forecast else None
        if need and (need_bytes := need.value or need.low) > self._memory_limit_bytes:
            return f"The job should need {format_bytes(need_bytes)}, more than its {limit}."
        if len(self._ram) < TREND_SAMPLES or (need and self._ram[-1][1] <= (need.high or 0)):
            return None
        (from_s, first), (_, second), (_, third), (_, last) = list(self._ram)[:: TREND_SAMPLES // 3]
        if not first < second < third or last - third < STEADY * (last - first) / 3:
            return None
        span_s = elapsed_s - from_s
        full_in_s = max(self._memory_limit_bytes - last, 0) * span_s / (last - first)
        left_s = ((wall and wall.high) or 0) - elapsed_s
        if full_in_s > (left_s if left_s > 0 else TREND_REACH * span_s):
            return None
        return f"The job is growing, and may reach its {limit} in {format_duration(full_in_s)}."
