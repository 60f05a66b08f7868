"""Time the single iterations of a loop that may never end."""

import json
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from forerun.domain.errors import ForerunError
from forerun.domain.estimates import RAM_MARGIN, at_least, mean, safe
from forerun.domain.forecast import Estimate, Evidence, Forecast
from forerun.domain.measurement import Sample
from forerun.domain.notices import Code
from forerun.domain.plans import StepTimes
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.estimators.leap.injection import GuestConfig, inject
from forerun.estimators.leap.phases import where
from forerun.estimators.leap.trace import SourceLine, TraceReader
from forerun.estimators.probing import failures
from forerun.estimators.probing.confidence import ceiling_doubts, confidence, doubt, measured_doubts
from forerun.estimators.probing.context import Probe
from forerun.estimators.probing.untrusted import source_line, trace_lines
from forerun.guest.stopwatch import STEPS_FILE
from forerun.requests.request import ForecastRequest
from forerun.sandbox.session import Outcome, Sandbox

WARM_UP = 5
FEWEST, ENOUGH, PLENTY = 20, 300, 600  # Of 300, one is past the 99th percentile 95 times in 100.
LEAST_S = 2.0
USUAL_SHARE = 0.25  # of the budget
PLAINLY_LATE = 0.05
STEADY = 0.02


@dataclass
class _Timed:
    from_s: float = math.inf
    to_s: float = 0.0
    total_s: float = 0.0
    steps: list[tuple[float, float]] = field(default_factory=list)  # in all, and asked to sleep


class StepTimer:
    """Its first try settles which loop is meant, and whether that sleeps to keep a rate."""

    def __init__(self, request: ForecastRequest) -> None:
        self._request, self._policy = request, request.policy
        self._deadline_s = request.options.step_deadline or math.inf
        self._place = SourceLine(*loop) if (loop := request.options.step_loop) else None
        self._paced: bool | None = None

    def time(self, cpus: float) -> tuple[StepTimes, Forecast]:
        request = self._request.on_cores(cpus)
        workload, limits = request.workload, request.limits
        with Sandbox(self._policy, limits) as sandbox:
            probe = Probe(
                workload=workload.at(workload.knobs),
                limits=limits,
                policy=self._policy,
                sandbox=sandbox,
                began_s=time.monotonic(),
                on_progress=request.on_progress,
                runs=1,
            )
            folder, orders = (
                sandbox.channel / "steps",
                GuestConfig(leap=False, timed=self._place or ()),
            )
            injected = inject(probe.workload, folder, orders, probe.deadline_s)
            job = sandbox.start(injected, timeout_s=probe.left_s)
            while not (ended := job.wait(0.25)):
                loops = _read(folder)
                latest = max(loops, key=lambda place: loops[place].to_s, default=None)
                if latest and self._is_enough(latest, loops[latest]):
                    break
                sample, doing = job.latest(), f"timing steps on {limits.cpus or 'all'} cores"
                elapsed_s = time.monotonic() - probe.began_s
                probe.tell(doing, covered_s=elapsed_s, ram_bytes=sample.ram_bytes if sample else 0)
            outcome, loops = job.finish(), _read(folder)
            notes = {code for code, _ in TraceReader(folder).read().notes}
        seen = outcome.measurement
        if ended and seen.exit_code and not outcome.stopped:
            raise failures.job_failed(seen.exit_code, seen.wall_s, outcome.output, self._policy)
        whole = ended and not outcome.stopped
        place = max(loops, key=lambda p: loops[p].total_s if whole else loops[p].to_s, default=None)
        if not place or len(loops[place].steps) < FEWEST:
            raise _too_few(place and where(place, workload.cwd), outcome)
        self._place = place
        if self._paced is None:
            self._paced = _keeps_a_rate(loops[place].steps[WARM_UP:])
        steps = self._summary(where(place, workload.cwd), limits.cpus, loops[place])
        return steps, _forecast(probe, outcome, loops[place], steps, notes, whole=whole)

    def _is_enough(self, place: SourceLine, loop: _Timed) -> bool:
        count = len(loop.steps) - WARM_UP
        if loop.total_s > USUAL_SHARE * self._policy.budget_s and count >= ENOUGH:
            return True
        if self._paced is not None and count >= FEWEST:
            late = sum(step_s > self._deadline_s for step_s in self._costs_s(loop))
            if late > max(PLAINLY_LATE * count, 4):
                return True
        # A `for` may be the job's start-up, with the real loop still to come.
        is_the_one = self._place or source_line(*place).startswith("while")
        return bool(is_the_one) and count >= PLENTY and loop.total_s >= LEAST_S

    def _costs_s(self, loop: _Timed) -> list[float]:
        steps = loop.steps[WARM_UP:]
        return sorted(max(all_s - slept_s * bool(self._paced), 0) for all_s, slept_s in steps)

    def _summary(self, at: str, cpus: float | None, loop: _Timed) -> StepTimes:
        costs_s = self._costs_s(loop)
        count = len(costs_s)
        upper = 0.99 * count + 1.645 * math.sqrt(count * 0.99 * 0.01)
        return StepTimes(
            where=at,
            cpus=cpus,
            iterations=count,
            median_s=median(costs_s),
            p99_s=costs_s[math.ceil(0.99 * count) - 1],
            p99_high_s=costs_s[min(math.ceil(upper), count) - 1],
            paced=bool(self._paced),
        )


