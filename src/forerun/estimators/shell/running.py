"""Answer a script's commands: run each as it is, on shorter inputs, or as a sample of its tasks."""

import os
import shlex
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace

from forerun.estimators.leap.injection import GuestConfig
from forerun.estimators.probing import untrusted
from forerun.estimators.r.calls import r_call
from forerun.estimators.r.guest import RGuest
from forerun.estimators.shell import commands
from forerun.estimators.shell.channel import Ask, quote
from forerun.estimators.shell.commands import Unreadable
from forerun.estimators.shell.fan_out import CLOCK_GRAIN_NS
from forerun.estimators.shell.files_helper import MOST_REPEATED_BYTES, format_of
from forerun.estimators.shell.guests import PythonGuest, Shortfall
from forerun.estimators.shell.launchers import LISTERS
from forerun.estimators.shell.launchers.call import Call, Step
from forerun.estimators.shell.loops import Loops
from forerun.estimators.shell.shortening import data_files, helper_code
from forerun.estimators.shell.spans import Run, Span
from forerun.estimators.shell.state import TrialState, mark_shortened
from forerun.estimators.shell.tasks import MOST_TASKS

SMALL_BYTES = 2**20  # Reading this much more takes no time to speak of.
MOST_PIPED = 20
MOST_INPUTS = 20_000
FEW_FILES = 2  # A stage reads back its best or last checkpoint, and that is no data set.
_LIGHT_FILTERS = ("tee", "ts", "cat", "grep", "sed", "awk", "cut", "tr", "tail", "wc", "&")
_AS_IT_IS = '"$@"'

Steps = Generator[Step, int, int]


