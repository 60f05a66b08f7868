"""The folders where a job is likely to open files."""

import glob
import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from forerun.domain.workload import Workload
from forerun.telemetry.kernel_files import read_text

MOST_FOLDERS = 1000
MOST_WALK_S = 0.1  # The job waits meanwhile.
_MOST_NAMES = 2000  # in one folder
_NOT_THE_USERS = ("node_modules", "site-packages", "dist-packages", "proc", "sys", "dev")


def watch_roots(workload: Workload) -> list[str]:
    """Its own tree, the trees that its command names, and the top of its Python's packages."""
    cwd = os.path.realpath(workload.cwd)
    sites = list(_package_folders(workload))
    named = [word.rpartition("=")[2] for word in workload.command[1:200]]
    named += workload.env.get("PYTHONPATH", "").split(os.pathsep)
    for site in sites:  # Editable installs.
        for file in glob.glob(f"{glob.escape(site)}/*.pth"):
            named += [line for line in read_text(file).splitlines() if line.startswith("/")]
    paths = (os.path.realpath(os.path.join(cwd, name)) for name in named if name)
    roots = [p if os.path.isdir(p) else os.path.dirname(p) for p in paths if os.path.exists(p)]
    trees = _beneath([cwd, *(root for root in roots if root.count("/") > 1)])
    return [*trees, *sites, *(f"{site}/__pycache__" for site in sites)]


def _package_folders(workload: Workload) -> Iterator[str]:
    program, search = workload.command[0], workload.env.get("PATH")
    found = str(workload.cwd / program) if "/" in program else shutil.which(program, path=search)
    programs = [found, shutil.which("python3", path=search)]
    prefixes = [os.path.dirname(os.path.dirname(path)) for path in programs if path]
    prefixes += [f"{workload.env.get('HOME', '')}/.local", str(workload.cwd / ".venv")]
    prefixes += ["/usr/local"] * ("/usr" in prefixes)
    for prefix in dict.fromkeys(prefixes):
        yield from map(
            os.path.realpath, glob.glob(f"{glob.escape(prefix)}/lib/python3*/*-packages")
        )


def _beneath(roots: list[str]) -> list[str]:
    """The nearest first."""
    found = dict.fromkeys(roots)
    pending, until_s = deque(found), time.monotonic() + MOST_WALK_S
    while pending and len(found) < MOST_FOLDERS and time.monotonic() < until_s:
        with suppress(OSError), os.scandir(pending.popleft()) as listing:
            members = list(islice(listing, _MOST_NAMES))
            if any(m.name in ("pyvenv.cfg", "conda-meta") for m in members):
                continue
            for member in members:
                skipped = member.name.startswith(".") or member.name in _NOT_THE_USERS
                if not skipped and member.path not in found and member.is_dir():
                    found[member.path] = None
                    pending.append(member.path)
    return list(found)[:MOST_FOLDERS]
