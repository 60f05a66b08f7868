"""The sandbox's backends: whether each works here, and what to do if not."""

import errno
import os
import shutil
import sys
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from forerun.sandbox.helper import protocol
from forerun.sandbox.helper.protocol import JobSpec
from forerun.sandbox.launch import HostError, SetUpError, Supervisor
from forerun.telemetry.kernel_files import read_text

if TYPE_CHECKING:
    from forerun.sandbox.scratch import Scratch

Backend = Literal["namespaces", "landlock", "ptrace", "none"]
BACKENDS: tuple[Backend, ...] = ("namespaces", "landlock", "ptrace")
WITHOUT_A_SANDBOX = (
    "You can probe on another machine with --via, or measure a real run with `forerun run`. With "
    "--sandbox none the job is tried anyway, and may overwrite real files with half-made results."
)


@dataclass(frozen=True)
class BackendStatus:
    """`reason` and `remedy` are None for a backend that works."""

    backend: Backend
    works: bool
    reason: str | None = None
    remedy: str | None = None
    traced: bool = False  # whether a tracer stood in for overlays
    hits_all: bool = False  # whether the cause would also stop a probe with no sandbox


def check_backends() -> tuple[BackendStatus, ...]:
    """Run `true` in each backend, the preferred one first."""
    try:
        scratch = open_scratch()
    except HostError as error:
        return tuple(BackendStatus(name, False, error.reason, error.remedy) for name in BACKENDS)
    with closing(scratch):
        return tuple(try_backend(backend, scratch) for backend in BACKENDS)


def open_scratch() -> "Scratch":
    """Every sandbox starts here, so this is where unsupported systems are refused."""
    if sys.platform != "linux" or os.uname().machine not in ("x86_64", "aarch64"):
        raise HostError(
            "unsupported_platform",
            "Probing a job needs Linux on x86-64 or aarch64.",
            "Run forerun on such a machine, or in WSL 2 or a Linux container.",
        )
    from forerun.sandbox.scratch import Scratch  # It imports modules that only Unix has.

    return Scratch()


def try_backend(backend: Backend, scratch: "Scratch") -> BackendStatus:
    true = shutil.which("true", path=os.defpath)
    spec = JobSpec(
        backend=backend,
        command=(true,) if true else (sys.executable, "-ISc", ""),
        cwd=str(scratch.channel),
        env={},
        network=False,
        folder=str(scratch.job_folder()),
        channel=str(scratch.channel),
        procs_files=(),
        landlock_abi=None,
    )
    try:
        with closing(Supervisor(spec, scratch.lock_fd)) as supervisor:
            copies = supervisor.expect(protocol.READY)[1]
            supervisor.send(protocol.GO)
            supervisor.expect(protocol.STARTED)
            if exit_code := supervisor.expect(protocol.ENDED)[0]:
                raise SetUpError("start", 0, f"`true` ended with status {exit_code}")
    except SetUpError as error:
        return diagnose(backend, error)
    return BackendStatus(backend, True, traced=bool(copies))


def diagnose(backend: Backend, error: SetUpError, root: Path = Path("/")) -> BackendStatus:
    """Name the cause of a failed set-up and its narrowest fix. `root` holds /proc."""
    known = _explain_tracing(error, root) or _explain_namespaces(error, root)
    reason, remedy = known or (
        f"The sandbox's set-up failed at {error}.",
        "If a security policy forbids that step, ask for it to be allowed; else report this.",
    )
    return BackendStatus(backend, False, reason, remedy)


def _explain_namespaces(error: SetUpError, root: Path) -> tuple[str, str] | None:
    setting = partial(_setting, root)
    denied = error.errno in (errno.EPERM, errno.EACCES)
    contained = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    if error.step == "unshare" and setting("kernel/unprivileged_userns_clone") == "0":
        return (
            "This kernel lets only root make user namespaces.",
            _as_root("sysctl kernel.unprivileged_userns_clone=1"),
        )
    if error.step == "unshare" and error.errno == errno.ENOSPC:
        return (
            "The kernel's allowance of namespaces is zero or used up.",
            _as_root("sysctl user.max_user_namespaces=15000"),
        )
    if error.step in ("unshare", "map", "mount") and denied:
        if contained:
            return (
                "The container's seccomp or AppArmor profile forbids new namespaces.",
                "Start the container with a seccomp profile that allows unshare, mount and "
                "pivot_root, and with `--security-opt apparmor=unconfined "
                "--security-opt systempaths=unconfined`.",
            )
        if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
            return (
                "AppArmor denies user namespaces to programs without a profile, "
                "as on Ubuntu 24.04.",
                "An administrator can allow them for this interpreter alone: put "
                "`abi <abi/4.0>, profile forerun "
                f"{os.path.realpath(sys.executable)} flags=(unconfined) {{ userns, }}` in "
                "/etc/apparmor.d/forerun and run "
                "`apparmor_parser -r /etc/apparmor.d/forerun`.",
            )
    if error.step == "proc" and denied:
        return (
            "Parts of /proc are masked, as in Docker, so the kernel refuses to mount a new one.",
            "Start the container with `--security-opt systempaths=unconfined` "
            "(Kubernetes: `procMount: Unmasked`).",
        )
    if error.step == "overlay":
        return (
            f"The working folder can't have a throw-away overlay ({error.text}), and the tracer "
            "that would stand in for one is forbidden.",
            "Keep the job's folder and FORERUN_SCRATCH on a local disk such as ext4 or XFS. "
            "Without root, overlays also need Linux 5.11.",
        )
    return None


def _explain_tracing(error: SetUpError, root: Path) -> tuple[str, str] | None:
    if error.step == "landlock" and error.errno == errno.EOPNOTSUPP:
        return (
            "Landlock is built into this kernel but switched off.",
            "An administrator can add `landlock` to the `lsm=` list on the kernel's command line.",
        )
    if error.step == "landlock" and error.errno in (errno.ENOSYS, errno.EPERM):
        return (
            "This kernel has no Landlock, or a container's seccomp profile hides it.",
            "Use the ptrace sandbox, which needs none.",
        )
    if error.step == "ptrace" and (scope := _setting(root, "kernel/yama/ptrace_scope")) > "1":
        return (
            f"Yama's ptrace_scope is {scope}, so forerun may not trace the job that it starts.",
            _as_root("sysctl kernel.yama.ptrace_scope=1")
            if scope == "2"
            else "An administrator can set kernel.yama.ptrace_scope to 1 for the next boot.",
        )
    if error.step == "ptrace":
        return (
            f"forerun may not trace the job that it starts ({error.text}).",
            "Do not run forerun under strace, a debugger or another forerun. In a container, "
            "allow the ptrace system call.",
        )
    if error.step == "seccomp":
        return (
            f"The kernel refused the seccomp filter that guards the job's calls ({error.text}).",
            "Run forerun outside any container or sandbox that supervises system calls itself.",
        )
    return None


def _setting(root: Path, name: str) -> str:
    return read_text(root / "proc/sys" / name).strip()


def _as_root(command: str) -> str:
    return f"An administrator can run `{command}`." if os.geteuid() else f"Run `{command}`."
