"""Choose which jobs of a sweep to probe, each from what the earlier ones showed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from forerun.domain.errors import ForerunError
from forerun.domain.forecast import Forecast
from forerun.domain.notices import Code
from forerun.planning.factors import Factor
from forerun.planning.response import DRAWS, ROUGH_DRAWS, Draws, Response, most_telling
from forerun.planning.rules import Failures, Rules, failures
from forerun.planning.screening import screening_rows

Command = tuple[str, ...]
TIME_NOISE = 0.06
USUAL_PROBES = 12
MOST_SCREENING = 120
AFTER_SCREENING = 4  # Corners alone say nothing of what lies between them.
MOST_FURTHER = 12  # to settle a failure or an uncertain total
MOST_PROBES = MOST_SCREENING + AFTER_SCREENING + MOST_FURTHER
SETTLED = 1.2  # the total's high over its low, before the machine's own noise
MOST_FAILURES = 6  # with no success
LIKELY = 0.5


@dataclass(frozen=True, kw_only=True)
class Prober:
    """It can probe `width` commands at once. A job's own failure is returned, not raised."""

    forecasts: Callable[[Sequence[Command]], Sequence[Forecast | ForerunError]]
    width: int = 1


class Survey:
    """The probes made so far, by the row of their command."""

    def __init__(self, commands: Sequence[Command], factors: Sequence[Factor]) -> None:
        self.commands, self.factors = commands, factors
        self.rules = Rules(factors, len(commands))
        self.response = Response(factors, len(commands), self.rules)
        self.probed: dict[int, Forecast] = {}
        self.failed: dict[int, ForerunError] = {}

    @property
    def tried(self) -> set[int]:
        return {*self.probed, *self.failed}

    def run(self, prober: Prober, most: int | None) -> None:
        """With no `most`, it takes what the screening needs, and more while much is unsettled."""
        screening = screening_rows(self.factors, MOST_SCREENING)
        usual = most or max(USUAL_PROBES, len(screening) + AFTER_SCREENING)
        limit = min(most or usual + MOST_FURTHER, len(self.commands))
        first = list(range(limit)) if len(self.commands) <= usual else screening
        if most and len(self.commands) > most:
            first = first[: most - min(AFTER_SCREENING, most // 4)]
        while (made := len(self.tried)) < limit:
            count = min(prober.width, limit - made)
            rows = first[made : made + count] or self._next(count, optional=made >= usual)
            if not rows:
                break
            answers = prober.forecasts([self.commands[row] for row in rows])
            for row, answer in zip(rows, answers, strict=True):
                self._add(row, answer)
            if not self.probed and len(self.failed) >= MOST_FAILURES + len(screening) // 2:
                break
        if not self.probed:
            raise next(iter(self.failed.values()))

    def times(self, count: int = DRAWS) -> Draws:
        seen_s = {row: f.wall_s.value or f.wall_s.low for row, f in self.probed.items()}
        return self.response.draws(seen_s or {len(self.commands) // 2: 1.0}, TIME_NOISE, count)

    def failures(self) -> Failures:
        return failures(self.rules, [*self.failed], [*self.probed], len(self.commands))

    def _add(self, row: int, answer: Forecast | ForerunError) -> None:
        if isinstance(answer, ForerunError):
            self.failed[row] = answer
        elif killed := [n for n in answer.warnings if n.code == Code.OUT_OF_MEMORY]:
            self.failed[row] = ForerunError(Code.JOB_FAILED, killed[0].message)
        else:
            self.probed[row] = answer

    def _next(self, count: int, *, optional: bool) -> list[int]:
        tried, chances = self.tried, self.failures().chances
        left = [row for row in range(len(self.commands)) if row not in tried]
        # The job whose fate is least sure rules out the most causes.
        unsure = sorted(
            (r for r in left if 0.1 < chances[r] < 0.9), key=lambda r: abs(chances[r] - 0.5)
        )
        if unsure and (optional or not self.probed or len(tried) % 3):
            return unsure[:count]
        working = chances < LIKELY
        left = [row for row in left if working[row]]
        if not left:
            return [] if self.probed else [r for r in range(len(working)) if r not in tried][:count]
        draws = self.times(ROUGH_DRAWS)
        low_s, high_s = np.quantile(draws.figures @ working, [0.05, 0.95])
        if optional and high_s < SETTLED * low_s:
            return []
        return most_telling(draws.shared, working, left, count, TIME_NOISE)
