"""Walk the grid in the sandbox, and turn the walk's result into a forecast."""

import math
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from forerun.domain.errors import ForerunError, UsageError, needing
from forerun.domain.estimates import RAM_MARGIN, at_least, drifting, mean, safe
from forerun.domain.forecast import Estimate, Forecast
from forerun.domain.notices import Code
from forerun.domain.units import format_duration
from forerun.estimators.interface import Context
from forerun.estimators.ladder.forecast import forecast
from forerun.estimators.ladder.runs import SAMPLES, Run, Runner
from forerun.estimators.ladder.sizes import unvaried
from forerun.estimators.paper.ecvss.occupancy import TRACES_VARIABLE, occupancy_in
from forerun.estimators.paper.ecvss.walk import BASELINE_CELLS, Result, State, Surrogate, walk
from forerun.estimators.probing.confidence import doubt
from forerun.requests.request import ForecastRequest

EPOCHS = "epochs"
AGREEMENT = 1.25  # between ARIMA and a scaling law through the same cells
_MEMORIES = ("ram_bytes", "vram_bytes", "unified_bytes")


def estimate(request: ForecastRequest, context: Context) -> Forecast:
    probe, surrogate = context.probe, _surrogate()
    strategy, sample_step = request.options.strategy or 3, request.options.sample_step or 1000
    runner = Runner(probe)
    full = runner.full
    if set(full) - {EPOCHS, SAMPLES} or not all(isinstance(n, int) for n in full.values()):
        raise UsageError(
            f"ECVSS varies the whole-number knobs {EPOCHS} and {SAMPLES}, and no others. "
            f"A dataset can stand for {SAMPLES}."
        )

    def compute(row: int, column: int) -> State | None:
        if probe.left_s <= 0:
            return None
        cell = {EPOCHS: row + 1, SAMPLES: (column + 1) * sample_step}
        with TemporaryDirectory(dir=probe.sandbox.channel) as traces:
            os.chmod(traces, 0o777)  # The job may change user.
            runner.variables[TRACES_VARIABLE] = traces
            run = runner.run({knob: min(cell[knob], most) for knob, most in full.items()})
            return _state(run, occupancy_in(Path(traces))) if run.ended == "finished" else None

    columns = math.ceil(full.get(SAMPLES, 1) / sample_step)
    rows = int(full.get(EPOCHS, 1))
    result = walk(rows, columns, strategy, compute=compute, surrogate=surrogate)
    if not runner.runs:
        raise ForerunError("budget_spent", "The budget ran out before the first run. Raise it.")
    return _forecast(runner, result)


def _surrogate() -> Surrogate:
    with needing("arima", "ECVSS"):
        from forerun.estimators.paper.ecvss.arima import project
    return project


def _state(run: Run, occupancy: float | None) -> State:
    """Time is per sample and epoch, since total time is a sawtooth along the walk."""
    seen = run.outcome.measurement
    others = {name: getattr(seen, name) for name in ("cpu_cores", "gpu_fraction", *_MEMORIES)}
    others["gpu_occupancy"] = occupancy
    known = {name: value for name, value in others.items() if value is not None}
    return {"unit_s": seen.wall_s / math.prod(run.size.values()), **known}


def _forecast(runner: Runner, result: Result) -> Forecast:
    """ARIMA gives the values. It has no view of sizes, so a scaling law checks them."""
    law = forecast(runner, runner.probe.context(), lenient=True)
    stopped = runner.runs[-1].ended not in ("finished", "timeout")
    evidence = replace(law.evidence, outcome=None if stopped else result.outcome)
    if law.method == "complete":
        return replace(law, evidence=evidence)
    law = replace(law, method="ecvss", evidence=replace(evidence, basis=None), phases=())
    if stopped:
        return law
    state = result.state
    if state is None:
        return _bound(runner, law)
    if (occupancy := state.get("gpu_occupancy")) is not None:
        law = replace(law, evidence=replace(law.evidence, gpu_occupancy=min(occupancy, 1)))
    wall_s = max(state["unit_s"] * math.prod(runner.full.values()), law.evidence.observed_s)
    if law.wall_s.value is None:
        return law
    agrees = 1 / AGREEMENT < wall_s / law.wall_s.value < AGREEMENT
    check = f"gives {format_duration(law.wall_s.value)}"
    if wanting := unvaried([run.size for run in runner.finished], runner.full):
        agrees, check = False, f"can't tell how the job grows with {wanting[0]}"
    message = (
        f"ECVSS ended with {result.outcome}. It extends a series of runs without regard to their "
        f"sizes; a scaling law through the same runs {check}. The default method is more accurate."
    )
    found = doubt(Code.ECVSS, message, "medium" if agrees and law.confidence != "low" else "low")
    share = max(runner.share(run.size) for run in runner.finished)
    memories = {name: _memory(runner, law, state, name, share) for name in _MEMORIES}
    peak_cores = law.peak_cpu_cores or 0.0
    cores = min(max(state["cpu_cores"], 0), peak_cores)
    busy = state.get("gpu_fraction")
    return replace(
        law,
        confidence="medium" if found.level == "medium" else "low",
        wall_s=_joined(drifting(wall_s, under_s=0, over_s=0), law.wall_s),
        cpu_cores=mean(cores, peak_cores),
        gpu_fraction=None if busy is None else mean(min(max(busy, 0), 1), 1),
        warnings=(found.notice, *law.warnings),
        **memories,  # type: ignore[arg-type]
    )


def _memory(
    runner: Runner, law: Forecast, state: State, name: str, share: float
) -> Estimate | None:
    """The paper's eq. 6 to 8: the peak seen, its growth, and a margin that falls with the share."""
    if name not in state or (by_law := getattr(law, name)) is None:
        return None
    seen_bytes = max(getattr(run.outcome.measurement, name) or 0 for run in runner.finished)
    size_bytes = max(state[name], seen_bytes)
    return _joined(safe(size_bytes, size_bytes - seen_bytes, RAM_MARGIN * (1 - share / 2)), by_law)


def _joined(own: Estimate, by_law: Estimate) -> Estimate:
    high = max(own.high or 0, by_law.high or 0)
    return Estimate(value=own.value, low=min(own.low, by_law.low), high=high)


def _bound(runner: Runner, law: Forecast) -> Forecast:
    message = (
        f"ECVSS made no forecast from the {len(runner.finished)} cells that it ran; it needs "
        f"{BASELINE_CELLS} at the least. Raise --budget, or lower --sample-step."
    )
    seen = [run.outcome.measurement for run in runner.runs]
    memories = {
        name: Estimate(value=None, low=max(getattr(m, name) or 0 for m in seen), high=None)
        for name in _MEMORIES
        if getattr(law, name)
    }
    return replace(
        law,
        confidence="low",
        wall_s=at_least(drifting(max(m.wall_s for m in seen), under_s=0, over_s=0)),
        warnings=(doubt(Code.TOO_FEW_STEPS, message).notice,),
        **memories,  # type: ignore[arg-type]
    )
