"""Stand-ins for cells that training always had, and that a row leaves empty."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from forerun.machines.records import Group, Key, Records, Value

STAND_INS = 7
MOST_CROSSED = 4


def stand_ins(rows: Records, tasks: list[Key], levels: list[Key]) -> Iterator[Records]:
    """The rows with such cells filled from across the known ones. Nothing if there are none."""
    task_choices, level_choices = _choices(rows.tasks, tasks), _choices(rows.resources, levels)
    blanks = len(task_choices) + len(level_choices)
    picks = [(turn,) * blanks for turn in range(STAND_INS if blanks else 0)]
    if blanks > 1:  # Effects may oppose each other, so each blank also goes to its ends alone.
        ends = product((0, STAND_INS - 1), repeat=min(blanks, MOST_CROSSED))
        picks += [(corner * blanks)[:blanks] for corner in ends]
    for turns in dict.fromkeys(picks):
        yield replace(
            rows,
            tasks=_filled(rows.tasks, task_choices, turns[: len(task_choices)]),
            resources=_filled(rows.resources, level_choices, turns[len(task_choices) :]),
        )


def _choices(group: Group, known: list[Key]) -> dict[int, list[Value]]:
    """For each column with a blank, some of its known cells, from the least to the most."""
    found = {}
    for at, cells in enumerate(zip(*group.keys, strict=True)):
        if None in cells and None not in (seen := {key[at] for key in known}) and len(seen) > 1:
            ordered = sorted(seen, key=lambda cell: (isinstance(cell, str), cell))
            picks = np.linspace(0, len(ordered) - 1, STAND_INS).round()
            found[at] = [ordered[int(pick)] for pick in picks]
    return found


def _filled(group: Group, choices: dict[int, list[Value]], turns: tuple[int, ...]) -> Group:
    stand_in = {at: cells[turn] for (at, cells), turn in zip(choices.items(), turns, strict=True)}
    keys = (
        tuple(stand_in.get(at) if cell is None else cell for at, cell in enumerate(key))
        for key in group.keys
    )
    return group.recoded(group.names, keys)
