"""Every option, declared and checked once. Flags, settings and the server's keys derive from it."""
# ruff: noqa: RUF009

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, get_args

from forerun.domain.errors import UsageError
from forerun.domain.notices import Confidence
from forerun.domain.plans import Margin, Price
from forerun.domain.workload import LlmServer, Policy, SandboxChoice
from forerun.estimators.registry import METHODS
from forerun.requests import values
from forerun.requests.prices import prices_from
from forerun.requests.values import duration_s, one_of, share, string, switch, whole
from forerun.schedulers.interface import Scheduler
from forerun.schedulers.registry import NAMES, scheduler_named

Amount = int | float | str
PREDICT, PLAN, SWEEP, RUN = ("predict",), ("plan",), ("sweep",), ("run",)
FORECASTS = PREDICT + PLAN
PROBING = FORECASTS + SWEEP
EVERY = PROBING + RUN


class Spec(NamedTuple):
    read: Callable[[object], object]  # checks a value, given as text or otherwise
    commands: tuple[str, ...] = ()  # those that have a flag for it
    usage: str = ""  # as in the help: "--knob NAME=VALUE", "--fresh", "--check/--no-check"
    help: str = ""
    repeats: Literal["list", "pairs"] | None = None  # The flag may be given several times.
    setting: bool = False  # FORERUN_<NAME> and forerun.toml can set it too.
    served: Any = None  # its type in JSON, if the server's callers may give it


def option(default: Any, *spec: Any, **more: Any) -> Any:
    """A field of `Options`. The other arguments are those of `Spec`."""
    return field(default_factory=lambda: default, metadata={"spec": Spec(*spec, **more)})


