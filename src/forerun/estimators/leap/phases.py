"""Name the job's phases by their source lines."""

import math
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

from forerun.domain.forecast import Phase
from forerun.estimators.leap.timeline import Route, Tally
from forerun.estimators.leap.trace import SourceLine, Trace
from forerun.estimators.probing.untrusted import source_line
from forerun.guest.events import CELLS_FOLDER
from forerun.guest.loop import ENGAGE_S

LEAST_SHARE = 0.005  # of the job's time
MOST_PARTS = 12


def where(place: SourceLine, cwd: Path) -> str:
    path = Path(os.path.normpath(place.file))
    if path.parent.name == CELLS_FOLDER:
        return f"{path.name}:{place.line}"
    if len(parts := re.split(r"/(?:site|dist)-packages/", str(path))) > 1:
        return f"{parts[-1]}:{place.line}"
    for folder in (cwd, cwd.resolve()):
        if path.is_relative_to(folder):
            return f"{path.relative_to(folder)}:{place.line}"
    return f"{path}:{place.line}"


def phases(
    trace: Trace, tally: Tally, *, total_s: float, started_s: float, cwd: Path
) -> tuple[Phase, ...]:
    """The longest first, with the time outside loops as `start-up` and `other`."""
    brief = _brief(trace)
    whole = {r: wall_s for r, wall_s in tally.wall_s.items() if brief.isdisjoint(r[1:])}
    loops = _parts((), replace(tally, wall_s=whole), total_s, LEAST_SHARE * total_s, cwd)
    if not loops:
        return (Phase(where="other", iterations=None, wall_s=total_s),)
    shown = {phase.where for phase in loops}
    first_s = min(loop.from_s for loop in trace.loops() if where(loop.place, cwd) in shown)
    outside_s = max(total_s - sum(phase.wall_s for phase in loops), 0.0)
    startup_s = min(first_s - started_s, outside_s)
    outside = [
        Phase(where=name, iterations=None, wall_s=wall_s)
        for name, wall_s in (("start-up", startup_s), ("other", outside_s - startup_s))
        if wall_s > 0
    ]
    return tuple(sorted([*loops, *outside], key=lambda phase: -phase.wall_s))


def _brief(trace: Trace) -> set[SourceLine]:
    """Loops so short that only some of their runs were seen, which would give a wrong count."""
    runs_s = defaultdict(list)
    for loop in trace.loops():
        runs_s[loop.place].append(math.inf if loop.jumps else loop.to_s - loop.from_s)
    return {
        place
        for place, times_s in runs_s.items()
        if median(times_s) < 2 * ENGAGE_S and max(times_s) < 20 * ENGAGE_S
    }


def _parts(outer: Route, tally: Tally, most_s: float, least_s: float, cwd: Path) -> list[Phase]:
    routes = [r for r, wall_s in tally.wall_s.items() if r[:-1] == outer and wall_s >= least_s]
    routes = sorted(routes, key=lambda route: -tally.wall_s[route])[:MOST_PARTS]
    # Each part is projected by itself, so together they may overrun the whole by a little.
    scale = min(1.0, most_s / (sum(tally.wall_s[route] for route in routes) or 1))
    return [
        Phase(
            where=where(route[-1], cwd),
            iterations=round(tally.iterations[route]) or None,
            wall_s=(wall_s := tally.wall_s[route] * scale),
            source=source_line(*route[-1])[:200] or None,
            parts=tuple(_parts(route, tally, wall_s, least_s, cwd)),
        )
        for route in routes
    ]
