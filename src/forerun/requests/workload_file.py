"""Read a workload file: JSON that names a job, its dataset, its knobs and its constraints."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from forerun.domain.errors import MissingPath, UsageError
from forerun.domain.units import MIB
from forerun.domain.workload import Constraints, Workload
from forerun.requests.sizes import with_sizes
from forerun.requests.values import duration_s, folder, memory_bytes, named, switch, workload_from

MOST_BYTES = MIB
_KEYS = ("command", "script", "args", "cwd", "dataset", "knobs", "constraints")
_CONSTRAINTS = ("cuda", "max_memory", "deadline")
_INTERPRETERS = {".py": ("python", "python3"), ".sh": ("bash", "sh"), ".r": ("Rscript",)}


def read_workload(path: Path, env: object, knobs: Mapping[str, object]) -> Workload:
    """Paths count from `cwd`, and that from the file's folder. `knobs` win over the file's."""
    return named(str(path), lambda _: workload_of(_parsed(path), path.parent, env, knobs), path)


def workload_of(given: object, base: Path, env: object, knobs: Mapping[str, object]) -> Workload:
    fields = _fields(given, _KEYS, "A workload")
    if ("command" in fields) == ("script" in fields) or {"command", "args"} <= fields.keys():
        raise UsageError('Give either "command", a list of words, or "script" with its "args".')
    cwd = folder(base / _path("cwd", fields.get("cwd", ".")))
    command = fields.get("command", fields.get("args", []))
    if isinstance(command, list):  # People leave numbers unquoted.
        command = [str(word) if type(word) in (int, float) else word for word in command]
    elif "script" in fields:
        raise UsageError('"args" must be a list of words, such as ["--epochs", "30"].')
    if "script" in fields and isinstance(command, list):
        search = workload_from(["python"], cwd, env).env.get("PATH")
        command = [*_starting(_path("script", fields["script"]), cwd, search), *command]
    if not isinstance(stored := fields.get("knobs", {}), dict):
        raise UsageError('"knobs" must give each its full value, as in {"epochs": 30}.')
    dataset = _path("dataset", fields["dataset"]) if "dataset" in fields else None
    workload = with_sizes(workload_from(command, cwd, env), stored | dict(knobs), dataset)
    return replace(workload, constraints=_constraints(fields.get("constraints", {})))


def _parsed(path: Path) -> object:
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise UsageError("It is over 1 MiB, too large for a workload. Is it the dataset?")
        return json.loads(content, object_pairs_hook=_once_each)
    except OSError as error:
        raise UsageError(f"It can't be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError("It is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError("It is nested too deeply for a workload.") from None
    except ValueError as error:
        raise UsageError(
            f"It is not valid JSON: {error}. JSON has double quotes, no comments, and no comma "
            "before a closing bracket."
        ) from None


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if key in table:
            raise UsageError(f"It sets {key!r} twice. Remove one.")
        table[key] = value
    return table


def _fields(given: object, known: tuple[str, ...], what: str) -> dict[str, object]:
    """By name, whatever its case and separators. A null is a key left out."""
    if not isinstance(given, dict):
        raise UsageError(f"{what} is a JSON object with the keys {', '.join(known)}.")
    names = {name.replace("_", ""): name for name in known}
    pairs = []
    for key, value in given.items():
        if (name := names.get("".join(filter(str.isalnum, key.lower())))) is None:
            raise UsageError(f"{key!r} is not a key. {what} has {', '.join(known)}.")
        pairs.append((name, value))
    return {name: value for name, value in _once_each(pairs).items() if value is not None}


def _path(key: str, given: object) -> str:
    if not isinstance(given, str) or not given.strip() or "\0" in given:
        raise UsageError(f'"{key}" must be a path, not {given!r}.')
    return os.path.expanduser(given.strip())


def _starting(script: str, cwd: Path, search: str | None) -> list[str]:
    if not os.path.isfile(cwd / script):
        raise MissingPath(f"The script {cwd / script} does not exist.")
    word = script if "/" in script else f"./{script}"
    if not (programs := _INTERPRETERS.get(Path(script).suffix.lower())):
        return [word]
    return [next((p for p in programs if shutil.which(p, path=search)), programs[0]), word]


def _constraints(given: object) -> Constraints:
    fields = _fields(given, _CONSTRAINTS, '"constraints"')
    memory, deadline = fields.get("max_memory"), fields.get("deadline")
    return Constraints(
        cuda=named("cuda", switch, fields.get("cuda", False)),
        max_memory_bytes=None if memory is None else named("max_memory", memory_bytes, memory),
        deadline_s=None if deadline is None else named("deadline", duration_s, deadline),
    )
