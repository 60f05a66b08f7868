"""Time a job across resource levels, adding each run to a record table as it ends."""

import csv
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from shlex import join

from forerun.domain.errors import ForerunError, UsageError, require_linux
from forerun.domain.notices import Code
from forerun.domain.secrets import Scrubber
from forerun.domain.text_files import open_text
from forerun.domain.units import GIB, MIB, format_duration, parse_bytes
from forerun.domain.workload import Limits, Policy, Workload
from forerun.machines.profile_rows import hardware_cells
from forerun.machines.registry import this_machine
from forerun.requests.options import read_options
from forerun.requests.request import policy_of
from forerun.requests.values import cpus_from, duration_s, memory_bytes, named, workload_from

USUAL_CPUS = "1%,2%,3%,5%,7%,10%,15%,20%,30%,50%,70%,100%"
MOST_LEVELS = 10_000
_LEVEL = ("res_cpus", "res_memory_gib", "res_io_mib_s")
_MEASURED = ("time_s", "meta_cpu_s", "meta_ram_bytes")


def collect(
    command: Sequence[str],
    *,
    output: str,
    name: str | None,
    environment: str | None,
    cpus: str | None,
    memory: str | None,
    io: str | None,
    repeats: int,
    timeout: str,
    network: bool | None,
    sandbox: str | None,
    tell: Callable[[str], None],
) -> None:
    workload, levels = workload_from(command, None, None), _levels(cpus, memory, io)
    timeout_s = named("timeout", duration_s, timeout)
    policy = policy_of(read_options({"network": network, "sandbox": sandbox, "history": False}))
    require_linux("Collecting records")
    profile, scrubber = this_machine(), Scrubber(workload.command, workload.env)
    profile = replace(profile, name=environment or profile.name)
    if (most := max(level.cpus or 0 for level, _ in levels)) > profile.hardware.cores:
        raise UsageError(f"cpus: {most:g} is more than the {profile.hardware.cores:g} here.")
    task = (scrubber.text(name) if name else join(scrubber.words())).lstrip("=+-@ ")
    constant = hardware_cells(profile) | {"task_name": task}
    names = [*constant, *_LEVEL, *_MEASURED]
    done = _resume(Path(output), names, profile.name, task)
    due = [(n, level) for n in range(repeats) for level in levels if done[_cells(*level)] <= n]
    tell(f"{len(due)} of {repeats * len(levels)} runs are still to make.")
    made = 0
    with open(output, "a", newline="", encoding="utf-8", buffering=1) as file:
        writer = csv.writer(file, lineterminator="\n")
        if not file.tell():
            writer.writerow(names)
        for turn, (_, level) in enumerate(due, 1):
            cells = _cells(*level)
            where = ", ".join(f"{n[4:]} {c}" for n, c in zip(_LEVEL, cells, strict=True) if c)
            if isinstance(figures := _run(workload, policy, *level, timeout_s), str):
                tell(f"[{turn}/{len(due)}] {where}: stopped ({figures}), so not recorded")
                continue
            writer.writerow([*constant.values(), *cells, *(f"{x:.9g}" for x in figures)])
            tell(f"[{turn}/{len(due)}] {where}: {format_duration(figures[0])}")
            made += 1
    if due and not made and not done:
        raise ForerunError("job_failed", "No run finished. Raise --memory or --timeout.")


def _run(
    workload: Workload, policy: Policy, limits: Limits, io_bytes_s: int | None, timeout_s: float
) -> tuple[float, float, int] | str:
    """The figures, or the ceiling that stopped the job."""
    from forerun.sandbox.session import Sandbox

    with Sandbox(policy, limits, io_bytes_s=io_bytes_s) as sandbox:
        job = sandbox.start(workload, timeout_s=timeout_s)
        job.wait(None)
        outcome = job.finish()
    seen = outcome.measurement
    for notice in seen.warnings:
        if notice.code == Code.LIMIT_NOT_ENFORCED:
            raise ForerunError(notice.code, f"{notice.message} The run was not recorded.")
    if outcome.stopped or seen.out_of_memory:
        return outcome.stopped or "memory"
    if seen.exit_code:
        message = f"The job ended with status {seen.exit_code}.\n{outcome.output[-2000:]}"
        raise ForerunError("job_failed", message)
    return seen.wall_s, seen.cpu_cores * seen.wall_s, seen.ram_bytes


def _cells(limits: Limits, io_bytes_s: int | None) -> tuple[str, ...]:
    sizes = limits.cpus, (limits.memory_bytes or 0) / GIB, (io_bytes_s or 0) / MIB
    return tuple(f"{size:.6g}" if size else "" for size in sizes)


def _resume(path: Path, names: list[str], machine: str, task: str) -> Counter[tuple[str, ...]]:
    """How often each level has been run."""
    if not path.exists() or not path.stat().st_size:
        return Counter()
    with open_text(path, "replace") as file:
        if file.readline(10_000).rstrip() != ",".join(names):
            raise ForerunError(
                "bad_file", f"{path} is not a table that `collect` began. Use another -o."
            )
        lines = file.readlines()
    if lines and not lines[-1].endswith("\n"):
        with path.open("a", encoding="utf-8") as file:
            file.write("\n")
    rows = csv.DictReader(lines, names)
    ours = (row for row in rows if (row["environment"], row["task_name"]) == (machine, task))
    return Counter(tuple(row[name] for name in _LEVEL) for row in ours if row["time_s"])


def _levels(
    cpus: str | None, memory: str | None, io: str | None
) -> list[tuple[Limits, int | None]]:
    """The largest first, as they end soonest."""
    quotas = sorted(set(named("cpus", _quotas, cpus or USUAL_CPUS)), reverse=True)
    words = dict.fromkeys(memory.split(",")) if memory else ()
    sizes: list[int | None] = [named("memory", memory_bytes, word) for word in words] or [None]
    rates = [named("io", _rate, word) for word in io.split(",")] if io else [None]
    if len(quotas) * len(sizes) * len(rates) > MOST_LEVELS:
        raise UsageError(f"There may be {MOST_LEVELS:,} levels at most.")
    levels = product((named("cpus", cpus_from, quota) for quota in quotas), sizes, rates)
    return [(Limits(cpus=quota, memory_bytes=size), rate) for quota, size, rate in levels]


def _rate(word: object) -> int:
    if (rate := parse_bytes(str(word).removesuffix("/s"))) < 4096:
        raise UsageError(f"{word!r} is below 4 KiB a second. Give a unit, as in 5M.")
    return rate


def _quotas(given: object) -> list[float]:
    found = []
    try:
        for item in str(given).split(","):
            ends = [float(w.strip().removesuffix("%")) / 100 ** ("%" in w) for w in item.split(":")]
            first, last, step = ends if len(ends) > 1 else (*ends, *ends, 1)
            if not 0 <= (steps := (last - first) / step + 1e-9) <= MOST_LEVELS:
                raise ValueError
            found += [round(first + n * step, 6) for n in range(int(steps) + 1)]
    except (ValueError, ZeroDivisionError):
        raise UsageError(f"{given!r} is not a list such as 0.5,1 or 1%:100%:1%.") from None
    return found
