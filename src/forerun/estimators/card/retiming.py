"""Rewrite a probe's trace as if the job had run on a card. The leap's arithmetic does the rest."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from forerun.domain.measurement import Sample
from forerun.estimators.card.logs import Log
from forerun.estimators.card.speeds import Speed
from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.timeline import tally
from forerun.estimators.leap.trace import LoopRun, ProcessRun
from forerun.standin.timing import Timeline, burst_of


@dataclass
class Course:
    """One process on a card: running totals at the end of each line of its log."""

    at_s: list[float] = field(default_factory=list)
    clock_s: list[float] = field(default_factory=list)  # the job's own
    ahead_s: list[float] = field(default_factory=list)  # of the probe's
    totals: dict[str, list[float]] = field(default_factory=dict)

    def rise(self, totals: list[float], from_s: float, to_s: float) -> float:
        """A line ends wherever the guest reads its clock, so nothing is interpolated."""
        before, after = (totals[max(bisect_right(self.at_s, s) - 1, 0)] for s in (from_s, to_s))
        return after - before


def course_of(log: Log, speed: Speed) -> Course:
    times_s = [speed.kernel_s(kernel) for kernel in log.kernels]
    unfamiliar_s = [
        t * (not speed.is_familiar(k)) for k, t in zip(log.kernels, times_s, strict=True)
    ]
    timeline, course = Timeline(speed.launch_s), Course([log.started_s], [0.0], [0.0])
    strange_s = workers_s = 0.0
    for line in log.lines:
        timeline.add(
            burst_of(line.kernels, log.kernels, times_s)._replace(
                lead_s=line.lead_s * speed.host,
                batch_s=line.batch_s * speed.host,
                waits=line.waits,
                joins=line.joins,
            )
        )
        strange_s += sum(count * unfamiliar_s[index] for index, count in line.kernels.items())
        workers_s += line.batch_s * line.totals.get("workers", 0)
        course.at_s.append(max(line.at_s, course.at_s[-1] + 1e-6))
        course.clock_s.append(timeline.now_s)
        course.ahead_s.append(timeline.now_s - line.real_s)
        for name, total in (
            ("busy_s", timeline.busy_s),
            ("launching_s", timeline.launching_s),
            ("loading_s", timeline.starved_s + line.totals.get("loading_s", 0)),
            ("exchanging_s", timeline.exchanging_s),
            ("unfamiliar_s", strange_s),
            ("workers_s", workers_s),
            ("written_bytes", line.totals.get("written_bytes", 0)),
        ):
            course.totals.setdefault(name, [0.0]).append(total)
    return course


def retimed(attempt: Attempt, courses: dict[float, Course]) -> Attempt:
    """`courses` are by the time at which each process started."""

    def process(run: ProcessRun) -> ProcessRun:
        run = replace(run, children=[process(child) for child in run.children])
        if not (course := courses.get(run.from_s)):
            return run
        loops = [_loop(loop, course) for loop in run.loops]
        return replace(run, loops=loops, own_s=run.own_s - course.ahead_s[-1])

    trace = replace(attempt.trace, roots=[process(root) for root in attempt.trace.roots])
    return replace(attempt, trace=trace)


def _loop(loop: LoopRun, course: Course) -> LoopRun:
    return replace(
        loop,
        own_s=loop.own_s - course.rise(course.ahead_s, loop.from_s, loop.to_s),
        strides=[
            s._replace(net_s=max(course.rise(course.clock_s, s.from_s, s.to_s), 1e-6))
            for s in loop.strides
        ],
        inner=[_loop(inner, course) for inner in loop.inner],
    )


def over_whole_job(attempt: Attempt, at_s: Sequence[float], totals: Sequence[float]) -> float:
    """A running total, carried over the skipped iterations as the leap carries bytes written."""
    none = {"cpu_s": 0, "cpu_wait_s": 0, "ram_bytes": 0, "copy_on_write_bytes": 0}
    samples = [
        Sample(at_s=at + offset_s, written_bytes=round(1e6 * totals[max(n + step, 0)]), **none)
        for n, at in enumerate(at_s)
        for offset_s, step in ((-1e-7, -1), (0.0, 0))  # It rises in steps.
    ]
    ended_s = attempt.started_s + attempt.outcome.measurement.wall_s
    return totals[-1] + max(tally(attempt.trace, samples, ended_s).extra.written_bytes, 0) / 1e6
