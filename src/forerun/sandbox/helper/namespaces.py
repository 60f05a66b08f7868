"""The namespaces backend: the job gets its own files, processes, network and IPC."""

import _socket
import errno
import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple

from forerun.sandbox.helper import kernel, mounts, rename_guard, seccomp, socket_guard
from forerun.sandbox.helper.confinement import Confinement
from forerun.sandbox.helper.devices import device_paths
from forerun.sandbox.helper.files import copy_file, entries
from forerun.sandbox.helper.overlays import OverlayTree
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep, StepError

NEW_MOUNTS, _NEW_UTS, _NEW_IPC = 0x20000, 0x4000000, 0x8000000
_NEW_USERS, NEW_PIDS, _NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_MOST_SHARED_ENTRIES = 2000
_PLAIN = mounts.MS_NOSUID | mounts.MS_NODEV


class Entered(NamedTuple):
    privileged: bool  # really root, with no user namespace
    own_network: bool


def enter(spec: JobSpec) -> Entered:
    """Make the namespaces. The next child is their first process."""
    flags = NEW_MOUNTS | _NEW_UTS | _NEW_IPC | NEW_PIDS
    if not spec.network:
        try:
            return Entered(unshare(flags | _NEW_NETWORK), own_network=True)
        except StepError as error:  # Some sites allow all namespaces but the network's.
            if error.args[:2] not in (("unshare", errno.ENOSPC), ("unshare", errno.EINVAL)):
                raise
    return Entered(unshare(flags), own_network=False)


def unshare(flags: int) -> bool:
    if kernel.may_mount():
        with SetUpStep("unshare"):
            kernel.unshare(flags)
        return True
    user, group = os.geteuid(), os.getegid()
    with SetUpStep("unshare"):
        kernel.unshare(flags | _NEW_USERS)
    with SetUpStep("map"):
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{user} {user} 1")
        _write("/proc/self/gid_map", f"{group} {group} 1")
    return False


class Namespaces(Confinement):
    """Made in the first process, which it moves into the job's file tree."""

    def __init__(self, spec: JobSpec, entered: Entered) -> None:
        super().__init__(spec)
        with SetUpStep("mount"):  # As a slave, we still get what an automounter mounts.
            kernel.mount(None, "/", None, mounts.MS_REC | mounts.MS_SLAVE)
        table = mounts.mount_table()
        with SetUpStep("overlay"):
            tree = _overlays(spec, privileged=entered.privileged) if spec.overlays else None
        root = tree.root if tree else _read_only_tree(spec, table)
        _mount_kernel_folders(root, table)
        with SetUpStep("devices"):
            _show_shared_memory(root, tree)
        with SetUpStep("root"):
            if tree:
                os.makedirs(root + spec.channel, exist_ok=True)
                mounts.bind(spec.channel, root + spec.channel)
                for path, substitute in spec.substitutes:
                    _substitute(substitute, root + path)
            if entered.own_network:
                _name_this_host(root, f"{spec.folder}/hosts")
            kernel.switch_root(root)
        if entered.own_network:
            with SetUpStep("loopback"):
                _raise_loopback()
        internet = spec.network or entered.own_network
        if not tree:
            self.redirect_files(in_namespaces=True, internet=internet)
            return
        self.traced = not seccomp.has_notices()
        self.rules |= rename_guard.rules()
        self.judges |= rename_guard.judges()
        # Abstract sockets belong to the network, and socket files stay alive in a bind mount.
        if not entered.own_network or tree.shows_live_sockets:
            self.needs_filter = True
            self.rules |= socket_guard.rules()
            self.judges |= socket_guard.SocketGuard(_is_own_socket, internet=internet).judges()


def _is_own_socket(call: seccomp.Syscall, name: str) -> bool:
    return not os.statvfs(call.absolute(name)).f_flag & os.ST_RDONLY


def _overlays(spec: JobSpec, *, privileged: bool) -> OverlayTree | None:
    """None if a tracer has to do their work, since some of the user's files can't have one."""
    tree = OverlayTree(spec, privileged=privileged)
    try:
        tree.build()
    except OSError:
        from forerun.sandbox.helper.tracer import may_trace

        kernel.detach(tree.root)
        if may_trace():
            return None
        tree = OverlayTree(spec, privileged=privileged, lenient=True)
        tree.build()
    return tree


