"""Tell from the source whether an argument does nothing but count a loop's iterations."""

import ast
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from forerun.domain.forecast import Phase

COUNTING = re.compile(r"epoch|iter|step|round|repeat|replicat|trial|episode|batches|sweep|days")
# What these do with a number costs the same whatever the number is.
_HARMLESS_CALL = re.compile(
    r"print|log\w*|info|debug|warning|format|write|set_description|set_postfix|add_scalar|str"
    r"|int|float|len|round|min|max|\w*LR|\w*[sS]chedul\w*"
)
_WRAPPERS = ("enumerate", "tqdm", "track", "progress_bar", "progressbar", "reversed")
_MOST_FILES = 100


class JobSource:
    """The job's own Python files."""

    def __init__(self, paths: Iterable[str], cwd: Path) -> None:
        self._paths = [Path(path) for path in paths if path.endswith(".py")]
        self._cwd = cwd

    def only_counts(self, name: str, phase: Phase) -> bool:
        """`name` is the argument's flag, or empty. The loop's count is known to equal its value."""
        if not self._trees:
            return False
        file, _, line = phase.where.rpartition(":")
        tree = self._trees.get((self._cwd / file).resolve())
        loops = (ast.For, ast.While)
        here = (n for n in ast.walk(tree or ast.Pass()) if isinstance(n, loops))
        loop = next((node for node in here if str(node.lineno) == line), None)
        if loop is None:  # A library's, so only the name can tell.
            return bool(COUNTING.search(name)) and self._is_harmless({name}, None)
        header = loop.iter if isinstance(loop, ast.For) else loop.test
        names = self._aliases(name) & _names(header) if name else self._from_argv() & _names(header)
        if not names or not _counts_to(header, names) or not _has_even_body(loop, names):
            return False
        return self._is_harmless(self._aliases(name) if name else self._from_argv(names), header)

    @cached_property
    def _trees(self) -> dict[Path, ast.Module]:
        try:
            paths = self._paths if len(self._paths) <= _MOST_FILES else []
            return {path.resolve(): ast.parse(path.read_bytes()) for path in paths if path.exists()}
        except (OSError, SyntaxError, ValueError, RecursionError):
            return {}

    @cached_property
    def _parents(self) -> dict[ast.AST, ast.AST]:
        nodes = (node for tree in self._trees.values() for node in ast.walk(tree))
        return {child: node for node in nodes for child in ast.iter_child_nodes(node)}

    @cached_property
    def _parameters(self) -> dict[str, list[str]]:
        functions = (node for node in self._parents if isinstance(node, ast.FunctionDef))
        return {f.name: [a.arg for a in f.args.args if a.arg != "self"] for f in functions}

    def _from_argv(self, among: set[str] | None = None) -> set[str]:
        """The names that hold an argument with no flag, or those of them that lead to `among`."""
        starts = set()
        for node in self._parents:
            if isinstance(node, ast.Assign) and "argv" in _names(node.value):
                starts |= set().union(*map(_names, node.targets))
            elif isinstance(node, ast.Call) and _name(node.func) == "add_argument" and node.args:
                word = getattr(node.args[0], "value", "-")
                starts |= {word} if isinstance(word, str) and not word.startswith("-") else set()
        groups = [self._aliases(start) for start in starts]
        direct = {"argv"} if among is None else set()  # as in range(int(sys.argv[1]))
        return direct.union(*(group for group in groups if among is None or group & among))

    def _aliases(self, name: str) -> set[str]:
        names, pending = {name}, [name]
        while pending:
            for node in self._uses({pending.pop()}):
                if (other := self._passed_to(node)) and other not in names:
                    names.add(other)
                    pending.append(other)
        return names

    def _uses(self, names: set[str]) -> list[ast.AST]:
        loads = (n for n in self._parents if isinstance(getattr(n, "ctx", None), ast.Load))
        return [node for node in loads if _name(node) in names]

    def _passed_to(self, node: ast.AST) -> str | None:
        """The variable or the parameter, of the user's own, that gets this value unchanged."""
        parent = self._parents[node]
        if isinstance(parent, ast.Assign):
            return _name(parent.targets[0])
        call = self._parents[parent] if isinstance(parent, ast.keyword) else parent
        if not isinstance(call, ast.Call) or _name(call.func) not in self._parameters:
            return None
        if isinstance(parent, ast.keyword):
            return parent.arg
        given = zip(call.args, self._parameters[_name(call.func)], strict=False)
        return next((parameter for value, parameter in given if value is node), None)

    def _is_harmless(self, names: set[str], header: ast.expr | None) -> bool:
        return all(self._passed_to(n) or self._is_idle(n, names, header) for n in self._uses(names))

    def _is_idle(self, node: ast.AST, names: set[str], header: ast.expr | None) -> bool:
        while isinstance(node, ast.expr | ast.keyword):
            parent = self._parents[node]
            if node is header or isinstance(node, ast.JoinedStr):
                return True
            if header is None and isinstance(node, ast.keyword) and COUNTING.search(node.arg or ""):
                return _is_plain(node.value, names)
            if isinstance(node, ast.Call):
                called = _name(node.func)
                if called.endswith("LR") or "chedul" in called:
                    return True
                if isinstance(parent, ast.Expr):
                    return bool(_HARMLESS_CALL.fullmatch(called))
                if not _HARMLESS_CALL.fullmatch(called) and not self._is_within(node, header):
                    return False
            node = parent
        return isinstance(node, ast.If) and _only_reports(node)

    def _is_within(self, node: ast.AST, header: ast.expr | None) -> bool:
        return header is not None and node in ast.walk(header)


