"""Refuse an output that would replace what forerun stores, or one of the command's inputs."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from forerun.domain.errors import UsageError

_NOT_PATHS = ("name", "machine", "environment", "kind", "image", "on")
_BETWEEN_PATHS = re.compile(r"""[\s=,;|&<>()'"]+""")  # as in --config=a.yml, or a line for sh -c


def check_output(parameter: str, *names_within: str) -> None:
    """`parameter` holds the output's path, or that of a folder which gets `names_within`."""
    others = dict(click.get_current_context().params)
    if (given := others.pop(parameter)) in (None, "-"):
        return
    from forerun.report.outputs import check_writable

    for path in [os.path.join(given, name) for name in names_within] or [given]:
        if what := _stored_file(path) or _input_file(path, others):
            raise UsageError(f"Writing to {path!r} would replace {what}. Choose another name.")
    if not names_within:
        check_writable(given)


def _stored_file(path: str) -> str | None:
    from forerun.config import home, settings_path

    folder, real = home().resolve(), Path(os.path.realpath(path))
    reserved = real.parent == folder and re.search(r"\.(sqlite(-\w+)?|reserve)$", real.name)
    if reserved or any(_is_same(path, database) for database in folder.glob("*.sqlite")):
        return "forerun's history"
    if real.parent == folder / "pending":
        return "a record that waits for forerun's history"
    if real.parent == folder / "machines":
        return "a stored machine profile"
    return "forerun's settings" if real == settings_path().resolve() else None


def _input_file(path: str, parameters: Mapping[str, Any]) -> str | None:
    if not os.path.isfile(path):
        return None
    if _is_same(path, "/dev/stdin"):
        return "this command's standard input"
    for named in _paths_named(parameters):
        if _is_same(path, named):
            return f"the input {str(named)!r}"
    dataset = parameters.get("dataset")
    within = dataset and Path(path).resolve().is_relative_to(Path(dataset).resolve())
    return "a file of the dataset" if within else None


def _paths_named(parameters: Mapping[str, Any]) -> Iterator[str | Path]:
    for name, given in parameters.items():
        for word in given if isinstance(given, tuple) else [given]:
            if isinstance(word, str) and name not in _NOT_PATHS:
                yield from (word, *_BETWEEN_PATHS.split(word))
    if file := parameters.get("workload"):
        from forerun.requests.workload_file import read_workload

        job = read_workload(Path(file), None, parameters.get("knobs") or {})
        yield from (job.cwd / word for word in _paths_named({"command": job.command}))
        yield from filter(None, [job.dataset])


def _is_same(path: str, other: str | Path) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(path, other)
    return False
