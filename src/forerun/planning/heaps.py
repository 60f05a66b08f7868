"""Give room to a runtime that sizes its heap by the memory limit, and try the job under it."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from forerun.domain.errors import ForerunError, NoFit
from forerun.domain.forecast import Forecast, codes
from forerun.domain.notices import Code, Notice
from forerun.domain.plans import Plan
from forerun.domain.units import MIB, format_bytes, parse_bytes
from forerun.planning.goal import Goal
from forerun.schedulers import sizing

# The limit, in times the job's peak: where the plan sets the runtime's variables, and where not.
# By itself the JVM takes a quarter of the limit for its heap, and Node half. With one core, only
# two thirds of the JVM's heap can hold lasting data. Go's peak varies with its collector's timing.
_ROOM = {"jvm": (2.2, 4.0), "node": (1.5, 2.2), "go": (1.2, 1.5)}
_NAMES = {"jvm": "the JVM", "node": "Node", "go": "Go", "other": "code that reads its limit"}
_STATED = {"jvm": r"-Xmx([0-9]{1,12}[kmgt])", "node": r"--max.old.space.size=([0-9]{1,9})"}
JVM_HEAP_PERCENT = 70
NODE_HEAP_SHARE = 0.7
GO_HEAP_SHARE = 0.9
BESIDE_HEAP_BYTES = 128 * MIB  # compiled code, stacks and the collector's tables
MOST_TRIALS = 4
GROWTH = 1.6

Trial = Callable[[Plan], Forecast | None]  # None where there is no time left


def with_heap_room(
    plan: Plan,
    goal: Goal,
    runtimes: Collection[str],
    *,
    text: str,
    env: Mapping[str, str] | None,
    trial: Trial | None,
) -> Plan:
    """`text` is the command or script. `env` is the job's, or None if the plan can't add to it."""
    need = sizing.memory_of(plan.forecast)
    if not runtimes or not need:
        return plan
    stated = {name: _stated_bytes(name, text) for name in runtimes}
    wanted = [
        1.1 * stated[name] + BESIDE_HEAP_BYTES
        if stated[name]
        else (need.value or need.low) * _ROOM[name][env is None]
        for name in runtimes
        if name in _ROOM
    ]
    least_bytes = sizing.memory_limit_bytes(max(wanted, default=0), goal.scheduler)
    most_bytes = goal.memory_bytes or goal.most_memory_bytes

    def sized(limit_bytes: float) -> Plan:
        limit_bytes = min(sizing.whole_mib(limit_bytes) * MIB, most_bytes or limit_bytes * 2)
        free = [name for name in runtimes if not stated[name]]
        variables = {} if env is None else _variables(free, limit_bytes, env)
        return replace(
            plan, memory_bytes=int(limit_bytes), environment=plan.environment | variables
        )

    found, tried = sized(max(plan.memory_bytes, least_bytes)), None
    for left in reversed(range(MOST_TRIALS if trial else 0)):
        assert trial
        try:
            if not (tried := trial(found)) or Code.OUT_OF_MEMORY not in codes(tried):
                break
            failure = "It ran out of memory."
        except ForerunError as error:
            if error.code != "job_failed":
                raise
            failure = error.message
        if not left or found.memory_bytes == most_bytes:
            limit = format_bytes(found.memory_bytes)
            raise NoFit(f"The job runs with no memory limit, but not with {limit}. {failure}")
        found = sized(GROWTH * found.memory_bytes)
    if tried and tried.wall_s.high and found.time_limit_s and not goal.time_limit_s:
        slower_s = sizing.time_limit_s(tried, tried.wall_s.high)  # A small heap is collected often.
        found = replace(found, time_limit_s=max(found.time_limit_s, slower_s))
    if found.memory_bytes == plan.memory_bytes >= least_bytes:
        return found
    advice = "Lower the heap size that it states" if any(stated.values()) else "State its heap size"
    message = (
        f"The job runs {' and '.join(_NAMES[name] for name in runtimes)}, which needs room above "
        f"the job's peak. It was {'' if tried else 'not '}tried under this memory limit."
    )
    message += f" {advice} to ask for less." * bool(_STATED.keys() & set(runtimes))
    return replace(found, warnings=(*found.warnings, Notice(Code.HEAP_ROOM, message)))


def _stated_bytes(runtime: str, text: str) -> int:
    sizes = re.findall(_STATED[runtime], text, re.I) if runtime in _STATED else []
    sizes = [size + "m" * size.isdecimal() for size in sizes if re.search("[1-9]", size)]
    return max(map(parse_bytes, sizes), default=0)


def _variables(runtimes: list[str], limit_bytes: float, env: Mapping[str, str]) -> dict[str, str]:
    """The user's own options come last, where they win."""
    share = f"RAMPercentage={JVM_HEAP_PERCENT}.0"  # Min is the one for a small machine.
    ours = {
        "jvm": ("JAVA_TOOL_OPTIONS", f"-XX:Max{share} -XX:Min{share}"),
        "node": ("NODE_OPTIONS", f"--max-old-space-size={NODE_HEAP_SHARE * limit_bytes / MIB:.0f}"),
    }
    chosen = (ours[name] for name in runtimes if name in ours)
    found = {name: f"{value} {env.get(name, '')}".strip() for name, value in chosen}
    if "go" in runtimes and "GOMEMLIMIT" not in env:
        found["GOMEMLIMIT"] = f"{GO_HEAP_SHARE * limit_bytes / MIB:.0f}MiB"
    return found
