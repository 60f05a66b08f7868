"""More CPU or memory must not be predicted to be slower, unless it was measured so."""

import re

import numpy as np

from forerun.machines.records import Floats, Ints, Records, numbered

_MORE_IS_FASTER = re.compile(r"res_.*(cpu|core|quota|mem|ram)")


def never_rising(rows: Records, logs: Floats, trend: Floats, measured: Ints) -> Floats:
    """Rows that differ in one resource may rise only as `trend` does, or at a measured row."""
    levels, logs = rows.resources, logs.copy()
    configurations = rows.configurations()[1]
    pinned = np.isin(configurations, configurations[measured])
    for at, name in enumerate(levels.names):
        if not _MORE_IS_FASTER.match(name) or not all(type(k[at]) is float for k in levels.keys):
            continue
        amounts = np.array([key[at] for key in levels.keys])[levels.codes]
        others = numbered(key[:at] + key[at + 1 :] for key in levels.keys)[1][levels.codes]
        series = rows.tasks.codes * len(levels.keys) + others
        order = np.lexsort((amounts, series))
        for step in np.flatnonzero(series[order][1:] == series[order][:-1]):
            less, more = order[step : step + 2]
            if not pinned[more]:
                logs[more] = min(logs[more], logs[less] + max(trend[more] - trend[less], 0))
    return logs
