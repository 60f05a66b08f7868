"""Compile the user's source so that its loops report to the runtime.

The rewritten code calls a few builtins, which `hooks` provides:

    for x in ITEMS:     for x in (ITEMS if KEY in quiet else loop(KEY, ITEMS)):
    while TEST:         for () in (forever if KEY in quiet else loop(KEY, forever)):
                            if not TEST: break
    [f(x) for x in A]   fill(KEY, [f(x) for x in loop(KEY, A)]), unless quiet

Line numbers stay as they were, so tracebacks are the job's own.
"""

from __future__ import annotations

import ast
import copy
import re
from types import CodeType
from typing import Any

from . import convergence, threshold_branches
from .branches import count_firings, guarded_work
from .cache_misses import time_misses
from .runtime import Runtime
from .sites import LoopSite, read_test, shifted, simple_tests
from .statements import USES_FRAMES, statements_of
from .syntax import (
    CLOCK,
    CLOCK_CALLS,
    LOOPS,
    SUSPENDS,
    Imports,
    called,
    calls_methods,
    is_costly,
    is_pure,
    matters,
    name_of,
    names_in,
    reads_clock,
    walk,
)
from .writes import Writes

# A model's layers are no phase of the job, and a compiler may be given the whole model.
_MODEL_NAMES = {"forward", "call"}
_COPIES = {"dump", "dumps", "deepcopy", "save"}
_COUNTS = re.compile(r"step|epoch|iter|round|generation|episode|tick|frame", re.IGNORECASE)
_ASKS_FOR_GPU = re.compile(
    r"(cuda|accelerator)\.(is_available|device_count)\(|_devices\(['\"]GPU|is_gpu_available\("
)
_GATHERS = {"list", "tuple", "sorted", "join"}
_REDUCES = {"sum", "fsum", "max", "min", "mean"}


def compile_source(source: bytes, file: str, runtime: Runtime) -> CodeType | None:
    """None where the source is better left to Python, which also reports its errors."""
    with runtime.clock.overhead:
        try:
            runtime.code.sources[file] = source
            with_marks = bool(USES_FRAMES.search(source)) and not runtime.settings.opens(file)
            tree = rewritten(ast.parse(source, file), file, runtime, with_marks)
            return compile(tree, file, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError):
            return None


def rewritten(tree: ast.Module, file: str, runtime: Runtime, with_marks: bool) -> ast.Module:
    tree = ast.fix_missing_locations(_Rewriter(file, runtime, tree).visit(tree))
    return statements_of(runtime).marked(tree, file) if with_marks else tree


def hook(name: str, *arguments: ast.expr) -> Any:
    hook = ast.Name(f"__forerun_{name}__", ast.Load())
    return ast.Call(hook, [*arguments], []) if arguments else hook


def as_for(node: ast.While, ticks: ast.expr) -> ast.For:
    leave = ast.If(ast.UnaryOp(ast.Not(), node.test), [*node.orelse, ast.Break()], [])
    body = [ast.copy_location(leave, node.test), *node.body]
    return ast.copy_location(ast.For(ast.Tuple([], ast.Store()), ticks, body, []), node)


