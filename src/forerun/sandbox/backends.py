"""Which backends of isolating a job work here, found by trying them, and what to do if not."""

import errno
import os
import shutil
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from forerun.sandbox.helper import protocol
from forerun.sandbox.helper.protocol import JobSpec
from forerun.sandbox.launch import HostError, SetUpError, Supervisor

if TYPE_CHECKING:
    from forerun.sandbox.scratch import Scratch

Backend = Literal["namespaces", "landlock", "none"]
BACKENDS: tuple[Backend, ...] = ("namespaces", "landlock")


@dataclass(frozen=True)
class BackendStatus:
    """`reason` and `remedy` are None for a backend that works."""

    backend: Backend
    works: bool
    reason: str | None = None
    remedy: str | None = None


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
            supervisor.expect(protocol.READY)
            supervisor.send(protocol.GO)
            supervisor.expect(protocol.STARTED)
            if exit_code := supervisor.expect(protocol.ENDED)[0]:
                raise SetUpError("start", 0, f"`true` ended with status {exit_code}")
    except SetUpError as error:
        return diagnose(backend, error)
    return BackendStatus(backend, True)


def diagnose(backend: Backend, error: SetUpError, root: Path = Path("/")) -> BackendStatus:
    """Name the cause of a failed set-up and its narrowest fix. `root` holds /proc."""
    explain = _explain_namespaces if backend == "namespaces" else _explain_landlock
    reason, remedy = explain(error, root) or (
        f"The sandbox's set-up failed at {error}.",
        "If a security policy forbids that step, ask for it to be allowed; else report this.",
    )
    return BackendStatus(backend, False, reason, remedy)


def _explain_namespaces(error: SetUpError, root: Path) -> tuple[str, str] | None:
    def setting(name: str) -> str:
        path = root / "proc/sys" / name
        return path.read_text().strip() if os.access(path, os.R_OK) else ""

    denied = error.errno in (errno.EPERM, errno.EACCES)
    contained = (root / ".dockerenv").exists() or (root / "run/.containerenv").exists()
    if error.step == "unshare" and setting("kernel/unprivileged_userns_clone") == "0":
        return (
            "This kernel lets only root make user namespaces.",
            "Run `sudo sysctl kernel.unprivileged_userns_clone=1`.",
        )
    if error.step == "unshare" and error.errno == errno.ENOSPC:
        return (
            "The kernel's allowance of namespaces is zero or used up.",
            "Run `sudo sysctl user.max_user_namespaces=15000`; if that is set already, "
            "raise user.max_net_namespaces.",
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
                "Allow them for this interpreter alone: put `abi <abi/4.0>, profile forerun "
                f"{os.path.realpath(sys.executable)} flags=(unconfined) {{ userns, }}` in "
                "/etc/apparmor.d/forerun and run "
                "`sudo apparmor_parser -r /etc/apparmor.d/forerun`.",
            )
    if error.step == "proc" and denied:
        return (
            "Parts of /proc are masked, as in Docker, so the kernel refuses to mount a new one.",
            "Start the container with `--security-opt systempaths=unconfined` "
            "(Kubernetes: `procMount: Unmasked`).",
        )
    if error.step == "overlay" and error.errno == errno.EMEDIUMTYPE:
        return (
            f"{error.text}, which an overlay could damage.",
            "Use --sandbox landlock, or keep the job's folder and FORERUN_SCRATCH on a local disk.",
        )
    if error.step == "overlay":
        return (
            f"The kernel refused a throw-away overlay of the working folder ({error.text}).",
            "Set FORERUN_SCRATCH to a folder on a local disk such as ext4 or XFS; in a container, "
            "to a volume. Without root, overlays also need Linux 5.11.",
        )
    return None


def _explain_landlock(error: SetUpError, root: Path) -> tuple[str, str] | None:
    if error.step == "landlock" and error.errno == errno.EOPNOTSUPP:
        return (
            "Landlock is built into this kernel but switched off.",
            "Add `landlock` to the `lsm=` list on the kernel's command line.",
        )
    if error.step == "landlock" and error.errno in (errno.ENOSYS, errno.EPERM):
        return (
            "This kernel has no Landlock, or a container's seccomp profile hides it.",
            "Use Linux 5.13 or newer, and in a container allow the three landlock_* system calls.",
        )
    if error.step == "seccomp":
        return (
            f"The kernel refused the seccomp filter that closes Landlock's gaps ({error.text}).",
            "Run forerun outside any container or sandbox that supervises system calls itself.",
        )
    return None
