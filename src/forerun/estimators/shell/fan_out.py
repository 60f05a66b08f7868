"""Hand a loop or a launcher the tasks that it is to run, while the trial lasts."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from forerun.estimators.shell import stand_ins
from forerun.estimators.shell.files_helper import MOST_REPEATED_BYTES
from forerun.estimators.shell.names import Names, fields
from forerun.estimators.shell.sampling import Sampler
from forerun.estimators.shell.spans import Group, Span
from forerun.estimators.shell.tasks import Task
from forerun.estimators.shell.view import View

TINY_TASK_S = 0.03  # Reporting each command would take a large part of such a task's time.
TINY_TASKS = 6
MOST_SHARED_FILES = 8
MOST_KINDS = 12
STOP_SHARE = 0.4  # of the most time for a loop
MOST_SIZED_FILES = 400_000
CLOCK_GRAIN_NS = 10_000_000  # of files' times


def groups_of(tasks: list[Task]) -> Iterator[tuple[str, list[int]]]:
    """Each rule's tasks, after those of the rules that they need."""
    depths: list[int] = []
    members = defaultdict(list)
    for index, task in enumerate(tasks):
        depths.append(1 + max((depths[need] for need in task.needs), default=0))
        members[depths[-1], task.rule].append(index)
    for depth, rule in sorted(members, key=lambda key: key[0]):
        yield rule, members[depth, rule]


def sizes_of(tasks: list[Task], size_of: Callable[[str], int | None]) -> list[float]:
    """The bytes of each task's inputs; where it has none, the number that its item is."""
    if any(task.needs or task.inputs for task in tasks[:1]):
        sizes: list[float] = []
        # A file that many tasks read, such as a header or a genome, sets none apart.
        readers = Counter(path for task in tasks for path in task.inputs)
        shares = {path: (size_of(path) or 0) / count**2 for path, count in readers.items()}
        for task in tasks:  # A file that is yet to be made is sized by those that it comes from.
            own = sum(shares[path] for path in task.inputs)
            sizes.append(sum(sizes[need] for need in task.needs) or own)
        return sizes
    names = [{task.item.strip(), *fields(task.item)} - {"", ".", "/"} for task in tasks]
    tried = (*names[:3], *names[-1:])
    if sum(map(len, names)) <= MOST_SIZED_FILES and any(size_of(n) for each in tried for n in each):
        return [sum(size_of(name) or 0 for name in each) for each in names]
    try:
        return [abs(float(task.item)) for task in tasks]
    except ValueError:
        return [0.0] * len(tasks)


def kinds_of(items: list[str]) -> list[int]:
    """Numbers the items by their cells that take few values, such as a method's name."""
    kinds = [0] * len(items)
    rows = [fields(item) for item in items] if len(items) <= MOST_SIZED_FILES else []
    columns = list(zip(*rows, strict=False))
    # Names that differ only in a number, such as S1 and S2, are alike unless they recur.
    worded = [[re.sub(r"[\d.]+", "", cell) for cell in column] for column in columns]
    for column in (*worded, *(c for c in columns if 2 * len(set(c)) <= len(c))):
        numbers: dict[tuple[int, str], int] = {}
        finer = [numbers.setdefault(pair, len(numbers)) for pair in zip(kinds, column, strict=True)]
        kinds = finer if len(numbers) <= MOST_KINDS else kinds
    return kinds