def _counts_to(header: ast.expr, names: set[str]) -> bool:
    """A cap, a floor or a slice would make the count follow the number only for a while."""
    if isinstance(header, ast.Compare):
        sides = [side for side in (header.left, *header.comparators) if names & _names(side)]
        return len(header.ops) == len(sides) == 1 and _is_plain(sides[0], names)
    if not isinstance(header, ast.Call) or not header.args:
        return False
    if _name(header.func) not in ("range", "trange"):
        return _name(header.func) in _WRAPPERS and _counts_to(header.args[0], names)
    stop = header.args[:2][-1]
    others = (argument for argument in header.args if argument is not stop)
    return _is_plain(stop, names) and not any(names & _names(other) for other in others)


def _is_plain(node: ast.expr, names: set[str]) -> bool:
    """The number itself, give or take a constant."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if not names & _names(right):
            return _is_plain(left, names)
        case ast.BinOp(left, ast.Add(), right):
            return not names & _names(left) and _is_plain(right, names)
        case ast.Call(ast.Name("int"), [inner]):
            return _is_plain(inner, names)
        case ast.Subscript(listed) if _name(listed) == "argv":
            return "argv" in names
    return _name(node) in names


def _has_even_body(loop: ast.For | ast.While, bounds: set[str]) -> bool:
    """A test on the index, or a loop up to it, may act only beyond the iterations that ran."""
    index = _names(loop.target) if isinstance(loop, ast.For) else _names(loop.test) - bounds
    for node in (inner for statement in loop.body for inner in ast.walk(statement)):
        if isinstance(node, ast.If) and index & _names(node.test) and not _only_reports(node):
            return False
        inner = node.iter if isinstance(node, ast.For | ast.comprehension) else ast.Pass()
        if index & _names(inner) and "range" in _names(inner):
            return False
    return True


def _only_reports(branch: ast.If) -> bool:
    calls = [getattr(statement, "value", None) for statement in (*branch.body, *branch.orelse)]
    return all(isinstance(c, ast.Call) and _HARMLESS_CALL.fullmatch(_name(c.func)) for c in calls)


def _name(node: ast.AST) -> str:
    if isinstance(node, ast.Subscript):  # as in config["epochs"]
        return str(getattr(node.slice, "value", ""))
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _names(node: ast.AST) -> set[str]:
    return set(filter(None, map(_name, ast.walk(node))))
