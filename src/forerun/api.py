"""The public functions. Their keywords are the options of `forerun.requests.options`.

Sizes are bytes or text such as "2G", and times are seconds or text such as "2m". Where a keyword
is None, the user's setting applies. A wrong request, a failed probe or a job with no answer raises
`ForerunError`, whose `code` says which.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeVar

from forerun.domain.forecast import Forecast, Progress
from forerun.domain.measurement import Measurement
from forerun.domain.plans import Plan, Sweep

T = TypeVar("T")
PathText = str | PathLike[str]


def predict(
    command: Sequence[PathText] = (),
    *,
    workload: PathText | None = None,
    script: PathText | None = None,
    probes: int | str | None = None,
    name: str | None = None,
    on: str | None = None,
    model: PathText | None = None,
    via: str | None = None,
    knobs: Mapping[str, float | str] | None = None,
    dataset: PathText | None = None,
    cwd: PathText | None = None,
    env: Mapping[str, str] | None = None,
    cpus: float | str | None = None,
    memory: int | str | None = None,
    gpus: int | str | None = None,
    budget: float | str | None = None,
    method: str = "auto",
    fresh: bool = False,
    min_confidence: str | None = None,
    background: bool | None = None,
    history: bool | None = None,
    strategy: int | str | None = None,
    sample_step: int | str | None = None,
    sandbox: str | None = None,
    network: bool | None = None,
    leap_with_network: bool | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Forecast:
    """Forecast a job's time and memory, from the history or from a brief try in a sandbox.

    Args:
        command: The job's words, such as `["python", "train.py"]`. No shell reads them.
        script: A batch script to forecast. `command` is then its arguments.
        cwd: The job's folder; by default the current one.
        env: The job's whole environment; by default this process's.
        knobs: The full value of each `{NAME}` in the command. Smaller ones may be tried.
        on_progress: Called now and then while the probe runs.

    The other keywords are the flags of `forerun predict`.
    """
    return _answer("predict", Forecast, locals())


def plan(
    command: Sequence[PathText] = (),
    *,
    deadline: float | str | None = None,
    step_deadline: float | str | None = None,
    step_loop: str | None = None,
    system: str | None = None,
    image: str | None = None,
    schedule: str | None = None,
    on: Sequence[str] | str = (),
    via: str | None = None,
    prices: Sequence[str] | str | float = (),
    margin: str | None = None,
    risk: float | str | None = None,
    alpha: float | str | None = None,
    levels: Sequence[float] | str | None = None,
    check: bool = True,
    cpus: float | str | None = None,
    memory: int | str | None = None,
    gpus: int | str | None = None,
    time_limit: float | str | None = None,
    workload: PathText | None = None,
    script: PathText | None = None,
    probes: int | str | None = None,
    name: str | None = None,
    knobs: Mapping[str, float | str] | None = None,
    dataset: PathText | None = None,
    cwd: PathText | None = None,
    env: Mapping[str, str] | None = None,
    budget: float | str | None = None,
    method: str = "auto",
    fresh: bool = False,
    history: bool | None = None,
    sandbox: str | None = None,
    network: bool | None = None,
    leap_with_network: bool | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Plan:
    """The smallest safe allocation, or with `prices` the cheapest.

    Args:
        deadline: With none, the job keeps about its full speed.
        system: The flag `--for`, such as "slurm". The plan's `text` is for it.
        script: A batch script. The plan's `text` is that script with new cores, memory and time.
        prices: For an hour, such as "0.04" a core, or "board:core=0.02,gib=0.003".
        cpus, memory, gpus, time_limit: Your own choices, which the plan then keeps.

    The other keywords are those of `predict`, and the flags of `forerun plan`. Where no allocation
    fits, the error's code is "no_fit".
    """
    return _answer("plan", Plan, locals())


def sweep(
    command: Sequence[PathText] = (),
    *,
    grid: Mapping[str, Sequence[object] | str] | None = None,
    commands: Sequence[Sequence[PathText]] | None = None,
    probes: int | str | None = None,
    prices: Sequence[str] | str | float = (),
    via: str | None = None,
    cwd: PathText | None = None,
    env: Mapping[str, str] | None = None,
    cpus: float | str | None = None,
    gpus: int | str | None = None,
    budget: float | str | None = None,
    fresh: bool = False,
    history: bool | None = None,
    sandbox: str | None = None,
    network: bool | None = None,
    leap_with_network: bool | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Sweep:
    """Forecast many related jobs from few probes.

    Args:
        grid: The values for each `{NAME}` in `command`, such as `{"width": [64, 128]}`.
        commands: The jobs one by one, in place of `command` and `grid`.

    The other keywords are those of `predict`, and the flags of `forerun sweep`.
    """
    return _answer("sweep", Sweep, locals())


def run(
    command: Sequence[PathText],
    *,
    cwd: PathText | None = None,
    env: Mapping[str, str] | None = None,
    cpus: float | str | None = None,
    memory: int | str | None = None,
    gpus: int | str | None = None,
    deadline: float | str | None = None,
    rerun_on_oom: bool = False,
    name: str | None = None,
    history: bool | None = None,
) -> Measurement:
    """Run a job for real, with this process's input and output; measure and remember it.

    The limits are enforced, and with `deadline` they are those of `plan`. A job that fails is no
    error: look at the result's `exit_code`.
    """
    arguments = dict(locals())
    from forerun import local

    return [*local.runs(arguments)][-1]


def _answer(function: str, kind: type[T], arguments: dict[str, Any]) -> T:
    if arguments["via"] is not None:  # The whole call is made there, so a queue is met once.
        from forerun.remote.call import call_through

        return call_through(function, arguments, kind)
    from forerun import local

    answer: T = getattr(local, function)(arguments)
    return answer
