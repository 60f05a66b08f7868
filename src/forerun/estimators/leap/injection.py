"""Put the guest where the job's Pythons will find it."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from forerun import guest, standin
from forerun.domain.workload import Workload
from forerun.estimators.leap.trace import SourceLine
from forerun.guest.events import CHANNEL_VARIABLE, PARENT_VARIABLE, SETTINGS_FILE, Settings
from forerun.guest.files import SHORT_FILES

PYTHON_NAME = re.compile(r"python[0-9.]*t?")
# These keep a library from waiting for a network, or from taking a whole GPU that it won't use.
PROBE_VARIABLES = {
    "WANDB_MODE": "offline",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


@dataclass(frozen=True)
class GuestConfig:
    """What the guest is to do in one attempt."""

    leap: bool = True
    enter: bool = True
    is_repeat: bool = False  # of an attempt whose start waited for the disk
    held: frozenset[SourceLine] = frozenset()  # loops that must run whole
    untouched: frozenset[SourceLine] = frozenset()  # lines whose function must not be rewritten
    opened: frozenset[str] = frozenset()  # libraries' files, to be treated as the user's own
    timed: SourceLine | tuple[()] | None = None  # time each step of this loop, or of the outermost
    card: str | None = None  # settings for the stand-in of a GPU
    table_sample: tuple[float, int] | None = None  # the share of tables with so many bytes


def probe_variables(env: Mapping[str, str]) -> dict[str, str]:
    quiet = env.get("WANDB_MODE") == "disabled"
    return {k: v for k, v in PROBE_VARIABLES.items() if not (quiet and k == "WANDB_MODE")}


def inject(workload: Workload, folder: Path, orders: GuestConfig, deadline_s: float) -> Workload:
    """The workload with an environment that leads to the guest. The trace goes to `folder`."""
    folder.mkdir()
    folder.chmod(0o777)  # The job may change user.
    env = {**workload.env, **probe_variables(workload.env)}
    if not orders.enter:
        return replace(workload, env=env)
    path = _install(folder.parent / "guest")
    if orders.card and not (path / "_forerun_standin").exists():
        shutil.copytree(Path(standin.__file__).parent, path / "_forerun_standin")
    write_settings(folder, orders, deadline_s)
    env[CHANNEL_VARIABLE] = str(folder)
    env.pop(PARENT_VARIABLE, None)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(path), env.get("PYTHONPATH")]))
    if not PYTHON_NAME.fullmatch(Path(workload.command[0]).name):
        env |= _shell_hooks(folder, path, env)
    return replace(workload, env=env)


def write_settings(folder: Path, orders: GuestConfig, deadline_s: float) -> None:
    places = list(orders.held), list(orders.untouched), list(orders.opened)
    settings = Settings(deadline_s, orders.leap, *places, orders.timed, card=orders.card)
    settings = settings._replace(table_sample=orders.table_sample)
    (folder / SETTINGS_FILE).write_text(json.dumps(settings))
    (folder / SHORT_FILES).touch()


def _install(path: Path) -> Path:
    if not path.exists():
        # With its bytecode, which stays valid since the copies keep their times.
        shutil.copytree(Path(guest.__file__).parent, path / "_forerun_guest")
        (path / "_forerun_guest" / "boot.py").rename(path / "sitecustomize.py")
    return path


def _shell_hooks(folder: Path, path: Path, env: Mapping[str, str]) -> dict[str, str]:
    """A script's `export PYTHONPATH=.` would shut us out, so put our folder back before a Python.

    Bash does it before every command. For other shells, and for `PYTHONPATH=. python x.py`, a
    small script stands in front of each Python on the PATH.
    """
    ours = shlex.quote(str(path))
    restore = (
        f'case ":${{PYTHONPATH-}}:" in *:{ours}:*) ;; '
        f'*) export PYTHONPATH={ours}"${{PYTHONPATH:+:$PYTHONPATH}}";; esac'
    )
    shims = folder / "bin"
    shims.mkdir()
    search = env.get("PATH", os.defpath)
    for name in ("python", "python3", *(f"python3.{minor}" for minor in range(9, 20))):
        if shutil.which(name, path=search):
            marker = shlex.quote(f"{shims}:")
            without_shims = f'PATH="${{PATH%%{marker}*}}${{PATH#*{marker}}}"'
            (shims / name).write_text(
                f'#!/bin/sh\n{restore}\ncase "$PATH" in *{marker}*) {without_shims};; esac\n'
                f'exec {name} "$@"\n'
            )
            (shims / name).chmod(0o755)
    theirs = f". {shlex.quote(env['BASH_ENV'])}\n" if env.get("BASH_ENV") else ""
    quietly = shlex.quote(f"{{ {restore}; }} 2>/dev/null")
    (folder / "bashrc").write_text(f"{theirs}set -T; trap {quietly} DEBUG\n")
    return {"PATH": f"{shims}:{search}", "BASH_ENV": str(folder / "bashrc")}
