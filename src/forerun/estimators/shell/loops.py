"""Answer a loop, or a launcher's lanes: which item is next, and what to make up at the end."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from forerun.estimators.probing import untrusted
from forerun.estimators.shell.channel import Ask, quote
from forerun.estimators.shell.fan_out import Dealer, groups_of, kinds_of, sizes_of
from forerun.estimators.shell.files_helper import MOST_REPEATED_BYTES
from forerun.estimators.shell.launchers.call import Step
from forerun.estimators.shell.names import fields
from forerun.estimators.shell.sampling import Sampler
from forerun.estimators.shell.shortening import helper_code
from forerun.estimators.shell.spans import FanOut, Group, Span
from forerun.estimators.shell.state import TrialState, mark_shortened
from forerun.estimators.shell.tasks import Task, TaskList

# So few background jobs may be servers or ranks that need each other, so all are started.
FEW_BACKGROUND_JOBS = 8
BACKGROUND_START_S = 0.25
FEW_TRIES = 5  # So short a loop with a `break` tries one thing again, and runs as written.
NESTED_SHARE = 1 / 3  # of the time of the loop around it


@dataclass
class _Loop:
    items: list[str] = field(default_factory=list)
    lines: Path | None = None  # for `while read`, where the lines are; and then each line in turn
    separator: str = "\n"
    dealer: Dealer | None = None  # none where it runs whole
    task_site: int | None = None  # for a launcher's lanes
    printed: Path | None = None  # holds what the tasks print, where that is data
    is_capturing: bool = False
    passed: int = 0
    cpu_s: dict[int, float] = field(default_factory=dict)  # by pid, when its task began


class Loops:
    def __init__(self, state: TrialState) -> None:
        self._state = state
        self._loops: dict[Span, _Loop] = {}

    def begin_for(self, ask: Ask, parent: Span) -> str:
        return self._begin(self._open(ask, parent), ask, ask.words[1:])

    def begin_numbers(self, ask: Ask, parent: Span) -> str:
        return self._begin(self._open(ask, parent), ask, "".join(ask.words[1:]).split())

    def await_lines(self, ask: Ask, parent: Span) -> str:
        loop = self._loops[span := self._open(ask, parent)]
        loop.lines = self._state.channel.new_path()
        loop.separator = "\0" if ask.words[1:] == ["null"] else "\n"
        return f"__fr_at={span.id} __fr_item={quote(loop.lines)}"

    def begin_lines(self, ask: Ask, span: Span) -> str:
        loop = self._loops[span]
        assert loop.lines is not None
        *lines, rest = os.fsdecode(untrusted.written(loop.lines)).split(loop.separator)
        return self._begin(
            span, ask, [line + loop.separator for line in lines] + [rest] * bool(rest)
        )

    def next(self, ask: Ask, at: Span) -> str | None:
        span = next(outer for outer in at.lineage() if outer in self._loops)
        loop, state = self._loops[span], self._state
        if loop.dealer is None:
            if (index := loop.passed) == len(loop.items):
                return "return 1"
            loop.passed += 1
            return self._item(loop, index)
        task = next((s for s in at.lineage() if s.parent is span and s.kind == "task"), None)
        if task and task.to_s is None:
            task.to_s = ask.at_s
            task.overhead_s += state.ping_s
            if not task.children:
                task.cpu_s = ask.children_cpu_s - loop.cpu_s[ask.pid]
        state.charged = None
        if span.site.backgrounds and self._is_crowded(loop.dealer, task, ask):
            return None
        if (choice := loop.dealer.choose()) is None:
            return f"__fr_at={span.id}; return 1"
        index, runs = choice
        state.distorted |= not runs or not loop.dealer.sampler.in_order
        flags = f"__fr_dry={'' if runs else 1} __fr_quiet={1 if loop.dealer.is_quiet else ''}"
        if runs:
            state.starting = task = state.open("task", span.site, span, ask)
            task.index, loop.cpu_s[ask.pid] = index, ask.children_cpu_s
            task.is_relaunched = loop.dealer.task(index).is_relaunched
            loop.dealer.start(task)
        code = f"__fr_at={task.id if runs and task else span.id} {flags} {self._item(loop, index)}"
        if loop.printed and not loop.is_capturing:
            code, loop.is_capturing = f"{code}; exec >>{quote(loop.printed)}", True
        return code

    def end(self, ask: Ask, at: Span) -> str | None:
        span = next(outer for outer in at.lineage() if outer in self._loops)
        loop, state = self._loops[span], self._state
        if loop.dealer and span.site.may_stop and not loop.dealer.is_through:
            return self._stopped(ask, span)
        if loop.dealer and loop.dealer.running():
            return None
        del self._loops[span]
        assert span.parent is not None
        span.to_s, state.charged = time.monotonic(), None
        code = f"__fr_at={span.parent.id}"
        if loop.dealer:
            code += " __fr_dry= __fr_quiet="
            if making_up := self._make_up(loop, is_last=True):
                ours = state.open("overhead", span.site, span.parent, ask)
                ours.from_s = span.to_s
                code = f"{making_up} || :; __fr_at={ours.id}; __fr_do made; {code}"
        return code

    def _stopped(self, ask: Ask, span: Span) -> str:
        """A loop that left by its `break` was no sample, or else has to run again, whole."""
        loop, state = self._loops.pop(span), self._state
        assert loop.dealer is not None and span.parent is not None
        ran = loop.dealer.group.spans
        if len(ran) < loop.dealer.passed:
            state.stopped_loops.add(span.site.key)
        for task in ran.values():
            task.to_s = task.to_s or ask.at_s
        span.kind, span.fan_out, span.index = "loop", None, len(ran)
        span.to_s, state.charged = time.monotonic(), None
        printing = f"cat {quote(loop.printed)}; " if loop.printed else ""
        return f"{printing}__fr_at={span.parent.id} __fr_dry= __fr_quiet="

    def made(self, ask: Ask, ours: Span) -> str:
        ours.to_s, self._state.charged = ask.at_s, None
        return ""

    def launch(self, command: Span, ask: Ask, listing: TaskList) -> Iterator[Step]:
        """Runs a sample of a launcher's tasks, rule by rule."""
        state = self._state
        span = state.open("fan-out", command.site, command, replace(ask, at_s=time.monotonic()))
        span.fan_out = FanOut(listing=listing, listed_s=span.from_s)
        cwd = state.view.cwd(ask.pid)
        sizes = sizes_of(listing.tasks, lambda path: state.whole_bytes(os.path.join(cwd, path)))
        groups = list(groups_of(listing.tasks))
        self._check_items(span, ask, [task.item for task in listing.tasks])
        crowded = max(sum(len(members) > 1 for _, members in groups) / 2, 1)
        for number, (rule, members) in enumerate(groups, 1):
            first = listing.tasks[members[0]]
            slots = min(listing.slots or math.inf, math.ceil(state.shared.cores))
            lanes = max(min(int(slots // first.threads), len(members)), 1)
            group = self._group(span, rule, members, [sizes[m] for m in members], lanes, crowded)
            site = replace(
                command.site,
                key=f"{command.site.key}/{rule}",
                where=rule or command.site.where,
                source=" ".join(first.words[-1:] if listing.has_rules else first.words)[-200:],
                pipeline="",
                feeds=False,
            )
            self._loops[span] = loop = _Loop(
                dealer=self._dealer(span, group, cwd),
                task_site=state.shared.scripts.add_site(site),
                printed=None if listing.has_rules else self._capture(command),
                is_capturing=True,
            )
            assert loop.dealer is not None
            loop.dealer.printed = loop.printed
            output = f" >>{quote(loop.printed)}" if loop.printed else ""
            yield Step(f"(__fr_at={span.id}; {'__fr_lane & ' * lanes}wait){output}")
            if code := self._make_up(loop, is_last=number == len(groups)):
                began_s = time.monotonic()
                yield Step(code)
                ours = state.open("overhead", span.site, span, replace(ask, at_s=began_s))
                ours.to_s = time.monotonic()
        self._loops.pop(span, None)
        span.to_s = time.monotonic()

    def note_append(self, command: Span, path: str, size_bytes: int) -> None:
        for task in command.lineage():
            loop = self._loops.get(task.parent) if task.kind == "task" and task.parent else None
            if loop and loop.dealer and not path.startswith(str(self._state.channel.folder)):
                loop.dealer.appended.setdefault(path, (size_bytes, set()))[1].add(task)

    def time_for(self, span: Span) -> tuple[float, float]:
        """What a loop or a stage there should take, and the most that it may."""
        state = self._state
        most_s = state.shared.probe.left_s / 2
        for outer in span.lineage():
            if outer.kind == "task" and outer.parent and outer.parent.fan_out:
                sampler = outer.parent.fan_out.groups[-1].sampler
                share = max(NESTED_SHARE, 1 / sampler.count)
                return share * sampler.allowance_s, min(share * sampler.most_s, most_s)
        sampling_s = min(state.allowances.sampling_s, most_s / 5)  # More loops may follow.
        return 0.0 if state.orders.scouting else sampling_s, most_s

    def _open(self, ask: Ask, parent: Span) -> Span:
        span = self._state.open("loop", self._state.site(ask), parent, ask)
        self._loops[span], self._state.charged = _Loop(), span
        span.prints_data = self._state.is_data(self._state.view.stream(ask.pid, 9))
        return span

    def _begin(self, span: Span, ask: Ask, items: list[str]) -> str:
        loop, state = self._loops[span], self._state
        loop.items, span.index = items, len(items)
        self._check_items(span, ask, items)
        few = max(FEW_BACKGROUND_JOBS, state.shared.cores) if span.site.backgrounds else 1
        if span.site.may_stop:
            few = len(items) if span.site.key in state.orders.whole_loops else FEW_TRIES
        # Within an iteration that only sets its variables, no command runs.
        is_dry = any(s.parent and s.parent.fan_out and s.kind != "task" for s in span.lineage())
        if len(items) > few and not is_dry:
            cwd = state.view.cwd(ask.pid)
            tasks = [Task(item) for item in items]
            span.kind = "fan-out"
            span.fan_out = FanOut(listing=TaskList(tasks=tasks), listed_s=ask.at_s)
            sizes = sizes_of(tasks, lambda path: state.whole_bytes(os.path.join(cwd, path)))
            lanes = math.ceil(state.shared.cores) if span.site.backgrounds else 1
            group = self._group(span, "", list(range(len(tasks))), sizes, lanes, 1)
            loop.dealer, loop.printed = self._dealer(span, group, cwd), self._capture(span)
            loop.dealer.printed = loop.printed
            state.charged = None
        return f"__fr_at={span.id}"

    def _check_items(self, span: Span, ask: Ask, items: list[str]) -> None:
        """Notes a list of files of which an earlier stage made only some."""
        state = self._state
        if not state.too_few:
            return
        cwd = state.view.cwd(ask.pid)
        named = {os.path.normpath(os.path.join(cwd, name)) for i in items for name in fields(i)}
        if len(named & (state.too_few | set(map(os.path.dirname, state.too_few)) - {cwd})) > 1:
            state.gaps.append(
                f"{span.site.where} goes over files of which an earlier stage made only some in "
                "the probe"
            )

    def _group(
        self,
        span: Span,
        rule: str,
        members: list[int],
        sizes: list[float],
        lanes: int,
        among: float,
    ) -> Group:
        assert span.fan_out is not None
        allowance_s, most_s = self.time_for(span)
        sampler = Sampler(
            sizes, allowance_s=allowance_s / among, most_s=most_s / among, lanes=lanes
        )
        items = [span.fan_out.tasks[member].item for member in members]
        period = 0 if span.site.backgrounds else span.site.period
        if period > 1 and all(item.isdecimal() for item in items):
            sampler.tell_apart([int(int(item) % period == 0) for item in items])
        elif not sampler.is_sized:
            sampler.tell_apart(kinds_of(items))
        span.fan_out.groups.append(group := Group(name=rule, members=members, sampler=sampler))
        return group

    def _dealer(self, span: Span, group: Group, cwd: str) -> Dealer:
        assert span.fan_out is not None
        state = self._state
        return Dealer(
            span=span,
            group=group,
            tasks=span.fan_out.tasks,
            view=state.view,
            cwd=cwd,
            size_of=lambda path: state.whole_bytes(os.path.join(cwd, path)),
            keeps_order=span.site.key in state.orders.in_order,
        )

    def _capture(self, span: Span) -> Path | None:
        return self._state.channel.save(b"") if span.prints_data else None

    def _is_crowded(self, dealer: Dealer, task: Span | None, ask: Ask) -> bool:
        """A loop with no limit of its own is held to the cores, for each task to have one."""
        started = task is None or any(span.kind == "background" for span in task.walk())
        if not started and time.monotonic() < ask.at_s + BACKGROUND_START_S:
            return True
        return not dealer.span.site.throttles and dealer.running() >= dealer.sampler.lanes

    def _item(self, loop: _Loop, index: int) -> str:
        if loop.dealer and loop.task_site is not None:
            task = loop.dealer.task(index)
            verb = "__fr_alone" if task.is_relaunched else "__fr_run"
            command = f"{verb} {loop.task_site} {quote(*task.words)}" if task.words else ":"
            return f"__fr_item={quote(command)}"
        if loop.lines is None:
            return f"__fr_item={quote(loop.items[index])}"
        loop.lines.unlink()
        with loop.lines.open("xb") as file:
            file.write(os.fsencode(loop.items[index]))
        return f"__fr_item={quote(loop.lines)}"

    def _make_up(self, loop: _Loop, *, is_last: bool) -> str:
        """The code that writes what the tasks printed, and stand-ins for what the others would."""
        dealer, state = loop.dealer, self._state
        assert dealer is not None
        span = dealer.span
        for task in dealer.group.spans.values():
            if task.shortened_ns:
                mark_shortened(span, task.shortened_ns)
        state.distorted |= dealer.skipped > 0
        ends_job = is_last and all(s.site.is_last and s.kind != "task" for s in span.lineage())
        if not dealer.skipped or not dealer.group.spans or ends_job:
            return f"cat {quote(loop.printed)}" if loop.printed else ""
        order, lacking = dealer.stand_ins()
        state.lacking |= lacking
        if loop.printed:
            times = dealer.growth(str(loop.printed))
            if loop.printed.lstat().st_size * times > MOST_REPEATED_BYTES:
                state.gaps.append(f"{span.site.where} prints too much to make up for later stages")
                times = 1
            order["printed"] = [str(loop.printed), times]
        if not any(order.values()):
            return ""
        state.made_copies |= bool(order["copies"])
        return helper_code(state.channel, "stand-in", order | {"may_link": state.orders.may_link})
