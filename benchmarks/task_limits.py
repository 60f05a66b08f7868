"""Replay public Nextflow traces in time order, and size each task from those that had ended.

    python -m benchmarks.task_limits TRACE.csv... [--sized REPORT.csv...]

docs/workflows.md names the data. Nothing here is timed, so the machine does not matter.
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from benchmarks.tables import saved_output, table
from forerun.domain.history import Entry
from forerun.domain.units import GIB
from forerun.estimators.recall.named import MOST_RUNS
from forerun.planning.workflows.sizing import step_size


@dataclass
class Score:
    tasks: int = 0
    killed: int = 0
    late: int = 0
    wasted_gib_h: float = 0.0

    def add(self, task, limit_bytes, limit_s):
        """A task that is killed wastes all it was given for its whole time, and gets double."""
        hours = task.wall_s / 3600
        self.tasks += 1
        self.killed += task.ram_bytes > limit_bytes
        self.late += task.wall_s > (limit_s or task.wall_s)
        while task.ram_bytes > limit_bytes:
            self.wasted_gib_h += limit_bytes / GIB * hours
            limit_bytes *= 2
        self.wasted_gib_h += (limit_bytes - task.ram_bytes) / GIB * hours


def entry(number, name, row):
    if not all(row.get(key, "").isdecimal() and int(row[key]) for key in ("peak_rss", "memory")):
        return None
    time_ms = row.get("time", "")
    return Entry(
        id=f"{number}",
        kind="import",
        status="finished",
        machine="",
        name=name,
        wall_s=float(row.get("realtime") or row["Realtime"]) / 1000,
        ram_bytes=int(row["peak_rss"]),
        requested_bytes=int(row["memory"]),
        requested_s=int(time_ms) / 1000 if time_ms.isdecimal() else None,
    )


def in_time_order(path):
    """Each task, with the newest of its process that had ended when it started."""
    tasks = []
    with path.open() as file:
        for number, row in enumerate(csv.DictReader(file)):
            if row["status"] == "COMPLETED" and (task := entry(number, row["process"], row)):
                tasks.append((int(row["start"]), int(row["complete"]), task))
    ended = defaultdict(list)
    for _, end, task in sorted(tasks, key=lambda each: -each[1]):
        ended[task.name].append((end, task))
    for start, _, task in tasks:
        yield (
            task,
            [other for end, other in ended[task.name] if end <= start and other is not task][
                :MOST_RUNS
            ],
        )


def small_then_whole(path):
    """Lotaru's runs on the whole input, each with the runs of its task on samples of it."""
    small, whole = defaultdict(list), []
    with path.open() as file:
        for number, row in enumerate(csv.DictReader(file)):
            if task := entry((path, number), row["Task"], row):
                task = replace(task, input_bytes=round(float(row["TaskInputSize"])))
                (whole if row["Label"] == "test" else small[task.name]).append(task)
    return [(task, small[task.name]) for task in whole]


def scored(pairs, by_input=False):
    """A task with no earlier one has its user's request under every rule."""
    scores = {rule: Score() for rule in ("users", "largest + 20%", "forerun")}
    sizes = {}
    for task, earlier in pairs:
        own = (max(task.requested_bytes, task.ram_bytes), None)  # It did finish under that.
        limits = dict.fromkeys(scores, own)
        if earlier:
            limits["largest + 20%"] = (1.2 * max(run.ram_bytes for run in earlier), None)
            if (key := (earlier[0].id, task.name, len(earlier))) not in sizes:
                sizes[key] = step_size(task.name, earlier, by_input=by_input)
            size = sizes[key]
            lines = (size.memory_bytes, size.time_s)
            limits["forerun"] = tuple(line.at(task.input_bytes or 0) for line in lines)
        for rule, score in scores.items():
            score.add(task, *limits[rule])
    return scores


def row(name, scores):
    users, simple, ours = scores.values()
    return [
        *(name, f"{ours.tasks:,}", f"{users.wasted_gib_h:,.0f}"),
        *(f"{simple.wasted_gib_h:,.0f}", f"{simple.killed / simple.tasks:.1%}"),
        *(f"{ours.wasted_gib_h:,.0f}", f"{ours.killed / ours.tasks:.1%}"),
        f"{ours.late / ours.tasks:.1%}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--sized", nargs="*", type=Path, default=[])
    args = parser.parse_args()
    each = {path.stem.removeprefix("trace_"): scored(in_time_order(path)) for path in args.traces}
    totals = {rule: Score() for rule in next(iter(each.values()))}
    for scores in each.values():
        for rule, score in scores.items():
            totals[rule] = Score(*map(sum, zip(astuple(totals[rule]), astuple(score), strict=True)))
    rows = [row(name, scores) for name, scores in (each | {"all": totals}).items()]
    if pairs := [pair for path in args.sized for pair in small_then_whole(path)]:
        rows.append(row("larger inputs, not scaled", scored(pairs)))
        rows.append(row("larger inputs, scaled", scored(pairs, by_input=True)))
    head = "trace|tasks|users' waste|largest + 20%: waste|killed|forerun: waste|killed|over time"
    with saved_output("task_limits"):
        print(table("Waste in GiB hours, and tasks killed", head, rows))


if __name__ == "__main__":
    main()