@dataclass(kw_only=True)
class Dealer:
    """Deals out one group's tasks."""

    span: Span  # of the fan-out
    group: Group
    tasks: list[Task]  # the whole list
    view: View
    cwd: str
    size_of: Callable[[str], int | None]
    keeps_order: bool = False  # The job failed when its tasks ran in another order.
    began_s: float = field(default_factory=time.monotonic)
    began_ns: int = field(default_factory=lambda: time.time_ns() - CLOCK_GRAIN_NS)
    appended: dict[str, tuple[int, set[Span]]] = field(default_factory=dict)  # first size; tasks
    printed: Path | None = None  # holds what the tasks print, where that is data
    is_quiet: bool = False
    passed: int = 0  # items, where they are dealt in order
    is_through: bool = False  # A loop that is dealt in order has come to its last item.
    _added_bytes: dict[str, dict[int, float]] = field(default_factory=dict)  # by file and task
    _running: list[Span] = field(default_factory=list)
    _most_at_once: int = 0
    _plan: set[int] | None = None
    _names: Names | None = None

    @property
    def sampler(self) -> Sampler:
        return self.group.sampler

    @property
    def skipped(self) -> int:
        return len(self.group.members) - len(self.group.spans)

    def task(self, index: int) -> Task:
        return self.tasks[self.group.members[index]]

    def running(self) -> int:
        """Counts the tasks still at work, and notes the time of those that have ended."""
        for task in list(self._running):
            spans = list(task.walk())
            if all(span.to_s is not None for span in spans if span.kind in ("task", "background")):
                self._running.remove(task)
                self._note(task, spans)
        self._most_at_once = max(self._most_at_once, len(self._running))
        return len(self._running)

    def choose(self) -> tuple[int, bool] | None:
        """The next task, and whether its commands are to run."""
        self.running()
        if self.span.site.carries:
            return self._choose_in_order()
        # The loop's own limit shows only once it has been reached.
        more = self.span.site.throttles and len(self.sampler.started) < 2 * self._most_at_once + 1
        elapsed_s = time.monotonic() - self.began_s
        # It may follow the items' numbers, as with `(( i % 4 )) || wait`, so they keep their order.
        index = self.sampler.choose(elapsed_s, keep_order=self.keeps_order or more, more=more)
        self.group.in_order += index is not None and self.sampler.in_order
        return None if index is None else (index, True)

    def start(self, task: Span) -> None:
        self.group.spans[task.index] = task
        self._running.append(task)

    def stand_ins(self) -> tuple[dict[str, object], set[str]]:
        """The order for the files' helper, and the files that stay too short."""
        if self.task(0).outputs:
            return {"copies": stand_ins.declared_copies(self.group, self.tasks)}, set()
        runs = [span.run for span in self.span.walk() if span.run]
        paths = {os.path.join(run.cwd, w.rpartition("=")[2]) for run in runs for w in run.words[1:]}
        paths |= {run.stdout for run in runs if run.stdout}
        folders = {self.cwd, *(run.cwd for run in runs)}
        for path in map(os.path.normpath, paths):
            folders |= {path, os.path.dirname(path), os.path.dirname(os.path.dirname(path))}
        folders = {f for f in folders if f.count("/") > 1 and not f.startswith(("/proc", "/dev"))}
        shared = {path: size for path, (size, tasks) in self.appended.items() if len(tasks) > 1}
        made = set(self.view.changed_files(folders, self.began_ns)) - shared.keys()
        times = {path: self.growth(path) - 1 for path in shared}
        fits = {
            path: start_bytes
            for path, start_bytes in shared.items()
            if ((self.view.file_bytes(path) or 0) - start_bytes) * times[path] < MOST_REPEATED_BYTES
        }
        return {
            "copies": stand_ins.guessed_copies(self.group, self._item_names(), made, self.cwd),
            "renames": self._renames(),
            "appends": [(path, start_bytes, times[path]) for path, start_bytes in fits.items()],
        }, shared.keys() - fits.keys()

    def growth(self, path: str) -> float:
        """What all the tasks would add to a file, over what the sample did."""
        added = self._added_bytes.get(path, {})
        if self.sampler.lanes > 1 or not self.sampler.is_sized or not sum(added.values()):
            return self.sampler.count / len(self.group.spans)
        return sum(self.sampler.fill(added)) / sum(added.values())

    def _renames(self) -> dict[str, list[str]]:
        """For the name of each task that ran, those of the tasks that it stands for."""
        if self.sampler.count > MOST_SIZED_FILES or not (self.appended or self.printed):
            return {}
        names, ran = self._item_names(), self.group.spans
        keys = [names.keys(index).get((1, 0), "") for index in range(self.sampler.count)]
        if not all(keys):
            return {}
        renames: dict[str, list[str]] = {keys[index]: [] for index in ran}
        for index, nearest in enumerate(self.sampler.nearest(list(ran))):
            renames[keys[nearest]] += [] if index in ran else [keys[index]]
        return renames

    def _choose_in_order(self) -> tuple[int, bool] | None:
        """Every iteration sets its variables, but only some run their commands."""
        if (index := self.passed) == self.sampler.count:
            self.is_through = True
            return None
        self.passed += 1
        if self._plan is None and self.sampler.real_s and not self._awaits_stop():
            self._plan = self.sampler.plan()
        late = time.monotonic() - self.began_s > self.sampler.most_s and len(self.group.spans) > 1
        if self._plan is not None and (index not in self._plan or late):
            return index, False
        self.sampler.started.add(index)
        return index, True

    def _awaits_stop(self) -> bool:
        """A loop with a `break` first gets some time to reach it, or its end."""
        elapsed_s, most_s = time.monotonic() - self.began_s, self.sampler.most_s
        fits = elapsed_s + self.sampler.rest_s() < most_s
        return self.span.site.may_stop and (fits or elapsed_s < STOP_SHARE * most_s)

    def _note(self, task: Span, spans: list[Span]) -> None:
        real_s = self.sampler.real_s
        real_s[task.index] = max(span.end_s for span in spans) - task.from_s
        starts_bytes = {path: start_bytes for path, (start_bytes, _) in self.appended.items()}
        for path, start_bytes in (starts_bytes | {str(self.printed): 0}).items():
            if len(self._added_bytes) < MOST_SHARED_FILES or path in self._added_bytes:
                added = self._added_bytes.setdefault(path, {})
                size_bytes = self.view.file_bytes(path) or start_bytes
                added[task.index] = size_bytes - start_bytes - sum(added.values())
        if len(real_s) == 1 and not self.task(0).inputs:
            self._size_by_inputs(task, spans)
        if len(real_s) == TINY_TASKS and max(real_s.values()) < TINY_TASK_S:
            inner = (span for done in self.group.spans.values() for span in done.walk())
            self.is_quiet = not any(
                span.kind in ("loop", "fan-out", "background") or span.shortened_ns
                for span in inner
            )

    def _size_by_inputs(self, task: Span, spans: list[Span]) -> None:
        """An item such as `S1` has the size of the files that are named after it."""
        if (count := self.sampler.count) < 2 or "/" in self.task(task.index).item:
            return
        names = self._item_names()
        inputs = {path for span in spans if span.run for path in span.run.inputs}
        other = (task.index + count // 2) % count
        patterns = []
        for path in sorted(inputs)[:8]:
            readings = names.patterns(path, task.index, self.cwd)
            patterns += [p for p in readings if self.size_of(names.fill(p, other))][:1]
        if patterns and count * len(patterns) <= MOST_SIZED_FILES:
            self.sampler.resize(
                [sum(self.size_of(names.fill(p, i)) or 0 for p in patterns) for i in range(count)]
            )

    def _item_names(self) -> Names:
        if self._names is None:
            self._names = Names([self.tasks[member].item for member in self.group.members])
        return self._names
