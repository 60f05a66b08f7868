"""What the batch scripts of all schedulers share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from forerun.domain.errors import BadFile
from forerun.domain.forecast import Shape
from forerun.domain.plans import Resources
from forerun.domain.units import format_bytes, format_duration
from forerun.schedulers.scripts.words import Edit, Word, edited, split_words

MOST_COUNT = 4_000_000  # of anything: the size of Slurm's largest array
JOB_ID = "99999999"  # above the highest that Slurm gives out, so it names no real job
_MPI = re.compile(r"\b(?:mpirun|mpiexec|orterun|aprun|ibrun|jsrun|blaunch|pbsdsh)\b")


@dataclass(frozen=True, kw_only=True)
class Start:
    """One start of a script: what it is granted, and which task of its array it is."""

    cpus: int  # for each task
    memory_bytes: int | None = None  # for each node; None for what the script asks
    index: int | None
    host: str
    submit_folder: str


class BatchScript(ABC):
    """A subclass reads its scheduler's directives into these fields.

    In `asked` and in any `Resources` given to a script, `cpus` is for each task and `memory_bytes`
    for each node. None stands for the site's default, or for no limit.
    """

    system: ClassVar[str]
    prefix: ClassVar[str]
    directive_start: ClassVar[str]  # a pattern

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.shape = Shape()
        self.asked = Resources(cpus=1)
        self.most_nodes = 1  # that its tasks may be spread over
        self.memory_follows_tasks = False  # It is granted for each core, GPU or job.
        self.keeps_cpus = False  # Something other than the job's speed fixes them.
        self.name: str | None = None
        self.partition: str | None = None
        self.array: Sequence[int] = ()
        self.folder: str | None = None  # to start in
        self.stdin: str | None = None
        self.shell: str | None = None  # in place of the first line's
        self.exports: dict[str, str] = {}
        self.lead_s = 0  # The job is told to stop this long before its limit.
        self.least_time_s = 0
        self.caveat = ""  # where a site's settings decide what a directive means
        self.ignored_lines: list[int] = []  # directives below the first command
        self._end = 0  # of the last directive, or else of the #! line
        self.body = re.sub(r"(?m)^[ \t]*#.*", "", text)
        self.starts_mpi = bool(_MPI.search(self.body))
        self._read(list(self._directives()))

    @abstractmethod
    def _read(self, directives: list[list[Word]]) -> None: ...

    @abstractmethod
    def _changes(self, new: Resources) -> Iterator[Edit | str]:
        """Edits, and the options that need a new line. A field that is None stays as it is."""

    @abstractmethod
    def variables(self, start: Start) -> dict[str, str]:
        """Those that the scheduler sets for the job."""

    def host_file(self, start: Start) -> tuple[str, int] | None:
        """The variable that names the file of the job's hosts, and how many lines that has."""
        return None

    def submission(self, indices: str, resources: Resources) -> str:
        """How to submit a part of the array."""
        size, time = (
            format_bytes(resources.memory_bytes or 0),
            format_duration(resources.time_s or 0),
        )
        return f"tasks {indices} with {size} for {time}"

    def rewritten(self, new: Resources) -> str:
        """An amount that is the same as before keeps its spelling."""
        old = self.asked
        changed = Resources(
            cpus=None if new.cpus == old.cpus else new.cpus,
            memory_bytes=None if new.memory_bytes == old.memory_bytes else new.memory_bytes,
            time_s=None if new.time_s == old.time_s else new.time_s,
        )
        changes = list(self._changes(changed))
        head = edited(self.text[: self._end], (c for c in changes if not isinstance(c, str)))
        added = "".join(f"{self.prefix} {c}\n" for c in changes if isinstance(c, str))
        head += "\n" if added and head and not head.endswith("\n") else ""
        return head + added + self.text[self._end :]

    def error(self, line: int, message: str) -> BadFile:
        shown = self.text.split("\n")[line - 1].strip()[:200]
        return BadFile(f"{self.path}, line {line}: {message}\n  {shown}")

    def count(self, word: Word, least: int = 1) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", word.text) or not least <= int(word.text) <= MOST_COUNT:
            raise self.unreadable(word, f"a whole number from {least} to {MOST_COUNT:,}")
        return int(word.text)

    def unreadable(self, word: Word, expected: str) -> BadFile:
        hint = " Variables are not expanded in a directive." * ("$" in word.text)
        return self.error(word.line, f"{word.text[:80]!r} is not {expected}.{hint}")

    def indices(self, word: Word) -> Sequence[int]:
        """From a list of numbers and ranges, such as `1,5-20:5%2`."""
        found: list[int] = []
        for part in re.sub(r"%[0-9]+$", "", word.text).strip("[]").split(","):
            spelt = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?\s*", part)
            if not spelt or int(spelt[2] or spelt[1]) < int(spelt[1]) or not int(spelt[3] or 1):
                raise self.unreadable(word, "an array's tasks, such as 1-100 or 1,5-20:5")
            span = range(int(spelt[1]), int(spelt[2] or spelt[1]) + 1, int(spelt[3] or 1))
            if len(found) + len(span) > MOST_COUNT:
                raise self.error(word.line, f"An array may have {MOST_COUNT:,} tasks at most.")
            found += span
        return sorted(set(found))

    def _directives(self) -> Iterator[list[Word]]:
        """Schedulers stop reading at the first command."""
        pattern = re.compile(self.directive_start)
        in_head, number = True, 1
        for line in re.finditer(self._line_pattern(), self.text):
            if (start := pattern.match(line[0])) and in_head:
                self._end = line.end()
                try:
                    yield list(
                        split_words(self.text, line.start() + start.end(), line.end(), number)
                    )
                except ValueError as error:
                    raise self.error(number, str(error)) from None
            elif start:
                self.ignored_lines.append(number)
            elif number == 1 and line[0].startswith("#!"):
                self._end = line.end()
            elif line[0].strip()[:1] not in ("", "#"):
                in_head = False
            number += line[0].count("\n")

    def _line_pattern(self) -> str:
        return r".*\n|.+"
