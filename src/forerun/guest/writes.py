"""How a stretch of code changes its variables: which are counters, and which can't be foreseen."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from .syntax import FUNCTIONS, called, is_pure, name_of, names_in, stored, walk

_SCALES = (ast.Mult, ast.Div)


class Writes:
    """The assignments in some statements, by name."""

    def __init__(self, statements: Iterable[ast.AST] = ()) -> None:
        self.added: set[str] = set()  # x += 1
        self.unsure: set[str] = set()  # added to under a condition, or by x = f(x)
        self.scaled: set[str] = set()  # x *= 0.9, whatever happens
        self.rebuilt: set[str] = set()  # x = concatenate([x, more])
        self.indices: set[str] = set()  # the targets of `for`
        self.assigned: dict[str, list[ast.expr | None]] = {}
        self.bound: set[str] = set()  # those that are assigned whole, and not by `x[key] = ...`
        self.constants: dict[str, int] = {}  # how many of those assign a constant
        self.touched: set[str] = set()  # called, or had a method called
        self.last_line: dict[str, int] = {}
        for statement in statements:
            self._read(statement, conditional=False)

    def is_counter(self, name: str) -> bool:
        return name in self.added and name not in self.assigned and name not in self.indices

    def is_geometric(self, name: str) -> bool:
        return name in self.scaled and len(self.assigned[name]) == 1 and name not in self.added

    def formula(self, name: str) -> ast.expr | None:
        """The one expression that a name stands for, as in `elapsed = time() - start`."""
        values = self.assigned.get(name, [])
        if len(values) != 1 or name in self.added | self.scaled or values[0] is None:
            return None
        # A constant is a flag that gets set at some point, not a formula.
        return values[0] if is_pure(values[0]) and names_in(values[0]) else None

    def _read(self, node: ast.AST, conditional: bool) -> None:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            return
        if isinstance(node, ast.AugAssign):
            additive = isinstance(node.op, (ast.Add, ast.Sub))
            if isinstance(node.op, _SCALES) and not conditional:
                self.scaled.add(name_of(node.target) or "")
            self._write(node.target, None, adds=additive, unsure=conditional)
        elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for place in stored(target):
                    self._assign(place, node.value, place is target, conditional)
        elif isinstance(node, ast.For):
            self.indices.update(name_of(place) or "" for place in stored(node.target))
        elif isinstance(node, ast.withitem) and node.optional_vars:
            for place in stored(node.optional_vars):
                self._write(place, None, adds=False, unsure=False)
        elif isinstance(node, ast.Call):
            owner = node.func.value if isinstance(node.func, ast.Attribute) else node.func
            self.touched.add(name_of(owner) or "")
        for child in ast.iter_child_nodes(node):
            self._read(child, conditional or isinstance(node, ast.If))

    def _assign(self, place: ast.expr, value: ast.expr, whole: bool, conditional: bool) -> None:
        name = name_of(place)
        if name and isinstance(value, ast.Constant):
            self.constants[name] = self.constants.get(name, 0) + 1
        if name in names_in(value):
            self.rebuilt.add(name)
            if isinstance(value, ast.BinOp) and isinstance(value.op, _SCALES) and not conditional:
                self.scaled.add(name)
        if isinstance(value, ast.BinOp) and isinstance(value.op, (ast.Add, ast.Sub)):
            adds = name in (name_of(value.left), name_of(value.right))
            self._write(place, value, adds=adds, unsure=conditional)
        else:
            passed = isinstance(value, ast.Call) and name in names_in(value)
            self._write(place, value if whole and not conditional else None, passed, unsure=True)

    def _write(self, place: ast.expr, value: ast.expr | None, adds: bool, unsure: bool) -> None:
        name = name_of(place) or ""
        self.last_line[name] = max(place.lineno, self.last_line.get(name, 0))
        if not adds:
            self.assigned.setdefault(name, []).append(value)
            if not isinstance(place, ast.Subscript) or name != name_of(place.value):
                self.bound.add(name)
            return
        self.added.add(name)
        if unsure:
            self.unsure.add(name)


class Program:
    """What the user's functions do to attributes and globals, which any loop may call them for."""

    def __init__(self) -> None:
        self.counters: set[str] = set()
        self.unsure: set[str] = set()
        self.changed: set[str] = set()
        self.touched: set[str] = set()
        self.calls: set[str] = set()
        self.generators: set[str] = set()
        self.scaled: set[str] = set()
        self.attributes: set[str] = set()  # that are set anywhere
        self.named: set[str] = set()  # attributes that are set or read

    def read(self, function: ast.FunctionDef) -> None:
        if function.name in ("__init__", "__post_init__"):
            return
        writes = Writes(function.body)
        if any(isinstance(node, (ast.Yield, ast.YieldFrom)) for node in walk(function.body)):
            self.generators.add(function.name)
        self.calls.update(map(called, walk(function.body)))
        declarations = (ast.Global, ast.Nonlocal)
        shared = {n for d in walk(function.body) if isinstance(d, declarations) for n in d.names}
        self.touched |= {name for name in writes.touched if name.startswith(".")}
        for name in writes.last_line.keys() - _only_initialised(function):
            if name.startswith(".") or name in shared:
                (self.counters if writes.is_counter(name) else self.changed).add(name)
                if writes.is_geometric(name):
                    self.scaled.add(name)
                if name in writes.unsure:
                    self.unsure.add(name)


def _only_initialised(function: ast.FunctionDef) -> set[str]:
    """Attributes that a factory sets on the object that it makes, as `__init__` does."""
    last = function.body[-1]
    if not (isinstance(last, ast.Return) and isinstance(last.value, ast.Name)):
        return set()
    made = last.value.id
    is_new = any(
        isinstance(n, ast.Assign)
        and isinstance(n.value, ast.Call)
        and called(n.value)[:1].isupper()
        and getattr(n.targets[0], "id", None) == made
        for n in function.body
    )
    own: set[str] = set()
    others: set[str] = set()
    for node in walk(function.body):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            (own if getattr(node.value, "id", None) == made else others).add(f".{node.attr}")
    return own - others if is_new else set()