def _read(folder: Path) -> dict[SourceLine, _Timed]:
    loops: dict[SourceLine, _Timed] = defaultdict(_Timed)
    for path, line, from_s, to_s, steps in map(json.loads, trace_lines(folder / STEPS_FILE)):
        loop = loops[SourceLine(path, line)]
        loop.from_s, loop.to_s = min(loop.from_s, from_s), to_s
        loop.total_s += to_s - from_s
        loop.steps += steps
    return loops


def _keeps_a_rate(steps: list[tuple[float, float]]) -> bool:
    """Such a sleep is never twice the same, and the whole iteration nearly always is.

    A busy machine wakes the loop late, so only the most alike quarter is looked at.
    """
    times_s = sorted(all_s for all_s, _ in steps)
    period_s = median(times_s)
    wander_s = min(b - a for a, b in zip(times_s, times_s[len(times_s) // 4 :], strict=False))
    varied = len({slept_s for _, slept_s in steps}) > len(steps) / 2
    return varied and wander_s < STEADY * period_s


def _too_few(at: str | None, outcome: Outcome) -> ForerunError:
    if found := ceiling_doubts(outcome):
        return ForerunError("lower_bound", found[0].notice.message)
    what = f"The loop at {at} made under {FEWEST} iterations" if at else "No loop was timed"
    return ForerunError(
        "no_loop",
        f"{what} in {format_duration(outcome.measurement.wall_s)}. It must be a `for` or `while` "
        "in your own Python code, on the main thread. Name it with --step-loop FILE:LINE, or "
        "raise --budget.",
    )


def _forecast(
    probe: Probe, outcome: Outcome, loop: _Timed, steps: StepTimes, notes: set[str], *, whole: bool
) -> Forecast:
    seen, context = outcome.measurement, probe.context()
    doubts = [*measured_doubts(outcome), *ceiling_doubts(outcome)]
    if not whole:
        message = (
            f"The figures are for the first {format_duration(loop.total_s)} of the loop at "
            f"{steps.where}. Rarer work, and whatever follows the loop, was not seen."
        )
        doubts.append(doubt(Code.END_NOT_SEEN, message))
        if grown_bytes := _growth_bytes(outcome.samples, loop):
            message = f"Memory was still growing, by {format_bytes(grown_bytes)} a second."
            doubts.insert(0, doubt(Code.MEMORY_GROWTH, message, "bound"))
    if steps.iterations < ENOUGH:
        message = f"{steps.iterations} iterations may miss a 99th percentile. Raise --budget."
        doubts.append(doubt(Code.FEW_STEPS, message))
    if "cuda_missing" in notes:
        doubts.append(doubt(Code.CUDA_MISSING, "The job looked for a GPU and found none."))
    bounded = any(found.level == "bound" for found in doubts)

    def limit(size_bytes: int | None) -> Estimate | None:
        estimate = safe(size_bytes, 0, RAM_MARGIN) if size_bytes else None
        return at_least(estimate) if estimate and bounded else estimate

    return Forecast(
        id=context.id,
        machine=context.machine,
        method="steps",
        confidence=confidence(doubts),
        wall_s=Estimate(value=None, low=seen.wall_s, high=None),
        cpu_cores=mean(seen.cpu_cores, seen.peak_cpu_cores),
        ram_bytes=limit(seen.ram_bytes),
        gpu_fraction=None if seen.gpu_fraction is None else mean(seen.gpu_fraction, 1),
        vram_bytes=limit(seen.vram_bytes),
        unified_bytes=limit(seen.unified_bytes),
        peak_cpu_cores=seen.peak_cpu_cores,
        shared_memory_bytes=seen.shared_memory_bytes,
        gpus=seen.gpus,
        cost_s=context.cost_s,
        limits=probe.limits,
        evidence=Evidence(
            sandbox=context.sandbox,
            probes=1,
            observed_s=seen.wall_s,
            iterations_run=len(loop.steps),
        ),
        warnings=tuple(found.notice for found in doubts),
    )


def _growth_bytes(samples: tuple[Sample, ...], loop: _Timed) -> float:
    """A second, where each of the last two thirds of the loop's time ended higher."""
    third_s = (loop.to_s - loop.from_s) / 3
    ends_s = (loop.from_s + n * third_s for n in (1, 2, 3))
    a, b, c = (max((s.ram_bytes for s in samples if s.at_s <= end), default=0) for end in ends_s)
    return (c - b) / third_s if min(b - a, c - b) > max(MIB / 2, 0.002 * c) else 0.0
