"""What the parts of a trial share."""

import os
from dataclasses import dataclass, field

from forerun.estimators.probing.context import Probe
from forerun.estimators.shell.channel import Ask, Channel
from forerun.estimators.shell.orders import Allowances, Orders
from forerun.estimators.shell.script import Site
from forerun.estimators.shell.scripts import Scripts
from forerun.estimators.shell.shortening import Shortener
from forerun.estimators.shell.spans import Kind, Span
from forerun.estimators.shell.view import Stream, View
from forerun.sandbox.session import Job


@dataclass(frozen=True, kw_only=True)
class Shared:
    """Among all the trials of one probe."""

    probe: Probe
    scripts: Scripts  # its first site is the job's own command
    cores: float
    overheads_s: dict[str, tuple[float, float]] = field(default_factory=dict)


class TrialState:
    def __init__(self, shared: Shared, orders: Orders, job: Job, channel: Channel) -> None:
        self.shared, self.orders, self.job, self.channel = shared, orders, job, channel
        self.allowances = Allowances(shared.probe.policy.budget_s)
        self.view = View(job, str(shared.probe.sandbox.channel))
        self.shortener = Shortener(orders.share, channel, self.view)
        site = shared.scripts.sites[0]
        self.spans = [
            Span(id=0, kind="job", site=site, parent=None, pid=0, from_s=job.started_at_s)
        ]
        self.script_sites: dict[Span, list[Site]] = {}
        self._job_output: tuple[int, int] | None = None
        self.ping_s = 0.0
        self.distorted = False  # work has been left out
        self.made_copies = False
        self.lacking: set[str] = set()  # files that are too short, and can't be made up
        self.too_few: set[str] = set()  # files of which there should be more
        self.gaps: list[str] = []
        self.stopped_loops: set[str] = set()  # that came to a `break` after skipping tasks
        # Set while an ask is handled:
        self.charged: Span | None = None  # the span in whose time the ask falls
        self.starting: Span | None = None  # the span that the reply starts

    def site(self, ask: Ask) -> Site:
        sites, number = self.shared.scripts.sites, "".join(ask.words[:1])
        return sites[int(number)] if number.isdecimal() and int(number) < len(sites) else sites[0]

    def open(self, kind: Kind, site: Site, parent: Span, ask: Ask) -> Span:
        span = Span(
            id=len(self.spans),
            kind=kind,
            site=site,
            parent=parent,
            pid=ask.pid,
            from_s=ask.at_s,
            shortened_ns=parent.shortened_ns,
        )
        self.spans.append(span)
        parent.children.append(span)
        return span

    def is_data(self, stdout: Stream | None) -> bool:
        """False for the job's own standard output, which its first command has."""
        if stdout is None:
            return False
        self._job_output = self._job_output or stdout.identity
        return stdout.identity != self._job_output

    def whole_bytes(self, path: str) -> int | None:
        """A file's size before any shortening."""
        path = os.path.normpath(path)
        return self.shortener.whole_bytes.get(path) or self.view.size_bytes(path)


def mark_shortened(span: Span, at_ns: int) -> None:
    """What follows it may work on shortened data. Other tasks of its loop don't."""
    for outer in span.lineage():
        outer.shortened_ns = outer.shortened_ns or at_ns
        if outer.kind == "task":
            return
