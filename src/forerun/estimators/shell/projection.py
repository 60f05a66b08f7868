"""What the whole job would cost, worked out from the tree of a trial's spans. Pure."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median

from forerun.domain.estimates import DRIFT, Z_90, stretched
from forerun.domain.forecast import Phase
from forerun.domain.measurement import Sample
from forerun.estimators.probing.cpu_curve import Stretch
from forerun.estimators.progress.forecast import reach_s
from forerun.estimators.shell.cost import Cost, merged, phase_of, scaled
from forerun.estimators.shell.replay import Work, most_together, replay
from forerun.estimators.shell.scaling import Law, Use
from forerun.estimators.shell.spans import Group, Span

MOST_REPLAYED = 20_000  # Of more tasks than this, every so many stand for the rest.


def real_use(span: Span) -> Use:
    """Of a program, on the inputs that it had, and as if it had run to its end."""
    run = span.run
    assert run is not None
    ours_s = sum(child.end_s - child.from_s for child in span.children if child.kind == "overhead")
    wall_s = max(span.end_s - span.from_s - ours_s - span.overhead_s, 0.0)
    if run.inner and not run.pace:
        wall_s = run.inner.wall_s.value or run.inner.wall_s.low
        cpu_s = run.cpu_s * wall_s / max(run.inner.evidence.observed_s, 1e-3)
        if run.inner.cpu_cores and run.was_alone:
            cpu_s = (run.inner.cpu_cores.value or 0) * wall_s
        return Use(wall_s, cpu_s, run.ram_bytes + run.unseen_bytes)
    if run.pace:
        whole_s = (
            run.pace.to_s - span.from_s - ours_s + run.pace.left_s + span.end_s - run.pace.to_s
        )
        return Use(
            whole_s, run.cpu_s * whole_s / max(wall_s, 1e-3), run.ram_bytes + run.unseen_bytes
        )
    return Use(wall_s, run.cpu_s, run.ram_bytes)


def window(samples: Sequence[Sample], from_s: float, to_s: float) -> Sequence[Sample]:
    start = bisect_left(samples, from_s, key=lambda sample: sample.at_s)
    return samples[start : bisect_right(samples, to_s, key=lambda sample: sample.at_s)]


class Projection:
    def __init__(self, laws: Mapping[str, Law], cores: float) -> None:
        self._laws, self._cores = laws, cores
        self.by_span: dict[Span, Cost] = {}

    def of_job(self, root: Span) -> Cost:
        return self._sequence(root, joins=True)

    def _of(self, span: Span) -> Cost:
        if span.kind == "fan-out":
            cost = self._fan_out(span)
        elif span.is_program:
            cost = self._program(span)
        else:
            cost = self._sequence(span, joins=span.kind == "background")
            only = [child.kind for child in span.children if child.kind != "overhead"] == [
                "fan-out"
            ]
            if span.kind in ("command", "loop") and not only and not cost.detached:
                cost.phases = {span.site.key: phase_of(span, cost, cost.phases.values())}
        self.by_span[span] = cost
        return cost

    def _program(self, span: Span) -> Cost:
        run, seen = span.run, real_use(span)
        assert run is not None
        law = self._laws.get(span.site.key) if span.shortened_ns else None
        use = law.whole(seen) if law else seen
        under_s = over_s = (use.wall_s - seen.wall_s) * (law.error if law else 0)
        most_bytes = use.ram_bytes + (law.unseen_bytes if law else 0)
        over_s += law.unseen_s if law else 0
        if run.pace:
            under_s = over_s = reach_s(run.pace)
        elif run.inner and run.inner.wall_s.value and run.inner.wall_s.high:
            inner, times = run.inner.wall_s, use.wall_s / max(seen.wall_s, 1e-9)
            below_s, above_s = _own_reach_s(inner.low, seen.wall_s, run.inner.wall_s.high)
            under_s, over_s = (
                math.hypot(under_s, below_s * times),
                math.hypot(over_s, above_s * times),
            )
        if run.input_share < 1:  # Its fixed cost is not known, so all of it is scaled.
            under_s += use.wall_s * (1 / run.input_share - 1) * (0.1 if run.pace else 0.6)
            most_bytes /= 1 if run.pace else run.input_share
            use = Use(use.wall_s / run.input_share, use.cpu_s / run.input_share, use.ram_bytes)
        real_s = max(span.end_s - span.from_s, 1e-6)
        cost = Cost(
            wall_s=use.wall_s,
            cpu_s=use.cpu_s,
            under_s=under_s,
            over_s=over_s,
            ram_bytes=use.ram_bytes,
            most_bytes=most_bytes,
            grown_bytes=max(use.ram_bytes - run.ram_bytes, 0),
            stretches=[Stretch(span.from_s, span.end_s, max(use.wall_s / real_s, 1))],
        )
        parts = run.inner.phases if run.inner and not run.pace else ()
        ratio = use.wall_s / max(sum(part.wall_s for part in parts), 1e-9)
        parts = tuple(replace(stretched(p, ratio), each=None, sets_peak=False) for p in parts)
        cost.phases = {span.site.key: phase_of(span, cost, parts if len(parts) > 1 else ())}
        return cost

    def _sequence(self, span: Span, *, joins: bool = False) -> Cost:
        """Its children one after another, with the shell's own time between them."""
        total, heard_s, owed_s = Cost(), span.from_s, span.overhead_s
        running: list[tuple[float, Cost, Span]] = []
        for stage in _stages(span.children):
            first = stage[0]
            gap_s = max(first.from_s - heard_s, 0)
            paid_s = min(gap_s, owed_s)
            owed_s -= paid_s
            if first.kind == "wait":  # The gap was the wait itself.
                self._join(total, running, by_s=first.from_s)
            else:
                total.wall_s += gap_s - paid_s
            heard_s = max(heard_s, first.from_s)
            if first.kind == "background":
                running.append((total.wall_s, self._of(first), first))
                total.hold([cost for _, cost, _ in running])
                continue
            heard_s = max(heard_s, *(member.end_s for member in stage))
            if first.kind not in ("wait", "overhead"):
                cost = self._together(stage)
                running += [(total.wall_s + at_s, job, first) for at_s, job in cost.detached]
                beside = [job for at_s, job, _ in running if at_s + job.wall_s > total.wall_s]
                total.hold([cost, *beside])
                total.wall_s += cost.wall_s
                total.count(cost)
        total.wall_s += max(span.end_s - heard_s - owed_s, 0)
        if joins:
            self._join(total, running, by_s=span.end_s)
            total.hold([cost for _, cost, _ in running])
        else:
            total.detached = [(at_s, cost) for at_s, cost, _ in running]
        if span.cpu_s is not None:
            total.cpu_s = span.cpu_s
        return total

    def _join(self, total: Cost, running: list[tuple[float, Cost, Span]], by_s: float) -> None:
        """Waits for the background jobs that had really ended by then."""
        ended = [job for job in running if (job[2].to_s or math.inf) <= by_s]
        if not ended:
            return
        running[:] = [job for job in running if job not in ended]
        start_s = min(at_s for at_s, _, _ in ended)
        costs = [cost for _, cost, _ in ended]
        works = [Work(cost.wall_s, cost.cpu_s, 0) for cost in costs]
        end_s = max(
            start_s + replay(works, 0, self._cores).wall_s,
            *(at_s + cost.wall_s for at_s, cost, _ in ended),
        )
        waited_s = max(end_s - total.wall_s, 0)
        ratio = waited_s / max(sum(cost.wall_s for cost in costs), 1e-9)
        total.wall_s += waited_s
        total.hold(costs)
        total.count(
            Cost(
                cpu_s=sum(cost.cpu_s for cost in costs),
                under_s=ratio * sum(cost.under_s for cost in costs),
                over_s=ratio * sum(cost.over_s for cost in costs),
                peak_cores=max(cost.peak_cores for cost in costs),
                phases=scaled(merged(cost.phases for cost in costs), ratio),
                stretches=[stretch for cost in costs for stretch in cost.stretches],
            )
        )

    def _together(self, stage: list[Span]) -> Cost:
        """A pipeline takes as long as its slowest command, and the memory of all."""
        costs = [self._of(span) for span in stage]
        if len(costs) == 1:
            return costs[0]
        ends_s = [s.from_s - stage[0].from_s + c.wall_s for s, c in zip(stage, costs, strict=True)]
        # A command that reads a sampled loop's output waited only for the sample.
        slowest = costs[ends_s.index(max(ends_s))]
        total = Cost(wall_s=max(ends_s))
        for span, cost in zip(stage, costs, strict=True):
            total.count(cost, timed=cost is slowest)
            total.detached += cost.detached
            if cost is not slowest and not all(s.is_program for s in stage) and span is stage[-1]:
                total.wall_s += max(span.end_s - max(s.end_s for s in stage[:-1]), 0)
        total.wall_s = max(total.wall_s, total.cpu_s / self._cores)
        total.hold(costs)
        total.phases = {
            key: replace(phase, ram_bytes=round(total.ram_bytes))
            for key, phase in scaled(total.phases, total.wall_s / max(slowest.wall_s, 1e-9)).items()
        }
        return total

    def _fan_out(self, span: Span) -> Cost:
        fan_out, site = span.fan_out, span.site
        assert fan_out is not None
        listing = fan_out.listing
        groups = [group for group in fan_out.groups if _finished(group)]
        works = [Work(0, 0, 0, task.threads, task.needs) for task in listing.tasks]
        most_bytes, total, busy_s = [0.0] * len(works), Cost(), {}
        samples: dict[Group, dict[int, Cost]] = {}
        slots, lag_s = _own_limit(span) if site.backgrounds else (listing.slots, 0.0)
        for group in groups:
            samples[group] = ran = {
                i: self._task(s, listing.launch_s) for i, s in _finished(group).items()
            }
            reported = _reported(group, ran)
            columns = [
                group.sampler.fill({index: getattr(cost, name) for index, cost in known.items()})
                for name, known in (
                    ("wall_s", ran),
                    ("cpu_s", ran),
                    ("ram_bytes", reported),
                    ("most_bytes", reported),
                )
            ]
            dispatch_s = self._dispatch_s(group) if site.backgrounds else listing.dispatch_s
            for member, wall_s, cpu_s, ram_bytes, most in zip(group.members, *columns, strict=True):
                cpu_s += listing.dispatch_s
                works[member] = works[member]._replace(
                    wall_s=wall_s + lag_s, cpu_s=cpu_s, ram_bytes=ram_bytes, dispatch_s=dispatch_s
                )
                most_bytes[member] = most
            for index, cost in ran.items() if listing.shares_slots else ():
                member = group.members[index]
                threads = max(round(cost.slot_s / max(cost.wall_s, 1e-9)), 1)
                works[member] = works[member]._replace(threads=threads)
            busy_s[group] = sum(columns[0]) + dispatch_s * len(group.members)
        step = 1 if listing.has_rules or not slots else max(len(works) // MOST_REPLAYED, 1)
        # A slot stands idle while the launcher readies its task, and about half of that work
        # can't overlap with the same for other slots.
        if listing.dispatch_s:
            works = [
                w._replace(wall_s=w.wall_s + w.dispatch_s, dispatch_s=w.dispatch_s / 2)
                for w in works
            ]
        played = replay(
            works[::step], slots, self._cores, batches=site.throttles and site.in_batches
        )
        wall_s = played.wall_s
        if step > 1:
            wall_s *= sum(w.wall_s for w in works) / max(sum(w.wall_s for w in works[::step]), 1e-9)
        ratio = wall_s / max(sum(busy_s.values()), 1e-9)
        parts: dict[str, Phase] = {}
        for group, ran in samples.items():
            part = self._group(span, group, ran, busy_s[group] * ratio)
            total.count(part)
            parts = total.phases
        total.wall_s = (
            wall_s + listing.start_s + max(fan_out.listed_s - span.from_s - span.overhead_s, 0)
        )
        total.cpu_s = sum(work.cpu_s for work in works)
        total.slot_s = sum(work.wall_s * work.threads for work in works) * listing.shares_slots
        total.ram_bytes = max(played.ram_bytes, *(work.ram_bytes for work in works))
        total.most_bytes = most_together(most_bytes, [work.threads for work in works], slots)
        costs = [cost for ran in samples.values() for cost in ran.values()]
        if largest := max(costs, key=lambda cost: cost.ram_bytes, default=None):
            total.grown_bytes = total.ram_bytes * largest.grown_bytes / max(largest.ram_bytes, 1)
        # A launcher is gone while its tasks are timed, but stays beside them in the real job.
        if not site.is_loop and span.parent and span.parent.run:
            total.ram_bytes += span.parent.run.ram_bytes
            total.most_bytes += span.parent.run.ram_bytes
        total.peak_cores = max(total.peak_cores, played.peak_cores)
        total.phases = {
            site.key: replace(phase_of(span, total, parts.values()), iterations=len(works))
        }
        if site.backgrounds and not site.throttles:
            return Cost(detached=[(0.0, total)])
        return total

    def _task(self, span: Span, launch_s: float) -> Cost:
        """With the background jobs that it starts."""
        cost = self._of(span)
        if span.site.backgrounds and cost.detached:
            jobs = Cost()
            self._join(jobs, [(0.0, job, span) for _, job in cost.detached], by_s=math.inf)
            return jobs
        if span.site.backgrounds:  # A job that ended while the loop waited, as the last of a batch.
            jobs, started = Cost(), [s for s in span.walk() if s.kind == "background"]
            self._join(jobs, [(0.0, self.by_span[s], s) for s in started], by_s=math.inf)
            return jobs
        if span.is_relaunched and cost.wall_s:
            ratio = max(cost.wall_s - launch_s, 0) / cost.wall_s
            cost.wall_s, cost.cpu_s = cost.wall_s * ratio, cost.cpu_s * ratio
        return cost

    def _dispatch_s(self, group: Group) -> float:
        """What a loop spends on starting a background job, without its waits for a free slot."""
        delays_s = [
            job.from_s - task.from_s
            for task in group.spans.values()
            for job in [s for s in task.walk() if s.kind == "background"][:1]
        ]
        if not delays_s:
            return 0.0
        return (
            min(delays_s) if next(iter(group.spans.values())).site.throttles else median(delays_s)
        )

    def _group(self, span: Span, group: Group, ran: dict[int, Cost], wall_s: float) -> Cost:
        """Its range and its phases, where it has `wall_s` of the fan-out's time."""
        count, costs = len(group.members), list(ran.values())
        seen_s = max(sum(cost.wall_s for cost in costs), 1e-9)
        known = {index: cost.wall_s for index, cost in ran.items()}
        unknown = 1 - seen_s / max(sum(group.sampler.fill(known)), 1e-9)
        error = Z_90 * group.sampler.error(known) * max(unknown, 0) if len(ran) < count else 0.0
        told = _reported(group, ran).values()
        ratio = wall_s / max(sum(cost.wall_s for cost in told), 1e-9)
        phases = scaled(merged(cost.phases for cost in told), ratio, count / len(told))
        if len(phases) == 1 and not span.site.is_loop:  # The task's own command adds nothing.
            only = next(iter(phases.values()))
            phases = (
                {str(n): part for n, part in enumerate(only.parts)} if len(only.parts) > 1 else {}
            )
        if group.name:
            ram_bytes = round(max(cost.ram_bytes for cost in costs))
            rule = Phase(where=group.name, iterations=count, wall_s=wall_s, ram_bytes=ram_bytes)
            phases = {group.name: replace(rule, parts=tuple(phases.values()))}
        tasks = group.spans.values()
        from_s, to_s = min(t.from_s for t in tasks), max(s.end_s for t in tasks for s in t.walk())
        return Cost(
            under_s=wall_s * math.hypot(error, sum(cost.under_s for cost in costs) / seen_s),
            over_s=wall_s * math.hypot(error, sum(cost.over_s for cost in costs) / seen_s),
            peak_cores=max(cost.peak_cores for cost in costs),
            phases=phases,
            stretches=[Stretch(from_s, to_s, max(wall_s / max(to_s - from_s, 1e-6), 1))],
        )


def _finished(group: Group) -> dict[int, Span]:
    return {index: span for index, span in group.spans.items() if span.to_s is not None}


def _reported(group: Group, ran: dict[int, Cost]) -> dict[int, Cost]:
    """The tasks whose commands were seen one by one, as those of tiny tasks soon are not."""
    return {index: cost for index, cost in ran.items() if group.spans[index].children} or ran


def _own_limit(span: Span) -> tuple[int, float]:
    """How many background jobs a loop lets run at once, and how long it leaves a slot idle."""
    assert span.fan_out is not None
    if not span.site.throttles:
        return 0, 0.0
    group = span.fan_out.groups[0]
    tasks = list(group.spans.values())[: group.in_order or None]
    jobs = [
        found for task in tasks if (found := [s for s in task.walk() if s.kind == "background"])
    ]
    starts_s = sorted(found[0].from_s for found in jobs)
    ends_s = sorted(max(job.end_s for job in found) for found in jobs)
    slots = max((n + 1 - bisect_right(ends_s, at_s) for n, at_s in enumerate(starts_s)), default=1)
    lags_s = [start_s - end_s for start_s, end_s in zip(starts_s[slots:], ends_s, strict=False)]
    return max(slots, 1), fmean(lags_s) if lags_s and not span.site.in_batches else 0.0


def _stages(children: list[Span]) -> list[list[Span]]:
    """In order of their start. Those that overlap in the foreground are one pipeline."""
    stages: list[list[Span]] = []
    last: list[Span] = []
    for child in sorted(children, key=lambda span: span.from_s):
        if child.kind in ("background", "wait"):
            stages.append([child])
        elif (
            last and child.from_s < max(span.end_s for span in last) and last[0].kind != "overhead"
        ):
            last += [child] if child.kind != "overhead" else []
        else:
            stages.append(last := [child])
    return stages


def _own_reach_s(low_s: float, wall_s: float, high_s: float) -> tuple[float, float]:
    """A finished forecast's range, without the machine's drift, which is added once for the job."""
    drift_s = DRIFT * wall_s
    below_s, above_s = wall_s**2 / max(low_s, 1e-9) - wall_s, high_s - wall_s
    under_s, over_s = (math.sqrt(max(s**2 - drift_s**2, 0)) for s in (below_s, above_s))
    return under_s, over_s
