"""What stands between a trial and a figure, and how far the figure can be trusted. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from forerun.domain.estimates import WIDE_RATIO
from forerun.domain.notices import LEVELS, Code, Level
from forerun.domain.units import MIB, format_bytes, format_duration
from forerun.estimators.probing.confidence import Doubt, doubt
from forerun.estimators.probing.failures import last_words
from forerun.estimators.progress.programs import Programs
from forerun.estimators.shell.commands import program_name
from forerun.estimators.shell.cost import Cost
from forerun.estimators.shell.sampling import LEAST_SAMPLES
from forerun.estimators.shell.scaling import Law
from forerun.estimators.shell.script import Site
from forerun.estimators.shell.spans import Span
from forerun.estimators.shell.trial import Trial

SLIGHT = 0.05  # of the job's time
FAR_SHARE = 1e-4
MOST_NAMED = 3
# For these, status 1 is an answer. 141 is a writer whose reader had enough.
_ANSWERS_BY_STATUS = {"grep", "egrep", "fgrep", "zgrep", "diff", "cmp", "test", "pgrep", "rg"}
_HARMLESS = (None, 0, 141)


def failed_stage(trial: Trial) -> Span | None:
    """The first program that failed after work had been left out, and never before that."""
    own = {span.site.key for span in own_failures(trial)}
    found = (s for s in _failures(trial) if s.site.key not in own and s.run and s.run.status != 127)
    return next(found, None)


def own_failures(trial: Trial) -> list[Span]:
    """The programs that would fail in the real job too."""
    return [
        span
        for span in _failures(trial)
        if span.run
        and not span.run.suspect
        and not (span.run.guest and span.run.guest.has_skipped())
    ]


def _failures(trial: Trial) -> Iterator[Span]:
    for span in sorted(trial.commands, key=lambda span: span.end_s):
        assert span.run is not None
        status, program = span.run.status, program_name(span.run.words)
        answers = status == 1 and program in _ANSWERS_BY_STATUS
        if span.is_program and not span.site.chore and status not in _HARMLESS and not answers:
            yield span


def name(site: Site) -> str:
    source = site.source if len(site.source) <= 50 else f"{site.source[:47]}..."
    return f"`{source}` ({site.where})" if ":" in site.where else f"`{source}`"


@dataclass(frozen=True, kw_only=True)
class Findings:
    trial: Trial
    earlier: Trial | None  # on a smaller share of the inputs
    laws: Mapping[str, Law]
    total: Cost
    costs: Mapping[Span, Cost]
    budget_s: float

    def doubts(self) -> list[Doubt]:
        found = [*self._bounds(), *self._of_stages(), *self._of_samples(), *self._of_totals()]
        return list({each.notice.code: each for each in reversed(_worst_first(found))}.values())

    @cached_property
    def stoppable(self) -> Span | None:
        """A loop that was forecast to its end, though it has a `break`."""
        for span in self.costs:
            groups = span.fan_out.groups if span.fan_out and span.site.may_stop else ()
            if any(len(group.spans) < len(group.members) for group in groups):
                return span
        return None

    def _bounds(self) -> Iterator[Doubt]:
        trial = self.trial
        if trial.outcome.stopped == "timeout" or trial.too_long:
            yield self._unfinished()
        elif failed := failed_stage(trial):
            assert failed.run is not None
            message = (
                f"{name(failed.site)} failed with status {failed.run.status} on the sampled or "
                f"shortened data that the probe gave it.{self._not_reached()} Measure a whole run "
                f"with `forerun run`. The job's last words: {last_words(trial.outcome.output, 2)}"
            )
            yield doubt(Code.STAGE_FAILED, message)
        elif trial.outcome.measurement.exit_code and not trial.outcome.stopped:
            message = (
                f"The script ended with status {trial.outcome.measurement.exit_code} after work "
                f"was left out.{self._not_reached()} Measure a whole run with `forerun run`."
            )
            yield doubt(Code.STAGE_FAILED, message)
        for site in {s.site for s in trial.root.walk() if s.site.key in trial.stopped_loops}:
            message = f"{name(site)} can't be sampled: {site.unreadable}. Raise --budget."
            yield doubt(Code.UNREADABLE_LOOP, message)
        for gap in trial.gaps[:1]:
            yield doubt(Code.SHORT_FILE, f"{gap}. Measure a whole run with `forerun run`.")
        for span in trial.root.walk():
            if span.fan_out and (reason := span.fan_out.listing.incomplete):
                yield doubt(Code.UNREADABLE_LOOP, f"{name(span.site)} has more to do: {reason}.")
        if self.earlier and (changed := _counts(self.earlier).items() ^ _counts(trial).items()):
            both = _counts(self.earlier).keys() & _counts(trial).keys()
            for (site, _), _ in [pair for pair in changed if pair[0] in both][:1]:
                message = f"The tasks of {name(site)} depend on an input that had to be shortened."
                yield doubt(Code.UNREADABLE_LOOP, message)

    def _unfinished(self) -> Doubt:
        running = [span for span in self.trial.commands if span.run and span.run.status is None]
        lead = f"The budget of {format_duration(self.budget_s)} ran out"
        if not running:
            return doubt(Code.BUDGET_SPENT, f"{lead}.{self._not_reached()} Raise --budget.")
        inner = max(running, key=lambda span: len(list(span.lineage())))
        for span in inner.lineage():
            loop = span.site.within[0] if span.site.within else span.site
            if reason := loop.unreadable or (span.run and span.run.unreadable):
                message = (
                    f"{lead} in {name(loop)}, which can't be sampled: {reason}."
                    f"{self._not_reached()} Raise --budget, or name the job's size with --knob."
                )
                return doubt(Code.UNREADABLE_LOOP, message)
        own = inner.run.inner.warnings if inner.run and inner.run.inner else ()
        if why := next((n.message for n in own if n.code == Code.UNREADABLE_LOOP), None):
            return doubt(Code.UNREADABLE_LOOP, f"{lead}. {why}{self._not_reached()}")
        message = (
            f"{lead} in {name(inner.site)}, which shows no progress to go by and has no input that "
            f"can be shortened.{self._not_reached()} Raise --budget."
        )
        if inner.shortened_ns or not inner.is_program or (inner.run and inner.run.guest):
            message = f"{lead} in {name(inner.site)}.{self._not_reached()} Raise --budget."
        return doubt(Code.BUDGET_SPENT, message)

    def _not_reached(self) -> str:
        """Names the stages after the last that started, in each script and launcher."""
        names: dict[str, None] = {}
        spans = list(self.trial.root.walk())
        started = {span.site.key for span in spans}
        for span in reversed(spans):
            sites = (
                self.trial.script_sites.get(span, []) if span.run and span.run.status != 0 else []
            )
            last = max((n for n, site in enumerate(sites) if site.key in started), default=-1)
            names |= {name(s): None for s in sites[last + 1 :] if s.pipeline and not s.chore}
            if span.fan_out and span.to_s is None:
                rules = {task.rule: None for task in span.fan_out.tasks if task.words}
                names |= {r: None for r in rules if all(g.name != r for g in span.fan_out.groups)}
        more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
        return f" Not reached: {', '.join(list(names)[:MOST_NAMED])}{more}." if names else ""

    def _of_stages(self) -> Iterator[Doubt]:
        for span in [span for span in own_failures(self.trial) if not span.site.is_tested][:1]:
            message = (
                f"{name(span.site)} failed, and the script went on. The forecast is for a job in "
                "which it fails too."
            )
            yield doubt(Code.JOB_FAILED, message, "low")
        for span, cost in self.costs.items():
            if not span.is_program or (run := span.run) is None or run.status is None:
                continue
            stage = name(span.site)
            matters = cost.wall_s * _weight(span) > SLIGHT * self.total.wall_s
            if run.inner and not run.pace:
                for notice in run.inner.warnings:
                    level = "bound" if notice.at_best == "bound" else run.inner.confidence
                    if (matters or level == "bound") and notice.code not in _OF_THE_WHOLE_JOB:
                        yield Doubt(level if notice.at_best != "high" else "high", notice)
            if run.pace and matters:
                lead = f"{stage} was stopped once its pace was read from {run.pace.gauge.name}"
                known = Programs((tuple(run.words),)).streams
                rest = (
                    "If the rest of its input differs, so does its time."
                    if known
                    else "Whatever it does after that ends is missing."
                )
                yield doubt(Code.START_ONLY if known else Code.END_NOT_SEEN, f"{lead}. {rest}")
            if run.input_share < 1 and matters and not run.pace:
                message = (
                    f"{stage} ran on the first {run.input_share:.1%} of its input, and all its "
                    "time was scaled up. If much of that is start-up, it takes less."
                )
                yield doubt(Code.FEW_STEPS, message)
            if span.shortened_ns and not span.site.chore:
                yield from self._of_law(span, stage, matters=matters)

    def _of_law(self, span: Span, stage: str, *, matters: bool) -> Iterator[Doubt]:
        if (law := self.laws.get(span.site.key)) is None:
            message = f"{stage} ran on only one size of input, so its growth is not known."
            yield doubt(Code.TOO_FEW_STEPS, f"{message} Raise --budget.")
        # In a pipeline, a command that only waits shows what the others do.
        elif law.is_steep and (not law.only_waits or (span.run and span.run.was_alone)):
            message = f"The time of {stage} grows faster than its input."
            yield doubt(Code.SLOWING, f"{message} With --dataset, forerun fits that growth.")
        elif matters and law.fixed:
            message = (
                f"{stage} ran on the first {law.share:.2%} of the data, and was scaled to the "
                "whole. If the rest is of another kind, the time differs."
            )
            yield doubt(Code.SHORTENED_INPUT, message, "low" if law.share < FAR_SHARE else "high")

    def _of_samples(self) -> Iterator[Doubt]:
        for span in self.costs:
            for group in span.fan_out.groups if span.fan_out else ():
                ran, count = len(group.spans), len(group.members)
                what = f"rule {group.name}" if group.name else name(span.site)
                if ran == count:
                    continue
                if span is self.stoppable:
                    message = (
                        f"{what} can stop early, at a `break`. The forecast is for all its "
                        f"{count:,} iterations. A larger --budget may see it stop."
                    )
                    yield doubt(Code.EARLY_EXIT, message, "low")
                if left := group.sampler.kinds_left:
                    message = f"Of the kinds of task in {what}, {left} could not be timed."
                    yield doubt(Code.UNLIKE_ITEMS, f"{message} Raise --budget.", "low")
                elif ran < LEAST_SAMPLES:
                    message = f"Only {ran} of the {count:,} tasks of {what} could be timed."
                    level: Level = "medium" if group.sampler.is_sized and ran > 1 else "low"
                    yield doubt(Code.UNLIKE_ITEMS, f"{message} Raise --budget.", level)
                elif span.site.key in self.trial.orders.in_order:
                    message = (
                        f"The tasks of {what} depend on each other, so only the first {ran} of "
                        f"{count:,} were timed."
                    )
                    yield doubt(Code.START_ONLY, message)

    def _of_totals(self) -> Iterator[Doubt]:
        total = self.total
        spread = (1 + total.over_s / max(total.wall_s, 1)) * (
            1 + total.under_s / max(total.wall_s, 1)
        )
        if spread > WIDE_RATIO:
            message = (
                "The tasks and stages that were timed differ widely in cost, so the range is wide. "
                "Raise --budget, or measure a whole run with `forerun run`."
            )
            yield doubt(Code.UNEVEN, message, "low" if spread > 2 * WIDE_RATIO else "medium")
        swells = any(law.fixed_bytes is not None for law in self.laws.values())
        if swells and total.grown_bytes > max(0.1 * total.ram_bytes, 16 * MIB):
            message = (
                f"{format_bytes(total.grown_bytes)} of the peak is extrapolated from how memory "
                "grew with the data. A tool that works in batches of a fixed size needs less."
            )
            yield doubt(Code.MEMORY_GROWTH, message, "medium")


_OF_THE_WHOLE_JOB = (Code.EXCEEDS_MEMORY, Code.TOO_FEW_CORES, Code.GPU_UNUSED, Code.BUDGET_SPENT)


def _worst_first(doubts: list[Doubt]) -> list[Doubt]:
    return sorted(doubts, key=lambda found: LEVELS.index(found.level))


def _weight(span: Span) -> float:
    """How many commands of the whole job this one stands for."""
    weight = 1.0
    for outer in span.lineage():
        for group in outer.fan_out.groups if outer.fan_out else ():
            if any(task in group.spans.values() for task in span.lineage()):
                weight *= len(group.members)
    return weight


def _counts(trial: Trial) -> dict[tuple[Site, tuple[int, ...]], int]:
    return {
        (span.site, span.tasks_around): len(span.fan_out.tasks) if span.fan_out else span.index
        for span in trial.root.walk()
        if span.kind in ("loop", "fan-out")
    }
