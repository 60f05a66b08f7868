"""Try a shell job, again where that helps, and on ever more of its inputs."""

import math
import shlex
from dataclasses import replace

from forerun.domain.estimates import at_least
from forerun.domain.forecast import Forecast
from forerun.estimators.probing.context import Probe
from forerun.estimators.shell.commands import program_name
from forerun.estimators.shell.findings import failed_stage, own_failures
from forerun.estimators.shell.forecast import forecast, measure_stages
from forerun.estimators.shell.guests import PythonGuest
from forerun.estimators.shell.orders import Allowances, Orders
from forerun.estimators.shell.script import Site
from forerun.estimators.shell.scripts import Scripts
from forerun.estimators.shell.state import Shared
from forerun.estimators.shell.trial import Trial, run_trial
from forerun.telemetry.machine import capacity

MOST_TRIALS = 12
FIRST_BYTES = 2**17
MOST_FIRST_SHARE = 1 / 64
LEAST_BYTES = 2**9  # of a shortened input; if that is still slow, its size is not the cause
LEAST_FACTOR, MOST_FACTOR = 2.5, 12.0
MOST_SHARE = 0.5


def search(probe: Probe) -> Forecast | None:
    """None where a run of the script as it is would do better, as it would explain a failure."""
    command = probe.workload.at(probe.workload.knobs).command
    scripts = Scripts(probe.sandbox.channel / "scripts")
    where, source = program_name(command), shlex.join(command)[:200]
    scripts.add_site(Site(key="job", where=where, source=source, is_last=True))
    cores = min(probe.limits.cpus or math.inf, capacity().cores)
    shared = Shared(probe=probe, scripts=scripts, cores=cores)
    ladder: list[Trial] = []  # the trials that ran to their end under the present orders
    bounds: list[Forecast] = []
    orders: Orders | None = Orders()
    smallest_bytes = math.inf
    for _ in range(MOST_TRIALS):
        assert orders is not None
        trial = run_trial(shared, orders)
        measure_stages(trial)
        if trial.too_long and trial.too_long.input_bytes:
            smallest_bytes = min(smallest_bytes, trial.too_long.input_bytes)
        failed = trial.outcome.measurement.exit_code and not trial.outcome.stopped
        if failed and not trial.too_long and (not trial.distorted or _fails_anyway(trial)):
            return None
        # A start-up file may trap failures, as that for batch scripts does, and can't see ours.
        if "BASH_ENV" in probe.workload.env and _fails_anyway(trial):
            return None
        if trial.gaps and _is_all_python(trial) and probe.left_s > probe.policy.budget_s / 2:
            return None
        if remedy := _remedy(trial, smallest_bytes):
            ladder, orders = [], remedy
        elif trial.outcome.stopped or failed or failed_stage(trial):
            orders = None
        else:
            ladder.append(trial)
            orders = _larger(ladder, probe)
        if not ladder or ladder[-1] is not trial:
            bounds.append(forecast([trial], probe.context(), cores))
        if orders is None or probe.left_s <= 0:
            break
    answers = [forecast(ladder, probe.context(), cores)] if ladder else []
    if (
        answers
        and answers[0].wall_s.value is not None
        and trial.outcome.stopped in (None, "timeout")
    ):
        return answers[0]
    best = max(answers + bounds, key=lambda answer: answer.wall_s.low)
    last = answers[0] if ladder and ladder[-1] is trial else bounds[-1]
    return replace(last, wall_s=at_least(best.wall_s)) if last.wall_s.value is None else last


def _is_all_python(trial: Trial) -> bool:
    """The leap by itself can then run whole the loop that left a later stage short of files."""
    spans = list(trial.root.walk())
    runs = [span.run for span in spans if span.is_program and span.run and not span.site.chore]
    return all(isinstance(run.guest, PythonGuest) for run in runs) and not any(
        s.fan_out for s in spans
    )


def _fails_anyway(trial: Trial) -> bool:
    return any(not span.site.is_tested for span in own_failures(trial))


