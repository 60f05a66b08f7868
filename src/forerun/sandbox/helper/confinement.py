"""What the backends have in common."""

import _socket
import errno

from forerun.sandbox.helper import kernel, seccomp
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep

_LOCAL_FAMILIES = (_socket.AF_UNIX, _socket.AF_INET, _socket.AF_INET6, _socket.AF_NETLINK)
# Keys outlast their maker, and io_uring does I/O that no filter sees.
_REFUSED = ("add_key", "request_key", "keyctl", "io_uring_setup")


class Confinement:
    """Made in the supervisor, before the job is forked."""

    needs_filter = False

    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        self.prefix = ""  # What the job's paths have in front of the real ones.
        self.judges: dict[str, seccomp.Judge] = {}
        self.rules = dict.fromkeys(_REFUSED, seccomp.refuse(errno.ENOSYS))
        if not spec.network:  # A network namespace doesn't hold back every family: vsock, say.
            allow, refuse = seccomp.always(seccomp.ALLOW), seccomp.refuse(errno.EAFNOSUPPORT)
            self.rules["socket"] = seccomp.if_one_of(0, _LOCAL_FAMILIES, allow, refuse)

    def restrict(self) -> None:
        """Called in the job's process, before its filter and its exec."""
        with SetUpStep("privileges"):
            kernel.drop_privileges()

    def clean_up(self) -> None:
        """Called once the job's last process is gone."""
