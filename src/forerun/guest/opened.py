"""Tell the host which files the job uses, so that a later change to one is noticed."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from .events import append_line

OPENED_FILE = "opened"
# Each costs the job some microseconds, so a data set is known by a few of its files.
MOST_IN_A_FOLDER = 20
MOST_OTHERS = 1000
_MODULES = (".py", ".pyc", ".so")
_OVERWRITES = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL


class Opened:
    def __init__(self, channel: str) -> None:
        self.list = os.path.join(channel, OPENED_FILE)
        self.ours = (os.path.dirname(channel), "/proc/", "/dev/", "/sys/")
        self.told: set[int] = set()
        self.in_folder: dict[str, int] = {}
        self.others = 0

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._tell("written" if arguments[2] & _OVERWRITES else "read", arguments[0])
        elif event == "import":  # A file is named only for a compiled module.
            self._tell("read", arguments[1])
        elif event == "sqlite3.connect":
            self._tell("seen", arguments[0])
        elif "importlib" not in sys._getframe(2).f_code.co_filename:
            self._tell("listed", arguments[0] or ".")

    def _tell(self, use: str, path: Any) -> None:
        if path is None or isinstance(path, int):
            return
        path = os.fsdecode(path)
        if path.startswith(self.ours) or hash((use, path)) in self.told or ".pyc." in path:
            return
        if not path.endswith(_MODULES) and "-packages/" not in path:
            folder = use + path.rpartition("/")[0]
            count = self.in_folder.get(folder, 0)
            if count >= MOST_IN_A_FOLDER or self.others >= MOST_OTHERS:
                return
            self.in_folder[folder] = count + 1
            self.others += 1
        self.told.add(hash((use, path)))
        append_line(self.list, json.dumps([use, os.path.abspath(path)]))


EVENTS = frozenset(("open", "import", "sqlite3.connect", "os.listdir", "os.scandir"))