def _unless_quiet(key: ast.expr, plain: ast.expr, watched: ast.expr) -> ast.expr:
    choice = ast.IfExp(ast.Compare(key, [ast.In()], [hook("quiet")]), plain, watched)
    return ast.copy_location(choice, plain)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, file: str, runtime: Runtime, tree: ast.Module) -> None:
        self.file, self.runtime, self.imports = file, runtime, Imports(tree)
        self.layers: set[ast.AST] = set()
        self._survey(tree)
        self.in_function = self.in_loop = False
        self.thresholds: dict[ast.expr, str] = {}
        self.residuals: dict[ast.expr, str] = {}

    def _survey(self, tree: ast.Module) -> None:
        code, names = self.runtime.code, self.imports.names
        CLOCK_CALLS.update(
            x.lstrip(".") for x in names if names[x].rpartition(".")[2] in CLOCK_CALLS
        )
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                code.program.named.add(node.attr)
                if isinstance(node.ctx, ast.Store):
                    code.program.attributes.add(node.attr)
            elif isinstance(node, ast.ClassDef):
                fields = (n.target for n in node.body if isinstance(n, ast.AnnAssign))
                code.program.attributes.update(name_of(field) or "" for field in fields)
                if node.bases:
                    self.layers.update(
                        n for n in node.body if getattr(n, "name", "") in _MODEL_NAMES
                    )
            elif isinstance(node, ast.FunctionDef):
                code.program.read(node)
                code.defined[node.name].add(self.file)
                *before, last = node.body[ast.get_docstring(node) is not None :] or [node]
                value = last.value if isinstance(last, ast.Return) and not before else None
                if value and is_pure(value) and CLOCK in names_in(value):
                    CLOCK_CALLS.add(node.name)
                    code.clock_getters.add((self.file, node.name))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        if node in self.layers or self.runtime.settings.leaves(self.file, lines):
            return node
        if node.name == "__getitem__":
            for part in list(ast.walk(node)):
                time_misses(part, self.imports)
            return node
        outer = self.in_function, self.in_loop
        self.in_function, self.in_loop = True, False
        self.generic_visit(node)
        self.in_function, self.in_loop = outer
        time_misses(node, self.imports)
        node.decorator_list = [
            ast.copy_location(hook("decorator", ast.Constant(self.file), decorator), decorator)
            for decorator in node.decorator_list
        ]
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        key = self._enter(node)
        if key:
            node.iter = _unless_quiet(key, node.iter, hook("loop", key, node.iter))
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        if any(isinstance(n, (ast.Break, ast.Continue)) for n in walk(node.orelse)):
            return self.generic_visit(node)  # Those belong to an outer loop, so they can't move.
        key = self._enter(node)
        if not key:
            return node
        if any(isinstance(n, (*LOOPS, ast.Global, ast.Nonlocal)) for n in walk(node.body)):
            ticks = _unless_quiet(key, hook("forever"), hook("loop", key, hook("forever")))
            return as_for(node, ticks)
        # A tight loop runs slower as a `for`, so a quiet one stays as it was written.
        watched = as_for(node, hook("loop", key, hook("forever")))
        choice = ast.If(ast.Compare(key, [ast.In()], [hook("quiet")]), [node], [watched])
        return ast.copy_location(choice, node)

    def visit_ListComp(self, node: ast.ListComp) -> Any:
        return self._comprehension(node, "fill")

    def visit_DictComp(self, node: ast.DictComp) -> Any:
        return self._comprehension(node, "fill")

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if len(node.args) == 1 and isinstance(lazy := node.args[0], ast.GeneratorExp):
            if called(node) in _GATHERS:
                node.args[0] = ast.copy_location(ast.ListComp(lazy.elt, lazy.generators), lazy)
            elif name_of(node.func) == "dict" and len(pair := getattr(lazy.elt, "elts", [])) == 2:
                if not any(isinstance(part, ast.Starred) for part in pair):
                    pairs = ast.DictComp(pair[0], pair[1], lazy.generators)
                    node.args[0] = ast.copy_location(pairs, lazy)
            elif called(node) in _REDUCES:
                node.args[0] = self._comprehension(lazy, None)
                return node
        if self._maps_own_function(node):
            return self._consumer(node)
        asks = "avail" in called(node) or "device" in called(node)
        asks = asks and bool(_ASKS_FOR_GPU.search(ast.unparse(node.func) + "(" + _first(node)))
        self.generic_visit(node)
        if asks:
            return ast.copy_location(hook("gpu", node), node)  # type: ignore[no-any-return]
        if called(node) in _COPIES and node.args:
            return shifted(node, "copy")
        return shifted(node) if reads_clock(node) or called(node) == "sleep" else node

    def _maps_own_function(self, node: ast.Call) -> bool:
        """Loops that C runs: `list(map(work, items))`, `list(read())`, `max(items, key=work)`."""
        if len(node.args) != 1 or not isinstance(node.func, ast.Name):
            return False
        items, word = node.args[0], node.func.id
        if word in _GATHERS | _REDUCES and called(items) in self.runtime.code.program.generators:
            return True
        works = [k.value for k in node.keywords if k.arg == "key" and word in ("max", "min")]
        if isinstance(items, ast.Call) and name_of(items.func) == "map":
            works += items.args[:1] * (word in _GATHERS | _REDUCES)
        names = {(name_of(n) or "").lstrip(".") for work in works for n in ast.walk(work)}
        is_own = not names.isdisjoint(self.runtime.code.defined)
        return is_own and not isinstance(items, ast.Starred)

    def _consumer(self, node: ast.Call) -> ast.Call:
        site = LoopSite(self.file, node.lineno)
        site.gathers = called(node) in _GATHERS
        key = self._register(node, site)
        self.generic_visit(node)
        watched = hook("loop", key, node.args[0])
        if site.gathers:
            watched = hook("fill", key, ast.List([ast.Starred(watched, ast.Load())], ast.Load()))
        node.args[0] = _unless_quiet(key, node.args[0], watched)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        self.generic_visit(node)
        waiver = hook("waive", ast.Constant(self.file), ast.Constant(node.lineno))
        node.test = ast.copy_location(ast.BoolOp(ast.Or(), [node.test, waiver]), node.test)
        return node

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        """A schedule may sit in a function that the loop calls, so that one leaves a note."""
        notes = []
        parts, own = list(simple_tests(node.test)), self.runtime.code.defined
        works = is_costly(node.body) or any(called(n) in own for n in walk(node.body))
        keys = {
            test: threshold_branches.find(self.runtime.thresholds, self.file, node, test)
            for test in parts
            if works
        }
        if self.in_function and not self.in_loop:
            notes = [
                note
                for test in parts
                if not keys.get(test)
                and (matters(test, _work(node)) or calls_methods(_work(node)))
                and (note := self._note(test))
            ]
        self.thresholds.update({test: key for test, key in keys.items() if key})
        self.runtime.code.thresholds.update(self.thresholds.values())
        self.generic_visit(node)
        time_misses(node, self.imports)
        return [*(ast.copy_location(note, node) for note in notes), node]

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if node in self.residuals and node not in self.thresholds:
            return convergence.watched(self.residuals[node], node)
        return (
            threshold_branches.checked(self.thresholds[node], node)
            if node in self.thresholds
            else node
        )

    def _note(self, node: ast.expr) -> ast.stmt | None:
        test = read_test(self.file, node, Writes())
        if test.code is None or test.kind == "flag" or CLOCK in test.names:
            return None
        value, limit = test.operands
        counts = any(_COUNTS.search(name) for name in names_in(value))
        parity = isinstance(limit, ast.Constant) and limit.value in (2, 3)
        if not counts and (test.kind != "%" or parity):
            return None
        self.runtime.code.tests[test.key] = test._replace(costly=True)
        slot = ast.Subscript(hook("seen"), ast.Constant(test.key), ast.Store())
        note = ast.Assign([slot], ast.Tuple([value, limit], ast.Load()))
        ignore = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
        return ast.Try([note], [ignore], [], [])

    def _enter(self, node: ast.For | ast.While) -> ast.expr | None:
        """Register the loop and rewrite what is inside. A generator's loop is its consumer's."""
        suspends = any(isinstance(n, (ast.Yield, ast.YieldFrom)) for n in walk([node]))
        site = LoopSite(self.file, node.lineno, None if suspends else node)
        site.awaits = any(isinstance(n, SUSPENDS) for n in walk([node]))
        key = None if suspends else self._register(node, site)
        for test in convergence.exit_tests(node) if key else ():
            self.residuals[test] = f"{self.file}:{test.lineno}:{test.col_offset}"
            site.residuals.append(self.residuals[test])
        outer, self.in_loop = self.in_loop, True
        self.generic_visit(node)
        self.in_loop = outer
        for statement, branch in site.branches.items():
            if branch.is_counted:
                count_firings(statement.body, 0, branch.key)
        if key and (start := guarded_work(node.body)):
            site.guard = f"{self.file}:{node.lineno}:guard", node.body[start - 1].lineno
            count_firings(node.body, start, site.guard[0])
        time_misses(node, self.imports)
        return key

    def _comprehension(self, node: Any, fill: str | None) -> Any:
        if any(g.is_async for g in node.generators) or not (
            is_costly([node]) or calls_methods([node])
        ):
            return self.generic_visit(node)
        plain = copy.deepcopy(node)
        site = LoopSite(self.file, node.lineno)
        site.gathers = fill is not None
        key = self._register(node, site)
        self.generic_visit(node)
        node.generators[0].iter = hook("loop", key, node.generators[0].iter)
        return _unless_quiet(key, plain, hook(fill, key, node) if fill else node)

    def _register(self, node: ast.expr | ast.stmt, site: LoopSite) -> ast.expr:
        key = f"{self.file}:{node.lineno}:{node.col_offset}"
        site.held = self.runtime.settings.holds(self.file, node.lineno)
        self.runtime.code.sites[key] = site
        return ast.Constant(key)


def _first(call: ast.Call) -> str:
    return ast.unparse(call.args[0]) if call.args else ""


def _work(node: ast.If) -> list[ast.stmt]:
    return [*node.body, *node.orelse]
