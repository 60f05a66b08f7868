"""Decide when a data-frame job is too slow to be run whole, and run it on growing samples."""

import time
from functools import partial

from forerun.domain.forecast import Forecast
from forerun.domain.units import MIB
from forerun.estimators.frames.steps import TableRun, table_run
from forerun.estimators.leap.attempt import Attempt, attempt
from forerun.estimators.leap.injection import GuestConfig
from forerun.estimators.leap.trace import ProcessRun, Trace
from forerun.estimators.probing.context import Probe

PATIENCE_SHARE = 1 / 3  # of the budget, for statements at full size
LEAST_TABLE_BYTES = MIB // 4
LEAST_ROWS = 1000  # a statement that reads fewer is not slow because of a table
WHOLE_RATIO = 8  # a table this much smaller than the largest is a look-up table, and stays whole
FIRST_BYTES = MIB // 2
FIRST_SHARE = 1 / 128
MOST_SHARE = 1 / 4
LEAST_RUNS = 3
ENOUGH_S = 5.0  # of work on the sample, beyond the job's fixed costs
LEAST_WORK_S, FAR_SHARE = 1.5, 1 / 100
MOST_FACTOR = 16
MOST_RUNS = 8


def is_stuck(probe: Probe, trace: Trace) -> bool:
    """True once the job has spent its share of the budget on tables, with nothing to leap."""
    patience_s, now_s = PATIENCE_SHARE * probe.policy.budget_s, time.monotonic()
    readers = [process for process in trace.processes() if _can_shrink(probe, process)]
    if len(readers) != 1 or probe.left_s < patience_s:
        return False
    (process,) = readers
    last, (read_s, table) = process.marks[-1], process.tables[-1]
    on_table = last.mark.rows_read >= LEAST_ROWS or table.library != "pandas" or read_s > last.at_s
    running = [loop for loop in process.all_loops() if not loop.finished]
    if not on_table or any(loop.pooled for loop in running):
        return False
    timed_s = sum(stride.net_s for loop in process.loops for stride in loop.strides)
    leaping = any(loop.strides and now_s - loop.strides[-1].to_s < 1 for loop in running)
    return not leaping and now_s - process.tables[0][0] - timed_s > patience_s


def _can_shrink(probe: Probe, process: ProcessRun) -> bool:
    tables = [table for _, table in process.tables]
    largest = max(tables, key=lambda table: table.size_bytes, default=None)
    return bool(
        largest
        and largest.can_sample
        and largest.size_bytes >= LEAST_TABLE_BYTES
        and process.marks
        and not any(table.trains for table in tables)
        and not probe.workload.knobs
        and (probe.policy.leap_with_network or not probe.policy.network)
    )


def ends_outside_loops(stopped: Attempt) -> bool:
    """Its progress is then that of one statement, such as the reading of its table."""
    return not stopped.finished and all(loop.finished for loop in stopped.trace.loops())


def by_samples(probe: Probe, stopped: Attempt) -> Forecast | None:
    """None where the job has no table to sample, or its samples don't tell."""
    full = table_run(stopped)
    if full is None or not any(_can_shrink(probe, p) for p in stopped.trace.processes()):
        return None
    marks = max(len(process.marks) for process in stopped.trace.processes())
    start_s = full.wall_s - full.table_s
    runs = _climb(probe, max(table.size_bytes for table in full.tables), marks, start_s)
    # So little work is mostly first calls and empty buffers, which a large table does not repeat.
    if len(runs) < 2 or (runs[-1].share < FAR_SHARE and runs[-1].table_s < LEAST_WORK_S):
        return None
    from forerun.estimators.frames.forecast import forecast  # NumPy is slow to load.

    return forecast(full, runs, probe.context())


def _is_no_faster(until_s: float, marks: int, _job: object, trace: Trace) -> bool:
    """A sample that gets no further than the whole did leaves time for another try at full size."""
    reached = max((len(process.marks) for process in trace.processes()), default=0)
    return time.monotonic() > until_s and reached <= marks


def _climb(probe: Probe, largest_bytes: int, marks: int, start_s: float) -> list[TableRun]:
    runs: list[TableRun] = []
    share: float | None = min(FIRST_BYTES / largest_bytes, FIRST_SHARE)
    failures = 0
    for _ in range(MOST_RUNS):
        if share is None or probe.left_s <= 0:
            break
        began_s = time.monotonic()
        until_s = began_s + start_s + (probe.left_s - start_s) / (1 if runs else 2.5)
        config = GuestConfig(table_sample=(share, largest_bytes // WHOLE_RATIO))
        tried = attempt(probe, config, partial(_is_no_faster, until_s, marks))
        probe.distorted, run = True, table_run(tried)
        found_bytes = max(table.size_bytes for table in run.tables) if run else 0
        if found_bytes > 2 * largest_bytes and not runs:  # The full run had not come to this one.
            largest_bytes, share = found_bytes, min(FIRST_BYTES / found_bytes, FIRST_SHARE)
        elif run and tried.finished and run.share < 1:
            if any(1 / 1.5 < other.share / run.share < 1.5 for other in runs):
                break  # The table can't be cut any finer.
            runs = sorted([*runs, run], key=lambda each: each.share)
            setup_s = time.monotonic() - began_s - run.wall_s
            share = _next_share(runs, probe.left_s, setup_s)
        elif not (runs or tried.cut or tried.outcome.stopped) and failures < 2 and share < 0.05:
            failures, share = failures + 1, 4 * share  # It may need more rows than it was given.
        else:
            break
    return runs


def _next_share(runs: list[TableRun], left_s: float, setup_s: float) -> float | None:
    """As large as can be paid for, since small samples show mostly fixed costs. Then between."""
    last, work_s = runs[-1], runs[-1].table_s
    if len(runs) > 1:
        rate_s = (last.table_s - runs[-2].table_s) / (last.share - runs[-2].share)
        work_s = min(max(rate_s * last.share, work_s / 4), work_s)
    fixed_s, lacking = setup_s + last.wall_s - work_s, len(runs) + 1 < LEAST_RUNS
    spare_s = (0.8 * left_s - fixed_s * (1 + lacking)) / (1 + lacking / 4)
    factor = min(min(spare_s, 1.5 * ENOUGH_S) / max(work_s, 1e-3), MOST_SHARE / last.share)
    if factor >= (3 if len(runs) >= LEAST_RUNS else 2):
        return last.share * min(factor, MOST_FACTOR)
    if len(runs) > 1 and last.share > 6 * runs[-2].share:
        return last.share / 3 if fixed_s + work_s / 3 < left_s else None
    return runs[0].share / 3 if len(runs) < LEAST_RUNS and fixed_s < left_s else None
