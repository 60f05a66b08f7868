"""Run a shell job once, and answer what its rewritten scripts ask."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from statistics import median

from forerun.estimators.probing import untrusted
from forerun.estimators.shell.channel import Ask, Channel, quote
from forerun.estimators.shell.commands import Unreadable, sets_up
from forerun.estimators.shell.loops import Loops
from forerun.estimators.shell.orders import Orders
from forerun.estimators.shell.running import Commands
from forerun.estimators.shell.script import Site
from forerun.estimators.shell.spans import Span
from forerun.estimators.shell.stages import StageWatch, TooLong
from forerun.estimators.shell.state import Shared, TrialState
from forerun.sandbox.session import Outcome

LOOK_S = 0.05
TELL_S = 0.5
_PINGS = 9


@dataclass(frozen=True, kw_only=True)
class Trial:
    orders: Orders
    root: Span
    outcome: Outcome
    started_s: float
    share: float  # of the shortened inputs, as it came out
    too_long: TooLong | None
    distorted: bool
    made_copies: bool
    gaps: list[str]  # what later stages lacked
    stopped_loops: frozenset[str]  # that came to a `break` after skipping tasks
    script_sites: dict[Span, list[Site]]  # of each script that was started

    @property
    def commands(self) -> list[Span]:
        return [span for span in self.root.walk() if span.run]


def run_trial(shared: Shared, orders: Orders) -> Trial:
    probe = shared.probe
    probe.runs += 1
    workload = probe.workload.at(probe.workload.knobs)
    with closing(Channel(probe.sandbox.channel / f"shell-{probe.runs}")) as channel:
        # Dash would drop the functions that Bash has exported, such as `module`.
        shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
        pings = "__fr_do ping; " * _PINGS
        code = f'{shared.scripts.preamble(channel.folder, 0)}; {pings}__fr_run 0 "$@"'
        env = dict(workload.env)
        if start_up := env.pop("BASH_ENV", None):  # It is for the job's shell, not for this one.
            code = f"export BASH_ENV={quote(start_up)}; {code}"
        job = probe.sandbox.start(
            replace(workload, command=(shell, "-c", code, "sh", *workload.command), env=env),
            timeout_s=max(probe.left_s, 0.1),
        )
        state = TrialState(shared, orders, job, channel)
        with closing(state.view):
            too_long = _Conductor(state).conduct()
        outcome = job.finish()
    probe.distorted |= state.distorted
    return Trial(
        orders=orders,
        root=state.spans[0],
        outcome=outcome,
        started_s=job.started_at_s,
        share=state.shortener.share,
        too_long=too_long,
        distorted=state.distorted,
        made_copies=state.made_copies,
        gaps=state.gaps,
        stopped_loops=frozenset(state.stopped_loops),
        script_sites=state.script_sites,
    )


class _Conductor:
    """A handler returns the code for the asker to run, or None to be asked again later."""

    def __init__(self, state: TrialState) -> None:
        self._state = state
        self._stages = StageWatch(
            state.job, state.view, state.shared.probe.workload, state.orders, state.allowances
        )
        loops = Loops(state)
        self._commands = Commands(state, loops, self._stages.partial)
        self._pings_s: list[float] = []
        self._replied_s = state.job.started_at_s
        self._handlers: dict[str, Callable[[Ask, Span], str | None]] = {
            "ping": self._ping,
            "source": self._source,
            "background": self._background,
            "close": self._close,
            "waited": self._waited,
            "run": self._commands.run,
            "alone": self._commands.run,
            "made": loops.made,
            "step": self._commands.step,
            "for": loops.begin_for,
            "numbers": loops.begin_numbers,
            "lines": loops.await_lines,
            "listed": loops.begin_lines,
            "next": loops.next,
            "end": loops.end,
        }

    def conduct(self) -> TooLong | None:
        job, held = self._state.job, list[Ask]()
        looked_s = told_s = time.monotonic()
        while not job.wait(0):
            asks, held = [*self._state.channel.receive(LOOK_S / 2), *held], []
            held += [ask for ask in asks if not self._answer(ask)]
            if (now_s := time.monotonic()) > looked_s + LOOK_S:
                looked_s, running = now_s, self._commands.programs()
                # Looking takes a while, and a short command would be charged with the wait.
                if too_long := self._stages.look([s for s in running if now_s > s.from_s + 0.02]):
                    return too_long
                if now_s > told_s + TELL_S and running and (sample := job.latest()):
                    told_s = now_s
                    self._state.shared.probe.tell(
                        f"timing {running[-1].site.where}",
                        covered_s=now_s - job.started_at_s,
                        ram_bytes=sample.ram_bytes,
                    )
        return None

    def _answer(self, ask: Ask) -> bool:
        state = self._state
        if ask.verb not in self._handlers or not 0 <= ask.span < len(state.spans):
            state.channel.reply(ask.pid, "")
            return True
        state.charged = span = state.spans[ask.span]
        if (code := self._handlers[ask.verb](ask, span)) is None:
            return False
        self._replied_s = time.monotonic()
        state.channel.reply(ask.pid, code)
        if state.starting:  # It starts when the asker hears so.
            state.starting.from_s, state.starting = self._replied_s, None
        if state.charged:
            state.charged.overhead_s += self._replied_s - ask.at_s + state.ping_s
        return True

    def _ping(self, ask: Ask, root: Span) -> str:
        """Times a round trip, to take it off what the commands seem to cost."""
        self._pings_s.append(ask.at_s - self._replied_s)
        self._state.ping_s = median(self._pings_s)
        self._state.charged, self._state.starting, root.pid = None, root, ask.pid
        return ""

    def _source(self, ask: Ask, span: Span) -> str:
        view, name = self._state.view, "".join(ask.words[:1])
        path = os.path.join(view.cwd(ask.pid), name)
        text = untrusted.source(view.outside(path))
        if text and not sets_up(path):
            with suppress(Unreadable):
                name = str(self._state.shared.scripts.copy(text, name, span.site)[0])
        return f"printf %s {quote(name)}"

    def _background(self, ask: Ask, span: Span) -> str:
        job = self._state.open("background", self._state.site(ask), span, ask)
        self._state.charged = job
        return f"__fr_at={job.id}"

    def _close(self, ask: Ask, span: Span) -> str:
        if job := next((s for s in span.lineage() if s.kind == "background"), None):
            job.to_s = ask.at_s
        self._state.charged = None
        return ""

    def _waited(self, ask: Ask, span: Span) -> str:
        self._state.open("wait", span.site, span, ask).to_s = ask.at_s
        self._state.charged = None
        return ""
