"""Put a forecast together from a shell job's trials."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from forerun.domain.estimates import (
    RAM_MARGIN,
    RAM_MARGIN_COMPLETE,
    at_least,
    drifting,
    mean,
    safe,
)
from forerun.domain.forecast import EarlyStop, Estimate, Evidence, Forecast, Phase
from forerun.domain.measurement import Sample
from forerun.domain.notices import Code
from forerun.estimators.probing.confidence import (
    allocation_doubts,
    ceiling_doubts,
    confidence,
    is_bounded,
    lost_share,
    measured_doubts,
)
from forerun.estimators.probing.context import ProbeSummary
from forerun.estimators.probing.cpu_curve import Stretch, cpu_curve
from forerun.estimators.shell.cost import Cost
from forerun.estimators.shell.findings import Findings
from forerun.estimators.shell.projection import Projection, real_use, window
from forerun.estimators.shell.scaling import Identity, Use, laws_of
from forerun.estimators.shell.trial import Trial


def measure_stages(trial: Trial) -> None:
    """Gives each program its memory from the meter, and its guest's forecast."""
    outcome = trial.outcome
    ended_s = trial.started_s + outcome.measurement.wall_s
    programs = sorted((s for s in trial.commands if s.is_program), key=lambda s: s.from_s)
    for span in trial.root.walk():
        if span.to_s is None and span.kind in ("job", "command"):
            span.to_s = (
                max(ended_s, span.from_s) if outcome.stopped or trial.too_long else span.end_s
            )
        if (
            span.fan_out and span.parent and span.parent.run
        ):  # The launcher, as it listed its tasks.
            listing = window(outcome.samples, span.parent.from_s, span.from_s)[1:]
            span.parent.run.ram_bytes = max((sample.ram_bytes for sample in listing), default=0)
    busy_s = 0.0
    for span, after in zip(programs, [*programs[1:], None], strict=False):
        run = span.run
        assert run is not None
        from_s = max(
            [span.from_s, *(c.end_s for c in span.children if c.from_s < span.from_s + 0.01)]
        )
        to_s = min([span.end_s, *(c.from_s for c in span.children if c.from_s > from_s)])
        samples = window(outcome.samples, from_s, to_s)
        peak_bytes = max((sample.ram_bytes for sample in samples[1:]), default=0)
        run.was_alone = busy_s <= span.from_s and (after is None or span.end_s <= after.from_s)
        busy_s = max(busy_s, span.end_s)
        if run.was_alone:  # The meter sees brief peaks, and counts shared pages once.
            run.ram_bytes = peak_bytes or run.ram_bytes
        if run.guest and run.guest.has_started() and not run.pace:
            seen = replace(
                outcome.measurement,
                exit_code=137 if run.status is None else run.status,
                wall_s=max(to_s - from_s, 1e-3),
                cpu_cores=run.cpu_s / max(to_s - from_s, 1e-3),
                ram_bytes=peak_bytes,
                warnings=(),
            )
            stopped = (outcome.stopped or "timeout") if run.status is None else None
            part = replace(outcome, measurement=seen, samples=tuple(samples), stopped=stopped)
            run.inner = inner = run.guest.forecast(part, from_s)
            if inner.ram_bytes and run.guest.has_skipped():
                run.unseen_bytes = (inner.ram_bytes.value or inner.ram_bytes.low) - peak_bytes
                run.unseen_bytes = max(
                    run.unseen_bytes, 0 if not run.was_alone else -peak_bytes / 2
                )


def uses(trial: Trial) -> dict[Identity, Use]:
    """Of the programs that ran on shortened data."""
    return {
        (span.site.key, span.tasks_around): real_use(span)
        for span in trial.commands
        if span.is_program and span.shortened_ns and span.run and span.run.status is not None
    }


def forecast(trials: Sequence[Trial], context: ProbeSummary, cores: float) -> Forecast:
    """From the last trial. Any before it had the same inputs shortened further."""
    trial = trials[-1]
    outcome, seen = trial.outcome, trial.outcome.measurement
    laws = laws_of([(each.share, uses(each)) for each in trials])
    costs = Projection(laws, cores)
    total = costs.of_job(trial.root)
    findings = Findings(
        trial=trial,
        earlier=trials[-2] if len(trials) > 1 else None,
        laws=laws,
        total=total,
        costs=costs.by_span,
        budget_s=context.budget_s,
    )
    doubts = ceiling_doubts(outcome) + findings.doubts() + measured_doubts(outcome)
    wall_s = max(total.wall_s, 1e-3)
    wall = drifting(wall_s, under_s=total.under_s, over_s=total.over_s)
    wall = replace(wall, low=wall.low * (1 - lost_share(outcome) * _is_busy(trial)))
    samples = _own_samples(trial)
    ram = _ram(trial, total, samples)
    bounded = is_bounded(doubts)
    if bounded and outcome.stopped == "timeout" and not trial.distorted:
        wall = replace(wall, low=wall_s)
    stop = None
    if loop := findings.stoppable:
        wall = replace(wall, low=min(wall.low, seen.wall_s))
        stop = None if bounded else EarlyStop(where=loop.site.where, likely_s=None, cap_s=wall)
    doubts += allocation_doubts(seen, ram, context)
    inners = [span.run.inner for span in trial.commands if span.run and span.run.inner]
    vrams = [inner.vram_bytes for inner in inners if inner.vram_bytes]
    vrams += [safe(seen.vram_bytes, 0, RAM_MARGIN)] if seen.vram_bytes else []
    vram = max(vrams, key=lambda estimate: estimate.value or estimate.low, default=None)
    mean_cores = min(total.cpu_s / wall_s, cores)
    peak_cores = max(seen.peak_cpu_cores, total.peak_cores, mean_cores)
    busy_s = _scaled_up(samples, total.stretches, "gpu_busy_s")
    groups = [g for span in trial.root.walk() if span.fan_out for g in span.fan_out.groups]
    return Forecast(
        id=context.id,
        machine=context.machine,
        method=_method(trial, inners) if trial.distorted or bounded else "complete",
        confidence=confidence(doubts),
        wall_s=at_least(wall) if bounded else wall,
        cpu_cores=mean(mean_cores, peak_cores),
        ram_bytes=at_least(ram) if bounded else ram,
        gpu_fraction=None if seen.gpu_fraction is None else mean(min(busy_s / wall_s, 1), 1),
        vram_bytes=at_least(vram) if bounded and vram else vram,
        unified_bytes=safe(seen.unified_bytes + total.grown_bytes, total.grown_bytes, RAM_MARGIN)
        if seen.unified_bytes and not bounded
        else None,
        peak_cpu_cores=peak_cores,
        shared_memory_bytes=seen.shared_memory_bytes,
        disk_written_bytes=None
        if seen.disk_written_bytes is None
        else round(_scaled_up(samples, total.stretches, "written_bytes")),
        gpus=seen.gpus,
        cost_s=context.cost_s,
        limits=context.limits,
        evidence=Evidence(
            sandbox=context.sandbox,
            probes=context.probes,
            observed_s=seen.wall_s,
            iterations_run=sum(len(group.spans) for group in groups)
            + sum(inner.evidence.iterations_run for inner in inners),
            iterations_skipped=sum(len(group.members) - len(group.spans) for group in groups)
            + sum(inner.evidence.iterations_skipped for inner in inners),
            environment={k: v for inner in inners for k, v in inner.evidence.environment.items()},
            basis=f"{trial.share:.2%} of its inputs" if laws else None,
            cpu_curve=cpu_curve(outcome.samples, total.stretches + _ours(trial)),
        ),
        phases=_phases(total),
        early_stop=stop,
        warnings=tuple(found.notice for found in doubts),
    )


