"""A record table in memory. Rows repeat their machine, level and task, so each is kept once."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Value = float | str | None
Key = tuple[Value, ...]
H = TypeVar("H", bound=Hashable)

MACHINE, FAMILY, TIME = "environment", "meta_family", "time_s"
PREFIXES = ("hw_", "res_", "task_")


def numbered(keys: Iterable[H]) -> tuple[list[H], Ints]:
    """The distinct keys in order of appearance, and each key's place among them."""
    places: dict[H, int] = {}
    codes = [places.setdefault(key, len(places)) for key in keys]
    return list(places), np.array(codes, dtype=np.intp)


def places(keys: Iterable[H], among: Iterable[H]) -> Ints:
    """-1 for a key that is not among them."""
    known = {key: at for at, key in enumerate(among)}
    return np.array([known.get(key, -1) for key in keys], dtype=np.intp)


def members(codes: Ints) -> list[Ints]:
    """The rows of each code from 0 up."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def picker(at: Sequence[int]) -> Callable[[Sequence[H]], tuple[H, ...]]:
    return itemgetter(*at) if len(at) > 1 else lambda row: tuple(row[n] for n in at)


@dataclass(frozen=True)
class Group:
    """Some columns: their distinct rows, and which of those each record has."""

    names: tuple[str, ...]
    keys: list[Key]
    codes: Ints

    def take(self, rows: Ints) -> "Group":
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Group(self.names, [self.keys[at] for at in used], codes)

    def recoded(self, names: tuple[str, ...], keys: Iterable[Key]) -> "Group":
        """With other contents for each distinct row, of which some may now be equal."""
        distinct, codes = numbered(keys)
        return Group(names, distinct, codes[self.codes])

    def joined(self, other: "Group") -> "Group":
        keys, codes = numbered([*self.keys, *other.keys])
        return Group(self.names, keys, codes[np.r_[self.codes, other.codes + len(self.keys)]])


@dataclass(frozen=True)
class Layout:
    hardware: tuple[str, ...]
    resources: tuple[str, ...]
    tasks: tuple[str, ...]


@dataclass(frozen=True)
class Records:
    machines: Group  # the environment, and its family where the table has one
    hardware: Group
    resources: Group
    tasks: Group
    times_s: Floats  # NaN in rows that are to be predicted
    untimed: tuple[int, ...] = ()  # the file's lines that were left out for having no time

    def __len__(self) -> int:
        return len(self.times_s)

    @property
    def layout(self) -> Layout:
        return Layout(self.hardware.names, self.resources.names, self.tasks.names)

    def take(self, rows: Ints) -> "Records":
        a, b, c, d = (group.take(rows) for group in self._groups)
        return Records(a, b, c, d, self.times_s[rows])

    def joined(self, other: "Records") -> "Records":
        a, b, c, d = map(Group.joined, self._groups, other._groups)
        return Records(a, b, c, d, np.r_[self.times_s, other.times_s])

    def environments(self) -> tuple[list[str], Ints]:
        names, codes = numbered(str(key[0]) for key in self.machines.keys)
        return names, codes[self.machines.codes]

    def by_machine(self) -> Iterator[tuple[str, Ints]]:
        names, codes = self.environments()
        return zip(names, members(codes) if names else [], strict=True)

    def configurations(self) -> tuple[Ints, Ints]:
        """A row of each pair of task and resource level, and each row's pair."""
        pairs = self.tasks.codes * len(self.resources.keys) + self.resources.codes
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
        return first, codes

    def laid_out(self, layout: Layout) -> "Records":
        """With these columns. One that the table lacks is empty."""
        wanted = (layout.hardware, layout.resources, layout.tasks)
        hardware, resources, tasks = map(self._gathered, wanted, self._groups[1:])
        return replace(self, hardware=hardware, resources=resources, tasks=tasks)

    @property
    def _groups(self) -> tuple[Group, ...]:
        return self.machines, self.hardware, self.resources, self.tasks

    def _gathered(self, names: tuple[str, ...], likeliest: Group) -> Group:
        if names == likeliest.names:
            return likeliest
        sources = [group for group in self._groups[1:] if set(group.names) & set(names)]
        combined = np.zeros(len(self), dtype=np.intp)
        for group in sources:
            combined = combined * len(group.keys) + group.codes
        _, first, codes = np.unique(combined, return_index=True, return_inverse=True)
        pick = picker(places(names, (name for group in sources for name in group.names)).tolist())
        cells = (sum((g.keys[g.codes[row]] for g in sources), ()) for row in first)
        return Group((), [], codes).recoded(names, (pick((*row, None)) for row in cells))


def from_rows(names: Sequence[str], rows: Iterable[tuple[Sequence[Value], float]]) -> Records:
    """`rows` are cells under these names, each with its time."""
    wanted = [[name for name in (MACHINE, FAMILY) if name in names]]
    wanted += [sorted(name for name in names if name.startswith(start)) for start in PREFIXES]
    picks = [picker([names.index(name) for name in group]) for group in wanted]
    seen: list[dict[Key, int]] = [{} for _ in wanted]
    codes, times_s = [], []
    for cells, time_s in rows:
        codes += [s.setdefault(pick(cells), len(s)) for pick, s in zip(picks, seen, strict=True)]
        times_s.append(time_s)
    columns = np.array(codes, dtype=np.intp).reshape(-1, len(wanted)).T
    a, b, c, d = map(Group, map(tuple, wanted), map(list, seen), columns)
    return Records(a, b, c, d, np.array(times_s))


def from_mappings(rows: Sequence[Mapping[str, Value]]) -> Records:
    names = sorted({MACHINE, *(name for row in rows for name in row)})
    cells = (([row.get(name) for name in names], float(row.get(TIME) or "nan")) for row in rows)
    return from_rows(names, cells)
