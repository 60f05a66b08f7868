"""Turn cells into numbers, by scales and vocabularies learnt from the training rows alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np

from forerun.domain.errors import ForerunError
from forerun.machines.records import Floats, Group, Ints, Key, Records, Value, picker, places

WIDE = 100  # A column with zeros is a count, and so logged, if it reaches beyond this.
MOST_DEVIATIONS = 6.0
NUMBERS_A_WORD = 3  # With more for each word, such as "auto", a column is one of numbers too.
# 7B could be bytes or billions, and 500m thousandths or minutes, so those stay words.
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?)\s?(?:([kKMGT]|[mg](?=b))(i?)(?:[bB]|Hz)?|%)")


@dataclass(frozen=True)
class Encoder:
    names: tuple[str, ...]
    numeric: list[int]  # places among the names
    shifts: Floats  # added before the logarithm; NaN where none is taken
    centres: Floats
    scales: Floats
    vocabularies: dict[int, list[Value]]  # of the other columns

    @classmethod
    def of(cls, group: Group) -> "Encoder":
        columns = list(zip(*group.keys, strict=True))
        varied = [at for at, cells in enumerate(columns) if len(set(cells)) > 1]
        cells = {at: {cell: _amount(cell) for cell in columns[at]} for at in varied}
        counts = {at: _kinds(cells[at].values()) for at in varied}
        numeric = [
            at for at, (numbers, words) in counts.items() if numbers >= NUMBERS_A_WORD * words
        ]
        vocabularies = {at: [*cells[at]] for at, (_, words) in counts.items() if words}
        raw = np.array(
            [[_number(cells[at][cell]) for cell in columns[at]] for at in numeric], float
        ).reshape(len(numeric), len(group.keys))
        least, most = np.nanmin(raw, axis=1), np.nanmax(raw, axis=1)
        shifts = np.where(least > 0, 0, np.where((least == 0) & (most > WIDE), 1, np.nan))
        logs = _logged(raw.T, shifts)
        scales = np.nanstd(logs, axis=0) if numeric else shifts
        centres = np.nanmean(logs, axis=0) if numeric else shifts
        return cls(
            group.names, numeric, shifts, centres, np.where(scales > 1e-9, scales, 1), vocabularies
        )

    def numbers(self, keys: list[Key]) -> Floats:
        """In standard deviations. NaN where a cell is empty."""
        cells = list(map(picker(self.numeric), keys))
        try:
            raw = np.array(cells, float)
        except ValueError:
            raw = np.array(
                [[self._read(at, key[at]) for at in self.numeric] for key in keys], float
            )
        raw = raw.reshape(len(keys), len(self.numeric))
        return (_logged(raw, self.shifts) - self.centres) / self.scales

    def _read(self, at: int, cell: Value) -> float | None:
        if isinstance(amount := _amount(cell), str) and at not in self.vocabularies:
            message = f"{self.names[at]} held numbers in training, and {cell!r} is none."
            raise ForerunError("bad_file", message)
        return _number(amount)

    def bounded(self, keys: list[Key]) -> Floats:
        return np.clip(np.nan_to_num(self.numbers(keys)), -MOST_DEVIATIONS, MOST_DEVIATIONS)

    def words(self, keys: list[Key]) -> list[Ints]:
        """For each column of text. -1 where training had no such word."""
        return [places((key[at] for key in keys), seen) for at, seen in self.vocabularies.items()]

    def one_hot(self, keys: list[Key], most_words: int) -> Floats:
        """Columns with more words than that are left out."""
        pairs = zip(self.words(keys), self.vocabularies.values(), strict=True)
        hot = [at[:, None] == np.arange(len(seen)) for at, seen in pairs if len(seen) <= most_words]
        return np.hstack([np.zeros((len(keys), 0)), *hot])


@dataclass(frozen=True)
class FlatEncoder:
    """The paper's input: every column in one vector, one-hot or log-normalized."""

    hardware: Encoder
    resources: Encoder
    tasks: Encoder

    MOST_WORDS = 2000

    @classmethod
    def of(cls, records: Records) -> "FlatEncoder":
        return cls(*map(Encoder.of, (records.hardware, records.resources, records.tasks)))

    def blocks(self, rows: Records) -> list[Floats]:
        """Those of hardware, resource level and task. None is empty."""
        encoders = (self.hardware, self.resources, self.tasks)
        found: list[Floats] = []
        for encoder, group in zip(
            encoders, (rows.hardware, rows.resources, rows.tasks), strict=True
        ):
            parts = encoder.bounded(group.keys), encoder.one_hot(group.keys, self.MOST_WORDS)
            block = np.hstack([*parts, np.zeros((len(group.keys), 1))], dtype=np.float32)
            found.append(cast(Floats, block[group.codes]))  # Single precision halves the memory.
        return found


def _amount(cell: Value) -> Value:
    """Text such as 8M, 16 GiB or 50% as a number."""
    if not isinstance(cell, str) or not (found := _AMOUNT.fullmatch(cell)):
        return cell
    power = "kmgt".index(found[2].lower()) + 1 if found[2] else 0
    return float(float(found[1]) * (1024 if found[3] else 1000) ** power)


def _number(cell: Value) -> float | None:
    return None if isinstance(cell, str) else cell


def _kinds(cells: Iterable[Value]) -> tuple[int, int]:
    """How many are numbers, and how many words."""
    kinds = [type(cell) for cell in cells if cell is not None]
    return len(kinds) - kinds.count(str), kinds.count(str)


def _logged(raw: Floats, shifts: Floats) -> Floats:
    return np.where(np.isnan(shifts), raw, np.log(np.maximum(raw + shifts, 1e-30)))