def _remedy(trial: Trial, input_bytes: float) -> Orders | None:
    """The orders under which what went wrong may go right."""
    orders = trial.orders
    if trial.outcome.stopped:
        return None
    if trial.stopped_loops:
        return replace(orders, whole_loops=orders.whole_loops | trial.stopped_loops)
    if too_long := trial.too_long:
        if too_long.input_bytes:
            share = min(FIRST_BYTES / too_long.input_bytes, MOST_FIRST_SHARE, orders.share)
            return replace(
                orders,
                shortened=orders.shortened | too_long.keys,
                unnamed={**orders.unnamed, **too_long.unnamed},
                share=share,
                scouting=True,
            )
        if orders.share * input_bytes / 8 >= LEAST_BYTES:
            return replace(orders, share=orders.share / 8)
        return _left_whole(orders, too_long.keys)
    retries = {
        span.site.key: span.run.guest.retry
        for span in trial.commands
        if span.run and isinstance(span.run.guest, PythonGuest) and span.run.guest.retry
    }
    if retries:
        return replace(orders, guests={**orders.guests, **retries})
    if (failed := failed_stage(trial)) is None:
        return None
    for span in failed.lineage():
        groups = span.fan_out.groups if span.fan_out and span.site.is_loop else []
        if groups and not groups[0].sampler.in_order and span.site.key not in orders.in_order:
            return replace(orders, in_order=orders.in_order | {span.site.key})
    if orders.may_link and trial.made_copies and "link" in trial.outcome.output:
        return replace(orders, may_link=False)
    if failed.shortened_ns:
        # Too few records can break a stage, as they do a split into folds.
        if orders.share < MOST_FIRST_SHARE:
            return replace(orders, share=min(orders.share * 16, MOST_FIRST_SHARE))
        return _left_whole(orders, orders.shortened)
    return None


def _left_whole(orders: Orders, keys: frozenset[str]) -> Orders:
    shortened = orders.shortened - keys
    return replace(orders, shortened=shortened, whole=orders.whole | keys, scouting=bool(shortened))


def _larger(ladder: list[Trial], probe: Probe) -> Orders | None:
    """The next share of the inputs: as large as takes the time that a last trial may."""
    last = ladder[-1]
    if not last.orders.scouting or not any(span.shortened_ns for span in last.commands):
        return None
    growing_s = _shortened_s(last)
    if len(ladder) > 1:
        added_s = max(growing_s - _shortened_s(ladder[-2]), 0.05 * growing_s)
        growing_s = min(added_s * last.share / max(last.share - ladder[-2].share, 1e-12), growing_s)
    spare_s = 0.7 * probe.left_s - last.outcome.measurement.wall_s
    wanted_s = min(Allowances(probe.policy.budget_s).trial_s, spare_s)
    factor = min(wanted_s / max(growing_s, 1e-3), MOST_SHARE / last.share)
    if len(ladder) > 1 and factor < LEAST_FACTOR:
        return None
    # After one trial, its fixed cost may be all that was seen.
    scouting = factor > MOST_FACTOR or (
        len(ladder) == 1 and spare_s > 3 * last.outcome.measurement.wall_s
    )
    factor = min(max(factor, LEAST_FACTOR if not scouting else 4), MOST_FACTOR)
    ended = {span.site.key for span in last.commands if span.run and not span.run.pace}
    share = min(last.share * factor, 1.0)
    if share <= last.share:
        return None
    return replace(last.orders, share=share, scouting=scouting, known_to_end=frozenset(ended))


def _shortened_s(trial: Trial) -> float:
    """How long some program was at work on shortened data."""
    total_s = until_s = 0.0
    spans = (span for span in trial.commands if span.is_program and span.shortened_ns)
    for span in sorted(spans, key=lambda span: span.from_s):
        from_s = max([span.from_s, until_s, *(child.end_s for child in span.children[:1])])
        total_s, until_s = total_s + max(span.end_s - from_s, 0), max(until_s, span.end_s)
    return total_s
