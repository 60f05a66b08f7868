"""A result often repeats its task's arguments, and the job then keys a table by them.

So a result that stands in for another is given that task's own.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator
from typing import Any

MOST_DEPTH = 4
MOST_PARTS = 32
Path = tuple[Any, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    nested = type(value) in (list, dict) or isinstance(value, tuple)
    if nested and len(path) < MOST_DEPTH and len(value) <= MOST_PARTS:
        for key, part in value.items() if type(value) is dict else enumerate(value):
            yield from leaves(part, (*path, key))
    else:
        yield path, value


def find(pairs: list[tuple[Any, Any]]) -> dict[Path, Path]:
    """From tasks and their results: for each place in a result, the argument that it repeats."""
    tasks, results = ([_labels(pair[side]) for pair in pairs] for side in (0, 1))
    columns = {tuple(task.get(path) for task in tasks): path for path in tasks[0]}
    found = {path: tuple(result.get(path) for result in results) for path in results[0]}
    return {
        path: columns[column]
        for path, column in found.items()
        if column in columns and len(set(column)) > 1
    }


def find_unpaired(tasks: list[Any], results: list[Any]) -> dict[Path, Path]:
    """The same, where each result is of one of the tasks, and it is not known which."""
    arguments, rows = [_labels(task) for task in tasks], [_labels(result) for result in results]
    columns = {path: {task.get(path) for task in arguments} for path in arguments[0]}
    found = {path: {row.get(path) for row in rows} for path in rows[0]}
    return {
        path: source
        for path, values in found.items()
        for source, column in columns.items()
        if len(values) == len(rows) > 1 and values <= column
    }


def relabelled(result: Any, task: Any, labels: dict[Path, Path]) -> Any:
    arguments = dict(leaves(task))
    for path, source in labels.items():
        if source in arguments:
            result = _with(result, path, arguments[source])
    return result


def _labels(value: Any) -> dict[Path, Any]:
    plain = ("builtins", "numpy", "pathlib", "pathlib._local", "datetime")
    return {
        path: leaf
        for path, leaf in leaves(value)
        if type(leaf).__module__ in plain
        and isinstance(leaf, Hashable)
        and not isinstance(leaf, tuple)
    }


def _with(value: Any, path: Path, leaf: Any) -> Any:
    if not path:
        return leaf
    parts = list(value) if isinstance(value, tuple) else copy.copy(value)
    parts[path[0]] = _with(value[path[0]], path[1:], leaf)
    return tuple.__new__(type(value), parts) if isinstance(value, tuple) else parts
