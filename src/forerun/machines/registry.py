"""Measure this machine, and keep the profiles of others."""

import os
import platform
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from shlex import join

from forerun.config import home
from forerun.domain.errors import ForerunError, UsageError, require_linux
from forerun.domain.machines import CalibrationRun, Profile
from forerun.domain.secrets import Scrubber
from forerun.domain.workload import Limits
from forerun.history.profiles import Profiles, read_profile, write_profile
from forerun.requests.values import workload_from

MOST_RUNS = 500


def this_machine(*, fresh: bool = False) -> Profile:
    """Measured when first asked about, and again if its hardware has changed."""
    from forerun.telemetry.description import describe

    profiles, hardware = Profiles(home()), describe()
    known = profiles.get(platform.node())
    if known and (known.hardware.cpu, known.hardware.cores) != (hardware.cpu, hardware.cores):
        known = replace(known, runs=tuple(run for run in known.runs if not run.built_in))
    elif known and not fresh:
        return replace(known, hardware=hardware)
    from forerun.telemetry.indices import measure_indices

    profile = Profile(
        name=platform.node(),
        measured_at_s=time.time(),
        hardware=hardware,
        indices=measure_indices(Path.cwd() if os.access(".", os.W_OK) else home()),
        runs=known.runs if known else (),
    )
    profiles.put(profile)
    return profile


def machine(name: str) -> Profile:
    if name == platform.node():
        return this_machine()
    if found := Profiles(home()).get(name):
        return found
    known = ", ".join(repr(profile.name) for profile in every()[:8]) or "none"
    raise ForerunError(
        "not_known",
        f"No profile is called {name!r}; known: {known}. On that machine, run `forerun machine "
        f"calibrate -o FILE`, and here `forerun machine add FILE --name {name}`. "
        "`forerun machine list` shows the GPU cards too.",
    )


def every() -> list[Profile]:
    return Profiles(home()).every()


def add(file: str, name: str | None) -> Profile:
    profile = read_profile(Path(file))
    if name is not None:
        profile = replace(profile, name=name.strip())
    if not profile.name or profile.name == platform.node():
        raise UsageError(
            f"The profile needs a name other than this machine's, {platform.node()!r}. Use --name."
        )
    known = Profiles(home()).get(profile.name)
    if name is None and known and known.hardware.cpu != profile.hardware.cpu:
        raise UsageError(
            f"A machine with another CPU is already called {profile.name!r}. Give this one its "
            "own --name, or that name to replace the other."
        )
    Profiles(home()).put(profile)
    return profile


def remove(name: str) -> None:
    Profiles(home()).remove(machine(name).name)


def save(profile: Profile, file: str) -> None:
    write_profile(Path(file), profile)


def calibrate(command: Sequence[str], task: str | None) -> Profile:
    """Time the user's job for real, or with none the built-in tasks."""
    if task is not None and not command:
        raise UsageError("--name is for a job of yours. Put its command after --.")
    profile = this_machine()
    if not command:
        return with_reference_runs(profile)
    profile = replace(profile, runs=(*profile.runs[-MOST_RUNS:], _own_run(command, task)))
    Profiles(home()).put(profile)
    return profile


def with_reference_runs(profile: Profile) -> Profile:
    from forerun.telemetry.reference_tasks import reference_runs

    own = (run for run in profile.runs if not run.built_in)
    profile = replace(profile, runs=(*own, *reference_runs()))
    Profiles(home()).put(profile)
    return profile


def _own_run(command: Sequence[str], task: str | None) -> CalibrationRun:
    require_linux("Measuring a job")
    from forerun.sandbox.direct import run_direct

    workload = workload_from(command, None, None)
    seen, scrubber = run_direct(workload, Limits()), Scrubber(workload.command, workload.env)
    if seen.exit_code:
        message = f"The job ended with status {seen.exit_code}, so its run was not kept."
        raise ForerunError("job_failed", message)
    return CalibrationRun(
        task=scrubber.text(task) if task else join(scrubber.words()),
        wall_s=seen.wall_s,
        cpu_s=seen.cpu_cores * seen.wall_s,
        gpu_s=seen.gpu_fraction and seen.gpu_fraction * seen.wall_s,
    )
