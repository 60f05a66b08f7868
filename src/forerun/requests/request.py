"""The one request that every door builds: the command line, Python, the server, --via and Ray."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from forerun.domain.errors import UsageError
from forerun.domain.forecast import Progress
from forerun.domain.workload import Limits, LlmServer, Policy, Workload
from forerun.estimators.registry import ESTIMATORS, Registration
from forerun.requests.options import Options, read_options
from forerun.requests.sizes import with_sizes
from forerun.requests.values import workload_from
from forerun.schedulers.sizing import thread_variables

NAME_ONLY = Workload(command=(), cwd=Path("/"), env={})  # a job that is known only by its name


@dataclass(frozen=True, kw_only=True)
class ForecastRequest:
    """A checked request. Those derived from it, as for a plan's checks, share its clock."""

    workload: Workload
    limits: Limits
    policy: Policy
    options: Options
    exact: bool = False  # No answer may be worked out from other sizes or CPU limits.
    on_progress: Callable[[Progress], None] | None = None
    began_s: float = field(default_factory=time.monotonic)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.began_s

    @property
    def left_s(self) -> float:
        """Of the total budget."""
        return self.policy.total_budget_s - self.elapsed_s

    @property
    def is_automatic(self) -> bool:
        return self.options.method == "auto"

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=replace(self.options, **changes))

    def with_limits(self, **changes: Any) -> Self:
        return replace(self, limits=replace(self.limits, **changes))

    def with_policy(self, **changes: Any) -> Self:
        return replace(self, policy=replace(self.policy, **changes))

    def on_cores(self, cpus: float) -> Self:
        """Under that CPU limit, and with as many threads, as a plan would run the job."""
        env = {**self.workload.env, **thread_variables(cpus, self.workload.env)}
        return replace(self.with_limits(cpus=cpus), workload=replace(self.workload, env=env))


def request_from(
    arguments: Mapping[str, Any], workload: Workload | None = None, policy: Policy | None = None
) -> ForecastRequest:
    """From the keywords of a public function. A `policy` takes the place of the user's settings."""
    given = dict(arguments)
    command, on_progress = given.pop("command", ()), given.pop("on_progress", None)
    if on_progress is not None and not callable(on_progress):
        raise UsageError(f"on_progress must be a function of one argument, not {on_progress!r}.")
    options = read_options(given, with_settings=policy is None)
    request = ForecastRequest(
        workload=workload or workload_named(command, options),
        limits=Limits(cpus=options.cpus, memory_bytes=options.memory, gpus=options.gpus),
        policy=policy or policy_of(options),
        options=options,
        on_progress=on_progress,
    )
    _check_method(request)
    return request


def workload_named(command: object, options: Options) -> Workload:
    if options.workload is not None:
        from forerun.requests.workload_file import read_workload

        if command or options.cwd is not None or options.dataset is not None:
            raise UsageError(
                "A workload file names the command, its folder and its dataset itself."
            )
        return read_workload(Path(options.workload), options.env, options.knobs)
    if options.script is not None:
        line = [options.script, *command] if isinstance(command, list | tuple) else command
        return workload_from(line, options.cwd, options.env)
    if options.name and not command:
        return NAME_ONLY
    workload = workload_from(command, options.cwd, options.env)
    return with_sizes(workload, options.knobs, options.dataset)


def policy_of(options: Options) -> Policy:
    budget_s = options.budget or _registration(options).budget_s
    llm = None
    if options.llm_url:
        llm = LlmServer(
            url=options.llm_url,
            model=options.llm_model or None,
            key=options.llm_key or None,
            timeout_s=options.llm_timeout,
            embedding_model=options.embedding_model or None,
            embedding_url=options.embedding_url,
            routes=options.llm_routes,
        )
    return Policy(
        budget_s=budget_s,
        total_budget_s=max(options.total_budget, budget_s),
        reprofiles=options.reprofiles,
        min_confidence=options.min_confidence,
        background=options.background,
        history=options.history,
        history_limit=options.history_limit,
        llm=llm,
        sandbox=options.sandbox,
        network=options.network,
        leap_with_network=options.leap_with_network and options.network,
    )


def _registration(options: Options) -> Registration:
    return ESTIMATORS.get(options.method, Registration(""))


def _check_method(request: ForecastRequest) -> None:
    options, workload = request.options, request.workload
    method, registration = options.method, _registration(options)
    asks_for_probe = method not in ("auto", "recall") or options.fresh
    if not workload.command and (asks_for_probe or options.knobs or options.dataset):
        raise UsageError("A name alone is forecast from the history. Give the command to probe.")
    if registration.needs_size and not (workload.knobs or workload.dataset):
        raise UsageError(
            f"--method {method} runs the job at smaller sizes. Name its size with --dataset, "
            "or with a knob, as in: --knob epochs=30 -- python train.py --epochs {epochs}"
        )
    if registration.needs_llm and not request.policy.llm:
        raise UsageError(
            f"--method {method} needs an OpenAI-compatible server. Name it in FORERUN_LLM_URL, "
            "such as http://localhost:11434/v1, and its model in FORERUN_LLM_MODEL."
        )
