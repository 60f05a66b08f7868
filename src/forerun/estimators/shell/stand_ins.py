"""Work out what the tasks that were left out would have written, for the stages after them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

from forerun.estimators.shell.names import Names
from forerun.estimators.shell.spans import Group
from forerun.estimators.shell.tasks import Task

_MOST_EXAMPLES = 40

Pattern = tuple[str | tuple[int, int], ...]


def declared_copies(group: Group, tasks: list[Task]) -> list[tuple[str, str]]:
    """For a launcher that names each task's outputs."""
    nearest = group.sampler.nearest(list(group.spans))
    return [
        pair
        for index, member in enumerate(group.members)
        if index not in group.spans
        for pair in zip(
            tasks[group.members[nearest[index]]].outputs, tasks[member].outputs, strict=False
        )
    ]


def guessed_copies(group: Group, names: Names, made: set[str], cwd: str) -> list[tuple[str, str]]:
    """`made` are the files that appeared while the sampled tasks ran."""
    ran = list(group.spans)
    nearest = group.sampler.nearest(ran)
    skipped = [index for index in range(len(group.members)) if index not in group.spans]
    copies, unexplained = [], set(made)
    for pattern in _patterns(names, ran, made, cwd):
        sources = {index: path for index in ran if (path := names.fill(pattern, index)) in made}
        if sources and unexplained & set(sources.values()):
            unexplained -= set(sources.values())
            any_source = next(iter(sources.values()))
            copies += [
                (sources.get(nearest[i], any_source), names.fill(pattern, i)) for i in skipped
            ]
    return copies + _more_of(unexplained, len(ran), len(skipped))


def _patterns(names: Names, ran: list[int], made: set[str], cwd: str) -> list[Pattern]:
    """Those that fit most of the tasks that ran, the best first."""
    examples = ran[:_MOST_EXAMPLES]
    found: Counter[Pattern] = Counter()
    for index in examples:
        keys = set(names.keys(index).values())
        paths = (path for path in made if any(key in path for key in keys))
        found.update({tuple(p) for path in paths for p in names.patterns(path, index, cwd)})
    return [pattern for pattern, count in found.most_common() if count > len(examples) / 2]


def _more_of(paths: Iterable[str], ran: int, skipped: int) -> list[tuple[str, str]]:
    """Where names don't follow from the items, a pattern such as `out/*.txt` still finds enough."""
    kinds = defaultdict(list)
    for path in sorted(paths):
        folder, name = os.path.split(path)
        kinds[folder, name.partition(".")[2]].append(path)
    copies = []
    for (folder, suffix), alike in kinds.items():
        for number in range(len(alike) * skipped // ran if len(alike) >= max(ran, 2) else 0):
            source = alike[number % len(alike)]
            stem = os.path.basename(source).partition(".")[0]
            copies.append((source, os.path.join(folder, f"{stem}{number}0.{suffix}".rstrip("."))))
    return copies