# fmt: off
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Options:
    """Checked values, in seconds and bytes, under the names of the Python keywords."""

    # What a plan must achieve
    deadline: float | None = option(
        None, duration_s, PLAN + RUN, "--deadline TIME", "Plan for the job to end within, say, 2h.",
        served=Amount)
    step_deadline: float | None = option(
        None, duration_s, PLAN, "--step-deadline TIME", "99 in 100 iterations within, say, 50ms.")
    step_loop: tuple[str, int] | None = option(
        None, values.source_line, PLAN, "--step-loop FILE:LINE",
        "That loop (default: the outermost).")
    system: Scheduler = option(
        Scheduler(), scheduler_named, PLAN, "--for SYSTEM", f"One of {', '.join(NAMES)}.",
        served=str)
    image: str | None = option(
        None, string, PLAN, "--image IMAGE", "Write a whole Kubernetes Job or docker command.",
        served=str)
    schedule: str | None = option(
        None, string, PLAN, "--schedule CRON", "Write a CronJob, such as for '0 2 * * *'.",
        served=str)
    prices: Mapping[str | None, Price] = option(
        {}, prices_from, PLAN + SWEEP, "--price PRICE",
        "For an hour: 0.04 a core, or [MACHINE:]core=0.04,gib=0.005,gpu=1,machine=0.",
        repeats="list", served=list[Amount])
    risk: float | None = option(
        None, share(1e-6, 0.5), PLAN, "--risk SHARE",
        "The accepted chance of being late (default 5%).", served=Amount)
    margin: Margin | None = option(
        None, one_of(get_args(Margin)), PLAN, "--margin RULE",
        "risk (default), alpha or next-level.", served=str)
    alpha: float | None = option(
        None, share(0.01, 1), PLAN, "--alpha SHARE",
        "How much of the deadline to fill (default 0.9).", served=Amount)
    levels: tuple[float, ...] = option(
        (), values.cpu_levels, PLAN, "--levels N,N", "The CPU limits to choose from.",
        served=list[Amount])
    check: bool = option(
        True, switch, PLAN, "--check/--no-check", "Probe under the chosen limit (default on).",
        served=bool)
    time_limit: float | None = option(
        None, duration_s, PLAN, "--time-limit TIME", "Your own time limit for the job.",
        served=Amount)

    # The job
    cwd: str | None = option(None, string)
    env: Mapping[str, str] | None = option(None, values.environment)
    name: str | None = option(
        None, values.job_name, FORECASTS + RUN, "--name NAME", "The job's name in the history.",
        served=str)
    workload: str | None = option(
        None, string, FORECASTS, "--workload FILE", "A JSON file that names the job, for COMMAND.")
    script: str | None = option(
        None, string, FORECASTS, "--script FILE",
        "A batch script for Slurm, PBS or LSF. COMMAND is then its arguments.")
    knobs: Mapping[str, object] = option(
        {}, values.mapping, FORECASTS, "--knob NAME=VALUE",
        "Fill {NAME} in the command, and allow runs with smaller values.", repeats="pairs")
    dataset: str | None = option(
        None, string, FORECASTS, "--dataset PATH",
        "What the job reads; allow runs on samples of it.")
    grid: Mapping[str, object] = option(
        {}, values.mapping, SWEEP, "--grid NAME=A,B",
        "Fill {NAME} in the command with each of a,b,c or 1..5 or 10..50..10.", repeats="pairs")
    commands: tuple[tuple[str, ...], ...] = option((), values.commands)

    # Where it runs
    cpus: float | None = option(
        None, values.cpus_from, EVERY, "--cpus N", "Cores for the job, such as 2 or 0.5.",
        served=Amount)
    memory: int | None = option(
        None, values.memory_bytes, FORECASTS + RUN, "--memory SIZE",
        "Memory limit, such as 512M or 2G.", served=Amount)
    gpus: int | None = option(
        None, values.gpus, EVERY, "--gpus N", "GPUs for the job; 0 hides them all.", served=Amount)
    on: tuple[str, ...] = option(
        (), values.strings, FORECASTS, "--on MACHINE",
        "A known machine or a GPU card to forecast for, or for a plan to choose from.",
        repeats="list")
    model: str | None = option(
        None, string, PREDICT, "--model FILE", "With --on, a trained model to carry it by.")
    via: str | None = option(
        None, string, PROBING, "--via PREFIX", "Probe through 'srun ...' or 'ssh HOST'.")
    rerun_on_oom: bool = option(
        False, switch, RUN, "--rerun-on-oom",
        "If it runs out of memory, start it again with twice as much, up to three times.")

    # How it is estimated
    method: str = option(
        "auto", one_of(METHODS), FORECASTS, "--method NAME",
        f"auto (default), {', '.join(METHODS[1:])}.", served=str)
    fresh: bool = option(
        False, switch, PROBING, "--fresh", "Probe the job even if the history knows it.",
        served=bool)
    budget: float | None = option(
        None, duration_s, PROBING, "--budget TIME",
        "The longest that a probe may take (default 60s; 600s for ecvss).",
        setting=True, served=Amount)
    probes: int | None = option(
        None, whole(1, 200), PROBING, "--probes N",
        "The most jobs of a sweep or an array to probe (default: 12; a sweep may take more).")
    min_confidence: Confidence = option(
        "low", one_of(get_args(Confidence)), PREDICT, "--min-confidence LEVEL",
        "Probe again until it is medium or high.", setting=True)
    background: bool = option(
        False, switch, PREDICT, "--background/--no-background",
        "Go on with a probe that outlasts its budget, to fill the history.", setting=True)
    strategy: int | None = option(
        None, whole(1, 3), PREDICT, "--strategy 1|2|3",
        "How ecvss leaps over its grid (default 3).")
    sample_step: int | None = option(
        None, whole(1, 10**15), PREDICT, "--sample-step N",
        "The step of ecvss's samples (default 1000).")

    # What a probe may do
    history: bool = option(
        True, switch, EVERY, "--history/--no-history", "Read and write the history (default on).",
        setting=True)
    network: bool = option(
        False, switch, PROBING, "--network/--no-network",
        "Let the job use the network (default off). What it sends is really sent.", setting=True)
    leap_with_network: bool = option(
        False, switch, PROBING, "--leap-with-network/--no-leap-with-network",
        "With --network, skip iterations even so. The job may upload wrong results.", setting=True)
    sandbox: SandboxChoice = option(
        "auto", one_of(get_args(SandboxChoice)), PROBING, "--sandbox WAY",
        "auto (default), namespaces, landlock, ptrace or none, which changes real files.",
        setting=True)

    # Settings with no flag
    total_budget: float = option(Policy.total_budget_s, duration_s, setting=True)
    reprofiles: int = option(Policy.reprofiles, whole(0, 10**12), setting=True)
    history_limit: int = option(Policy.history_limit, whole(0, 10**12), setting=True)
    llm_url: str | None = option(None, values.url, setting=True)
    llm_model: str | None = option(None, values.one_line, setting=True)
    llm_key: str | None = option(None, values.one_line, setting=True)
    llm_timeout: float = option(LlmServer.timeout_s, duration_s, setting=True)
    llm_routes: bool = option(False, switch, setting=True)
    embedding_model: str | None = option(None, values.one_line, setting=True)
    embedding_url: str | None = option(None, values.url, setting=True)
    via_program: str = option("", values.one_line, setting=True)
