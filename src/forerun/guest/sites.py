"""A loop as it is written: the tests that steer its body, and the conditions that end it."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple

from .branches import Branch
from .callees import Work
from .readers import read_in
from .syntax import (
    FUNCTIONS,
    LOOPS,
    called,
    calls_methods,
    is_costly,
    is_pure,
    matters,
    name_of,
    names_in,
    only_appends,
    reads_clock,
    stored,
    walk,
)
from .writes import Writes

if TYPE_CHECKING:
    from typing import TypeGuard

MOST_ALTERNATIVES = 32


_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_FAULT_CHECKS = {"isnan": False, "isinf": False, "isfinite": True}


class Test(NamedTuple):
    """One comparison or flag. `code` gives its two sides; None when that would not be safe."""

    key: str
    kind: str  # "%", an operator, "flag", "true" or "false"
    operands: tuple[ast.expr, ...] = ()
    code: CodeType | None = None
    names: frozenset[str] = frozenset()
    late: bool = False  # what it reads is written after it, so it sees the previous iteration
    nested: bool = False  # in an inner loop, so it runs many times an iteration
    costly: bool = False
    work: Work | None = None  # of its branches, where that looks light


class Exit(NamedTuple):
    """The loop ends when every test gives its wanted answer."""

    needs: tuple[tuple[Test, bool], ...]
    before_body: bool


class LoopSite:
    """One loop in the source, and what its runs so far have shown."""

    def __init__(self, file: str, line: int, node: ast.For | ast.While | None = None) -> None:
        self.file, self.line = file, line
        self.writes = Writes(node.body if node else ())
        self.tests: dict[str, Test] = {}
        self.exits: list[Exit] = []
        self.branches: dict[ast.If, Branch] = {}  # whose firings are counted
        self.held = False  # must run whole
        self.passes_over = any(isinstance(n, ast.Continue) for n in walk(node.body if node else ()))
        self.awaits, self.is_while = False, isinstance(node, ast.While)
        self.residuals: list[str] = []  # the tests that may wait for it to converge
        self.gathers = False  # a comprehension
        self.sizes: tuple[Any, Any] = None, None  # the latest `sizes.SizeTable`, and what it is of
        self.last_leap = 0, 0, 0  # the loop's number in the trace; iterations skipped, and run
        self.short_runs = self.entries = 0
        self.itineraries: dict[int, list[tuple[int, int]]] = {}  # what ran, by the loop's length
        self.prunes = False  # as in `for root, folders, files in os.walk(top): folders.remove(x)`
        self.takes_more = False  # its body calls `next` on the same iterator
        self.guard: tuple[str, int] | None = None  # the key and line of `if unwanted: continue`
        if isinstance(node, ast.For):
            taken = (
                n.args[:1]
                for n in walk(node.body)
                if isinstance(n, ast.Call) and called(n) == "next"
            )
            self.takes_more = [ast.unparse(node.iter)] in ([*map(ast.unparse, x)] for x in taken)
            targets = [name_of(place) or "" for place in stored(node.target)]
            self.writes.indices.update(targets)
            self.prunes = bool({*targets[1:2]} & {*self.writes.last_line, *self.writes.touched})
        if isinstance(node, ast.While):
            ways = self._ways(_with_length(node), False, False, True)
            self.exits += [Exit(needs, True) for needs in ways]
        self._flags: dict[tuple[str, bool], list[_Needs]] = {}
        if node:
            self._read(node.body, [()], nested=False)
        self.exits = [way for exit_ in self.exits for way in self._behind_flag(exit_)]
        self.reads: CodeType | None = None  # gives the file whose end is the loop's
        if isinstance(node, ast.While) and (found := read_in(node)):
            self._end_with_file(node, *found)

    def _end_with_file(self, loop: ast.While, file: ast.expr, pieces: set[str]) -> None:
        """`while piece := file.read(n)`, or `if not piece: break`, with no other way out."""
        tests = [test for exit_ in self.exits for test, _ in exit_.needs]
        tests = [test for test in tests if test.names or test.code is None]  # not `while True`
        named = any(isinstance(n, ast.NamedExpr) for n in ast.walk(loop.test))
        stops = any(
            isinstance(n, ast.ExceptHandler) and n.type and name_of(n.type) == "StopIteration"
            for n in walk(loop.body)
        )
        if any(_compares_value(test) for test in tests):
            return
        if len(tests) == 1 and tests[0].names <= pieces and (tests[0].code or named or stops):
            self.exits, self.reads = [], compile(ast.unparse(file), "<file>", "eval")

    def _behind_flag(self, exit_: Exit) -> list[Exit]:
        """`if n >= limit: done = True` and `if done: break` are one exit."""
        if len(exit_.needs) == 1 and (test := exit_.needs[0][0]).kind == "flag" and test.operands:
            name, wanted = name_of(test.operands[0]) or "", exit_.needs[0][1]
            values = self.writes.constants.get(name, 0)
            if values and values == len(self.writes.assigned[name]):
                return [Exit(needs, False) for needs in self._flags.get((name, wanted), [])]
        return [exit_]

    def _read(self, nodes: Iterable[ast.AST], guards: list[_Needs], nested: bool) -> None:
        for node in nodes:
            if isinstance(node, (*FUNCTIONS, ast.ClassDef)) or _handles_fault(node):
                continue
            if isinstance(node, (ast.If, ast.IfExp)):
                branches = [b if isinstance(b, list) else [b] for b in (node.body, node.orelse)]
                costly = any(matters(node.test, branch) for branch in branches)
                work = Work([*branches[0], *branches[1]])
                if isinstance(node, ast.If) and not nested:
                    self._watch(node)
                for branch, answer in zip(branches, (True, False)):
                    ways = self._ways(node.test, answer, nested, costly)
                    self._read(branch, _both(guards, ways), nested)
                    for test, _ in () if costly else (need for way in ways for need in way):
                        self.tests[test.key] = test._replace(work=work)
            elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
                flag = name_of(node.targets[0]) or "", bool(node.value.value)
                self._flags.setdefault(flag, []).extend(guards)
            elif _leaves(node, nested):
                self.exits += [Exit(needs, False) for needs in guards]
            elif isinstance(node, ast.ExceptHandler) or type(node).__name__ == "match_case":
                self._read(ast.iter_child_nodes(node), _both(guards, _UNKNOWN), nested)
            else:
                self._read(ast.iter_child_nodes(node), guards, nested or isinstance(node, LOOPS))
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Continue):
                guards = _both(guards, self._ways(node.test, False, nested, True))

    def _watch(self, node: ast.If) -> None:
        leaves = isinstance(node.body[-1], (ast.Break, ast.Continue, ast.Return, ast.Raise))
        if calls_methods(node.body) + is_costly(node.body) and not leaves:
            # Counting slows a tight loop, so it is kept for branches that may be rare.
            by_number = bool(names_in(node.test) & (self.writes.indices | self.writes.added))
            parts = list(simple_tests(node.test))
            by_call = any(isinstance(x, ast.Compare) and not is_pure(x) for x in parts)
            is_counted = (by_number or by_call) and not only_appends(node.body)
            self.branches[node] = Branch.of(self.file, node, parts, is_counted)

    def _ways(self, node: ast.expr, answer: bool, nested: bool, costly: bool) -> list[_Needs]:
        """The alternative ways in which `node` can give `answer`."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self._ways(node.operand, not answer, nested, costly)
        if isinstance(node, ast.BoolOp):
            parts = [self._ways(value, answer, nested, costly) for value in node.values]
            if isinstance(node.op, ast.Or) == answer:
                return [needs for part in parts for needs in part]
            ways: list[_Needs] = [()]
            for part in parts:
                ways = _both(ways, part)
            return ways
        test = read_test(self.file, node, self.writes)._replace(nested=nested, costly=costly)
        self.tests[test.key] = test
        return [((test, answer),)]


