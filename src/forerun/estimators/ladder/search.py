"""The ladder: climb through small sizes until the forecast is tight or the budget is spent."""

import time

from forerun.domain.forecast import Forecast
from forerun.estimators.ladder import sizes
from forerun.estimators.ladder.forecast import LEAST_RUNS, forecast, time_laws
from forerun.estimators.ladder.laws import Laws
from forerun.estimators.ladder.runs import Runner, Size
from forerun.estimators.probing.context import Probe

TIGHT_RATIO = 1.15  # high over low, before the machine's drift is added
MOST_RUNS = 40
FLAT_RATIO = 1.3
ENOUGH_SHARE = 0.5  # of the job's own time; past that, running it is the better probe


def climb(probe: Probe) -> Forecast:
    runner, began_s = Runner(probe), time.monotonic()
    tried = _find_foothold(runner)
    while runner.runs[-1].ended == "finished" and len(tried) < MOST_RUNS and probe.left_s > 0:
        if runner.runs[-1].size == runner.full:
            break
        size = _next(runner, tried, time.monotonic() - began_s)
        if size is None:
            break
        tried.append(size)
        runner.run(size)
    return forecast(runner, probe.context())


def _find_foothold(runner: Runner) -> list[Size]:
    """A job may refuse a size too small for one batch, or be too slow even for a tiny one."""
    tried: list[Size] = []
    share = sizes.FIRST_SHARE
    while (size := sizes.at_share(share, runner.full)) not in tried[:-1]:
        if size not in tried:
            smaller = sizes.at_share(share / 50, runner.full)
            tried.append(size)
            may_shrink = len(tried) == 1 and smaller != size
            run = runner.run(size, runner.probe.left_s / (3 if may_shrink else 1))
            if run.ended == "timeout" and may_shrink:
                share /= 50
                continue
        if runner.runs[-1].ended != "failed" or runner.probe.left_s <= 0 or share >= 1:
            break
        share = min(share * 4, 1)
    return tried


def _next(runner: Runner, tried: list[Size], spent_s: float) -> Size | None:
    done, full = runner.finished, runner.full
    laws = time_laws(runner, done)
    low_s, wall_s, high_s = laws.range_at(full)
    # A dataset's sample may come out larger than was asked for.
    reached = max(sizes.share_of(size, full) for size in [*tried, *(run.size for run in done)])
    at_top = reached > sizes.MOST_SHARE / 2
    if at_top and len(done) > 1 and _is_flat(runner, laws):
        return full  # Its size has not mattered so far, so only the whole job can tell.
    varied = not sizes.unvaried([run.size for run in done], full)
    if varied and len(done) > LEAST_RUNS and not _is_flat(runner, laws):
        tight = high_s <= TIGHT_RATIO * low_s and (at_top or spent_s > runner.probe.left_s / 3)
        if tight or spent_s > ENOUGH_SHARE * wall_s:
            return None
    done_sizes = [run.size for run in done]
    return sizes.next_size(laws, done_sizes, tried, full, left_s=runner.probe.left_s)


def _is_flat(runner: Runner, laws: Laws) -> bool:
    times_s = [run.wall_s for run in runner.finished]
    return laws.range_at(runner.full)[1] < FLAT_RATIO * min(times_s) + 0.5
