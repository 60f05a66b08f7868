"""The record of a trial: a tree of the stretches of time that the job's shells reported."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from forerun.domain.forecast import Forecast
from forerun.estimators.progress.pace import Pace
from forerun.estimators.shell.guests import Guest
from forerun.estimators.shell.sampling import Sampler
from forerun.estimators.shell.script import Site
from forerun.estimators.shell.tasks import Task, TaskList

# A "loop" ran whole and in order; a "fan-out" was sampled. "overhead" is forerun's own work.
Kind = Literal["job", "command", "loop", "fan-out", "task", "background", "wait", "overhead"]


@dataclass(eq=False, kw_only=True)
class Span:
    id: int
    kind: Kind
    site: Site
    parent: "Span | None"
    pid: int
    from_s: float
    to_s: float | None = None
    children: list["Span"] = field(default_factory=list)
    overhead_s: float = 0.0  # spent talking to forerun
    shortened_ns: int | None = None  # when the first input that it may depend on was shortened
    index: int = 0  # a task's place in its group; the number of a loop's items
    prints_data: bool = False  # its standard output goes to a file or to another command
    is_relaunched: bool = False
    cpu_s: float | None = None  # of a task whose commands were not reported
    run: "Run | None" = None
    fan_out: "FanOut | None" = None

    def walk(self) -> Iterator["Span"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def lineage(self) -> Iterator["Span"]:
        """Itself, and then the spans around it."""
        span: Span | None = self
        while span:
            yield span
            span = span.parent

    @property
    def tasks_around(self) -> tuple[int, ...]:
        return tuple(span.index for span in self.lineage() if span.kind == "task")

    @property
    def is_program(self) -> bool:
        """True for a command with no reported commands inside it."""
        plain = self.run is not None and self.run.is_program
        return plain and all(child.kind == "overhead" for child in self.children)

    @property
    def end_s(self) -> float:
        """For a span that never closed, the last that was heard of it."""
        if self.to_s is not None:
            return self.to_s
        return max((child.end_s for child in self.children), default=self.from_s)


@dataclass(eq=False, kw_only=True)
class Run:
    """What is known of one command."""

    words: list[str]
    cwd: str
    inputs: dict[str, int]  # the files that it names or reads as standard input, and their sizes
    unshortened: list[str]  # those of them that could be shortened, and are whole
    stdin: str | None = None  # where that is a file
    stdout: str | None = None
    is_program: bool = True  # not a script or a launcher, whose commands are reported
    suspect: bool = False  # work had been left out before it, so a failure may be ours
    status: int | None = None
    cpu_s: float = 0.0
    ram_bytes: int = 0
    unseen_bytes: float = 0.0  # what the work that it skipped would add
    was_alone: bool = False
    pace: Pace | None = None  # it was stopped once this was known
    guest: "Guest | None" = None
    inner: Forecast | None = None  # by its guest
    input_share: float = 1.0  # how much had been written of an input whose writer was stopped
    unreadable: str | None = None  # why a launcher ran whole


@dataclass(eq=False, kw_only=True)
class Group:
    """Tasks that are alike, and don't wait for each other."""

    name: str
    members: list[int]  # their places in the task list
    sampler: Sampler
    in_order: int = 0  # how many tasks were started before any was passed over
    spans: dict[int, Span] = field(default_factory=dict)  # of those that ran, by place in `members`


@dataclass(eq=False, kw_only=True)
class FanOut:
    listing: TaskList
    listed_s: float  # when the list was known
    groups: list[Group] = field(default_factory=list)

    @property
    def tasks(self) -> list[Task]:
        return self.listing.tasks
