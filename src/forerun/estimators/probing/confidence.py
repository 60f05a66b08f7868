"""Doubts that any method can have, and the confidence that they leave."""

from collections.abc import Iterable
from dataclasses import dataclass

from forerun.domain.forecast import Estimate
from forerun.domain.measurement import Measurement
from forerun.domain.notices import Code, Confidence, Level, Notice, confidence_at, lowest
from forerun.domain.units import format_bytes
from forerun.estimators.probing.context import ProbeSummary
from forerun.sandbox.session import Outcome

# Threads that spin while they wait for each other can then be many times slower.
VERY_BUSY = 0.3
HARDLY_BUSY = 0.05  # as for a job that mostly waits


@dataclass(frozen=True)
class Doubt:
    level: Level
    notice: Notice


def doubt(code: Code, message: str, level: Level = "high") -> Doubt:
    """`level` is for a case worse than its code's best."""
    return Doubt(lowest(code.at_best, level), Notice(code, message))


def confidence(doubts: Iterable[Doubt]) -> Confidence:
    return confidence_at(*(found.level for found in doubts))


def is_bounded(doubts: Iterable[Doubt]) -> bool:
    return any(found.level == "bound" for found in doubts)


def lost_share(outcome: Outcome) -> float:
    """The part of a run's time that went to waiting for a core."""
    if not outcome.samples:
        return 0.0
    last = outcome.samples[-1]
    return last.cpu_wait_s / max(last.cpu_s + last.cpu_wait_s, outcome.measurement.wall_s, 1e-9)


def measured_doubts(outcome: Outcome) -> list[Doubt]:
    """The meter's and the sandbox's warnings."""
    lost = lost_share(outcome)
    busy: Level = "low" if lost > VERY_BUSY else "high" if lost < HARDLY_BUSY else "medium"
    levels: dict[str, Level] = {Code.MACHINE_BUSY: busy}
    if outcome.guarded_share > VERY_BUSY:
        levels[Code.SANDBOX_OVERHEAD] = "low"
    return [
        Doubt(levels.get(notice.code, notice.at_best), notice)
        for notice in outcome.measurement.warnings
    ]


def ceiling_doubts(outcome: Outcome, job: str = "The job") -> list[Doubt]:
    if outcome.stopped == "memory":
        limit = format_bytes(outcome.memory_limit_bytes or outcome.measurement.ram_bytes)
        message = (
            f"{job} ran out of memory: it needs more than {limit}. "
            "Try a larger --memory, or a machine with more."
        )
        return [doubt(Code.OUT_OF_MEMORY, message)]
    if outcome.stopped in ("disk", "processes"):
        what = "filled the disk" if outcome.stopped == "disk" else "started too many processes"
        return [doubt(Code.RUNAWAY, f"{job} was stopped before it {what}.")]
    return []


def allocation_doubts(seen: Measurement, ram: Estimate, context: ProbeSummary) -> list[Doubt]:
    """Where the allocation in question and the job don't go together."""
    found = []
    limit_bytes = context.limits.memory_bytes or context.ram_capacity_bytes
    if not seen.out_of_memory and (ram.value or 0) > limit_bytes:
        whose = "the limit" if context.limits.memory_bytes else "this machine's"
        message = (
            f"The job will need more memory than {whose} {format_bytes(limit_bytes)}, "
            "and would be killed before it ends."
        )
        found.append(doubt(Code.EXCEEDS_MEMORY, message))
    if (context.limits.cpus or 0) > context.cpu_capacity_cores:
        message = (
            f"{context.limits.cpus:g} cores were asked about, but the probe had only "
            f"{context.cpu_capacity_cores:g}. More may change its time and memory."
        )
        found.append(doubt(Code.TOO_FEW_CORES, message))
    if (context.limits.gpus or context.workload.constraints.cuda) and seen.vram_bytes is None:
        asked = "GPUs were asked about" if context.limits.gpus else "The workload needs CUDA"
        message = f"{asked}, but the job used no GPU here. These are CPU figures."
        found.append(doubt(Code.GPU_UNUSED, message))
    return found
