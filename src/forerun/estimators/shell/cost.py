"""What a part of a job costs, with its range and its phases."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from forerun.domain.forecast import Phase
from forerun.estimators.probing.cpu_curve import Stretch
from forerun.estimators.shell.spans import Span


@dataclass(kw_only=True)
class Cost:
    wall_s: float = 0.0
    cpu_s: float = 0.0
    slot_s: float = 0.0  # the summed time of tasks in slots that inner makes share with the outer
    under_s: float = 0.0  # how far the 90% range reaches below the time
    over_s: float = 0.0
    ram_bytes: float = 0.0
    most_bytes: float = 0.0  # if the largest tasks happen to run together
    grown_bytes: float = 0.0  # the part of the peak that is extrapolated from shortened inputs
    peak_cores: float = 0.0
    phases: dict[str, Phase] = field(default_factory=dict)  # by site
    stretches: list[Stretch] = field(default_factory=list)
    detached: list[tuple[float, "Cost"]] = field(default_factory=list)  # jobs left running; start

    def count(self, other: "Cost", *, timed: bool = True) -> None:
        """Adds all but the time and the memory."""
        self.cpu_s += other.cpu_s
        self.slot_s += other.slot_s
        self.peak_cores = max(self.peak_cores, other.peak_cores)
        self.stretches += other.stretches
        if timed:
            self.under_s = math.hypot(self.under_s, other.under_s)
            self.over_s = math.hypot(self.over_s, other.over_s)
            self.phases = merged([self.phases, other.phases])

    def hold(self, together: Sequence["Cost"]) -> None:
        """Raises the peak to that of these, side by side."""
        self.most_bytes = max(self.most_bytes, sum(cost.most_bytes for cost in together))
        if (ram_bytes := sum(cost.ram_bytes for cost in together)) > self.ram_bytes:
            self.ram_bytes = ram_bytes
            self.grown_bytes = sum(cost.grown_bytes for cost in together)


def phase_of(span: Span, cost: Cost, parts: Iterable[Phase]) -> Phase:
    return Phase(
        where=span.site.where,
        iterations=span.index if span.kind == "loop" else 1,
        wall_s=cost.wall_s,
        source=span.site.source,
        parts=tuple(parts),
        ram_bytes=round(cost.ram_bytes) or None,
    )


def merged(tables: Iterable[Mapping[str, Phase]]) -> dict[str, Phase]:
    found: dict[str, Phase] = {}
    for table in tables:
        for key, phase in table.items():
            if (first := found.get(key)) is None:
                found[key] = phase
                continue
            parts = ({f"{p.where} {n}": p for n, p in enumerate(x.parts)} for x in (first, phase))
            found[key] = replace(
                first,
                wall_s=first.wall_s + phase.wall_s,
                iterations=first.iterations and first.iterations + (phase.iterations or 0),
                ram_bytes=max(first.ram_bytes or 0, phase.ram_bytes or 0) or None,
                parts=tuple(merged(parts).values()),
            )
    return found


def scaled(table: Mapping[str, Phase], ratio: float, times: float = 1) -> dict[str, Phase]:
    def scale(phase: Phase) -> Phase:
        return replace(
            phase,
            wall_s=phase.wall_s * ratio,
            iterations=phase.iterations and round(phase.iterations * times),
            parts=tuple(map(scale, phase.parts)),
        )

    return {key: scale(phase) for key, phase in table.items()}
