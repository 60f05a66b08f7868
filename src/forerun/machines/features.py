"""Turn cells into numbers, by scales and vocabularies learnt from the training rows alone."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from forerun.domain.errors import ForerunError
from forerun.machines.records import Floats, Group, Ints, Key, Records, Value, picker, places

WIDE = 100  # A column with zeros is a count, and so logged, if it reaches beyond this.
MOST_DEVIATIONS = 6.0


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
        numeric = [at for at in varied if str not in set(map(type, columns[at]))]
        vocabularies = {at: [*dict.fromkeys(columns[at])] for at in varied if at not in numeric}
        raw = np.array([columns[at] for at in numeric], float).reshape(
            len(numeric), len(group.keys)
        )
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
            raw = np.array(cells, float).reshape(len(keys), len(self.numeric))
        except ValueError:
            at, text = next((n, k[n]) for k in keys for n in self.numeric if isinstance(k[n], str))
            message = f"{self.names[at]} held numbers in training, and {text!r} is none."
            raise ForerunError("bad_file", message) from None
        return (_logged(raw, self.shifts) - self.centres) / self.scales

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


def _logged(raw: Floats, shifts: Floats) -> Floats:
    return np.where(np.isnan(shifts), raw, np.log(np.maximum(raw + shifts, 1e-30)))
