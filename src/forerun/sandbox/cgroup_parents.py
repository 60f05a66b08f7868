"""Find, for each controller, a cgroup of ours beneath which a job's group can be made."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from pathlib import Path

from forerun.sandbox.helper import family
from forerun.telemetry import hierarchy
from forerun.telemetry.kernel_files import read_text

_CONTROLLERS = ("memory", "cpuacct", "cpu", "pids", "blkio")
_V2_CONTROLLERS = ("memory", "cpu", "pids")
_LEAF = "forerun-main"
_SCOPE_TIMEOUT_S = 2.0
_lock = threading.Lock()


def parent_folders(proc: Path = hierarchy.PROC) -> dict[str, Path]:
    """The parent by controller. `cpuacct` stands for CPU accounting, which all of v2 has."""
    with _lock:
        own = hierarchy.own_cgroups(proc)
        if "memory" in own or hierarchy.UNIFIED not in own:
            return {name: own[name] for name in _CONTROLLERS if name in own}
        folder = own[hierarchy.UNIFIED]
        parent = _delegated(folder) or _delegated(_enter_scope(folder, proc)) or folder
        enabled = read_text(parent / "cgroup.subtree_control").replace("+", "").split()
        return dict.fromkeys(["cpuacct", *(c for c in _V2_CONTROLLERS if c in enabled)], parent)


def remedy_for(controller: str, proc: Path = hierarchy.PROC) -> str:
    """What this user can do about a controller that forerun could not use."""
    own = hierarchy.own_cgroups(proc)
    instead = {
        "cpu": "To hold a job to whole cores, start forerun under `taskset -c 0-N`.",
        "io": "Try the job with no limit on the disk.",
    }.get(controller, "A probe is watched and stopped at the limit instead; a real run is not.")
    if "memory" in own or hierarchy.UNIFIED not in own:
        return f"This host has cgroup v1, where only its root can set limits. {instead}"
    uid, top = os.getuid(), hierarchy.lineage(own[hierarchy.UNIFIED])[-1]
    manager = top / f"user.slice/user-{uid}.slice/user@{uid}.service"
    if "SLURM_JOB_ID" in os.environ or not manager.is_dir():
        return f"Set the limit on the container, service or job that forerun runs in. {instead}"
    if controller not in read_text(manager / "cgroup.controllers").split():
        return (
            f"systemd does not give users the {controller} controller here. {instead} An "
            "administrator can put `Delegate=cpu io memory pids` in a drop-in for user@.service."
        )
    return "Start forerun under `systemd-run --user --scope -p Delegate=yes`."


def write_setting(path: Path, value: object) -> bool:
    """Write to one of a cgroup's files, and say whether the kernel took it."""
    try:
        fd = os.open(path, os.O_WRONLY | os.O_TRUNC)
        try:
            os.write(fd, str(value).encode())
        finally:
            os.close(fd)
    except OSError:
        return False
    return True


def _delegated(folder: Path | None) -> Path | None:
    """Make a v2 group hand its controllers down, if it is ours alone."""
    if folder is None:
        return None
    if folder.name == _LEAF:
        return folder.parent
    if "memory" in read_text(folder / "cgroup.subtree_control").split():
        return folder if os.access(folder, os.W_OK) else None
    offered = read_text(folder / "cgroup.controllers").split()
    members = [int(pid) for pid in read_text(folder / "cgroup.procs").split()]
    if "memory" not in offered or os.getpid() not in members or not all(map(_is_ours, members)):
        return None
    # A group that hands controllers down may hold no process, so we and our helpers step into
    # a leaf.
    with contextlib.suppress(OSError):
        (folder / _LEAF).mkdir(exist_ok=True)
    if not write_setting(folder / _LEAF / "cgroup.procs", os.getpid()):
        return None
    for pid in set(members) - {os.getpid()}:
        write_setting(folder / _LEAF / "cgroup.procs", pid)
    wanted = " ".join(f"+{name}" for name in _V2_CONTROLLERS if name in offered)
    if not write_setting(folder / "cgroup.subtree_control", wanted):
        # The cpu controller is refused while a real-time process is about.
        write_setting(folder / "cgroup.subtree_control", "+memory")
    return folder


def _is_ours(pid: int) -> bool:
    return pid == os.getpid() or family.is_descendant(pid)


def _enter_scope(folder: Path, proc: Path) -> Path | None:
    """Have the user's systemd move this process into a scope of its own.

    forerun itself must move, since a user can move a job only within one delegated subtree.
    """
    if not _may_leave(folder) or not (busctl := shutil.which("busctl")):
        return None
    unit = f"forerun-{os.getpid()}-{os.urandom(3).hex()}.scope"
    command = [
        *(busctl, "--user", "--quiet", "call", "org.freedesktop.systemd1"),
        *("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager", "StartTransientUnit"),
        *("ssa(sv)a(sa(sv))", unit, "fail", "3", "PIDs", "au", "1", str(os.getpid())),
        *("Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "0"),
    ]
    try:
        subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SCOPE_TIMEOUT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    deadline_s = time.monotonic() + _SCOPE_TIMEOUT_S
    while time.monotonic() < deadline_s:  # The call only queues the move.
        scope = hierarchy.own_cgroups(proc).get(hierarchy.UNIFIED)
        if scope and scope.name == unit:
            return scope
        time.sleep(0.005)
    return None


def _may_leave(folder: Path) -> bool:
    """Only a login's or a terminal's scope: never a scheduler's job, a service or a limit."""
    user_slice = f"user-{os.getuid()}.slice"
    if user_slice not in folder.parts or folder.suffix != ".scope" or "SLURM_JOB_ID" in os.environ:
        return False
    left = [group for group in hierarchy.lineage(folder) if user_slice in group.parent.parts]
    quota = hierarchy.cpu_quota(folder)
    return not (quota and quota.folder in left) and not any(map(hierarchy.memory_limit_bytes, left))
