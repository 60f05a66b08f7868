"""The Landlock backend: the job may write only to a scratch view of the files."""

import errno
import os
import struct

from forerun.sandbox.helper import file_guard, kernel, process_guard, seccomp, socket_guard
from forerun.sandbox.helper.cleanup import LEFTOVERS_FILE
from forerun.sandbox.helper.confinement import Confinement
from forerun.sandbox.helper.devices import device_paths
from forerun.sandbox.helper.mounts import is_within
from forerun.sandbox.helper.protocol import JobSpec, SetUpStep
from forerun.sandbox.helper.view import View

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _MAKE_DEVICES, _REFER, _TRUNCATE = 1 << 1, 1 << 6 | 1 << 11, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = 0x1FF0
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
_SHARED_IPC = (
    *("shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl"),
    *("msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink"),
)
_OUTPUT_VARIABLES = ("HF_HOME", "TORCH_HOME", "KERAS_HOME", "MPLCONFIGDIR", "PYTHONPYCACHEPREFIX")


class Landlock(Confinement):
    needs_filter = True

    def __init__(self, spec: JobSpec) -> None:
        super().__init__(spec)
        with SetUpStep("landlock"):
            newest = kernel.syscall(_CREATE_RULESET, None, 0, 1)
        self._abi = min(newest, spec.landlock_abi or newest)
        with SetUpStep("view"):
            view = View(f"{spec.folder}/root", spec.cwd)
            for path, substitute in spec.substitutes:
                view.put(path, substitute)
            self.prefix = view.root
            self.spec = self._redirected(spec)
        self._files = file_guard.FileGuard(
            view,
            (spec.folder, spec.channel),
            f"{os.path.dirname(spec.folder)}/{LEFTOVERS_FILE}",
            landlock_abi=self._abi,
        )
        sockets = socket_guard.SocketGuard(self._files.is_private, internet=spec.network)
        self.rules |= file_guard.rules() | socket_guard.rules() | process_guard.rules()
        self.rules |= dict.fromkeys(_SHARED_IPC, seccomp.refuse(errno.ENOSYS))
        self.judges |= self._files.judges() | sockets.judges() | process_guard.judges()

    def restrict(self) -> None:
        super().restrict()
        handled = _WRITE_FILE | _REMOVE_AND_MAKE
        handled |= (_REFER if self._abi >= 2 else 0) | (_TRUNCATE if self._abi >= 3 else 0)
        scoped = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if self._abi >= 6 else 0
        # Naming a thread writes to /proc, and CUDA won't start without that.
        allowed = dict.fromkeys((*device_paths(), "/proc"), _WRITE_FILE | _TRUNCATE)
        allowed |= dict.fromkeys((self.spec.folder, self.spec.channel, "/dev/shm"), ~_MAKE_DEVICES)
        with SetUpStep("landlock"):
            ruleset = kernel.syscall(_CREATE_RULESET, struct.pack("3Q", handled, 0, scoped), 24, 0)
            for path, access in allowed.items():
                if os.path.exists(path):
                    rule = struct.pack("=Qi", access & handled, os.open(path, os.O_PATH))
                    kernel.syscall(_ADD_RULE, ruleset, 1, rule, 0)
            kernel.syscall(_RESTRICT_SELF, ruleset, 0)

    def clean_up(self) -> None:
        self._files.clean_up()

    def _redirected(self, spec: JobSpec) -> JobSpec:
        """Point the places that the job is told of into the view."""
        env = dict(spec.env)
        for name, value in spec.env.items():
            holds_output = "CACHE" in name or name.startswith("XDG_") or name.endswith("_DIR")
            if (holds_output or name in (*_OUTPUT_VARIABLES, "HOME", "PWD")) and ":" not in value:
                env[name] = self._in_view(value)
        env["TMPDIR"] = f"{spec.folder}/t"  # Short, since sockets are made there.
        temporary = spec.env.get("TMPDIR", "")
        usable = temporary.startswith("/") and os.path.isdir(temporary)
        os.symlink(self._in_view(temporary if usable else "/tmp"), env["TMPDIR"])
        command = tuple(self._argument_in_view(word) for word in spec.command)
        stdin = self._in_view(spec.stdin)
        return spec._replace(command=command, cwd=self.prefix + spec.cwd, env=env, stdin=stdin)

    def _argument_in_view(self, word: str) -> str:
        option, equals, path = word.partition("=") if word.startswith("-") else ("", "", word)
        if not path.startswith("/") or not os.path.isdir("/" + path.split("/")[1]) or path == "/":
            return word
        copied = os.path.realpath(self.prefix + path).startswith(self.prefix)
        if os.path.isfile(path) and os.access(path, os.X_OK) and not copied:
            return word  # An interpreter finds its libraries by its own path.
        return option + equals + self._in_view(path)

    def _in_view(self, path: str) -> str:
        fixed = ("/proc", "/sys", "/dev", os.path.dirname(self.spec.folder))
        stays = not path.startswith("/") or any(is_within(path, folder) for folder in fixed)
        return path if stays else self.prefix + path
