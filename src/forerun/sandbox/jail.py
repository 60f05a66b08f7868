"""Confines the server's worker, so that a request can read only the folders allowed to it."""

import glob
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from forerun.sandbox.helper.mounts import is_within
from forerun.sandbox.launch import start_helper
from forerun.sandbox.scratch import Scratch

PATIENCE_S = 10.0
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
# Not all of /etc, which also holds keys and passwords.
_SETTINGS = (
    *("passwd", "group", "hosts", "nsswitch.conf", "resolv.conf", "services", "protocols"),
    *("ld.so.*", "alternatives", "localtime", "timezone", "os-release", "mime.types", "fonts"),
    *("ssl/certs", "ssl/openssl.cnf", "pki/ca-trust", "python3*", "java*", "R", "OpenCL"),
    *("matplotlibrc", "openmpi", "nv_tegra_release"),
)
_PACKAGE = Path(__file__).parents[1]


class Jail:
    """Runs `python -m module FD`, where FD is the other end of `connection`.

    It sees the system's programs, this Python and the `allowed` folders, less the `hidden` ones.
    """

    def __init__(self, module: str, allowed: Sequence[Path], hidden: Sequence[Path]) -> None:
        self._scratch = Scratch()
        ours, theirs = socket.socketpair()
        self.connection = Connection(ours.detach())
        shown = [*_system_paths(), *map(str, allowed)]
        others = self._scratch.folder.parent.glob("forerun-box-*")
        spec = {
            "root": str(self._scratch.job_folder()),
            "shown": shown,
            "hidden": [*map(str, hidden), *map(str, others)],
            "scratch": str(self._scratch.channel),
            "command": [sys.executable, "-P", "-m", module, str(theirs.fileno())],
            "env": _environment(shown),
        }
        with theirs:
            self._process = start_helper("jail", pass_fds=[theirs.fileno()], stdout=sys.stderr)
        assert self._process.stdin
        with self._process.stdin:
            self._process.stdin.write(json.dumps(spec).encode() + b"\n")

    def close(self) -> None:
        """SIGTERM first, so that a probe removes its cgroups."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE_S)
        self._process.kill()
        self._process.wait()
        self.connection.close()
        self._scratch.close()


def _system_paths() -> list[str]:
    settings = (path for name in _SETTINGS for path in glob.glob(f"/etc/{name}"))
    packages = (path for path in sys.path if path.endswith("-packages"))
    # A prefix such as ~/.local holds much else.
    prefixes = {sys.prefix, sys.base_prefix}
    parts = (f"{prefix}/{part}" for prefix in prefixes for part in ("bin", "lib", "pyvenv.cfg"))
    return [*_SYSTEM, *settings, *parts, *packages, str(_PACKAGE)]


def _environment(shown: list[str]) -> dict[str, str]:
    """The operator's PATH as far as it can be seen, and nothing else of theirs but the GPUs."""
    given = [*os.environ.get("PATH", "").split(":"), "/usr/local/bin", "/usr/bin", "/bin"]
    seen = [path for path in given if any(is_within(path, folder) for folder in shown)]
    kept = ("CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH")
    return {
        "PATH": ":".join(dict.fromkeys([*seen, os.path.dirname(sys.executable)])),
        "HOME": "/home/job",
        "LANG": "C.UTF-8",
        **{name: os.environ[name] for name in kept if name in os.environ},
        "PYTHONPATH": str(_PACKAGE.parent),
        "FORERUN_SCRATCH": "/scratch",
        "FORERUN_HOME": "/home/job",
    }