def _read_only_tree(spec: JobSpec, table: dict[str, str]) -> str:
    """The real files, which the kernel keeps from any write that the tracer lets through."""
    root, scratch = f"{spec.folder}/real", os.path.dirname(spec.folder)
    with SetUpStep("mount"):
        os.mkdir(root)
        mounts.bind_read_only("/", root, table)
        kernel.mount(scratch, root + scratch, None, mounts.MS_BIND)
    return root


def _mount_kernel_folders(root: str, table: dict[str, str]) -> None:
    with SetUpStep("proc"):
        _mount_proc(root + "/proc")
    with SetUpStep("devices"):
        mounts.bind_read_only("/sys", root + "/sys", table)
        mount_devices(root)


def _show_shared_memory(root: str, tree: OverlayTree | None) -> None:
    """Keep data that was staged in /dev/shm visible."""
    found = [entry for entry in entries("/dev/shm") if not entry.name.startswith("sem.")]
    for entry in sorted(found, key=lambda entry: not entry.is_dir())[:_MOST_SHARED_ENTRIES]:
        with suppress(OSError):  # Gone, or another user's.
            if not os.access(entry.path, os.R_OK):
                continue
            if tree:
                tree.add(entry.path)
            elif entry.is_symlink():
                os.symlink(os.readlink(entry.path), root + entry.path)
            elif entry.is_dir() or entry.is_file():
                (os.mkdir if entry.is_dir() else os.mknod)(root + entry.path)
                mounts.bind_read_only(entry.path, root + entry.path, {})


def _substitute(source: str, target: str) -> None:
    """A file is copied where that works, since a job can't delete or rename a mount point."""
    if not os.path.isdir(source):
        with suppress(OSError):
            os.unlink(target)
        if not os.path.lexists(target):
            copy_file(source, target)
            return
    mounts.bind(source, target)


def _mount_proc(target: str) -> None:
    kernel.mount("proc", target, "proc", _PLAIN | mounts.MS_NOEXEC)
    # Root can change the host's settings through these even with no capability.
    for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver"):
        if os.path.exists(path := f"{target}/{name}"):
            mounts.bind_read_only(path, path, {})


def mount_devices(root: str) -> None:
    dev = root + "/dev"
    kernel.mount("tmpfs", dev, "tmpfs", mounts.MS_NOSUID, "mode=755,size=1m")
    for path in device_paths():
        if os.path.isdir(path):
            os.mkdir(root + path)
        else:
            _write(root + path, "")
        mounts.bind_read_only(path, root + path, {})
    os.mkdir(f"{dev}/shm")
    ram_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    kernel.mount("tmpfs", f"{dev}/shm", "tmpfs", _PLAIN, f"mode=1777,size={ram_bytes}")
    os.mkdir(f"{dev}/pts")
    with suppress(OSError):  # Few jobs need a terminal of their own.
        kernel.mount("devpts", f"{dev}/pts", "devpts", 0, "newinstance,ptmxmode=0666")
    os.symlink("pts/ptmx", f"{dev}/ptmx")
    os.symlink("/proc/self/fd", f"{dev}/fd")
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{fd}", f"{dev}/{name}")


def _name_this_host(root: str, copy: str) -> None:
    """Point the host's name at loopback, which launchers such as torchrun listen on."""
    name = os.uname().nodename
    hosts = os.path.realpath("/etc/hosts")
    with suppress(OSError):
        with open(hosts, errors="replace") as lines:
            others = [line for line in lines if name not in line.split()]
        # The mapped address is the one that torch.distributed looks up in reverse.
        own = f"127.0.0.1 localhost\n127.0.0.1 {name}\n::ffff:127.0.0.1 localhost-mapped\n"
        _write(copy, own + "".join(others))
        os.chmod(copy, 0o644)
        mounts.bind(copy, root + hosts)


def _raise_loopback() -> None:
    handle = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    try:
        fcntl.ioctl(handle.fileno(), _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    finally:
        handle.close()


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)
