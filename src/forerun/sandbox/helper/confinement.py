"""What the backends have in common."""

import _socket
import errno
from collections.abc import Callable
from typing import Any

from forerun.sandbox.helper import kernel, seccomp, socket_guard
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep

_LOCAL_FAMILIES = (_socket.AF_UNIX, _socket.AF_INET, _socket.AF_INET6, _socket.AF_NETLINK)
# Keys outlast their maker, and io_uring does I/O that no filter sees.
_REFUSED = ("add_key", "request_key", "keyctl", "io_uring_setup")
_PR_SET_DUMPABLE = 4


class Confinement:
    """Made in the supervisor, before the job is forked."""

    needs_filter = False
    traced = False  # whether calls come to be judged through ptrace, or as seccomp's notices
    copies = ""  # the folder that holds what a traced job has changed

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        self.faults: dict[str, str] = {}
        self.judges: dict[str, seccomp.Judge] = {}
        self.clean_up: Callable[[], None] = lambda: None  # once the job's last process is gone
        allow = seccomp.always(seccomp.ALLOW)
        self.rules = dict.fromkeys(_REFUSED, seccomp.refuse(errno.ENOSYS))
        # We could not read the calls of a process that hid its memory, so that only seems to work.
        self.rules["prctl"] = seccomp.if_one_of(0, (_PR_SET_DUMPABLE,), seccomp.refuse(0), allow)
        if not spec.network:  # A network namespace doesn't hold back every family: vsock, say.
            refuse = seccomp.refuse(errno.EAFNOSUPPORT)
            self.rules["socket"] = seccomp.if_one_of(0, _LOCAL_FAMILIES, allow, refuse)

    def restrict(self) -> None:
        """Called in the job's process, before its filter and its exec."""
        with SetUpStep("privileges"):
            kernel.drop_privileges()

    def redirect_files(self, *, in_namespaces: bool, internet: bool) -> None:
        """Trace the job, and send each of its writes to a copy."""
        # Imported here, so that the usual probe on overlays starts sooner.
        from forerun.sandbox.helper import file_guard, read_guard
        from forerun.sandbox.helper.view import View

        spec = self.spec
        self.traced = self.needs_filter = True
        self.copies = f"{spec.folder}/copies"
        with SetUpStep("view"):
            direct = ("/proc", "/sys", "/dev", spec.folder, spec.channel)
            view = View(self.copies, direct, self.faults)
            for path, substitute in spec.substitutes:
                view.put(path, substitute)
        files = file_guard.FileGuard(view, spec, own_devices=in_namespaces)
        sockets = socket_guard.SocketGuard(files.is_own_socket, internet=internet)
        judges: dict[str, Any] = read_guard.ReadGuard(view, read_only=in_namespaces).judges()
        judges |= files.judges(sockets.judges())
        self.judges |= judges
        self.rules |= read_guard.rules() | file_guard.rules() | socket_guard.rules()
        self.clean_up = files.clean_up