_Needs = tuple[tuple[Test, bool], ...]
_UNKNOWN: list[_Needs] = [((Test("", "flag"), True),)]


def read_test(file: str, node: ast.expr, writes: Writes) -> Test:
    key = f"{file}:{node.lineno}:{node.col_offset}"
    for inner in ast.walk(node):
        if called(inner) in _FAULT_CHECKS:  # A forecast is for the run that goes well.
            return Test(key, "true" if _FAULT_CHECKS[called(inner)] else "false")
    line = node.lineno
    node = _Expander(writes).visit(copy.deepcopy(node))
    if _is_membership(node) and isinstance(node.comparators[0], (ast.List, ast.Set)):
        node.comparators[0] = ast.Tuple(node.comparators[0].elts, ast.Load())
    if not is_pure(node):
        return Test(key, "flag")
    kind, operands = _sides(node)
    names = names_in(node)
    late = any(writes.last_line.get(name, 0) > line for name in names)
    pair = ast.Tuple([*operands], ast.Load())
    code = compile(ast.unparse(_Shifter().visit(copy.deepcopy(pair))), "<test>", "eval")
    return Test(key, kind, operands, code, names, late)


def _compares_value(test: Test) -> bool:
    """As in `if item > 1000: break`, which asks more than whether anything is left."""
    constants = (x.value for x in test.operands if isinstance(x, ast.Constant))
    return any(constants) and not any(name.startswith("#") for name in test.names)


