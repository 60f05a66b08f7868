"""forerun's end of the pipes that hooks.sh talks through."""

import os
import select
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from forerun.estimators.probing import untrusted

_MOST_OPEN_PIPES = 256
_LONGEST_LINE = 2000  # A shell reads a pipe byte by byte, so longer code goes in a file.
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True, kw_only=True)
class Ask:
    pid: int  # as the job sees it
    at_s: float
    children_cpu_s: float  # of the processes that the asker has waited for
    span: int
    search: str  # its PATH
    verb: str
    words: list[str]


class Channel:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir()
        os.mkfifo(folder / "asks")
        self._asks = os.open(folder / "asks", os.O_RDWR | os.O_NONBLOCK)
        self._replies: dict[int, int] = {}
        self._files = 0

    def receive(self, timeout_s: float) -> list[Ask]:
        if not select.select([self._asks], [], [], timeout_s)[0]:
            return []
        at_s = time.monotonic()
        pids = [int(word) for word in os.read(self._asks, 2**16).split() if word.isdigit()]
        return [ask for pid in pids if (ask := self._read(pid, at_s))]

    def reply(self, pid: int, code: str) -> None:
        if len(code) > _LONGEST_LINE or "\n" in code:
            code = f". {quote(self.save(os.fsencode(code)))}"
        path = self.folder / f"{pid}.reply"
        if (fd := self._replies.pop(pid, None)) is None:
            with suppress(FileExistsError):
                os.mkfifo(path)
            # Open for reading too, so that neither side waits for the other to open it.
            fd = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
        self._replies[pid] = fd
        os.write(fd, os.fsencode(code) + b"\n")
        if len(self._replies) > _MOST_OPEN_PIPES:
            os.close(self._replies.pop(next(iter(self._replies))))

    def new_path(self) -> Path:
        self._files += 1
        return self.folder / f"file-{self._files}"

    def save(self, content: bytes) -> Path:
        with (path := self.new_path()).open("xb") as file:
            file.write(content)
        return path

    def close(self) -> None:
        for fd in (self._asks, *self._replies.values()):
            os.close(fd)

    def _read(self, pid: int, at_s: float) -> Ask | None:
        fields = os.fsdecode(untrusted.written(self.folder / f"{pid}.ask")).split("\0")[:-1]
        try:
            stat, span, search, verb, *words = fields
            ticks = sum(map(int, stat.rpartition(")")[2].split()[13:15]))
            return Ask(
                pid=pid,
                at_s=at_s,
                children_cpu_s=ticks / _TICKS_A_SECOND,
                span=int(span),
                search=search,
                verb=verb,
                words=words,
            )
        except ValueError:  # The asker was killed as it wrote.
            return None


def quote(*words: object) -> str:
    """Shell words, on one line."""
    return " ".join(shlex.quote(str(w)).replace("\n", "'\"$__fr_newline\"'") for w in words)