class Commands:
    def __init__(self, state: TrialState, loops: Loops, partial: dict[str, float]) -> None:
        self._state, self._loops, self._partial = state, loops, partial
        self._steps: dict[Span, Steps] = {}
        self._doing: dict[Span, tuple[Span | None, float]] = {}  # our own step; the CPU before it

    def programs(self) -> list[Span]:
        """The commands at work that have none of ours inside them."""
        return [span for span, (ours, _) in self._doing.items() if span.is_program and not ours]

    def run(self, ask: Ask, parent: Span) -> str:
        state, words = self._state, ask.words[1:]
        if not words or words[0] in state.shared.scripts.functions:
            return ""
        span = state.open("command", state.site(ask), parent, ask)
        span.run = self._describe(span, ask, words)
        self._steps[span] = steps = self._work(span, ask, alone=ask.verb == "alone")
        code = self._take(span, ask, next(steps))
        state.starting = span
        return code

    def step(self, ask: Ask, at: Span) -> str:
        span = next(outer for outer in at.lineage() if outer in self._steps)
        state, run = self._state, span.run
        assert run is not None and span.parent is not None
        ours, cpu_before_s = self._doing.pop(span)
        if ours:
            ours.to_s = ask.at_s
        else:
            run.cpu_s += ask.children_cpu_s - cpu_before_s
        span.overhead_s += state.ping_s
        try:
            step = self._steps[span].send(int(ask.words[0]))
        except StopIteration as end:
            del self._steps[span]
            span.to_s, state.charged, run.status = ask.at_s, span.parent, end.value
            span.shortened_ns = span.shortened_ns or span.parent.shortened_ns
            span.parent.overhead_s -= state.ping_s  # Half of each of its two asks is the command's.
            return f"__fr_at={span.parent.id}; return {end.value}"
        # A fan-out's time comes from its tasks alone, so nothing within it needs taking off.
        state.charged = None if any(child.fan_out for child in span.children) else span
        span.overhead_s -= state.ping_s
        return self._take(span, ask, step)

    def _take(self, span: Span, ask: Ask, step: Step) -> str:
        now = replace(ask, at_s=time.monotonic())
        ours = self._state.open("overhead", span.site, span, now) if step.is_ours else None
        self._doing[span] = ours, ask.children_cpu_s
        return f"__fr_at={span.id}; {step.code}"

    def _describe(self, span: Span, ask: Ask, words: list[str]) -> Run:
        state, view = self._state, self._state.view
        cwd = view.cwd(ask.pid)
        if words[0] == "eval":
            with suppress(ValueError):
                words = shlex.split(" ".join(words[1:])) or words
        stdin, stdout = view.stream(ask.pid, 8), view.stream(ask.pid, 9)
        names = [word.rpartition("=")[2] for word in words[1:MOST_INPUTS] if len(word) < 4096]
        paths = [os.path.normpath(os.path.join(cwd, name)) for name in names if name]
        paths += [stdin.path] if stdin and stdin.path else []
        paths += state.orders.unnamed.get(span.site.key, ())
        inputs = {path: size for path in paths if (size := view.file_bytes(path))}
        span.prints_data = state.is_data(stdout)
        if stdout and stdout.path and stdout.appends:
            self._loops.note_append(span, stdout.path, stdout.size_bytes)
        return Run(
            words=words,
            cwd=cwd,
            inputs=inputs,
            unshortened=[path for path in inputs if self._is_unshortened(path, span)],
            stdin=stdin and stdin.path,
            stdout=stdout and stdout.path,
            suspect=state.distorted,
            input_share=min((self._partial.get(path, 1.0) for path in inputs), default=1.0),
        )

    def _is_unshortened(self, path: str, span: Span) -> bool:
        if not format_of(path) or path in self._state.shortener.whole_bytes:
            return False
        status = self._state.view.status(path)
        return not (span.shortened_ns and status and status.st_ctime_ns >= span.shortened_ns)

    def _work(self, span: Span, ask: Ask, *, alone: bool) -> Steps:
        run, view = span.run, self._state.view
        assert run is not None
        if span.site.chore or ask.words[1] == "eval":
            return (yield from self._program(span, run, "", ""))
        start = commands.program_index(run.words)
        prefix, words = run.words[:start], run.words[start:]
        path = view.locate(words[0], run.cwd, ask.search)
        first_line = view.first_line(path) if path else ""
        # A tool on the PATH is one program, even where a script starts it.
        is_own = "/" in words[0] or words[0].endswith(".sh")
        if call := commands.shell_call(words, first_line if is_own else ""):
            if "/" not in words[0] and call.path == words[0]:
                call = replace(call, path=path)
            with suppress(Unreadable):
                return (yield from self._script(span, run, prefix, call))
        if commands.is_launcher(words) and not alone:
            return (yield from self._launcher(span, run, ask, prefix, words))
        return (yield from self._program(span, run, "" if alone else path or words[0], first_line))

    def _script(self, span: Span, run: Run, prefix: list[str], call: commands.ShellCall) -> Steps:
        state = self._state
        text = os.fsencode(call.code or "")
        if call.path:
            text = untrusted.source(state.view.outside(os.path.join(run.cwd, call.path)))
        if not text or b"\0" in text:
            raise Unreadable("it is no script")
        try:
            copy, state.script_sites[span] = state.shared.scripts.copy(text, call.path, span.site)
        except Unreadable as error:
            run.unreadable = str(error)
            raise
        run.is_program = False
        words = state.shared.scripts.command(call, copy, state.channel.folder, span.id)
        return (yield Step(quote(*prefix, *words)))

    def _launcher(
        self, span: Span, run: Run, ask: Ask, prefix: list[str], words: list[str]
    ) -> Steps:
        state = self._state
        run.is_program = False
        call = Call(
            prefix=prefix, words=words, channel=state.channel, overheads_s=state.shared.overheads_s
        )
        try:
            listing = yield from LISTERS[os.path.basename(words[0])](call)
            if len(listing.tasks) > MOST_TASKS:
                raise Unreadable(f"it has over {MOST_TASKS:,} tasks")
        except Unreadable as error:
            run.unreadable = str(error)
            return (yield Step(_AS_IT_IS + (f" <{quote(call.stdin)}" if call.stdin else "")))
        if not listing.tasks:
            return (yield Step(_AS_IT_IS + (f" <{quote(call.stdin)}" if call.stdin else "")))
        for step in self._loops.launch(span, ask, listing):  # noqa: UP028 (it takes no status)
            yield step
        tasks = (task for child in span.children for task in child.children if task.kind == "task")
        failed = any(c.run and c.run.status for task in tasks for c in task.children)
        return int(failed and words[0] != "find")

    def _program(self, span: Span, run: Run, path: str, first_line: str) -> Steps:
        """`path` is the program's file; none where it is to run with no guest."""
        state = self._state
        code = _AS_IT_IS if span.site.chore else (yield from self._shorten(span, run))
        # What a script reads of a stage's output must be whole, and so must a pipe's data.
        if path and not span.site.feeds and not (span.prints_data and _pipes(span)):
            code = self._with_guest(span, run, code, path, first_line)
        began_ns = time.time_ns() - CLOCK_GRAIN_NS
        status = yield Step(code)
        state.distorted |= run.pace is not None
        if (state.lacking or state.too_few) and not span.site.chore:
            self._check_inputs(span, run)
        if run.input_share < 1:  # What it made from a part is a part.
            for written in self._written(run, began_ns):
                self._partial.setdefault(written, run.input_share)
        if run.guest and run.guest.has_skipped():
            state.distorted = True
            stage = span.parent.children[-MOST_PIPED:] if span.parent and not run.stdout else []
            filters = (s.run for s in stage if s.run and s.site.pipeline == span.site.pipeline)
            state.lacking |= {
                other.stdout for other in filters if other.stdout and span.prints_data
            }
            if not all(outer.site.is_last for outer in span.lineage()):
                yield from self._lengthen(run, self._shortfall(run, began_ns))
        return 0 if run.pace else status

    def _check_inputs(self, span: Span, run: Run) -> None:
        """Notes where a stage has read what an earlier one left too short, or too few of."""
        state = self._state
        read = set(run.inputs)
        if isinstance(run.guest, PythonGuest):
            read |= run.guest.read_files()
        else:  # It may read all of a folder that it names.
            folders = {os.path.normpath(os.path.join(run.cwd, word)) for word in run.words[1:]}
            read |= {p for p in state.too_few if run.guest or os.path.dirname(p) in folders}
        several = read & state.too_few
        if lacking := read & state.lacking or (several if len(several) > FEW_FILES else None):
            state.gaps.append(
                f"{span.site.where} reads {os.path.basename(min(lacking))}, from a stage that made "
                "only a part of its output in the probe"
            )

    def _shorten(self, span: Span, run: Run) -> Generator[Step, int, str]:
        """Returns the code that runs the command."""
        state, shortener = self._state, self._state.shortener
        is_named = span.site.key in state.orders.shortened
        if not is_named and not shortener.whole_bytes:
            return _AS_IT_IS
        paths = [
            path
            for path in data_files(run.inputs, state.view, least_bytes=1)
            if path in run.unshortened and (is_named or shortener.is_like_others(path))
        ]
        if paths or run.inputs.keys() & shortener.whole_bytes.keys():
            mark_shortened(span, time.time_ns())
            state.distorted = run.suspect = True
        if paths:
            in_task = any(outer.kind == "task" for outer in span.lineage())
            code, results = shortener.order(paths, in_task=in_task)
            if (yield Step(code, is_ours=True)):
                return "false"
            shortener.take(results)
            run.unshortened = []
        code = _AS_IT_IS
        if run.inputs.keys() & shortener.copies.keys():
            moved = (os.path.normpath(os.path.join(run.cwd, word)) for word in run.words)
            code = quote(*map(shortener.copies.get, moved, run.words))
        if run.stdin in shortener.whole_bytes:  # The whole file is open already.
            code += f" <{quote(shortener.copies.get(run.stdin, run.stdin))}"
        return code

    def _with_guest(self, span: Span, run: Run, code: str, path: str, first_line: str) -> str:
        state, probe = self._state, self._state.shared.probe
        start = commands.program_index(run.words)
        prefix, words = run.words[:start], run.words[start:]
        allowance_s, most_s = self._loops.time_for(span)
        in_task = any(outer.kind == "task" for outer in span.lineage())
        deadline_s = time.monotonic() + most_s if in_task else probe.deadline_s
        folder = probe.sandbox.channel / f"stage-{probe.runs}-{span.id}"
        if (call := r_call(words, path, first_line, run.stdin)) and code == _AS_IT_IS:
            allowance_s = max(allowance_s, state.allowances.sampling_s / 3)
            run.guest = RGuest(folder, run.cwd, allowance_s=allowance_s, deadline_s=deadline_s)
            return run.guest.command(prefix, call)
        # A wrapper script, such as pyenv's for a tool, may start a Python.
        if commands.may_run_python(words, first_line) or first_line.endswith("sh"):
            orders = state.orders.guests.get(span.site.key, GuestConfig())
            run.guest = PythonGuest(probe, folder, orders, deadline_s)
            # Python can't be entered while it reads its program from standard input.
            if "<<" in span.site.source and (inline := commands.inline_python(words)):
                code = f'{quote(*prefix, *inline[0])} -c "$(cat)" {quote(*inline[1])}'
            return f"({run.guest.code}; {code})"
        return code

    def _shortfall(self, run: Run, began_ns: int) -> Shortfall:
        if isinstance(run.guest, PythonGuest):
            return run.guest.shortfall()
        if isinstance(run.guest, RGuest) and run.guest.left_files_short():
            written = set(self._written(run, began_ns))
            self._state.lacking |= written if len(written) <= FEW_FILES else set()
            return Shortfall(1.0, set(), written)
        return Shortfall(1.0, set(), set())

    def _written(self, run: Run, since_ns: int) -> Iterator[str]:
        named = (os.path.normpath(os.path.join(run.cwd, word)) for word in run.words[1:])
        folders = {run.cwd, *(f for path in named for f in (path, os.path.dirname(path)))}
        return self._state.view.changed_files(folders, since_ns)

    def _lengthen(self, run: Run, shortfall: Shortfall) -> Generator[Step, int, None]:
        """Repeat the records that a stage wrote, for those that it skipped."""
        state, (times, grown, made) = self._state, shortfall
        appends = []
        for path in grown | ({run.stdout} if run.stdout else set()):
            size_bytes = state.view.file_bytes(path) or 0
            is_text = format_of(path) or path.endswith((".txt", ".log", ".out", ".bed"))
            if is_text and times > 1 and 0 < size_bytes * times < MOST_REPEATED_BYTES:
                appends.append((path, None, times - 1))
            elif size_bytes * times > SMALL_BYTES:
                state.lacking.add(path)
        state.too_few |= made
        if appends:
            yield Step(helper_code(state.channel, "stand-in", {"appends": appends}), is_ours=True)


def _pipes(span: Span) -> bool:
    """True for a stage whose output another command does real work on."""
    after = [part.split()[:1] for part in span.site.source.split("|")[1:]]
    is_last = after[-1:] == [list(span.site.words[:1])]
    return not is_last and any(words and words[0] not in _LIGHT_FILTERS for words in after)
