"""The landlock and ptrace backends, in which the job shares the host's namespaces."""

import errno

from forerun.sandbox.helper import landlock, process_guard, seccomp
from forerun.sandbox.helper.confinement import Confinement
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep

_SHARED_IPC = (
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)


class Traced(Confinement):
    def __init__(self, spec: JobSpec) -> None:
        super().__init__(spec)
        self._abi = 0
        if spec.backend == "landlock":
            with SetUpStep("landlock"):
                newest = landlock.newest_abi()
            self._abi = min(newest, spec.landlock_abi or newest)
        self.redirect_files(in_namespaces=False, internet=spec.network)
        self.rules |= dict.fromkeys(_SHARED_IPC, seccomp.refuse(errno.ENOSYS))
        self.rules |= process_guard.rules()
        self.judges |= process_guard.judges()

    def restrict(self) -> None:
        super().restrict()
        if self._abi:
            with SetUpStep("landlock"):
                landlock.restrict(self._abi, (self.spec.folder, self.spec.channel))
