"""The namespaces backend: the job gets its own files, processes, network and IPC."""

import _socket
import fcntl
import os
import struct
from contextlib import suppress

from forerun.sandbox.helper import kernel, mounts, rename_guard, socket_guard
from forerun.sandbox.helper.confinement import Confinement
from forerun.sandbox.helper.devices import device_paths
from forerun.sandbox.helper.files import copy_file
from forerun.sandbox.helper.overlays import OverlayTree
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep

NEW_MOUNTS, _NEW_UTS, _NEW_IPC = 0x20000, 0x4000000, 0x8000000
_NEW_USERS, NEW_PIDS, _NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PLAIN = mounts.MS_NOSUID | mounts.MS_NODEV


def enter(spec: JobSpec) -> bool:
    """Make the namespaces; the next child is their first process. True if we are really root."""
    flags = NEW_MOUNTS | _NEW_UTS | _NEW_IPC | NEW_PIDS
    return unshare(flags if spec.network else flags | _NEW_NETWORK)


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

    def __init__(self, spec: JobSpec, *, privileged: bool) -> None:
        super().__init__(spec)
        tree = _build_root(spec, privileged=privileged)
        self.rules |= rename_guard.rules()
        self.judges |= rename_guard.judges()
        # Abstract sockets belong to the network, and socket files stay alive in a bind mount.
        if spec.network or tree.shows_live_sockets:
            self.needs_filter = True
            self.rules |= socket_guard.rules()
            self.judges |= socket_guard.SocketGuard(_is_private, internet=True).judges()


def _is_private(socket_file: str) -> bool:
    return not os.statvfs(socket_file).f_flag & os.ST_RDONLY


def _build_root(spec: JobSpec, *, privileged: bool) -> OverlayTree:
    with SetUpStep("mount"):
        kernel.mount(None, "/", None, mounts.MS_REC | mounts.MS_PRIVATE)
    with SetUpStep("overlay"):
        tree = OverlayTree(spec, privileged=privileged)
        tree.build()
    with SetUpStep("proc"):
        _mount_proc(tree.root + "/proc")
    with SetUpStep("devices"):
        mounts.bind_read_only("/sys", tree.root + "/sys", tree.table)
        mount_devices(tree.root)
        tree.show_shared_memory()
    with SetUpStep("root"):
        os.makedirs(tree.root + spec.channel, exist_ok=True)
        mounts.bind(spec.channel, tree.root + spec.channel)
        for path, substitute in spec.substitutes:
            _substitute(substitute, tree.root + path)
        if not spec.network:
            _name_this_host(tree.root, f"{spec.folder}/hosts")
        kernel.switch_root(tree.root)
    if not spec.network:
        with SetUpStep("loopback"):
            _raise_loopback()
    return tree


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