def _method(trial: Trial, inners: list[Forecast]) -> str:
    """That of its guests, where they did all the skipping."""
    methods = {inner.method for inner in inners} - {"complete"}
    ours = any(s.fan_out or s.shortened_ns or (s.run and s.run.pace) for s in trial.root.walk())
    return methods.pop() if len(methods) == 1 and not ours else "shell"


def _is_busy(trial: Trial) -> bool:
    return any(notice.code == Code.MACHINE_BUSY for notice in trial.outcome.measurement.warnings)


def _ours(trial: Trial) -> list[Stretch]:
    return [Stretch(s.from_s, s.end_s, 1e-6) for s in trial.root.walk() if s.kind == "overhead"]


def _own_samples(trial: Trial) -> list[tuple[Sample, Sample]]:
    """Each sample with the one before, leaving out those in which forerun's helper ran."""
    ours = _ours(trial)
    return [
        (before, sample)
        for before, sample in pairwise(trial.outcome.samples)
        if not any(s.from_s <= sample.at_s and before.at_s <= s.to_s for s in ours)
    ]


def _ram(trial: Trial, total: Cost, samples: list[tuple[Sample, Sample]]) -> Estimate:
    outcome = trial.outcome
    if outcome.stopped == "memory":
        limit_bytes = max(outcome.memory_limit_bytes or 0, outcome.measurement.ram_bytes)
        return Estimate(value=limit_bytes, low=limit_bytes, high=limit_bytes)
    seen_bytes = max((sample.ram_bytes for _, sample in samples), default=0)
    if not _ours(trial):
        seen_bytes = outcome.measurement.ram_bytes
    if not trial.distorted and not any(span.fan_out for span in trial.root.walk()):
        return safe(seen_bytes, 0, RAM_MARGIN_COMPLETE)
    size_bytes = max(total.ram_bytes, seen_bytes)
    ram = safe(size_bytes, total.grown_bytes, RAM_MARGIN, total.grown_bytes)
    most = safe(total.most_bytes, 0, RAM_MARGIN)
    return replace(ram, low=min(ram.low, seen_bytes), high=max(ram.high or 0, most.high or 0))


def _scaled_up(samples: list[tuple[Sample, Sample]], stretches: list[Stretch], name: str) -> float:
    """The whole job's total of one of the meter's counters."""
    total = 0.0
    for before, sample in samples:
        if (added := (getattr(sample, name) or 0) - (getattr(before, name) or 0)) > 0:
            around = (
                s.times for s in stretches if s.from_s <= sample.at_s and before.at_s <= s.to_s
            )
            total += added * max(around, default=1)
    return total


def _phases(total: Cost) -> tuple[Phase, ...]:
    phases = tuple(total.phases.values())
    if len(phases) == 1 and phases[0].parts and phases[0].iterations == 1:  # The script itself.
        phases = phases[0].parts
    if (rest_s := total.wall_s - sum(phase.wall_s for phase in phases)) > 0.01 * total.wall_s:
        phases += (Phase(where="other", iterations=None, wall_s=rest_s),)
    return _marked(phases, sets_peak=True)


def _marked(phases: tuple[Phase, ...], *, sets_peak: bool) -> tuple[Phase, ...]:
    """Names the innermost phase that holds most, and drops the count of what runs once."""
    largest = max(phases, key=lambda phase: phase.ram_bytes or 0, default=None)
    marked = []
    for phase in phases:
        peaks = sets_peak and phase is largest and bool(phase.ram_bytes)
        parts = _marked(phase.parts, sets_peak=peaks)
        marked.append(
            replace(
                phase,
                parts=parts,
                iterations=None if phase.iterations == 1 else phase.iterations,
                sets_peak=peaks and not any(part.ram_bytes for part in parts),
            )
        )
    return tuple(marked)
