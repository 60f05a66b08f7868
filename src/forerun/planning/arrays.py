"""Choose which tasks of an array to probe, and size the whole array by them."""

import glob
import math
import os
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path
from statistics import fmean, stdev

from forerun.domain.errors import BadFile
from forerun.domain.text_files import read_text
from forerun.domain.units import MIB
from forerun.planning.goal import z_of

ALIKE = 1.15  # the largest over the smallest
MUCH = 2.0
RISK = 0.1  # that any task which was not probed is larger than is allowed for
MOST_ROOM = 3.0
MOST_INPUTS = 20_000
_INDEX = r"\$\{?(?:SLURM_ARRAY_TASK_ID|PBS_ARRAY_INDEX|PBS_ARRAYID|LSB_JOBINDEX)\b\}?"


def probing_order(indices: Sequence[int], body: str, cwd: Path, most: int) -> list[int]:
    """The ends, those with the largest input, and then others by lot: even steps could all meet
    the same value of a grid."""
    known = set(indices)
    hinted = [index for index in _with_largest_input(indices, body, cwd) if index in known]
    drawn = random.Random(0).sample(indices, min(most, len(indices)))
    return [*dict.fromkeys([*hinted[:3], indices[0], indices[-1], *drawn])][:most]


def _with_largest_input(indices: Sequence[int], body: str, cwd: Path) -> Iterator[int]:
    """By the usual ways to give each task a file. A wrong guess costs only a probe."""
    for name in re.findall(rf"(?m)^\s*(\w+)=\"?{_INDEX}\"?\s*$", body):
        body = re.sub(rf"\$(?:\{{{name}\}}|{name}\b)", "${SLURM_ARRAY_TASK_ID}", body)
    marked = re.sub(_INDEX, "\0", body).replace('"', "")
    for word in [*dict.fromkeys(re.findall(r"[\w./*\0+-]{2,300}", marked))][:200]:
        if "\0" in word:
            names = {index: word.replace("\0", str(index)) for index in indices[:MOST_INPUTS]}
        elif "*" in word:
            names = dict(enumerate(sorted(islice(glob.iglob(word, root_dir=cwd), MOST_INPUTS))))
        else:
            names = dict(enumerate(_lines(cwd / word) if "." in word else ()))
        if "\0" not in word and len(names) < len(indices):
            continue
        sizes = {key: size for key, name in names.items() if (size := _size_bytes(cwd / name))}
        if len(set(sizes.values())) > 1:
            largest = max(sizes, key=sizes.__getitem__)
            yield from [largest] if "\0" in word else [largest, largest + 1]  # from 0 or from 1


def _lines(path: Path) -> list[str]:
    with suppress(BadFile):
        if _size_bytes(path):
            return read_text(path, MIB).splitlines()[:MOST_INPUTS]
    return []


def _size_bytes(path: Path) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def differ(needs: Mapping[int, float], ratio: float = ALIKE) -> bool:
    return max(needs.values()) > ratio * min(needs.values())


def is_ordered(needs: Mapping[int, float]) -> bool:
    """Whether they rise or fall with the index, so that the largest is at one end."""
    steps = [after / before for before, after in pairwise(needs[i] for i in sorted(needs))]
    top = max(needs.values()) / ALIKE**0.5
    ends = (needs[min(needs)], needs[max(needs)])
    return max(ends) >= top and (min(steps) > 1 / ALIKE or max(steps) < ALIKE)


def room_for_unseen(needs: Mapping[int, float], count: int) -> float:
    """How many times the largest need that was seen covers all of `count` tasks."""
    if count == len(needs) or not differ(needs) or (len(needs) > 3 and is_ordered(needs)):
        return 1.0
    logs = [math.log(need) for need in needs.values()]
    z = z_of(RISK / (count - len(needs)))
    t = z * (1 + (z * z + 1) / (4 * (len(logs) - 1)))  # Student's, as the spread is estimated
    reach = fmean(logs) + t * stdev(logs) * math.sqrt(1 + 1 / len(logs))
    return min(max(math.exp(reach - max(logs)), 1.0), MOST_ROOM)


def small_tasks(indices: Sequence[int], needs: Mapping[int, float]) -> list[int]:
    """Those that need at most half of the largest. One that was not probed counts as small only
    between two small ones, where the needs follow the index."""
    small = {index for index, need in needs.items() if MUCH * need <= max(needs.values())}
    if not small or len(needs) == len(indices):
        return sorted(small)
    low, high = min(small), max(small)
    return [index for index in indices if low <= index <= high] if is_ordered(needs) else []


def spelt(indices: Sequence[int]) -> str:
    """As ranges, such as `1-5,8,10-20:5`."""
    parts, at = [], 0
    while at < len(indices):
        end, step = at, indices[at + 1] - indices[at] if at + 1 < len(indices) else 1
        while end + 1 < len(indices) and indices[end + 1] - indices[end] == step:
            end += 1
        if end - at < 1 + (step > 1):
            parts.append(str(indices[end := at]))
        else:
            parts.append(f"{indices[at]}-{indices[end]}" + f":{step}" * (step > 1))
        at = end + 1
    return ",".join(parts)
