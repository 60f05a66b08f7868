"""Find the counters and containers that a loop can reach, and change them in place."""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from .native import read_locals, write_local
from .user_code import UserCode
from .writes import Program

MOST_DEPTH = 3
MOST_OWNERS = 400
MOST_MEMBERS = 400  # of a library's object that is looked through
MOST_KEYS = 64  # a larger dict is data, not a record of named things
_CONTAINERS = (list, tuple, set, frozenset, deque)


class _Closure(NamedTuple):
    cells: dict[str, Any]


class Place(NamedTuple):
    """Somewhere that a value is kept."""

    path: tuple[Any, ...]
    name: str  # as `syntax.name_of` spells it
    owner: FrameType | dict[Any, Any] | Any
    value: Any
    is_own: bool = False  # the value is of one of the user's classes

    def write(self, value: object) -> None:
        key = self.path[-1]
        if isinstance(self.owner, FrameType):
            write_local(self.owner, key, value)
        elif isinstance(self.owner, _Closure):
            self.owner.cells[key].cell_contents = value
        elif isinstance(self.owner, (dict, list)):
            self.owner[key] = value
        elif isinstance(self.owner, type):
            setattr(self.owner, key, value)
        else:
            object.__setattr__(self.owner, key, value)


def places(
    frame: FrameType, code: UserCode, roots: dict[str, Any] | None = None
) -> Iterator[Place]:
    """The frame's variables, the user's globals, and what hangs below them, nearest first."""
    modules = dict(_user_modules(code, len(sys.modules), len(code.files)))
    modules[frame.f_globals.get("__name__", "")] = frame.f_globals
    queue: deque[tuple[tuple[Any, ...], Any, dict[Any, Any], bool]] = deque()
    if frame.f_code.co_flags & 1:
        queue.append((("",), frame, read_locals(frame), True))
    if roots:
        queue.append((("<roots>",), roots, roots, True))
    queue += [((name,), variables, variables, True) for name, variables in modules.items()]
    visited = {id(variables) for variables in modules.values()}
    while queue:
        path, owner, members, users = queue.popleft()
        for key, value in list(members.items()):
            if isinstance(key, str) and key.startswith("__"):
                continue
            if (
                isinstance(owner, _Closure)
                and key in frame.f_code.co_cellvars + frame.f_code.co_freevars
            ):
                continue  # It is one of the frame's own variables, and must be moved only once.
            if not issubclass(type(value), (int, float)):
                if id(value) in visited:
                    continue
                visited.add(id(value))
            if users:
                name = f"{'.' * (len(path) > 1 and not isinstance(owner, _Closure))}{key}"
                yield Place((*path, key), name, owner, value, _is_own(value, modules))
            if len(path) <= MOST_DEPTH and len(queue) < MOST_OWNERS:
                queue += _below((*path, key), value, users, modules, code.program, visited)


@lru_cache(maxsize=1)
def _user_modules(code: UserCode, *_counts: int) -> dict[str, dict[str, Any]]:
    """Searched again only when a count has changed, since there may be thousands of others."""
    return {
        name: variables
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and (variables := module.__dict__).get("__file__") in code.files
    }


def _below(
    path: tuple[Any, ...],
    value: Any,
    users: bool,
    modules: dict[str, Any],
    program: Program,
    visited: set[int],
) -> list[tuple[tuple[Any, ...], Any, dict[Any, Any], bool]]:
    """A library's object is looked through for the user's, but its own state is left alone."""
    kind = type(value)
    if issubclass(kind, dict):
        return [(path, value, value, True)] if users and len(value) <= MOST_KEYS else []
    if kind is list and users and 0 < len(value) <= MOST_KEYS and type(value[0]) is list:
        return [(path, value, dict(enumerate(value)), True)]
    if kind is type and value.__module__ in modules:
        return [(path, value, dict(vars(value)), True)]
    if kind is FunctionType and value.__module__ in modules:
        cells = dict(zip(value.__code__.co_freevars, value.__closure__ or ()))
        cells = {name: cell for name, cell in cells.items() if id(cell) not in visited}
        visited.update(map(id, cells.values()))
        held = {name: x for name, cell in cells.items() for x in gc.get_referents(cell)}
        defaults = {
            n: x for n, x in enumerate(value.__defaults__ or ()) if isinstance(x, (list, dict, set))
        }
        found = [(_Closure(cells), held), (vars(value), vars(value)), (defaults, defaults)]
        return [(path, owner, members, True) for owner, members in found if members]
    if issubclass(kind, (type, ModuleType, FunctionType)):
        return []
    own = _is_own(value, modules)
    if not own and not (users and _holds_own(value, modules)):
        return []
    if own and (members := _inline_attributes(value, program)):
        return [(path, value, members, True)]
    try:
        variables = object.__getattribute__(value, "__dict__")
    except AttributeError:
        slots = getattr(kind, "__slots__", ()) if own else ()
        members = {name: getattr(value, name) for name in slots if hasattr(value, name)}
        return [(path, value, members, True)] if members else []
    return [(path, variables, variables, own)]


def _inline_attributes(value: Any, program: Program) -> dict[str, Any] | None:
    """Python 3.11 and 3.12 keep attributes in the object until its dict is asked for.

    From then on every use of them is slower, so they are read by name, if all can be.
    """
    if sys.version_info[:2] not in ((3, 11), (3, 12)):
        return None
    kind = type(value)
    found = {}
    is_options = kind.__name__ == "Namespace"  # Those that the code never names can't matter.
    for name in program.named if is_options else program.attributes:
        if not hasattr(type(getattr(kind, name, None)), "__get__"):
            with suppress(AttributeError):
                found[name] = object.__getattribute__(value, name)
    known = {id(kind), *map(id, found.values())}
    is_whole = is_options or all(id(held) in known for held in gc.get_referents(value))
    return found if is_whole else None


def _is_own(value: object, modules: dict[str, Any]) -> bool:
    kind = type(value)
    return kind.__module__ in modules or kind.__name__ in ("Namespace", "SimpleNamespace")


def _holds_own(value: object, modules: dict[str, Any]) -> bool:
    """Asked of the collector, because asking for an object's dict slows the job's use of it."""
    if not type(value).__dictoffset__:
        return False
    if isinstance(value, _CONTAINERS) and len(value) > MOST_MEMBERS:
        return False
    held = gc.get_referents(value)
    held += [
        member
        for item in held
        if type(item) is dict and len(item) <= MOST_MEMBERS
        for member in list(item.values())
    ]
    return any(_is_own(item, modules) for item in held)
