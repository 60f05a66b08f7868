"""What each statement cost in one run."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from forerun.estimators.leap.attempt import Attempt
from forerun.estimators.leap.breakdown import marked_process, segments
from forerun.estimators.leap.trace import SourceLine
from forerun.guest.events import Table

Visit = tuple[SourceLine, int]  # a statement, and how often the job had been there before


class Step(NamedTuple):
    wall_s: float = 0.0
    cpu_s: float = 0.0
    ram_bytes: int = 0
    rows_read: int = 0
    rows_made: int = 0
    groups: int = 0
    from_s: float = 0.0


@dataclass(frozen=True)
class TableRun:
    attempt: Attempt
    steps: dict[Visit, Step]  # in their order
    unfinished: Visit | None
    tables: list[Table]
    start_s: float
    table_s: float  # from the statement that reads the first table on

    @property
    def share(self) -> float:
        """Of the largest table."""
        return max(self.tables, key=lambda table: table.size_bytes).share

    @property
    def wall_s(self) -> float:
        return self.attempt.outcome.measurement.wall_s


def table_run(attempt: Attempt) -> TableRun | None:
    process = marked_process(attempt)
    if process is None or not process.tables:
        return None
    steps: dict[Visit, Step] = {}
    visits, unfinished = Counter[SourceLine](), None
    samples = attempt.outcome.samples
    for segment in segments(process, attempt):
        start, end = segment.start.mark, segment.end and segment.end.mark
        visit = segment.place, visits[segment.place]
        visits[segment.place] += 1
        if end:
            costs, made = (end.job_s - start.job_s, end.cpu_s - start.cpu_s), end[-2:]
        else:
            during = [sample.cpu_s for sample in samples if sample.at_s >= segment.start.at_s] or [
                0
            ]
            own_s = process.own_s - segment.start.own_s
            costs = segment.to_s - segment.start.at_s - own_s, during[-1] - during[0] - own_s
            made, unfinished = (0, 0), visit
        wall_s, cpu_s = (max(cost, 0.0) for cost in costs)
        sizes = start.rows_read, *made
        ram_bytes = segment.ram_bytes
        cut_s = [
            t for t, x in process.tables if x.share < 1 and segment.start.at_s < t < segment.to_s
        ]
        if cut_s:  # Cutting the sample took memory too, up to the first reading after it.
            later = [sample for sample in samples if sample.at_s > cut_s[-1]][1:]
            inside = [sample for sample in later if sample.at_s < segment.to_s] or later[:1]
            ram_bytes = max((sample.ram_bytes for sample in inside), default=ram_bytes)
        steps[visit] = Step(wall_s, cpu_s, ram_bytes, *sizes, segment.start.at_s)
    start_s = process.marks[0].at_s - process.marks[0].own_s - attempt.started_s
    read_s = max((s.from_s for s in steps.values() if s.from_s <= process.tables[0][0]), default=0)
    table_s = sum(step.wall_s for step in steps.values() if step.from_s >= read_s)
    tables = [table for _, table in process.tables]
    return TableRun(attempt, steps, unfinished, tables, start_s, table_s)
