"""Records that wait in files of their own until the history can take them.

Writing one needs no lock, so any number of jobs can do it at once, on any file system.
"""

import base64
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from forerun.history.database import RESERVE_NAME
from forerun.history.rows import COLUMNS, Row, digest

Packed = tuple[str, bytes] | None  # a fingerprint's key and stored form

VERSION = 1
SUFFIX = f".v{VERSION}.json"
SPARE = "/var/tmp"  # not $TMPDIR, which a scheduler removes with the job
STALE_LOCK_S = 60  # Its holder never waits that long for the database.


def put(home: Path, row: Row, packed: Packed) -> Path:
    """Returns the folder that took it. Raises OSError if none did."""
    marks = packed and (packed[0], base64.b64encode(packed[1]).decode())
    name, text = f"{row[0]}{SUFFIX}", json.dumps([row, marks])
    usual, spare = _folders(home)
    for _ in range(2):
        with suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            return _write(usual, name, text)
        with suppress(OSError):  # The disk may be full.
            (home / RESERVE_NAME).unlink()
    return _write(spare, name, text)


def waiting(home: Path) -> list[Path]:
    found: list[Path] = []
    for folder in _folders(home):
        with suppress(OSError):
            if _is_ours(folder):
                found += [folder / name for name in os.listdir(folder) if name.endswith(SUFFIX)]
    return found


def take(path: Path) -> tuple[Row, Packed] | None:
    """None for a file that is gone. A damaged one is set aside, so that it blocks no other."""
    try:
        row, marks = json.loads(path.read_bytes())
        if len(row) != len(COLUMNS) + 1 or any(isinstance(cell, list | dict) for cell in row):
            raise ValueError
        return row, marks and (str(marks[0]), base64.b64decode(marks[1]))
    except OSError:
        return None
    except (ValueError, TypeError, LookupError):
        with suppress(OSError):
            path.rename(path.with_suffix(".damaged"))
        return None


@contextmanager
def turn(home: Path, wait_s: float) -> Iterator[bool]:
    """Whether this process may move records. mkdir is atomic even where file locks don't work."""
    lock, until_s = home / "pending.lock", time.monotonic() + wait_s
    while True:
        try:
            lock.mkdir()
            break
        except FileExistsError:
            with suppress(OSError):
                if abs(time.time() - lock.stat().st_mtime) > STALE_LOCK_S:
                    lock.rmdir()
                    continue
        if time.monotonic() >= until_s:
            yield False
            return
        time.sleep(0.02)
    try:
        yield True
    finally:
        with suppress(OSError):
            lock.rmdir()


def _folders(home: Path) -> tuple[Path, Path]:
    owner = os.getuid() if hasattr(os, "getuid") else ""
    return home / "pending", Path(SPARE, f"forerun-{owner}-{digest(os.path.abspath(home))}")


def _is_ours(folder: Path) -> bool:
    """Another user can make the spare folder first."""
    status = folder.lstat()
    return folder.name == "pending" or (
        stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    )


def _write(folder: Path, name: str, text: str) -> Path:
    folder.mkdir(mode=0o700, exist_ok=True)
    if not _is_ours(folder):
        raise PermissionError(f"{folder} is another user's")
    draft = folder / f"{name}.part"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(folder / name)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return folder
