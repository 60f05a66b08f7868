"""Check what sets a job's size: its knobs and its dataset."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from forerun.domain.errors import MissingPath, UsageError
from forerun.domain.workload import PLACEHOLDER, Workload
from forerun.requests.values import named, number, text

MOST_KNOBS = 3
_MOST_VALUE = 1e15
_DATASET = "{dataset}"


def with_sizes(workload: Workload, knobs: Mapping[str, object], dataset: object) -> Workload:
    if dataset is not None:
        path = workload.cwd / text("dataset", dataset)
        if not os.path.exists(path):
            raise MissingPath(f"The dataset {path} does not exist.")
        if workload.cwd.resolve().is_relative_to(path.resolve()):
            raise UsageError(f"The dataset {path} holds the job's own folder. Name the data alone.")
        command = tuple(word.replace(_DATASET, str(path)) for word in workload.command)
        workload = replace(workload, command=command, dataset=path)
    if len(knobs) > MOST_KNOBS:
        raise UsageError(
            f"At most {MOST_KNOBS} knobs can be varied. Write the rest in the command."
        )
    marked = dict.fromkeys(name for word in workload.command for name in PLACEHOLDER.findall(word))
    for name in knobs:
        if name not in marked:
            others = ", ".join(f"{{{other}}}" for other in marked if other not in knobs)
            raise UsageError(
                f"The knob {name} is unused: the command has no {{{name}}}"
                + (f", only {others}." if others else ". Write that where its value goes.")
            )
    values = {name: named(f"knob {name}", _full_value, given) for name, given in knobs.items()}
    return replace(workload, knobs=values)


def _full_value(given: object) -> int | float:
    """Whole unless it is written with decimals, as the job's own parser would have it."""
    value = number(given, "a number. Write it like 30, 60000 or 0.5")
    if not 0 < value <= _MOST_VALUE:
        raise UsageError(f"{given!r} must be above zero, and at most 1e15.")
    decimals = isinstance(given, float) or re.fullmatch(r"[^eE]*\.[^eE]*", str(given))
    return int(value) if value.is_integer() and (not decimals or value >= 1000) else value
