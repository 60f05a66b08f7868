"""Describe configurations, which are a task at a resource level, so that like ones lie close."""

import re
from dataclasses import dataclass

import numpy as np

from forerun.machines.default.option_effects import Terms
from forerun.machines.features import Encoder
from forerun.machines.records import Floats, Group, Ints, Key, Records, numbered, picker, places

MOST_AXES = 16
FEW_WORDS = 24
FEW_NUMBERS = 8
MOST_LANDMARKS = 200
BROAD_LANDMARKS = 32
MOST_KINDS = 8  # of either group
_STEM = re.compile(r"[^a-z]*[a-z]{1,3}_[a-z]+|[^a-z]*[a-z]*", re.I)


@dataclass(frozen=True)
class Kind:
    """A way for tasks or for levels to be alike: a column's value, its stem, or all columns."""

    of_task: bool
    column: int | None
    stem: bool
    labels: list[Key]

    def label(self, keys: list[Key]) -> list[Key]:
        if self.column is None:
            return keys
        cells = (key[self.column] for key in keys)
        return [(_STEM.findall(str(cell))[0] if self.stem else cell,) for cell in cells]


@dataclass(frozen=True)
class Placed:
    """Rows in the space. `ids` and `alike` have a line for each kind, and one for the pair."""

    task_axes: Floats
    level_axes: Floats
    fine: Floats  # bumps around many landmarks, and any terms for options
    broad: Floats  # and wide ones around a few
    ids: Ints  # among those of training, or -1
    alike: Ints  # among these rows

    @property
    def axes(self) -> Floats:
        return np.hstack([self.task_axes, self.level_axes])


@dataclass(frozen=True)
class Space:
    tasks: Encoder
    levels: Encoder
    rotation: Floats  # from a task's numbers to its axes
    kinds: list[Kind]  # the coarsest first; the last two are the whole level and the whole task
    pairs: Ints
    landmarks: Floats
    terms: Terms | None = None

    @classmethod
    def of(cls, configurations: Records, rng: np.random.Generator) -> "Space":
        tasks, levels = Encoder.of(configurations.tasks), Encoder.of(configurations.resources)
        numbers = tasks.bounded(configurations.tasks.keys)
        _, vectors = np.linalg.eigh(numbers.T @ numbers)
        rotation = vectors[:, ::-1][:, :MOST_AXES] / np.sqrt(max(numbers.shape[1] / FEW_NUMBERS, 1))
        kinds = [*_kinds(tasks, configurations.tasks, True)]
        kinds += _kinds(levels, configurations.resources, False)
        kinds.sort(key=lambda kind: len(kind.labels))
        kinds.append(Kind(False, None, False, configurations.resources.keys))
        kinds.append(Kind(True, None, False, configurations.tasks.keys))
        pairs = configurations.tasks.codes * len(kinds[-2].labels) + configurations.resources.codes
        bare = cls(tasks, levels, rotation, kinds, np.sort(pairs), np.zeros((0, 0)))
        some = configurations.take(rng.permutation(len(configurations))[: 10 * MOST_LANDMARKS])
        points = np.unique(bare._points(some)[2], axis=0)
        return cls(
            tasks, levels, rotation, kinds, bare.pairs, rng.permutation(points)[:MOST_LANDMARKS]
        )

    @property
    def sizes(self) -> list[int]:
        return [*(len(kind.labels) for kind in self.kinds), len(self.pairs)]

    def place(self, rows: Records) -> Placed:
        ids, alike = [], []
        for kind in self.kinds:
            group = rows.tasks if kind.of_task else rows.resources
            labels, codes = numbered(kind.label(group.keys))
            ids.append(places(labels, kind.labels)[codes][group.codes])
            alike.append(codes[group.codes])
        pair = np.where(np.minimum(*ids[-2:]) < 0, -1, ids[-1] * self.sizes[-3] + ids[-2])
        at = np.minimum(np.searchsorted(self.pairs, pair), len(self.pairs) - 1)
        ids.append(np.where(self.pairs[at] == pair, at, -1))
        alike.append(rows.configurations()[1])
        task_axes, level_axes, points = self._points(rows)
        marks = self.landmarks
        squares = (points**2).sum(1)[:, None] + (marks**2).sum(1) - 2 * points @ marks.T
        squares /= max(marks.var(axis=0).sum(), 1e-9)
        fine, broad = np.exp(-1.5 * squares), np.exp(-0.75 * squares[:, :BROAD_LANDMARKS])
        if self.terms:
            fine = np.hstack([fine, self.terms.values(self.cells(rows))])
        return Placed(task_axes, level_axes, fine, broad, np.array(ids), np.array(alike))

    def cells(self, rows: Records) -> Floats:
        """Each row's numbers, and the places of its words in their vocabularies."""
        blocks = []
        for encoder, group in ((self.tasks, rows.tasks), (self.levels, rows.resources)):
            own = np.column_stack([encoder.numbers(group.keys), *encoder.words(group.keys)])
            blocks.append(own[group.codes])
        return np.hstack(blocks)

    def completed(self, tasks: Group) -> Group:
        """A task that is named without its other cells is the one known task that fits."""
        known = self.kinds[-1].labels
        fitting: dict[tuple[int, ...], dict[Key, Key | None]] = {}

        def whole(key: Key) -> Key:
            if None not in key:
                return key
            given = tuple(at for at, cell in enumerate(key) if cell is not None)
            pick = picker(given)
            if given not in fitting and len(fitting) < MOST_KINDS:
                fitting[given] = {}
                for task in known:
                    fitting[given][pick(task)] = None if pick(task) in fitting[given] else task
            return fitting.get(given, {}).get(pick(key)) or key

        return tasks.recoded(tasks.names, map(whole, tasks.keys))

    def _points(self, rows: Records) -> tuple[Floats, Floats, Floats]:
        tasks, levels = rows.tasks, rows.resources
        task_axes = (self.tasks.bounded(tasks.keys) @ self.rotation)[tasks.codes]
        level_axes = self.levels.bounded(levels.keys)[levels.codes, :MOST_AXES]
        hot = [
            encoder.one_hot(group.keys, FEW_WORDS)[group.codes]
            for encoder, group in ((self.tasks, tasks), (self.levels, levels))
        ]
        return task_axes, level_axes, np.hstack([task_axes, level_axes, *hot])


def _kinds(encoder: Encoder, group: Group, of_task: bool) -> list[Kind]:
    numeric = encoder.numeric if len(encoder.numeric) <= FEW_NUMBERS else []
    found = []
    for column in dict.fromkeys((*encoder.vocabularies, *numeric)):
        for stem in (False, True)[: 1 if column in numeric else 2]:
            labels = numbered(Kind(of_task, column, stem, []).label(group.keys))[0]
            most = FEW_WORDS if column in numeric else len(group.keys) - 1
            if stem:  # Worth having only where it gathers many names, such as sim1 and sim2.
                words = len(encoder.vocabularies[column])
                most = int(0.8 * words) if words > FEW_WORDS else 0
            if 1 < len(labels) <= min(most, len(group.keys) - 1):
                found.append(Kind(of_task, column, stem, labels))
    return found[:MOST_KINDS]
