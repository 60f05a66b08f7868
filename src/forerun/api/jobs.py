"""Forecast a job, or run and measure it."""

from __future__ import annotations

import os
import platform
import sys
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from forerun.api.question import Question, job_from, name_from
from forerun.domain.errors import ForerunError, UsageError
from forerun.domain.forecast import Forecast
from forerun.domain.workload import Limits, Policy, Workload
from forerun.remote.call import anywhere
from forerun.requests.sizes import method_from
from forerun.requests.values import limits_from, named, switch, text, workload_from

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence
    from os import PathLike

    from forerun.domain.forecast import Progress
    from forerun.domain.measurement import Measurement
    from forerun.engine.learning import Countdown

ECVSS_BUDGET_S = 600.0  # as in the paper
MOST_RERUNS = 3


@anywhere(Forecast)
def predict(
    command: Sequence[str | PathLike[str]] = (),
    *,
    workload: str | PathLike[str] | None = None,
    name: str | None = None,
    on: str | None = None,
    model: str | PathLike[str] | None = None,
    via: str | None = None,
    knobs: Mapping[str, float | str] | None = None,
    dataset: str | PathLike[str] | None = None,
    cwd: str | PathLike[str] | None = None,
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
        workload: A JSON file that names the job, in place of `command`, `cwd` and `dataset`.
        name: The job's name in the history. With no command, its real runs give the forecast.
        on: Forecast for this machine, known by its profile. With a name alone, by its runs.
        model: With `on`, a file from `forerun model train` to carry the forecast by.
        via: Probe through this prefix, such as "srun --gres=gpu:1" or "ssh board".
        knobs: The full value of each `{NAME}` in the command. Smaller ones may be tried.
        dataset: A table, a file of lines or a folder that the job reads. Samples may be tried.
        cwd: The job's folder; by default the current one.
        env: The job's whole environment; by default this process's.
        cpus: Forecast for this many cores, such as 2 or 0.5.
        memory: Forecast under this limit: bytes, or text such as "2G".
        gpus: Forecast for this many GPUs.
        budget: The longest that the probe may take: seconds, or text such as "2m".
        method: "auto", "leap", "progress", "ladder", "ecvss", "recall", "knn", "rag", "zero-shot".
        fresh: Probe the job even if the history knows it.
        min_confidence: Probe again, for longer, until confidence is "medium" or "high".
        background: Go on with a probe that outlasts its budget, to fill the history.
        history: With False, the history is neither read nor written.
        strategy: For ECVSS, how it leaps over its grid: 1, 2 or 3 (the default).
        sample_step: For ECVSS, the samples from one column of its grid to the next (1000).
        sandbox: "auto", "namespaces", "landlock", or "none" to let the job change real files.
        network: Let the job use the network. What it sends is really sent.
        leap_with_network: Skip iterations even so, though the job may upload wrong results.
        on_progress: Called now and then while the probe runs.

    Where an option that has a setting is None, the user's settings apply.

    Raises:
        ForerunError: The request is wrong, the job failed, or there is no answer. See its `code`.
    """
    began_s = time.monotonic()
    from forerun.config import home, read_policy

    name, limits = name_from(name), limits_from(cpus, memory, gpus)
    if name and not command and workload is None:
        if method not in ("auto", "recall") or fresh or knobs or dataset:
            raise UsageError(
                "A name alone is forecast from the history. Give the command to probe."
            )
        return replace(by_name(name, on, limits), cost_s=time.monotonic() - began_s)
    if model is not None and on is None:
        raise UsageError("--model carries a forecast to another machine. Name that with --on.")
    job = job_from(command, workload, cwd, env, knobs, dataset)
    how = replace(
        method_from(job, method, strategy, sample_step), fresh=named("fresh", switch, fresh)
    )
    if on_progress is not None and not callable(on_progress):
        raise UsageError(f"on_progress must be a function of one argument, not {on_progress!r}.")
    policy = read_policy(
        {
            "budget": budget,
            "sandbox": sandbox,
            "network": network,
            "leap_with_network": leap_with_network,
            "min_confidence": min_confidence,
            "background": background,
            "history": history,
        },
        budget_s=ECVSS_BUDGET_S if how.name == "ecvss" else Policy.budget_s,
    )
    if how.name in ("rag", "zero-shot") and not policy.llm:
        raise UsageError(
            f"--method {how.name} needs an OpenAI-compatible server. Name it in FORERUN_LLM_URL, "
            "such as http://localhost:11434/v1, and its model in FORERUN_LLM_MODEL."
        )
    require_linux("Probing a job")

    question = Question(
        job=job, policy=policy, home=home(), method=how, name=name, on_progress=on_progress
    )
    here = partial(question.forecast, began_s=began_s)
    if on is None or (target := text("on", on)) == platform.node():
        return here(limits)
    from forerun.engine.cross_machine import forecast_on

    file = None if model is None else text("model", model)
    forecast = forecast_on(target, file, job, name, limits, here)
    return replace(forecast, cost_s=time.monotonic() - began_s)


def by_name(name: str, on: object, limits: Limits) -> Forecast:
    from forerun.config import home
    from forerun.domain.secrets import Scrubber
    from forerun.estimators.recall.named import forecast_named
    from forerun.history.store import Store

    with Store(home()) as store:
        machine = None if on is None else text("on", on)
        return forecast_named(store, Scrubber().text(name), machine, platform.node(), limits)


def run(
    command: Sequence[str | PathLike[str]],
    *,
    cwd: str | PathLike[str] | None = None,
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

    The arguments are those of `predict`; here the limits are enforced on the real run. A job that
    fails is no error: look at the result's `exit_code`. With `deadline` the limits are those of
    `plan`. With `rerun_on_oom`, a job that runs out of memory starts again with twice as much.

    Raises:
        ForerunError: The request is wrong, or the job could not be started.
    """
    workload, limits = workload_from(command, cwd, env), limits_from(cpus, memory, gpus)
    rerun = named("rerun_on_oom", switch, rerun_on_oom)
    if deadline is not None:
        from forerun.api.enforcing import planned

        workload, limits, _ = planned(workload, limits, deadline, name, history)
    return [*runs(workload, limits, name, history, None, rerun=rerun)][-1]


def runs(
    workload: Workload,
    limits: Limits,
    name: object,
    history: object,
    countdown: Countdown | None,
    *,
    rerun: bool,
) -> Iterator[Measurement]:
    require_linux("Measuring a job")

    from forerun.config import home, read_policy
    from forerun.engine.learning import more_memory_bytes, run_and_learn
    from forerun.engine.session import Session

    policy = read_policy({"history": history})
    offset = os.lseek(0, 0, os.SEEK_CUR) if workload.stdin else None
    for _ in range(1 + MOST_RERUNS * rerun):
        if offset is not None:
            os.lseek(0, offset, os.SEEK_SET)
        with Session(workload, limits, policy, home(), name_from(name)) as session:
            yield (measurement := run_and_learn(session, countdown))
        if not (larger_bytes := more_memory_bytes(measurement, limits)):
            return
        limits = replace(limits, memory_bytes=larger_bytes)


def require_linux(action: str) -> None:
    system: str = sys.platform
    if system != "linux":
        raise ForerunError(
            "unsupported_platform",
            f"{action} needs Linux, and this system is {system}. "
            "Use a Linux machine, a virtual machine or WSL 2.",
        )
