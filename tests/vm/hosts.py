"""The hosts that the guests stand for, and what forerun should do on each."""

from typing import NamedTuple


class Kernel(NamedTuple):
    suite: str | None  # a Debian release; None for this machine's
    options: str = ""


class Host(NamedTuple):
    kernel: Kernel
    sandbox: str | None  # the one that a probe should get
    checks: str  # functions of inside.py
    traced: bool = False
    limits: str = "cpu memory"  # those that a cgroup should enforce
    settings: tuple[str, ...] = ()  # for sysctl
    prepare: str = ""  # root runs this before the user logs in
    folder: str = "/home/ada"


NEW = Kernel(None)
OLD = Kernel("bullseye", "systemd.unified_cgroup_hierarchy=0")
NO_USERS, NO_NETWORKS = "user.max_user_namespaces=0", "user.max_net_namespaces=0"
NO_TRACING = "kernel.yama.ptrace_scope=2"
FUSE = "mkdir /srv /fuse; chown ada /srv; bindfs /srv /fuse"
NO_CPU = (
    "mkdir -p /run/systemd/system/user@.service.d; cd /run/systemd/system/user@.service.d; "
    "printf '[Service]\\nDelegate=\\nDelegate=memory pids\\n' > z.conf; "
    "systemctl daemon-reload; systemctl restart user@1000"
)
# What `prepare` does lasts for the rest of a boot, so those hosts come last.
HOSTS = {
    "current": Host(NEW, "namespaces", "main_job limits service deadline"),
    "no-user-namespaces": Host(NEW, "landlock", "main_job conformance", True, settings=(NO_USERS,)),
    "no-network-namespaces": Host(NEW, "namespaces", "main_job sockets", settings=(NO_NETWORKS,)),
    "yama": Host(NEW, "namespaces", "main_job conformance", settings=(NO_TRACING,)),
    "nothing-allowed": Host(NEW, None, "refusal", settings=(NO_USERS, NO_TRACING)),
    "podman": Host(NEW, "namespaces", "podman"),
    "fuse": Host(NEW, "namespaces", "main_job conformance", True, prepare=FUSE, folder="/fuse"),
    "no-cpu-controller": Host(NEW, "namespaces", "limits", limits="memory", prepare=NO_CPU),
    "old": Host(OLD, "namespaces", "main_job limits deadline conformance", True, ""),
    "old-no-user-namespaces": Host(
        OLD, "ptrace", "main_job conformance sockets", True, "", (NO_USERS,)
    ),
}
