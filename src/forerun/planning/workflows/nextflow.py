"""A Nextflow config, and what it needs to know of the pipeline's source and work folder."""

import glob
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from forerun.domain.units import MIB
from forerun.planning.workflows.sizing import Line, StepSize
from forerun.planning.workflows.text import RETRIES, about, sources_in

_HEAD = f"""\
// Written by forerun. Use it with: nextflow run ... -c THIS_FILE
// Memory and time double on each retry. process.resourceLimits can cap them.
process {{
    // 2147483647 is Nextflow's status for a task that left none, as when its scheduler killed it.
    errorStrategy = {{ task.exitStatus in ((130..145) + [104, 247, 2147483647]) ? 'retry' : 'terminate' }}
    maxRetries = {RETRIES}
"""  # noqa: E501
_PROCESS = re.compile(r"^\s*process\s+(\w+)\s*\{", re.M)
_INPUTS = re.compile(r"^\s*input:(.*?)^\s*(?:output|when|script|shell|exec|stage):", re.M | re.S)
_PATH = re.compile(r"\b(?:path|file)\b\s*\(?\s*(\w+(?!\s*:)\b)?")
_ALIAS = re.compile(r"\b(\w+)\s+as\s+(\w+)\s*[;}\n]")


def input_variables(folder: Path) -> dict[str, list[str]]:
    """For each process and alias, the variables of its input files, if all have one."""
    found: dict[str, set[tuple[str, ...]]] = {}
    aliases = []
    for text in sources_in(folder, lambda name: name.endswith(".nf")):
        text = re.sub(r"(?m)(?:^|\s)//.*$", "", text)
        aliases += [
            a for i in re.findall(r"include\s*(\{[^}]*\})", text) for a in _ALIAS.findall(i)
        ]
        parts = _PROCESS.split(text)
        for name, body in zip(parts[1::2], parts[2::2], strict=True):
            block = _INPUTS.search(body)
            declared = re.sub(r"'[^'\n]*'|\"[^\"\n]*\"| from .*", "''", block[1]) if block else ""
            found.setdefault(name, set()).add(tuple(_PATH.findall(declared)))
    for name, alias in aliases:
        found.setdefault(alias, set()).update(found.get(name, {()}))
    only = {name: next(iter(each)) for name, each in found.items() if len(each) == 1}
    return {name: list(names) for name, names in only.items() if names and all(names)}


def staged_bytes(task_folder: str, launch_folder: Path) -> int | None:
    """The size of a task's inputs, which Nextflow links into its folder, while they exist."""
    if not os.path.isabs(task_folder):  # a trace's hash, which starts the folder's name
        found = glob.glob(glob.escape(str(launch_folder / "work" / task_folder)) + "*")
        if len(found) != 1:
            return None
        task_folder = found[0]
    total_bytes, top = 0, os.path.realpath(task_folder)
    with suppress(OSError):
        for parent, folders, files in os.walk(task_folder):
            for path in (os.path.join(parent, name) for name in folders + files):
                if os.path.islink(path) and not os.path.realpath(path).startswith(top + "/"):
                    total_bytes += os.stat(path).st_size
            if parent != task_folder:  # stageAs may put inputs one folder down
                folders.clear()
        return total_bytes or None
    return None


def config(steps: Sequence[StepSize], variables: Mapping[str, Sequence[str]]) -> str:
    lines = [_HEAD.rstrip()]
    for step in steps:
        inputs = ", ".join(variables.get(step.name.rpartition(":")[2], ()))
        settings = [f"cpus = {step.cpus}"] if step.cpus else []
        if step.memory_bytes:
            settings.append(f"memory = {_closure(step.memory_bytes, MIB, 'MB', inputs)}")
        if step.time_s:
            settings.append(f"time = {_closure(step.time_s, 60, 'min', inputs)}")
        lines += ["", *(f"    // {text}" for text in about(step))]
        if settings:
            lines.append(f"    withName: '{_selector(step.name)}' {{")
            lines += [*(f"        {setting}" for setting in settings), "    }"]
    return "\n".join([*lines, "}", ""])


def _closure(line: Line, scale: float, unit: str, inputs: str) -> str:
    first = f"{math.ceil(line.base / scale)}.{unit}"
    if line.slope:
        size = f"[{inputs}].flatten().collect {{ f -> f.size() }}.sum(0)"
        amount = f"{math.ceil(line.base / scale)} + {line.slope * MIB / scale:.4g} * {size} / {MIB}"
        if math.isfinite(line.most):
            amount = f"[{amount}, {math.ceil(line.most / scale)}].min()"
        first = f"1.{unit} * Math.ceil({amount})"
    return f"{{ {first} * (2 ** (task.attempt - 1)) }}"


def _selector(name: str) -> str:
    """A selector is a regular expression, within a Groovy string."""
    return re.sub(r"[^\w:]", ".", name)
