"""Answer a call of a public function on this machine. Every door but the server's ends here."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from forerun.engine.engine import Engine
from forerun.requests.request import request_from
from forerun.requests.values import workload_from

if TYPE_CHECKING:
    from forerun.domain.forecast import Forecast
    from forerun.domain.measurement import Measurement
    from forerun.domain.plans import Plan, Sweep
    from forerun.engine.learning import Countdown

Arguments = Mapping[str, Any]


def predict(arguments: Arguments) -> Forecast:
    request = request_from(arguments)
    with Engine() as engine:
        if request.options.script is None:
            return engine.predict(request)
        from forerun.planning.script_probes import predict_script

        return predict_script(request, engine)


def plan(arguments: Arguments) -> Plan:
    from forerun.planning import planner

    request = request_from(arguments)
    with Engine() as engine:
        if request.options.script is None:
            return planner.plan(request, engine)
        from forerun.planning.script_plans import plan_script

        return plan_script(request, engine)


def sweep(arguments: Arguments) -> Sweep:
    from forerun.planning.sweep_probes import LocalProbes, sweep_with

    with Engine() as engine:
        return sweep_with(arguments, lambda request: LocalProbes(request, engine).prober())


def runs(
    arguments: Arguments,
    countdown: Countdown | None = None,
    on_plan: Callable[[Plan], None] = lambda _: None,
) -> Iterator[Measurement]:
    workload = workload_from(arguments["command"], arguments.get("cwd"), arguments.get("env"))
    request = request_from(arguments, workload)
    from forerun.config import home
    from forerun.history.run_store import RunStore

    with RunStore(home()) as store, Engine(store) as engine:
        if request.options.deadline:
            from forerun.planning import planner, survival

            on_plan(found := planner.plan(request.with_options(on=(platform.node(),)), engine))
            request = survival.under_plan(request, found)
        yield from engine.runs(replace(request, on_progress=None), countdown)