def _with_length(loop: ast.While) -> ast.expr:
    """The test of `while queue: queue.pop()`, spelt as one on the queue's length."""
    popped = {
        name_of(node.func.value)
        for node in walk(loop.body)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if node.func.attr.startswith("pop")
    }
    if not isinstance(loop.test, (ast.Name, ast.Attribute)) or name_of(loop.test) not in popped:
        return loop.test
    length = ast.Call(ast.Name("len", ast.Load()), [loop.test], [])
    return ast.copy_location(ast.Compare(length, [ast.Gt()], [ast.Constant(0)]), loop.test)


def simple_tests(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp):
        for value in node.values:
            yield from simple_tests(value)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        yield from simple_tests(node.operand)
    else:
        yield node


def _sides(node: ast.expr) -> tuple[str, tuple[ast.expr, ...]]:
    left, right = node, None
    if isinstance(node, ast.Compare) and len(node.ops) == 1 and type(node.ops[0]) in _OPERATORS:
        left, right = node.left, node.comparators[0]
        if not any(map(_is_remainder, (left, right))):
            return _OPERATORS[type(node.ops[0])], (left, right)
        if not _is_remainder(left):
            left, right = right, left
    if isinstance(left, ast.BinOp) and _is_remainder(left):
        value = ast.BinOp(left.left, ast.Sub(), right) if right else left.left
        return "%", (value, left.right)
    if _is_membership(node):
        return "flag", (node, ast.Tuple([node.left, node.comparators[0]], ast.Load()))
    return "flag", (node, ast.Constant(None))


def _is_membership(node: ast.expr) -> TypeGuard[ast.Compare]:
    return isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.In, ast.NotIn))


def _is_remainder(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


def _both(first: list[_Needs], second: list[_Needs]) -> list[_Needs]:
    ways = [a + b for a in first for b in second]
    return ways if len(ways) <= MOST_ALTERNATIVES else _UNKNOWN


def _leaves(node: ast.AST, nested: bool) -> bool:
    if isinstance(node, ast.Raise):  # Other exceptions are faults, not plans.
        raised = node.exc and (called(node.exc) or name_of(node.exc))
        return bool(
            raised and any(w in raised for w in ("Stop", "Exit", "Done", "Converge", "Prune"))
        )
    if called(node) in ("exit", "quit"):
        return True
    return isinstance(node, ast.Return) or (isinstance(node, ast.Break) and not nested)


def _handles_fault(node: ast.AST) -> bool:
    if not isinstance(node, ast.ExceptHandler) or node.type is None:
        return False
    caught = names_in(node.type)
    return not any(w in name for name in caught for w in ("Stop", "EOF", "Empty", "Done"))


class _Expander(ast.NodeTransformer):
    """Puts a formula in place of the name that stands for it."""

    def __init__(self, writes: Writes) -> None:
        self.writes = writes
        self.open: list[str] = []

    def visit_Name(self, node: ast.Name) -> ast.AST:
        formula = self.writes.formula(node.id)
        if formula is None or node.id in self.open or len(self.open) > 3:
            return node
        self.open.append(node.id)
        expanded: ast.AST = self.visit(copy.deepcopy(formula))
        self.open.pop()
        return expanded


class _Shifter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return shifted(node, "clock") if reads_clock(node) else node


def shifted(call: ast.Call, hook: str = "shift") -> ast.expr:
    """A call of whatever the hook puts in place of its function; see `job_time`."""
    function = ast.Call(ast.Name(f"__forerun_{hook}__", ast.Load()), [call.func], [])
    return ast.copy_location(
        ast.Call(ast.copy_location(function, call), call.args, call.keywords), call
    )
