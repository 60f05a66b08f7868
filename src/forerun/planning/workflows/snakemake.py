"""A Snakemake profile, and the rule that each benchmark file is of."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from forerun.domain.units import MIB
from forerun.planning.workflows.sizing import Line, StepSize
from forerun.planning.workflows.text import RETRIES, about, sources_in

OWN_BYTES = 256 * MIB  # On a cluster each job starts Snakemake again, which no benchmark counts.
MB = 10**6  # Some executors take mem_mb for MiB, which is more.
_HEAD = f"""\
# Written by forerun. Save it as profiles/default/config.yaml beside the Snakefile, or name its
# folder with --workflow-profile. Memory and time double on each retry.
retries: {RETRIES}"""
_RULE = re.compile(
    r"^[ \t]*(?:rule|checkpoint|use rule \w+(?: from \w+)? as) (\w+)(?: with)?:", re.M
)
_BENCHMARK = re.compile(r"^([ \t]+)benchmark:(.*(?:\n(?:\1[ \t].*)?)*)", re.M)


def benchmark_patterns(folder: Path) -> list[tuple[str, re.Pattern[str]]]:
    """Each rule, and the end of its benchmark files' paths. The most particular come first."""
    found = []
    for text in sources_in(folder, lambda name: name.endswith(("Snakefile", ".smk"))):
        parts = _RULE.split(text)
        for rule, body in zip(parts[1::2], parts[2::2], strict=True):
            given = _BENCHMARK.search(body)
            literals = re.findall(r"""(?<!\[)["']([^"'\n]*)["'](?!\])""", given[2]) if given else []
            pieces = [p for each in literals for p in re.split(r"\{+[^{}]*\}+", each) if p]
            if pieces:
                start = "(?:^|/)" if re.match(r"\w", literals[0]) else ""
                pattern = start + ".*?".join(map(re.escape, pieces[:8]))
                found.append((-sum(map(len, pieces)), rule, pattern))
    return [(rule, re.compile(pattern)) for _, rule, pattern in sorted(found)]


def profile(steps: Sequence[StepSize]) -> str:
    lines = [_HEAD]
    if threads := [f'  "{step.name}": {step.cpus}' for step in steps if step.cpus]:
        lines += ["set-threads:", *threads]
    lines += ["set-resources:"] * any(step.memory_bytes or step.time_s for step in steps)
    for step in steps:
        lines += [f"  # {text}" for text in about(step)]
        lines += [f'  "{step.name}":'] * bool(step.memory_bytes or step.time_s)
        if memory := step.memory_bytes:
            lines.append(
                f'    mem_mb: "{_expression(replace(memory, base=memory.base + OWN_BYTES), MB)}"'
            )
        if step.time_s:
            lines.append(f'    runtime: "{_expression(step.time_s, 60)}"')
    return "\n".join([*lines, ""])


def _expression(line: Line, scale: float) -> str:
    first = str(math.ceil(line.base / scale))
    if line.slope:
        first = f"int({int(first) + 1} + {line.slope * MIB / scale:.4g} * input.size_mb)"
    if math.isfinite(line.most):
        first = f"min({first}, {math.ceil(line.most / scale)})"
    return f"{first} * 2 ** (attempt - 1)"
