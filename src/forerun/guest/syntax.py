"""Small questions about syntax trees."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Collection, Iterable, Iterator, Sequence

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
LOOPS = (ast.For, ast.While)
SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)
CLOCK = "<clock>"  # stands among an expression's names when it reads the time

# Calls that may read the time; `job_time` tells which do. The user's own names for them are added.
CLOCK_CALLS = {"time", "monotonic", "perf_counter", "default_timer", "now", "utcnow"}
CLOCK_CALLS |= {"time_ns", "monotonic_ns", "perf_counter_ns"}
_PURE_CALLS = {"len", "int", "float", "abs", "min", "max", "round", "timedelta", "total_seconds"}
_PURE_NODES = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare),
    *(ast.Tuple, ast.keyword, ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)
# Calls that as a rule only report progress; `callees.Work` tells whether they do.
_LIGHT_CALLS = _PURE_CALLS | CLOCK_CALLS | {
    *("print", "format", "str", "repr", "join", "info", "debug", "warning", "flush", "item"),
    *("append", "set_postfix", "set_description", "add_scalar", "get_last_lr", "size", "exp"),
}  # fmt: skip


class Imports:
    """What the names in a file were imported as, through any aliases."""

    def __init__(self, tree: ast.AST) -> None:
        self.names: dict[str, str] = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                self.names |= {x.asname or x.name: x.name for x in node.names}
            elif isinstance(node, ast.ImportFrom):
                self.names |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}
            elif isinstance(node, ast.Assign) and (origin := self.origin(node.value)):
                self.names[name_of(node.targets[0]) or ""] = origin

    def origin(self, node: ast.AST) -> str:
        if isinstance(node, ast.Call):
            return (maker := self.origin(node.func)) and maker + "()"
        if isinstance(node, ast.Attribute):
            return (owner := self.origin(node.value)) and f"{owner}.{node.attr}"
        return self.names.get(node.id, "") if isinstance(node, ast.Name) else ""


def walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node that runs in the same frame."""
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            yield from walk(ast.iter_child_nodes(node))


def name_of(node: ast.AST) -> str | None:
    """`step` for a variable; `.step` for an attribute or a key, whoever owns it."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return "." + node.attr
    if isinstance(node, ast.Subscript):
        key = node.slice
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            return "." + key.value
        return name_of(node.value)
    return None


def called(node: ast.AST) -> str:
    """The last word of what a call calls; empty for any other node."""
    return (name_of(node.func) or "").lstrip(".") if isinstance(node, ast.Call) else ""


def reads_clock(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call) or called(node) not in CLOCK_CALLS:
        return False
    return len(node.args) <= (called(node) == "now")  # which may take a time zone


def names_in(node: ast.AST) -> frozenset[str]:
    """The names that an expression's value depends on. `len(x)` appears as `#x`."""
    if reads_clock(node):
        return frozenset([CLOCK])
    if isinstance(node, ast.Call) and called(node) == "len" and node.args:
        return frozenset(["#" + (name_of(node.args[0]) or "")])
    found = {name_of(node) or ""} - {""}
    return frozenset(found.union(*map(names_in, ast.iter_child_nodes(node))))


def is_pure(node: ast.AST) -> bool:
    """True when working it out once more can't change the job."""
    return all(
        isinstance(n, _PURE_NODES) or called(n) in _PURE_CALLS or reads_clock(n)
        for n in ast.walk(node)
    )


def is_costly(statements: Iterable[ast.AST]) -> bool:
    """True when a branch may do real work, or changes what the loop does next."""
    return any(
        isinstance(n, (*LOOPS, ast.Continue, ast.Break, ast.Return, ast.MatMult))
        or (isinstance(n, ast.Call) and called(n) not in _LIGHT_CALLS)
        or (isinstance(n, ast.Call) and called(n) == "join" and not n.args)  # a wait
        for n in walk(statements)
    )


def calls_methods(statements: Iterable[ast.AST]) -> bool:
    calls = (node.func for node in walk(statements) if isinstance(node, ast.Call))
    return any(not hasattr(builtins, name_of(function) or "") for function in calls)


def only_appends(statements: Sequence[ast.AST]) -> bool:
    keeps = any(called(node) == "append" for node in walk(statements))
    return keeps and not is_costly(statements)


def loads(nodes: Sequence[ast.AST], but_for: Collection[str]) -> Iterator[ast.expr]:
    """Uses of a variable as a whole: not of one key, and not for a method named in `but_for`."""
    partial: set[ast.AST] = set()
    for node in nodes:
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            partial.add(node.value)
        elif isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn)):
            partial.add(node.comparators[0])
        elif isinstance(node, ast.Attribute) and node.attr in but_for:
            partial.add(node.value)
        elif (
            isinstance(node, ast.Call)
            and called(node) in but_for
            and isinstance(node.func, ast.Name)
        ):
            partial.update(node.args)
    variables = (n for n in nodes if isinstance(n, (ast.Name, ast.Attribute, ast.Subscript)))
    # `table[key]` goes by the table's name, unless the key is a name of its own.
    named = (
        n for n in variables if not isinstance(n, ast.Subscript) or name_of(n) != name_of(n.value)
    )
    return (node for node in named if isinstance(node.ctx, ast.Load) and node not in partial)


def matters(test: ast.AST, statements: Sequence[ast.AST]) -> bool:
    """True when a branch is worth a visit: it works, keeps something, or changes what follows."""
    periodic = any(isinstance(n, ast.Mod) for n in ast.walk(test))
    changes = (ast.Raise,) if periodic else (ast.Assign, ast.AugAssign, ast.Raise)
    return is_costly(statements) or any(
        isinstance(n, changes) or called(n) == "append" for n in walk(statements)
    )


def stored(target: ast.AST) -> list[ast.expr]:
    """The places that an assignment to `target` writes."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return [place for element in target.elts for place in stored(element)]
    if isinstance(target, ast.Starred):
        return stored(target.value)
    return [target] if isinstance(target, ast.expr) and name_of(target) else []
