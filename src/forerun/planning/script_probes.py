"""Forecast the tasks of a batch script."""

import math
import platform
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.forecast import Forecast, codes, doubted
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import THREAD_COUNTS
from forerun.domain.workload import Constraints, Limits
from forerun.engine.engine import Engine
from forerun.planning import arrays
from forerun.requests.request import NAME_ONLY, ForecastRequest
from forerun.schedulers.scripts.launch import Launcher
from forerun.schedulers.scripts.reading import read_script
from forerun.schedulers.sizing import memory_of, thread_variables
from forerun.telemetry.machine import capacity

T = TypeVar("T")
FEWEST_PROBES = 5
USUAL_PROBES = 12
MOST_TASKS = 16  # or two for each core, if that is more


class ScriptProbes:
    def __init__(self, request: ForecastRequest, engine: Engine) -> None:
        options, given = request.options, request.workload
        if any(name != platform.node() for name in options.on):
            raise UsageError("A script is probed where it will run. Use --via in place of --on.")
        self.request, self.engine = request, engine
        self.script = read_script(given.cwd / str(options.script), options.system.name)
        self.arguments = given.command[1:]
        self._launcher = Launcher(
            self.script, self.arguments, given.cwd, given.env, home() / "stand-ins"
        )
        self.cores = max(math.floor(capacity().cores), 1)

    @property
    def is_too_wide(self) -> bool:
        return self.script.shape.tasks > max(MOST_TASKS, 2 * self.cores)

    def from_runs(self) -> Forecast:
        """For a job with more tasks than this machine can start."""
        script = self.script
        name = self.request.options.name or script.name or script.path.name
        named = replace(self.request.with_options(name=name), workload=NAME_ONLY, limits=Limits())
        try:
            found = self.engine.forecast(named)
            if found.shape and found.shape.tasks == script.shape.tasks:
                return found
            reason = f"The runs named {name!r} had another number of tasks."
        except ForerunError as error:
            reason = error.message
        raise ForerunError(
            "not_known",
            f"The script's {script.shape.tasks} tasks are too many to probe on {self.cores} cores, "
            "so it is planned from its past runs. Import them with `forerun history import`, or "
            f"probe it on a larger node with --via. {reason}",
        )

    def request_for(
        self, cpus: int, index: int | None, memory_bytes: int | None = None
    ) -> ForecastRequest:
        """`cpus` is for each task. A scheduler pins the job to its cores, which libraries notice.
        They don't notice a quota, so they are told."""
        job, shape = self._launcher.job(cpus, index, memory_bytes), self.script.shape
        counts = thread_variables(cpus, job.env)
        job = replace(job, env={**job.env, **{name: counts[name] for name in THREAD_COUNTS}})
        total, gpus = cpus * shape.tasks, self.request.options.gpus
        limits = Limits(
            cpus=total if total < self.cores else None,
            gpus=gpus if gpus is not None or shape.gpus else 0,
        )
        return replace(self.request, workload=job, limits=limits, exact=True)

    def each_task(
        self, probe: Callable[[int | None], T], needs: Callable[[T], tuple[float, float]]
    ) -> dict[int, T]:
        """A sample of the array, or else the one job under the index 0. `needs` gives a task's
        memory and time. Tasks that are alike get few probes, unless those are quick."""
        script, request = self.script, self.request
        if not script.array:
            return {0: probe(None)}
        cwd, found = self.request_for(1, script.array[0]).workload.cwd, dict[int, T]()
        most = request.options.probes or USUAL_PROBES
        for index in arrays.probing_order(script.array, script.body, cwd, most):
            try:
                found[index] = probe(index)
            except ForerunError as error:
                error.message = f"Task {index} of the array: {error.message}"
                raise
            figures = [{i: needs(one)[kind] for i, one in found.items()} for kind in (0, 1)]
            enough = len(found) >= (request.options.probes or FEWEST_PROBES) and not any(
                map(arrays.differ, figures)
            )
            spent = request.left_s < request.elapsed_s / len(found)
            if spent or (enough and request.elapsed_s > request.policy.budget_s):
                break
        return found

    def lacked_gpu(self, forecast: Forecast) -> bool:
        had_one = forecast.gpus or Code.GPU_UNUSED in codes(forecast)
        return bool(self.script.shape.gpus and not had_one)

    def notices(self, probed: Mapping[int, object], forecast: Forecast) -> list[Notice]:
        script, shape, found = self.script, self.script.shape, []
        if lines := script.ignored_lines:
            listed = ", ".join(map(str, lines[:5]))
            message = f"Directives below the first command do not count (line {listed})."
            found.append(Notice(Code.IGNORED_DIRECTIVE, message))
        if len(probed) < len(script.array):
            message = (
                f"{len(probed)} of the array's {len(script.array):,} tasks were probed. One that "
                "is unlike them all may need more. --probes sets how many are tried."
            )
            found.append(Notice(Code.ARRAY_SAMPLED, message))
        if self.is_too_wide:
            return found
        if shape.nodes > 1:
            message = (
                f"The tasks of all {shape.nodes} nodes ran on this one. The memory is that of them "
                "all, and the time leaves out the network."
            )
            found.append(Notice(Code.SEVERAL_TASKS, message))
        if self.lacked_gpu(forecast):
            message = (
                "The script asks for a GPU, and the probe had none. With one it may need other "
                "amounts. Probe it where it will run, with --via."
            )
            found.append(Notice(Code.GPU_UNKNOWN, message))
        if missing := self._launcher.missing_tools():
            message = f"`{missing[0]}` is not on this machine, so other programs may have run."
            found.append(Notice(Code.TOOL_MISSING, message))
        return found


