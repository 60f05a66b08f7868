"""Try in a backend what a probe will do, in the user's own folder."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from forerun.domain.errors import ForerunError
from forerun.domain.workload import Limits, Policy, Workload
from forerun.sandbox.backends import Backend, BackendStatus
from forerun.sandbox.launch import HostError
from forerun.sandbox.session import Sandbox

_TIMEOUT_S = 60
_REPORT = "Use another sandbox with --sandbox, and report this."
# Its arguments: a name for its files, how many entries its folder has, and where it may write.
_JOB = """
import _socket, os, sys
name, count, *folders = sys.argv[1:]
if int(count) and not os.listdir("."):
    sys.exit("it saw an empty folder")
for folder in folders:
    made = os.path.join(folder, name)
    os.mkdir(made)
    with open(made + "/file", "w") as file:
        file.write(name)
    os.rename(made, made + ".moved")
    if name + ".moved" not in os.listdir(folder) or open(made + ".moved/file").read() != name:
        sys.exit("it could not read what it wrote")
listener, caller = _socket.socket(_socket.AF_UNIX), _socket.socket(_socket.AF_UNIX)
listener.bind("\\0" + name)
listener.listen()
caller.connect("\\0" + name)
"""


def try_in(folder: Path, backend: Backend, policy: Policy) -> BackendStatus:
    """A job lists the folder, writes there and at home, and talks over a socket of its own."""
    name = f".forerun-trial-{os.urandom(4).hex()}"
    usual = dict.fromkeys(map(os.path.realpath, (str(folder), os.path.expanduser("~"), "/tmp")))
    places = [place for place in usual if os.access(place, os.R_OK | os.W_OK | os.X_OK)]
    count = len(os.listdir(folder)) if os.access(folder, os.R_OK) else 0
    command = (sys.executable, "-ISc", _JOB, name, str(count), *places)
    sandbox = Sandbox(replace(policy, sandbox=backend, history=False), Limits())
    try:
        with sandbox:
            job = sandbox.start(
                Workload(command=command, cwd=folder, env=dict(os.environ)), timeout_s=_TIMEOUT_S
            )
            job.wait(None)
            outcome = job.finish()
    except HostError as error:
        return BackendStatus(backend, False, error.reason, error.remedy, hits_all=True)
    except ForerunError as error:
        return next(iter(sandbox.failures), BackendStatus(backend, False, error.message, _REPORT))
    finally:
        leaked = _remove_leaks(
            [os.path.join(p, name + end) for p in places for end in ("", ".moved")]
        )
    if leaked:
        return BackendStatus(backend, False, "A trial job's writes reached real files.", _REPORT)
    if outcome.measurement.exit_code:
        words = outcome.output.strip().rpartition("\n")[2] or "it did not end"
        return BackendStatus(backend, False, f"A trial job failed here: {words}.", _REPORT)
    return BackendStatus(backend, True, traced=bool(job.copies))


def _remove_leaks(folders: list[str]) -> bool:
    found = [folder for folder in folders if os.path.lexists(folder)]
    for folder in found:
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/file")
        os.rmdir(folder)
    return bool(found)
