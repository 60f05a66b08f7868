"""The paper's Algorithms 1 to 3: a walk over a grid of epochs (rows) by samples (columns). Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

Outcome = Literal["SUCCESS", "TIMEOUT", "EXHAUSTED"]
State = dict[str, float]  # a figure for each resource

BASELINE_CELLS = 8
SPLIT = 0.8
NEXT_ACCURACY = 0.90
LAST_ACCURACY = 0.95
ROW_LEAP = 3


class SurrogateForecast(NamedTuple):
    validation: Sequence[State]
    last: State  # at the grid's last cell


# From the cells to learn on, the number to validate, and the number that lie ahead.
Surrogate = Callable[[Sequence[State], int, int], SurrogateForecast]


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    state: State | None  # None: no forecast was made in time


def walk(
    rows: int,
    columns: int,
    strategy: int,
    *,
    compute: Callable[[int, int], State | None],
    surrogate: Surrogate,
) -> Result:
    """`compute(row, column)` runs a cell, and gives None once the time is up."""
    history: list[State] = []
    projected: State | None = None
    column = 0
    while column < columns:
        row, skipped_columns = 0, 0
        while row < rows:
            if (state := compute(row, column)) is None:
                return Result("TIMEOUT", projected)
            history.append(state)
            if len(history) >= BASELINE_CELLS:
                ahead = (columns - column - 1) * rows + rows - row - 1
                split = int(SPLIT * len(history))
                validation, projected = surrogate(history[:split], len(history) - split, ahead)
                scores = list(map(accuracy, validation, history[split:]))
                if fmean(scores) > LAST_ACCURACY:
                    return Result("SUCCESS", projected if ahead else state)
                if scores[0] > NEXT_ACCURACY:
                    skipped_columns, skipped_rows = leap(strategy, row, rows)
                    if skipped_columns:
                        break
                    row += skipped_rows
            row += 1
        column += 1 + skipped_columns
    return Result("EXHAUSTED", projected)


def leap(strategy: int, row: int, rows: int) -> tuple[int, int]:
    """How many columns and rows to skip."""
    if strategy == 3:
        thirds = 3 * (row + 1)
        return (3 if thirds <= rows else 2 if thirds <= 2 * rows else 1), 0
    return 0, ROW_LEAP if strategy == 2 else 0


def accuracy(forecast: State, truth: State) -> float:
    """One less the relative error, for the resource that is worst."""
    errors = (abs(forecast.get(name, 0) - true) / true for name, true in truth.items() if true)
    return max(0.0, 1 - max(errors, default=0.0))
