"""Put together the forecast for one card, from one attempt under the stand-in. It runs nothing."""

import math
from dataclasses import replace

from forerun.cards.catalogue import Card
from forerun.domain.estimates import at_least, mean, times
from forerun.domain.forecast import CardUse, Estimate, Forecast, doubted
from forerun.domain.measurement import GpuUse
from forerun.domain.notices import Code
from forerun.domain.units import MIB
from forerun.domain.workload import Constraints, Limits
from forerun.estimators.card import warnings
from forerun.estimators.card.logs import Log
from forerun.estimators.card.memory import Replay
from forerun.estimators.card.retiming import course_of, over_whole_job, retimed
from forerun.estimators.card.speeds import Case, Speed
from forerun.estimators.leap import forecast as leap
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.memory import tensor_growth_bytes
from forerun.estimators.leap.phases import where
from forerun.estimators.leap.timeline import overlapping
from forerun.estimators.probing.context import ProbeSummary

# What CUDA's libraries add to each rank's RAM. These are allowances, not measurements.
CUDA_RAM_BYTES = 1024 * MIB
MOST_CUDA_RAM_BYTES = 3072 * MIB
COMPILING_S = 300.0
_OF_THIS_MACHINE = (Code.MACHINE_BUSY, Code.GPU_SHARED, Code.VRAM_UNKNOWN, Code.GPU_UNREADABLE)
_STAND_IN = "No card ran this job: its time there is worked out from the card's nominal figures."


class Forecaster:
    """One attempt serves every card on which the job would have done the same."""

    def __init__(self, attempt: Attempt, logs: list[Log], context: ProbeSummary) -> None:
        seen = attempt.outcome.measurement
        told = tuple(notice for notice in seen.warnings if notice.code not in _OF_THIS_MACHINE)
        # The stand-in has already left out the waits for a core.
        samples = tuple(replace(sample, cpu_wait_s=0.0) for sample in attempt.outcome.samples)
        outcome = replace(
            attempt.outcome, measurement=replace(seen, warnings=told), samples=samples
        )
        self._attempt, self._logs, self._limits = (
            replace(attempt, outcome=outcome),
            logs,
            context.limits,
        )
        workload = replace(context.workload, constraints=Constraints())
        self._context = replace(
            context, workload=workload, limits=Limits(), ram_capacity_bytes=2**60
        )
        started = {log.started_s for log in logs}
        ranks = [process for process in attempt.trace.processes() if process.from_s in started]
        self._cards = max(map(len, overlapping(ranks)), default=1)
        grown_bytes = tensor_growth_bytes(attempt.trace).size_bytes / self._cards
        self._replays = [Replay(log, self._cards, grown_bytes) for log in logs]
        self._notes = [note for log in logs for note in log.notes]

    @property
    def asked_memory(self) -> bool:
        """A job that looks at its card's size may do something else on another."""
        return any(note.code == "asked_memory" for note in self._notes)

    def on(self, card: Card) -> Forecast:
        cwd, cards = self._context.workload.cwd, self._cards
        likely, attempt = self._timed(card, "likely")
        wall_s = likely.wall_s.value or likely.wall_s.low
        totals = self._totals(card, attempt)
        shares = {name: min(total / wall_s, 1.0) for name, total in totals.items()}
        verdicts = [replay.verdict(card.hardware.memory_bytes) for replay in self._replays]
        verdict = max(verdicts, key=lambda v: (v.fit == "no", v.fit == "tight", v.need.value))
        workers = int(max(log.total("workers") for log in self._logs))
        need = times(verdict.need, cards)
        bounded = likely.wall_s.value is None
        use = GpuUse(
            index=0,
            name=card.name,
            capacity_bytes=card.hardware.memory_bytes,
            gpu_fraction=shares["busy_s"],
            vram_bytes=int(verdict.need.value or 0),
        )
        peak_cores = cards * (1.0 + workers)
        cores = min(cards * (1 + totals["workers_s"] / wall_s), peak_cores)
        answer = replace(
            likely,
            machine=card.id,
            method="stand-in",
            wall_s=likely.wall_s if bounded else self._range(card, likely.wall_s),
            cpu_cores=mean(cores, peak_cores),
            peak_cpu_cores=peak_cores,
            ram_bytes=likely.ram_bytes and self._ram(likely.ram_bytes),
            gpu_fraction=mean(shares["busy_s"], 1),
            vram_bytes=at_least(need) if bounded else need,
            vram_detail=verdict.detail,
            unified_bytes=None,
            disk_written_bytes=(likely.disk_written_bytes or 0) + int(totals["written_bytes"]),
            gpus=tuple(replace(use, index=index) for index in range(cards)),
            limits=self._limits,
            evidence=replace(likely.evidence, cpu_curve=(), course=()),
            card=CardUse(
                fit="unknown" if bounded and verdict.fit != "no" else verdict.fit,
                fails_at=verdict.fails_at and where(verdict.fails_at, cwd),
                loading_share=shares["loading_s"],
                launching_share=shares["launching_s"],
                modelled_s=wall_s,
            ),
        )
        for found in (
            *warnings.fit_doubts(card, verdict, cwd),
            *warnings.pace_doubts(card, shares, cards, workers),
            *warnings.noted_doubts(self._notes, cwd),
        ):
            answer = doubted(answer, found.notice.code, found.notice.message, found.level)
        return doubted(answer, Code.STAND_IN, _STAND_IN)

    def _timed(self, card: Card, case: Case) -> tuple[Forecast, Attempt]:
        speed = Speed(card.hardware, case)
        attempt = retimed(self._attempt, {x.started_s: course_of(x, speed) for x in self._logs})
        return leap.forecast(attempt, self._context), attempt

    def _totals(self, card: Card, attempt: Attempt) -> dict[str, float]:
        """Of ranks side by side, the busiest counts. Processes in turn add up."""
        courses = [course_of(log, Speed(card.hardware)) for log in self._logs]
        if self._cards > 1:
            courses = [max(courses, key=lambda course: course.totals["busy_s"][-1])]
        return {
            name: sum(over_whole_job(attempt, c.at_s, c.totals[name]) for c in courses)
            for name in courses[0].totals
        }

    def _range(self, card: Card, wall: Estimate) -> Estimate:
        """The model's error and the leap's are independent, so they add as squares."""
        assert wall.value and wall.high
        value_s, cases = wall.value, ("fast", "slow")
        fast_s, slow_s = (self._timed(card, case)[0].wall_s.value or value_s for case in cases)  # type: ignore[arg-type]
        codes = {note.code for note in self._notes} & warnings.NOTES.keys()
        shorter = max((warnings.NOTES[code][2] for code in codes), default=1.0)
        longer = max((warnings.NOTES[code][3] for code in codes), default=1.0)
        under = math.hypot(
            *map(math.log, (value_s / fast_s, value_s / max(wall.low, 1e-3), shorter))
        )
        over = math.hypot(*map(math.log, (slow_s / value_s, wall.high / value_s, longer)))
        high_s = value_s * math.exp(over) + COMPILING_S * ("compiled" in codes)
        return Estimate(value=value_s, low=value_s / math.exp(under), high=high_s)

    def _ram(self, seen: Estimate) -> Estimate:
        spared_bytes = max(
            log.total("spared_bytes") + log.total("mapped_bytes") for log in self._logs
        )
        usual, most = (
            self._cards * (spared_bytes + x) for x in (CUDA_RAM_BYTES, MOST_CUDA_RAM_BYTES)
        )
        return Estimate(
            value=seen.value and seen.value + usual,
            low=max(seen.low, self._cards * spared_bytes),
            high=seen.high and seen.high + most,
        )