def predict_script(request: ForecastRequest, engine: Engine) -> Forecast:
    """For an array, the time of its slowest task and the memory of its largest."""
    probes = ScriptProbes(request, engine)
    script, asked = probes.script, probes.script.asked
    cpus = math.ceil(request.options.cpus or script.shape.cpus_per_task)
    most_bytes = asked.memory_bytes and asked.memory_bytes * script.most_nodes
    bounds = Constraints(max_memory_bytes=most_bytes, deadline_s=asked.time_s)

    def probe(index: int | None) -> Forecast:
        one = probes.request_for(cpus, index, request.options.memory)
        one = one.with_limits(memory_bytes=request.options.memory)
        return engine.forecast(replace(one, workload=replace(one.workload, constraints=bounds)))

    def needs(forecast: Forecast) -> tuple[float, float]:
        memory = memory_of(forecast)
        return (memory.value or memory.low) if memory else 1, max(forecast.wall_s.low, 60)

    if probes.is_too_wide:
        probed = dict.fromkeys(script.array or [0], probes.from_runs())
    else:
        probed = probes.each_task(probe, needs)
    found = largest(list(probed.values()))
    notices = probes.notices(probed, found)
    beyond = cpus * script.shape.tasks > probes.cores and not probes.is_too_wide
    if beyond and is_saturated(found, probes.cores):
        message = f"The job filled the {probes.cores} cores here, and may be faster on its own."
        notices.append(Notice(Code.TOO_FEW_CORES, f"{message} Probe it there, with --via."))
    for notice in notices:
        found = doubted(found, notice.code, notice.message)
    return replace(found, cost_s=request.elapsed_s)


def largest(forecasts: list[Forecast]) -> Forecast:
    """A lower bound outranks any figure."""
    slowest = max(forecasts, key=lambda f: (f.wall_s.value is None, f.wall_s.value or f.wall_s.low))
    sizes: dict[str, Any] = {}
    for name in ("ram_bytes", "vram_bytes", "unified_bytes"):
        known = filter(None, (getattr(forecast, name) for forecast in forecasts))
        sizes[name] = max(known, key=lambda e: (e.high is None, e.high or e.low), default=None)
    found = replace(slowest, **sizes)
    for notice in (notice for forecast in forecasts for notice in forecast.warnings):
        if notice.code not in codes(found):
            found = doubted(found, notice.code, notice.message)
    return found


def is_saturated(forecast: Forecast, cores: int) -> bool:
    """Whether the job may have used more cores, had there been more."""
    mean = (forecast.cpu_cores and forecast.cpu_cores.value) or 0
    return mean > 0.6 * cores
