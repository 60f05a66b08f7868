"""Try what a probe relies on, and say what to do about anything that fails."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path

from forerun.config import settings_path
from forerun.domain.checkup import Check, Checkup
from forerun.domain.errors import ForerunError, require_linux
from forerun.domain.units import GIB, format_bytes
from forerun.domain.version import __version__
from forerun.domain.workload import Policy
from forerun.requests.options import read_options
from forerun.requests.request import policy_of

_ON_OVERLAYS = "A job here writes to throw-away overlays."
_BACKENDS = {
    "namespaces": "A job here has its writes sent to throw-away copies, and real files read-only.",
    "landlock": "A job here has its writes sent to throw-away copies, and Landlock refuses others.",
    "ptrace": "A job here has its writes sent to throw-away copies.",
}
_LIMITS = {
    "cpus": ("CPU limit", "--cpus"),
    "memory": ("memory limit", "--memory"),
    "processes": ("process limit", "The cap on a probe's processes"),
}


def examine() -> Checkup:
    try:
        require_linux("Probing or measuring a job")
    except ForerunError as error:
        system = Check(name="system", works=False, detail=_system(), remedy=error.message)
        return Checkup(can_probe=False, sandbox=None, checks=(system, _settings()))
    sandbox, backends = _backends()
    system = Check(name="system", works=True, detail=_system())
    return Checkup(
        can_probe=sandbox is not None,
        sandbox=sandbox,
        checks=(system, _capacity(), *backends, *_limits(), *_gpus(), _settings()),
    )


def _system() -> str:
    return (
        f"forerun {__version__}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.release()} on {platform.machine()}"
    )


def _capacity() -> Check:
    from forerun.telemetry.machine import capacity

    usable = capacity()
    detail = (
        f"{usable.cores:g} {'core' if usable.cores == 1 else 'cores'} and "
        f"{format_bytes(usable.memory_bytes)} of memory, "
        f"{format_bytes(usable.available_bytes)} free"
    )
    return Check(name="capacity", works=True, detail=detail)


def _backends() -> tuple[str | None, list[Check]]:
    """The backend that a probe in this folder would get, and the trial of each."""
    from forerun.sandbox.backends import BACKENDS, WITHOUT_A_SANDBOX
    from forerun.sandbox.trial import try_in

    try:
        policy = policy_of(read_options({}))
    except ForerunError:  # `_settings` tells of it.
        policy = Policy()
    tried = [try_in(Path.cwd(), backend, policy) for backend in BACKENDS]
    working = [status.backend for status in tried if status.works]
    chosen = next((b for b in working if policy.sandbox in (b, "auto", "none")), None)
    checks = []
    for status in tried:
        if status.works:
            detail, remedy = _BACKENDS[status.backend] if status.traced else _ON_OVERLAYS, None
        elif chosen:
            detail, remedy = status.reason or "", f"Probes use {chosen}, so you need do nothing."
            if BACKENDS.index(status.backend) < BACKENDS.index(chosen):
                remedy += f" {status.remedy}"
        elif status.hits_all:
            detail, remedy = status.reason or "", status.remedy
        else:
            other = f"Set sandbox to {working[0]}." if working else WITHOUT_A_SANDBOX
            detail, remedy = status.reason or "", f"{other} {status.remedy}"
        checks.append(Check(name=status.backend, works=status.works, detail=detail, remedy=remedy))
    return chosen, checks


def _limits() -> Iterator[Check]:
    from forerun.sandbox.cgroup import CONTROLLERS, JobCgroup
    from forerun.sandbox.cgroup_parents import remedy_for

    with JobCgroup(cpus=0.5, memory_bytes=GIB, max_processes=1000) as cgroup:
        unenforced = cgroup.unenforced
    for key, (name, subject) in _LIMITS.items():
        if key in unenforced:
            detail = f"{subject} can't be enforced by a cgroup."
            yield Check(name=name, works=False, detail=detail, remedy=remedy_for(CONTROLLERS[key]))
        else:
            yield Check(name=name, works=True, detail=f"{subject} is enforced by a cgroup.")


def _gpus() -> Iterator[Check]:
    from forerun.telemetry.gpu import list_gpus

    gpus = list_gpus()
    if not gpus:
        yield Check(name="GPU", works=None, detail="None found. A job on the CPU needs none.")
    for gpu in gpus:
        if gpu.unified:
            memory = "shares the machine's memory"
        else:
            memory = format_bytes(gpu.capacity_bytes) if gpu.capacity_bytes else "memory unknown"
        yield Check(name=f"GPU {gpu.index}", works=True, detail=f"{gpu.name}, {memory}")


def _settings() -> Check:
    try:
        policy = policy_of(read_options({}))
    except ForerunError as error:
        remedy = "Correct or remove that setting; `forerun predict` stops at it."
        return Check(name="settings", works=False, detail=error.message, remedy=remedy)
    path = settings_path()
    detail = (
        f"budget {policy.budget_s:g} s, sandbox {policy.sandbox}, "
        f"network {'on' if policy.network else 'off'}; "
        f"{'the file is' if os.path.exists(path) else 'no file at'} {path}"
    )
    return Check(name="settings", works=True, detail=detail)
