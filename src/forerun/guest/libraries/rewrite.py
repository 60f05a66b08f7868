"""Compile a known library's module, so that its listed loops report to the runtime."""

from __future__ import annotations

import ast
import sys
from _thread import get_ident
from collections.abc import Callable
from importlib import import_module
from types import CodeType, FrameType
from typing import Any

from ..iterator_kinds import find_source
from ..loop import Loop
from ..native import read_locals
from ..rewrite import as_for, hook
from ..runtime import Runtime
from ..sites import shifted
from ..sources import Source
from ..syntax import reads_clock
from . import LOOP_ADAPTERS, MODULE_ADAPTERS, STANDS_FOR

_GUEST = __name__.rsplit(".", 2)[0]


def compile_library(name: str, source: bytes, file: str, runtime: Runtime) -> CodeType:
    if name in MODULE_ADAPTERS:
        return compile(
            source + b"\n__forerun_adapt__(globals())\n", file, "exec", dont_inherit=True
        )
    rewriter = _LibraryRewriter(LOOP_ADAPTERS[name])
    tree = ast.fix_missing_locations(rewriter.visit(ast.parse(source, file)))
    if rewriter.found >= set(LOOP_ADAPTERS[name].values()) - STANDS_FOR.keys():
        runtime.code.adapted_files.add(file)
    elif rewriter.has_function:  # Else this version keeps the loop in another listed module.
        runtime.trace.note("unknown_version", file)
    return compile(tree, file, "exec", dont_inherit=True)


def adapt(module: dict[str, Any], runtime: Runtime) -> None:
    with runtime.clock.overhead:
        try:
            _named(MODULE_ADAPTERS[module["__name__"]])(module, runtime)
        except (AttributeError, KeyError):
            runtime.trace.note("unknown_version", module["__file__"])


def adapted_loop(
    runtime: Runtime, adapter: str, frame: FrameType, iterator: Any, length: int | None
) -> Loop | None:
    """None where it should run as written. The outermost goes by the user's line that led to it."""
    if get_ident() != runtime.thread or sys.is_finalizing():
        return None
    if "{owner}" in adapter:
        adapter = adapter.format(owner=type(read_locals(frame)["self"]).__name__)
        module, _, name = adapter.partition(".")
        if not hasattr(import_module(f"{_GUEST}.libraries.{module}"), name):
            return None
    own = frame.f_code.co_filename, frame.f_lineno
    caller = runtime.user_place(frame)
    outer = runtime.innermost()
    place = own if outer and outer.key.startswith(f"{caller}:") else caller
    key = f"{caller}:{own}:{place}:{adapter}"
    if key in runtime.code.quiet:
        return None
    runtime.site(key, place)

    def find() -> Source:
        try:
            source: Source = _named("libraries." + adapter)(
                runtime, frame, find_source(iterator, length)
            )
            source.left(), source.periodics(0), source.roots()
        except (AttributeError, KeyError, TypeError):
            runtime.trace.note("unknown_version", own[0])
            return Source()
        return source

    return Loop(runtime, key, frame, find)


def _named(path: str) -> Callable[..., Any]:
    module, _, name = path.rpartition(".")
    found: Callable[..., Any] = getattr(import_module(f"{_GUEST}.{module}"), name)
    return found


class _LibraryRewriter(ast.NodeTransformer):
    def __init__(self, adapters: dict[tuple[str, str], str]) -> None:
        self.adapters, self.function = adapters, ""
        self.found: set[str] = set()
        self.has_function = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        if self.adapters and all(function != node.name for function, _ in self.adapters):
            return node
        self.has_function = True
        outer, self.function = self.function, node.name
        self.generic_visit(node)
        self.function = outer
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if adapter := self._adapter(ast.unparse(node.target)) or self._adapter(
            ast.unparse(node.iter)
        ):
            node.iter = ast.copy_location(hook("adapted", adapter, node.iter), node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        adapter = None if node.orelse else self._adapter("while")
        return as_for(node, hook("adapted", adapter, hook("forever"))) if adapter else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        return shifted(node) if reads_clock(node) else node

    def _adapter(self, mark: str) -> ast.expr | None:
        if (adapter := self.adapters.get((self.function, mark))) is None:
            return None
        self.found.add(STANDS_FOR.get(adapter, adapter))
        return ast.Constant(adapter)