# fmt: on


SPECS: dict[str, Spec] = {option.name: option.metadata["spec"] for option in fields(Options)}
SETTINGS = tuple(name for name, spec in SPECS.items() if spec.setting)


def read_options(given: Mapping[str, object], *, with_settings: bool = True) -> Options:
    """A value of None was not given. Then the user's setting applies, or else the default."""
    from forerun.requests.settings import read_settings

    given = {name: value for name, value in given.items() if value is not None}
    found = read_settings(SETTINGS) if with_settings else {}
    found |= {name: (public_name(name), value) for name, value in given.items()}
    read: dict[str, Any] = {
        name: values.named(origin, SPECS[name].read, value)
        for name, (origin, value) in found.items()
    }
    _check_together(options := Options(**read), given)
    return options


def public_name(name: str) -> str:
    """Python can't have a keyword named `for`."""
    return "for" if name == "system" else name


def _check_together(options: Options, given: Mapping[str, object]) -> None:
    margin = options.margin or ("alpha" if options.alpha else "risk")
    for name, applies, need in (
        ("risk", margin == "risk", "--margin risk"),
        ("alpha", margin == "alpha", "--margin alpha"),
        ("step_loop", options.step_deadline, "--step-deadline"),
        ("model", options.on, "--on, the machine to carry the forecast to"),
        ("strategy", options.method == "ecvss", "--method ecvss"),
        ("sample_step", options.method == "ecvss", "--method ecvss"),
        ("leap_with_network", options.network, "--network"),
    ):
        if name in given and getattr(options, name) and not applies:
            raise UsageError(f"--{name.replace('_', '-')} applies only with {need}.")
    if options.step_deadline and given.keys() & {"deadline", "margin", "risk", "alpha"}:
        raise UsageError("--step-deadline takes the place of --deadline and its margins.")
    if options.script is not None and (options.workload or options.knobs or options.dataset):
        raise UsageError("--workload, --knob and --dataset do not apply to a batch script.")
    if options.cpus and options.levels:
        raise UsageError("Give either --cpus, or --levels to choose from.")
    # Slurm reads a bare number as minutes, and a loop's owner thinks in milliseconds.
    in_minutes = options.system.counts_minutes or options.script
    usual = {"step_deadline": "ms", "time_limit": "m" if in_minutes else ""}
    for name, unit in usual.items():
        if unit and isinstance(word := given.get(name), str) and word.strip().isdecimal():
            raise UsageError(f"{name}: {word!r} has no unit. Write {word}{unit} or {word}s.")
